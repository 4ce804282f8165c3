"""Drives a pod: one compiled chip, instantiated for each place on the torus."""

import ctypes
import weakref
from collections.abc import Callable
from ctypes import c_int, c_uint32, c_uint64, c_void_p

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.emit.verilog import TOP, emit
from systolite_hdl.errors import SystoliteError
from systolite_hdl.pod.chip import Chip
from systolite_hdl.spec import registers
from systolite_hdl.spec.pod.config import PodConfig
from systolite_hdl.spec.pod.network import DIRECTIONS
from systolite_hdl.spec.registers import Fault
from systolite_hdl.spec.training.registers import COUNTERS

from ..machine import MEMORY_LATENCY, TRACE, Timing, TrainingFault
from . import build
from .compiled_core import HUNG, RUNNING, SLICE_CYCLES, World, retired_in
from .links import check_links
from .training import check_size, describe_place

MOST_CORES = 64


class PodRtl:
    """``memory`` has a row for each core. After any error, the chips are reset."""

    def __init__(
        self,
        pod: PodConfig,
        memory_bytes: int,
        *,
        stall_percent: int = 0,
        seed: int = 1,
        announce: build.Announce = lambda _: None,
        on_cycle: Callable[[int], None] = lambda _: None,
    ) -> None:
        check_size(pod.core)
        if pod.cores > MOST_CORES:
            raise SystoliteError(
                f"{pod.cores} cores are too many to simulate as RTL: the limit is {MOST_CORES}. "
                "The `model` backend and `estimate` take any number."
            )
        design = build.Design(
            f"{pod.core.lanes}x{pod.core.lanes}-chip",
            (pod.core, pod.network),
            lambda: emit(Chip(pod), name=TOP),
            "pod_harness.cc",
            unused=(),
        )
        self._library = build.load(
            build.library(
                design, simulator=build.default_simulator(), waves=False, announce=announce
            ),
            harness_new=(c_void_p, c_void_p, c_int, c_int, c_int),
            harness_delete=(None, c_void_p),
            harness_write=(None, c_void_p, c_uint32, c_uint32),
            harness_read=(None, c_void_p, c_uint32, c_void_p),
            harness_run=(c_int, c_void_p, c_uint64),
            harness_cycle=(c_uint64, c_void_p, c_int),
            harness_trace=(c_void_p, c_void_p, c_int),
            harness_dead=(c_int, c_void_p, c_int),
            harness_cut=(None, c_void_p, c_int, c_int),
        )
        self._pod, self._on_cycle, self._start = pod, on_cycle, 0
        self.memory = np.zeros((pod.cores, memory_bytes), np.uint8)
        # A core may wait in silence for as long as the links take to fill its vector memory.
        patience = 5000 + pod.core.vector_memory_bytes // pod.link_bytes
        sizes = (memory_bytes, pod.core.bus_bytes, MEMORY_LATENCY, stall_percent, seed, patience)
        self._world = World(self.memory.ctypes.data, *sizes)
        self._power_up()

    def _power_up(self) -> None:
        library, pod = self._library, self._pod
        self._harness = library.harness_new(ctypes.byref(self._world), *pod.torus, pod.link_latency)
        self._power_down = weakref.finalize(self, library.harness_delete, self._harness)
        self._write("size", self.memory.shape[1])
        self._write("interrupt_enable", 1)

    def _write(self, name: str, value: int) -> None:
        self._library.harness_write(self._harness, registers.OFFSETS[name], value)

    def _read(self, name: str) -> NDArray[np.uint32]:
        values = np.empty(self._pod.cores, np.uint32)
        self._library.harness_read(self._harness, registers.OFFSETS[name], values.ctypes.data)
        return values

    def cut(self, x: int, y: int, direction: str) -> None:
        """Loses all that a chip sends that way, until the next error."""
        chip = y * self._pod.torus[0] + x
        self._library.harness_cut(self._harness, chip, list(DIRECTIONS).index(direction))

    def start(self, start: int, end: int) -> None:
        self._start = start
        self._write("program_start", start)
        self._write("program_end", end)
        self._write("control", registers.START)

    def wait(self) -> Timing:
        """Gives the slowest core's timing."""
        try:
            while (outcome := self._library.harness_run(self._harness, SLICE_CYCLES)) == RUNNING:
                self._on_cycle(self._library.harness_cycle(self._harness, 0))
                self._check(hung=False)  # Others may wait long for a core that has faulted.
            self._check(hung=outcome == HUNG)
        except BaseException:  # Packets may be left in the links, so every chip starts afresh.
            self._power_down()
            self._power_up()
            raise
        cycles = self._read("cycles")
        core = int(cycles.argmax())
        size = TRACE.itemsize * self._library.harness_cycle(self._harness, core)
        data = ctypes.string_at(self._library.harness_trace(self._harness, core), size)
        trace = np.frombuffer(data, TRACE)
        names = {name: name for name in registers.CYCLE_KINDS} | COUNTERS
        counters = {name: int(self._read(register)[core]) for name, register in names.items()}
        return Timing(
            cycles=int(cycles[core]), retired=retired_in(trace), counters=counters, trace=trace
        )

    def _check(self, *, hung: bool) -> None:
        pod = self._pod
        chips = range(pod.torus[0] * pod.torus[1])
        check_links([self._library.harness_dead(self._harness, chip) for chip in chips], pod.torus)
        statuses = [registers.STATUS.from_bits(int(bits)) for bits in self._read("status")]

        def place(core: int) -> str:
            pc = int(self._read("pc")[core])
            return f"on core {core}, {describe_place(self.memory[core], self._start, pc, pod.core)}"

        for core, status in enumerate(statuses):
            if status.fault is not Fault.NONE:
                raise TrainingFault(status.fault, status.unit, place(core))
        if hung:
            stuck = next(core for core, status in enumerate(statuses) if status.busy)
            raise SystoliteError(f"the program hangs {place(stuck)}")
