"""Installs Icarus Verilog from conda-forge into a folder, unless PATH has a usable simulator."""

import asyncio
import sys
from pathlib import Path

import rattler

from systolite_hdl.errors import SystoliteError
from systolite_sim.testbenches.runner import find_simulator


async def install(prefix: Path) -> None:
    packages = await rattler.solve(
        ["conda-forge"], ["iverilog>=12"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(packages, prefix, show_progress=False)


def main() -> None:
    try:
        find_simulator()
    except SystoliteError as missing:
        prefix = Path(sys.argv[1]).absolute()
        print(f"Installing Icarus Verilog from conda-forge into {prefix}", file=sys.stderr)
        try:
            asyncio.run(install(prefix))
        except Exception as error:
            sys.exit(f"error: that failed ({error}), and {missing}")


if __name__ == "__main__":
    main()
