"""Installs programs from conda-forge, with no need of conda."""

import asyncio
import os
import sys
from pathlib import Path
from typing import NoReturn

import rattler


def solve(package: str) -> list[rattler.RepoDataRecord]:
    """The newest version that matches, and all that it needs."""
    system = rattler.VirtualPackage.detect()
    return asyncio.run(rattler.solve(["conda-forge"], [package], virtual_packages=system))


def install(package: str, prefix: Path) -> None:
    print(f"Installing {package} from conda-forge into {prefix}", file=sys.stderr)
    asyncio.run(rattler.install(solve(package), prefix, show_progress=False))


def leave(status: int = 0) -> NoReturn:
    """Rattler's threads may still call into Python, which crashes if it is shutting down."""
    os._exit(status)
