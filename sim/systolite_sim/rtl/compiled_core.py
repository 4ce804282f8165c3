"""Drives a compiled core through its registers, as firmware would."""

import contextlib
import ctypes
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterator
from ctypes import c_uint32, c_uint64, c_void_p
from typing import BinaryIO, TypedDict

import numpy as np
from amaranth.lib import data
from numpy.typing import NDArray

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec import registers
from systolite_hdl.spec.bus import Bus
from systolite_hdl.spec.operands import QUEUED_UNITS, Unit
from systolite_hdl.spec.registers import Fault

from ..machine import MEMORY_LATENCY, TRACE, CoreFault, Machine, Timing
from . import build
from .dram import SimulatedDram

RUNNING, INTERRUPTED, HUNG = range(3)
SLICE_CYCLES = 2000
"""Cycles between returns to Python, where progress is shown and Ctrl-C is seen."""
_WaveSink = ctypes.CFUNCTYPE(None, c_void_p, c_uint64)


class World(ctypes.Structure):
    _fields_ = [("memory", c_void_p)] + [
        (name, c_uint64)
        for name in ("size", "bus_bytes", "latency", "stall_percent", "seed", "patience")
    ]
    _fields_ += [("outer", c_void_p)]


def retired_in(trace: NDArray[np.void]) -> dict[Unit, list[int]]:
    bits = trace["retired"]
    return {unit: np.flatnonzero(bits >> n & 1).tolist() for n, unit in enumerate(QUEUED_UNITS)}


class Options(TypedDict, total=False):
    """What each kind of core passes on to :class:`CompiledCore`."""

    simulator: str | None
    waves: bool
    latency: int
    stall_percent: int
    seed: int
    announce: build.Announce
    on_cycle: Callable[[int], None]


class CompiledCore(Machine):
    """Any whole core, simulated cycle by cycle at its AXI ports.

    ``stall_percent`` makes each channel of the memory hold back at random. Under Verilator, any
    ``seed`` but 0 also fills every register and memory with random bits before the reset.
    ``on_cycle`` is told every so often how far the run has come. With ``waves``,
    :meth:`recording` can be used. With ``dram``, the memory is that chip behind its controller,
    and has no ``latency`` or stalls but its own.
    """

    def __init__(
        self,
        design: build.Design,
        bus: Bus,
        memory_bytes: int,
        *,
        dram: str | None = None,
        simulator: str | None = None,
        waves: bool = False,
        latency: int = MEMORY_LATENCY,
        stall_percent: int = 0,
        seed: int = 1,
        announce: build.Announce = lambda _: None,
        on_cycle: Callable[[int], None] = lambda _: None,
    ) -> None:
        super().__init__(bus, memory_bytes)
        simulator = simulator or build.default_simulator()
        self._library = build.load(
            build.library(design, simulator=simulator, waves=waves, announce=announce),
            harness_new=(c_void_p, c_void_p),
            harness_delete=(None, c_void_p),
            harness_reset=(None, c_void_p),
            harness_write=(None, c_void_p, c_uint32, c_uint32),
            harness_read=(c_uint32, c_void_p, c_uint32),
            harness_run=(ctypes.c_int, c_void_p, c_uint64),
            harness_cycle=(c_uint64, c_void_p),
            harness_trace=(c_void_p, c_void_p),
        )
        self._on_cycle = on_cycle
        self._span = (0, 0)
        self._wave_error: BaseException | None = None
        sizes = (len(self.memory), bus.bus_bytes, latency, stall_percent, seed)
        world = World(self.memory.ctypes.data, *sizes, 5000 + 10 * latency)
        self._dram = None
        if dram:
            self._dram = SimulatedDram(dram, self.memory, simulator=simulator, announce=announce)
            world.outer = self._dram.handle
        self._harness = self._library.harness_new(ctypes.byref(world))
        weakref.finalize(self, self._library.harness_delete, self._harness)
        self._set_up()

    def _set_up(self) -> None:
        self.write_register("size", len(self.memory))
        self.write_register("interrupt_enable", 1)

    def reset(self, *, after: int) -> bool:
        """Lets some cycles pass, and resets the core for one. Says whether it was at work."""
        self._library.harness_run(self._harness, after)
        busy = registers.STATUS.from_bits(self.read_register("status")).busy
        self._library.harness_reset(self._harness)
        self._set_up()
        return bool(busy)

    def write_register(self, name: str, value: int) -> None:
        self._library.harness_write(self._harness, registers.OFFSETS[name], value)

    def read_register(self, name: str) -> int:
        return self.read_at(registers.OFFSETS[name])

    def read_at(self, offset: int) -> int:
        return self._library.harness_read(self._harness, offset)

    @contextlib.contextmanager
    def recording(self, file: BinaryIO, cycles: range) -> Iterator[None]:
        """Writes a VCD of some cycles, counted over the runs inside. It works once."""

        def write(text: int, size: int) -> None:
            try:
                file.write(ctypes.string_at(text, size))
            except BaseException as error:  # Not even Ctrl-C can cross the C++ that called this.
                self._wave_error = error

        sink, harness = _WaveSink(write), c_void_p(self._harness)
        self._library.harness_record(harness, sink, c_uint64(cycles.start), c_uint64(cycles.stop))
        try:
            yield
        finally:
            self._library.harness_stop_recording(harness)

    def start(self, start: int, end: int) -> None:
        self._span = (start, end)
        self.write_register("program_start", start)
        self.write_register("program_end", end)
        self.write_register("control", registers.START)

    def wait(self) -> Timing:
        status, hung = self._run_to_end()
        if self._dram:
            self._dram.drain()
        if hung:
            raise self._hang()
        if status.fault is not Fault.NONE:
            raise self._fault(status.fault, status.unit)
        counted = () if self.bus.compact else registers.CYCLE_KINDS
        return Timing(
            cycles=self.read_register("cycles"),
            retired=self._retired(),
            counters={name: self.read_register(name) for name in counted},
            trace=self._trace(),
        )

    def _run_to_end(self) -> tuple[data.Const, bool]:
        hung = False
        while True:
            outcome = self._library.harness_run(self._harness, SLICE_CYCLES)
            self._on_cycle(self._library.harness_cycle(self._harness))
            if self._wave_error:
                raise self._wave_error
            if outcome == HUNG:
                hung = True
                self.write_register("control", registers.STOP)
            elif outcome == INTERRUPTED:
                self.write_register("interrupt", 1)
                status = registers.STATUS.from_bits(self.read_register("status"))
                if status.done:
                    return status, hung

    def _trace(self) -> NDArray[np.void]:
        size = TRACE.itemsize * self._library.harness_cycle(self._harness)
        raw = ctypes.string_at(self._library.harness_trace(self._harness), size)
        return np.frombuffer(raw, TRACE)

    def _retired(self) -> dict[Unit, list[int]]:
        return retired_in(self._trace())

    @abstractmethod
    def _hang(self) -> SystoliteError:
        """The error for a run that stood still."""

    @abstractmethod
    def _fault(self, fault: Fault, culprit: Unit) -> CoreFault:
        """The error for a run that ended so."""
