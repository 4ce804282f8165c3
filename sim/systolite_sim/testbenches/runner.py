"""Builds a block's Verilog with Icarus or Verilator, and runs its testbench."""

import importlib
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from xml.etree import ElementTree

import cocotb_tools.config
from amaranth.lib import wiring
from cocotb_tools.runner import Icarus, Runner, Verilator

from systolite_hdl.emit.tools import installed_version
from systolite_hdl.emit.verilog import emit_for_people
from systolite_hdl.errors import SystoliteError

from .kit.bench import design_of

OLDEST_ICARUS = (11, 0)
OLDEST_VERILATOR = (5, 36)


def find_blocks(root: Path) -> dict[str, str]:
    """The name of each block that has a testbench under ``root``, and its folder."""
    folders: dict[str, str] = {}
    for path in sorted(root.glob("*/[a-z]*.py")):
        block, folder = path.stem, path.parent.name
        if folder != "kit" and folders.setdefault(block, folder) != folder:
            raise SystoliteError(
                f"{folders[block]}/ and {folder}/ both have a testbench called {path.name}. "
                "A block is chosen by that name alone, so rename one."
            )
    return folders


BLOCKS = find_blocks(Path(__file__).parent)


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """One variant's run. It passed if there are no ``failures``; running no test is one."""

    tests: int
    failures: list[str]
    log: Path
    waves: Path | None


class _Verilator(Verilator):
    """Reaches cocotb's files through a link, as make cannot handle a path with spaces."""

    def _build_command(self) -> list[list[str]]:
        installed, link = cocotb_tools.config.libs_dir.parent, self.build_dir / "cocotb"
        link.symlink_to(installed)
        commands = super()._build_command()
        return [[word.replace(str(installed), str(link)) for word in each] for each in commands]


def find_simulator() -> type[Runner]:
    if installed_version("iverilog", "-V") >= OLDEST_ICARUS:
        return Icarus
    if installed_version("verilator") >= OLDEST_VERILATOR:
        return _Verilator
    raise SystoliteError(
        "the testbenches need Icarus Verilog 11 or Verilator 5.036, or newer, on PATH. "
        "Install one: `apt install iverilog` or `brew install icarus-verilog`."
    )


def module_of(block: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{BLOCKS[block]}.{block}")


def variants(block: str) -> list[str]:
    return list(module_of(block).VARIANTS)


def design(block: str, variant: str) -> wiring.Component:
    return design_of(module_of(block), variant)


def verilog(block: str, variant: str) -> str:
    return emit_for_people(design(block, variant), name=block)


def run(
    block: str,
    variant: str,
    *,
    folder: Path,
    seed: int,
    waves: bool = False,
    source: str | None = None,
) -> Outcome:
    """Runs one variant, leaving its files in ``folder``. ``source`` replaces its Verilog."""
    simulator = find_simulator()()
    is_icarus = isinstance(simulator, Icarus)
    folder = folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    design, results = folder / f"{block}.v", folder / "results.xml"
    wave_file = folder / (f"{block}.fst" if is_icarus else f"{block}.vcd")
    for stale in (results, wave_file):
        stale.unlink(missing_ok=True)
    design.write_text(source or verilog(block, variant), encoding="utf-8")

    # The build is in a temporary folder, whose path has no spaces for make to trip on.
    with tempfile.TemporaryDirectory() as build:
        log = folder / "build.log"
        try:
            simulator.build(
                sources=[shutil.copy(design, build)],
                hdl_toplevel=block,
                build_dir=build,
                build_args=[] if is_icarus else ["-Wno-fatal", "-Wno-lint"],
                timescale=("1ns", "1ps"),
                waves=waves,
                log_file=log,
            )
            log = folder / "test.log"
            simulator.test(
                test_module=module_of(block).__name__,
                hdl_toplevel=block,
                test_dir=folder,
                results_xml=str(results),
                seed=seed,
                plusargs=[
                    f"+variant={variant}",
                    f"+stimulus={seed}",
                    f"+dumpfile_path={wave_file.name}",
                ],
                test_args=[] if is_icarus else ["--trace-file", wave_file.name],
                extra_env={"COCOTB_REWRITE_ASSERTION_FILES": ""},
                waves=waves,
                log_file=log,
            )
            crashed = False
        except (RuntimeError, SystemExit):
            crashed = True

    tests, failures = _read_results(results)
    if not failures and (crashed or not tests):
        failures = ["the simulator failed" if crashed else "no test ran"]
    kept = wave_file if wave_file.exists() else None
    return Outcome(tests=tests, failures=failures, log=log, waves=kept)


def _read_results(results: Path) -> tuple[int, list[str]]:
    """The number of tests that ran, and a line for each that failed."""
    cases = ElementTree.parse(results).iter("testcase") if results.exists() else ()
    ran = [case for case in cases if case.find("skipped") is None]
    return len(ran), [
        f"{case.get('name')}: {problem.get('message') or problem.get('type')}"
        for case in ran
        for problem in case
        if problem.tag in ("failure", "error")
    ]
