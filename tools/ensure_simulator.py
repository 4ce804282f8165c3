"""Installs Icarus Verilog and Verilator from conda-forge into a folder, unless PATH has them.

The testbenches need one of the two. Verilator builds and runs whole cores several times faster
than CXXRTL, so the tests go on without it, only more slowly.
"""

import shlex
import sys
from pathlib import Path

import conda_forge
from systolite_hdl.emit.tools import installed_version
from systolite_hdl.errors import SystoliteError
from systolite_sim.rtl.build import OLDEST_VERILATOR
from systolite_sim.testbenches.runner import find_simulator


def install_verilator(prefix: Path) -> None:
    """It brings a Python and compilers of its own, so only scripts go on PATH."""
    own = prefix / "verilator" / "bin"
    conda_forge.install("verilator>=5.036", own.parent)
    (prefix / "bin").mkdir(exist_ok=True)
    folder = shlex.quote(str(own))
    for name in ("verilator_coverage", "verilator"):
        script = prefix / "bin" / name
        script.write_text(f'#!/bin/sh\nPATH="$PATH":{folder} exec {folder}/{name} "$@"\n')
        script.chmod(0o755)


def main() -> None:
    prefix = Path(sys.argv[1]).absolute()
    try:
        find_simulator()
    except SystoliteError as missing:
        try:
            conda_forge.install("iverilog>=12", prefix)
        except Exception as error:
            sys.exit(f"error: that failed ({error}), and {missing}")
    if installed_version("verilator") < OLDEST_VERILATOR:
        try:
            install_verilator(prefix)
        except Exception as error:
            print(f"That failed ({error}), so the tests will use CXXRTL.", file=sys.stderr)


if __name__ == "__main__":
    main()
    conda_forge.leave()
