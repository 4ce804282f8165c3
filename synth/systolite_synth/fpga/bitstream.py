"""From a board and a configuration to a bitstream that meets timing."""

import hashlib
import math
import os
import pkgutil
import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from amaranth.build import Platform
from amaranth.build.run import LocalBuildProducts
from filelock import FileLock

from systolite_hdl.board.boards import Board
from systolite_hdl.board.parts import require_extra
from systolite_hdl.board.top import BoardTop
from systolite_hdl.emit.checksums import checksum
from systolite_hdl.emit.tools import run_tool
from systolite_hdl.emit.verilog import emit
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.training.config import TrainingConfig

from .families import Family, family_of
from .fit import check_fit, check_packed, least_needs, multiplier_for, resources_used
from .path_timing import TimedPath
from .reports import Report, read_cells, read_report
from .shell import MODULE, Shell, check_clock, check_memory_clock
from .toolchain import find_tool

Progress = Callable[[str], None]
_STAGES = {
    "Running main analytical placer": "placing",
    "initial density penalty": "placing",
    "Info: Routing..": "routing",
}


@dataclass(frozen=True, kw_only=True)
class Bitstream:
    """A finished build."""

    bitstream: Path
    board: str
    config: Config
    memory_bytes: int
    clock_mhz: float
    baud: int
    fmax_mhz: float
    luts: int
    dsps: int
    brams: int
    multiplier_timing: str
    """How ``fmax_mhz`` comes to cover the multipliers."""


def platform_of(board: Board) -> Platform:
    require_extra("amaranth_boards")
    return pkgutil.resolve_name(f"amaranth_boards.{board.platform}")()


def build(
    board: Board,
    folder: Path,
    *,
    native: bool,
    progress: Progress,
    core: TrainingConfig | None = None,
) -> Bitstream:
    """Builds in ``folder``/work, which keeps the logs, and is reused if nothing has changed.

    A training ``core`` takes the place of the board's own.
    """
    family = family_of(platform_of(board), for_area=board.for_area)
    check_clock(family.platform, board.clock_mhz, board.baud)
    check_memory_clock(board)
    check_fit(board, least_needs(board, family))
    work, path = folder / "work", folder / f"{board.name}{family.bitstream}"
    _check_folder(work, path)
    progress("Starting the tools, which takes minutes on their first use")
    tools = [find_tool(name, native=native) for name in ("yosys", family.nextpnr, family.packer)]
    try:
        work.mkdir(parents=True, exist_ok=True)
        (work / f"{MODULE}.v").touch()
    except OSError as error:
        raise SystoliteError(f"cannot make the folder {work}: {error.strerror}.") from None

    with FileLock(work / "lock"):
        progress("Writing Verilog")
        files = _sources(board, family, core)
        options = ["--json", "top.json", *family.device(), "--freq", f"{board.clock_mhz:g}"]
        options += ["--seed", str(board.seed), "--report", "report.json", "--log", "nextpnr.log"]

        stamp, recipe = work / "stamp", repr((files, tools, options, family.outputs()))
        if not stamp.exists() or stamp.read_bytes() != _stamp(recipe, family, work):
            stamp.unlink(missing_ok=True)
            for name, text in files.items():
                (work / name).write_text(text, encoding="utf-8")
            _place_and_route(board, family, tools[0], [*tools[1], *options], work, progress)
            stamp.write_bytes(_stamp(recipe, family, work))

        report = read_report(work)
        family.check_routed(work)
        fmax_mhz = check_timing(board, family, report, work)
        progress("Packing the bitstream")
        run_tool(family.packer, [*tools[2], *family.packing()], folder=work)
        _deliver(work / f"top{family.bitstream}", path)
    return Bitstream(
        bitstream=path,
        board=board.name,
        config=board.config,
        memory_bytes=board.memory_bytes,
        clock_mhz=board.clock_mhz,
        baud=board.baud,
        fmax_mhz=round(fmax_mhz, 2),
        multiplier_timing=family.multiplier_timing,
        **{name: n for name, n in resources_used(family, report).items() if name != "flip_flops"},
    )


def _check_folder(work: Path, bitstream: Path) -> None:
    """The tools overwrite what is in ``work``, so it must be new, empty or an earlier build's."""
    if any(work.glob("*")) and not (work / f"{MODULE}.v").exists():
        raise SystoliteError(
            f"{work} has files that no build wrote, and the tools could overwrite them. "
            "Build in another folder."
        )
    if bitstream.exists() and not bitstream.is_file():
        raise SystoliteError(f"cannot write {bitstream}: it is not a plain file.")


