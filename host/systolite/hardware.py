"""Building a core for a board."""

import dataclasses
from pathlib import Path

from systolite_hdl.board.boards import BOARDS, find_board
from systolite_hdl.board.links.protocol import HEADER
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.settings import DERIVED
from systolite_synth.fpga import bitstream
from systolite_synth.fpga.bitstream import Bitstream

from .runtime.backends import ConfigLike, CoreChoice, Progress, silent
from .runtime.optional_units import lacking, without


def build(
    board: str,
    folder: str | Path,
    *,
    config: ConfigLike | None = None,
    memory_kib: int | None = None,
    clock_mhz: float | None = None,
    baud: int | None = None,
    seed: int | None = None,
    native: bool = False,
    program: bool = False,
    progress: Progress = silent,
) -> Bitstream:
    """Builds a bitstream that meets timing, and with ``program`` loads it into the board.

    What is not given is as listed for the board and that core. ``native`` takes the tools from
    PATH.
    """
    usual = find_board(board)
    choice = CoreChoice.parse(config)
    core = choice.config or usual.config
    if choice.config and not choice.is_literal:
        core = without(core, lacking(usual.config))  # A bare size has the board's optional units.
    if core.format:
        raise SystoliteError(f"a board's core runs models, so it cannot have format {core.format}.")
    if core.weight_port:
        raise SystoliteError("a board has one memory port, so its core cannot have weight_port.")
    if usual.memory.dram:
        core = dataclasses.replace(core, dram=usual.memory.dram, bus_bytes=DERIVED)
    elif core.dram:
        raise SystoliteError(f"the {usual.name} has no DRAM, so its core cannot have dram.")
    for listed in (usual, *BOARDS.values()):  # A bare size stands for the listed core of that size.
        size = Config(rows=listed.config.rows, cols=listed.config.cols, dram=core.dram)
        size = without(size, lacking(usual.config))
        meant = core == listed.config or (core == size and not choice.is_literal)
        if (listed.platform, listed.memory.dram) == (usual.platform, usual.memory.dram) and meant:
            usual, core = dataclasses.replace(listed, name=usual.name), listed.config
            break
    most_kib = min(1 << core.memory_bits, 1 << HEADER["address"].width) >> 10
    if memory_kib is None:
        memory_kib = min(usual.memory_bytes >> 10, most_kib)
    elif usual.memory.dram:
        raise SystoliteError(f"the {usual.name} uses its DRAM, so its memory has no other size.")
    if not 1 <= memory_kib <= most_kib:
        raise SystoliteError(f"the memory is {memory_kib} KiB, but must be from 1 to {most_kib}.")
    if seed is not None and not 0 <= seed < 2**31:
        raise SystoliteError(f"the seed is {seed}, but must be from 0 to {2**31 - 1}.")
    chosen = dataclasses.replace(
        usual,
        config=core,
        memory=dataclasses.replace(usual.memory, size=memory_kib << 10),
        clock_mhz=usual.clock_mhz if clock_mhz is None else clock_mhz,
        link=usual.link if baud is None else dataclasses.replace(usual.link, baud=baud),
        seed=usual.seed if seed is None else seed,
    )
    built = bitstream.build(chosen, Path(folder), native=native, progress=progress)
    if program:
        progress("Loading the board")
        bitstream.load(chosen, built.bitstream)
    return built
