"""A DRAM for a simulation: its data sheet's figures, and LiteDRAM's controller in front of it."""

import ctypes
import dataclasses
import math
import weakref
from collections.abc import Sequence
from ctypes import c_char_p, c_double, c_int64, c_uint64, c_void_p

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.board.memories.dfi import is_ddr, phases
from systolite_hdl.board.memories.dram import OFF_CHIP, OffChip, litedram
from systolite_hdl.emit.verilog import TOP, emit
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.config import Config

from . import build

_LIMITS = (
    "power_up after_cke tRP tRCD tRAS tRC tRRD tFAW tWR tWTR tRTP tCCD tRFC tMRD tMOD tZQinit "
    "tZQCS tDLLK"
).split()

DATA_SHEETS: dict[str, dict[str, tuple[int, float]]] = {
    "MT48LC16M16": {
        "power_up": (0, 100_000),
        "after_cke": (1, 0),
        "tRP": (0, 20),
        "tRCD": (0, 20),
        "tRAS": (0, 44),
        "tRC": (0, 66),
        "tRRD": (0, 15),
        "tWR": (0, 15),
        "tCCD": (1, 0),
        "tRFC": (0, 66),
        "tMRD": (2, 0),
        "tMOD": (2, 0),
        "tREFI": (0, 64e6 / 8192),
    },
    "MT41K256M16": {
        "power_up": (0, 200_000 + 500_000),
        "after_cke": (5, 270),
        "tRP": (0, 13.75),
        "tRCD": (0, 13.75),
        "tRAS": (0, 35),
        "tRC": (0, 48.75),
        "tRRD": (4, 7.5),
        "tFAW": (0, 40),
        "tWR": (0, 15),
        "tWTR": (4, 7.5),
        "tRTP": (4, 7.5),
        "tCCD": (4, 0),
        "tRFC": (0, 260),
        "tMRD": (4, 0),
        "tMOD": (12, 15),
        "tZQinit": (512, 640),
        "tZQCS": (64, 80),
        "tDLLK": (512, 0),
        "tREFI": (0, 7800),
    },
}
"""Micron's, for the grades -75 and -125. Each is the least in clocks and in nanoseconds."""

_IO_REGISTERS = "".join(
    f"module {cell}(input SCLK, PD, SP, D, output reg Q);\n"
    "always @(posedge SCLK) Q <= D;\nendmodule\n"
    for cell in ("IFS1P3BX", "OFS1P3BX")
)
"""The ECP5's cells that SDRAM's PHY is made of, as it wires them."""


class DataSheet(ctypes.Structure):
    _SHAPE = ("is_ddr3", "banks", "row_bytes", "word_bytes", "cas_latency", "write_latency")
    _fields_ = [*((name, c_int64) for name in (*_SHAPE, *_LIMITS)), ("tREFI", c_double)]


class Window(ctypes.Structure):
    """The settings with which a byte lane of DDR3's PHY reads well. It has none if it is empty."""

    _fields_ = [(name, c_int64) for name in ("slip", "first_delay", "last_delay")]


class Defects(ctypes.Structure):
    """A bit for each of the chip's pins that is stuck low."""

    _fields_ = [("dead_data", c_uint64), ("dead_address", c_uint64)]


class DramSetup(ctypes.Structure):
    _fields_ = [
        ("sheet", DataSheet),
        ("memory", c_void_p),
        ("size", c_uint64),
        ("read_cycles", c_int64),
        ("write_cycles", c_int64),
        ("windows", Window * 2),
        ("defects", Defects),
    ]


def dram_setup(
    part: OffChip, clock_hz: int, memory: NDArray[np.uint8], windows: Sequence[Window] = ()
) -> DramSetup:
    """With no ``windows``, the PHY reads well as it comes out of reset."""
    chip, phy = part.chip, litedram().settings(part.chip, clock_hz)[0]
    clocks_a_ns, limits = phases(chip) * clock_hz / 1e9, dict(DATA_SHEETS[chip.chip])
    shape = is_ddr(chip), chip.banks, chip.row_bytes, chip.word_bytes, phy.cl, phy.cwl
    sheet = DataSheet(*shape, tREFI=limits.pop("tREFI")[1] * clocks_a_ns)
    for name, (clocks, nanoseconds) in limits.items():
        setattr(sheet, name, max(clocks, math.ceil(nanoseconds * clocks_a_ns - 1e-9)))
    latencies = phy.read_latency, phy.write_latency
    return DramSetup(sheet, memory.ctypes.data, len(memory), *latencies, tuple(windows))


def with_foreign_modules(verilog: str, foreign: str) -> str:
    return verilog + foreign + _IO_REGISTERS * bool(foreign)


def dram_design(name: str) -> build.Design:
    """It serves any core with that ``dram``, as it has the widest addresses."""
    part, bus = OFF_CHIP[name], Config(dram=name).bus
    clock_hz = round(part.chip.clock_mhz * 1e6)

    def verilog() -> str:
        block = emit(part.build(bus, clock_hz=clock_hz), name=TOP)
        return with_foreign_modules(block, part.foreign_verilog(clock_hz))

    settings = dataclasses.astuple(part.chip), _IO_REGISTERS
    return build.Design(name, settings, verilog, "dram_harness.cc", unused=("training", "pod"))


class SimulatedDram:
    """Holds ``memory``, and is past its power-up. ``handle`` is for a core's harness."""

    def __init__(
        self, name: str, memory: NDArray[np.uint8], *, simulator: str, announce: build.Announce
    ) -> None:
        part = OFF_CHIP[name]
        self.setup = dram_setup(part, round(part.chip.clock_mhz * 1e6), memory)
        self._library = build.load(
            build.library(dram_design(name), simulator=simulator, waves=False, announce=announce),
            dram_new=(c_void_p, c_void_p),
            dram_delete=(None, c_void_p),
            dram_drain=(c_char_p, c_void_p),
        )
        self.handle = self._library.dram_new(ctypes.byref(self.setup))
        weakref.finalize(self, self._library.dram_delete, self.handle)

    def drain(self) -> None:
        """After a run, lets the last writes reach ``memory``."""
        refuse_violation(self._library.dram_drain(self.handle))


def refuse_violation(rule: bytes) -> None:
    if rule:
        raise SystoliteError(f"the controller broke the DRAM's data sheet: {rule.decode()}.")