def _sources(board: Board, family: Family, core: TrainingConfig | None) -> dict[str, str]:
    """The text of each file that the tools read, by name."""
    top = BoardTop.of(board, core=core, multiplier=multiplier_for(board, family))
    shell = Shell(board.clock_mhz, board.link, board.memory)
    files = family.platform.prepare(shell, "top", emit_src=False).files
    files = {name: files[name] for name in files if re.search(r"\.(il|lpf|pcf|cst)$", name)}
    files[f"{MODULE}.v"] = _with_ram_styles(emit(top, name=MODULE), board)
    files[f"{MODULE}.v"] += board.memory.foreign_verilog(board.clock_hz)
    synthesis = family.synthesis()
    if alone := " ".join(board.link.MAPPED_ALONE + board.memory.MAPPED_ALONE):
        synthesis = (
            f"setattr -mod -set keep_hierarchy 1 {alone}; {synthesis}; "
            f"setattr -mod -unset keep_hierarchy {alone}; flatten -noscopeinfo"
        )
    files["top.ys"] = (
        f"read_verilog {MODULE}.v; read_rtlil top.il; {synthesis}; write_json top.json"
    )
    return files | family.sources()


def _stamp(recipe: str, family: Family, work: Path) -> bytes:
    """Covers what the routing is made from, and what it made, so damaged files are not reused."""
    made = [work / name for name in ("top.json", "report.json", *family.outputs())]
    sums = [(path.name, checksum(path)) for path in made if path.is_file()]
    return hashlib.sha256(repr((recipe, sums)).encode()).hexdigest().encode()


def _deliver(packed: Path, path: Path) -> None:
    """Replaces ``path`` in one step. A link stays a link, and a file keeps its mode."""
    target = path.resolve()
    partial = target.with_name(f".systolite-{os.getpid()}.part")
    try:
        shutil.move(packed, partial)
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _with_ram_styles(verilog: str, board: Board) -> str:
    def marked(memory: re.Match[str]) -> str:
        bits = (int(memory[1]) + 1) * (int(memory[2]) + 1)
        if bits >= (board.block_ram_bits or math.inf):
            return f'(* ram_style = "block" *) {memory[0]}'
        return '(* ram_style = "distributed" *) ' * (bits <= board.lut_ram_bits) + memory[0]

    return re.sub(r"reg \[(\d+):0\] words \[(\d+):0\];", marked, verilog)


def _place_and_route(
    board: Board,
    family: Family,
    yosys: list[str],
    nextpnr: list[str],
    work: Path,
    progress: Progress,
) -> None:
    def watch(line: str) -> None:
        for mark, stage in _STAGES.items():
            if mark in line:
                progress(f"nextpnr is {stage}")

    progress("Yosys is synthesising")
    run_tool("yosys", [*yosys, "-q", "-l", "yosys.log", "top.ys"], folder=work)
    progress("nextpnr is packing")
    run_tool("nextpnr", [*nextpnr, "--pack-only"], folder=work)
    check_packed(board, family, read_report(work))
    run_tool(
        "nextpnr", [*nextpnr, *family.outputs(), "--timing-allow-fail"], folder=work, watch=watch
    )


def critical_path(report: Report, clock: str) -> TimedPath:
    """From nextpnr's report."""
    ends = {f"posedge {clock}"}
    steps = next(p["path"] for p in report["critical_paths"] if {p["from"], p["to"]} == ends)
    first, last = steps[0]["to"]["cell"], steps[-1]["to"]["cell"]
    return TimedPath(1000 / report["fmax"][clock]["achieved"], first, last)


def check_timing(board: Board, family: Family, report: Report, work: Path) -> float:
    """Gives the core's Fmax. Every other clock, such as USB's, must be met too."""
    asked = {clock: figures["constraint"] for clock, figures in report["fmax"].items()}
    own = min(asked, key=lambda clock: abs(asked[clock] - board.clock_mhz))
    paths = [critical_path(report, own), family.untimed_path(read_cells(work), work)]
    worst = max((path for path in paths if path), key=lambda path: path.nanoseconds)
    others = [(asked[clock], critical_path(report, clock)) for clock in asked if clock != own]
    for mhz, path in [(board.clock_mhz, worst), *others]:
        if (fmax_mhz := 1000 / path.nanoseconds) < mhz:
            start, end = (re.sub(r"_[A-Z].*|/\w+$", "", name) for name in (path.start, path.end))
            raise SystoliteError(
                f"timing is missed: the clock is {mhz:g} MHz, and Fmax {fmax_mhz:.2f} MHz. "
                f"The critical path takes {path.nanoseconds:.2f} ns from {start} to {end}.\n"
                f"Try another seed, a lower clock or a smaller core. See {work / 'nextpnr.log'}."
            )
    return 1000 / worst.nanoseconds


def load(board: Board, bitstream: Path) -> None:
    """Programs the board, with the loader that amaranth-boards names for it."""
    try:
        platform_of(board).toolchain_program(LocalBuildProducts(bitstream.parent), bitstream.stem)
    except FileNotFoundError as error:
        raise SystoliteError(
            f"{bitstream} is built, but loading it needs {error.filename} on PATH."
        ) from None
    except subprocess.CalledProcessError as error:
        raise SystoliteError(
            f"{bitstream} is built, but {error.cmd[0]} could not load it. Is the board plugged in?"
        ) from None
