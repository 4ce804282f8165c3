"""The core on a board, behind the same four calls as the simulators."""

import dataclasses
import functools
import hashlib
import time
from collections.abc import Callable

from systolite_hdl.board.boards import boards_that_hold
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec import registers
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.drams import DRAMS
from systolite_hdl.spec.encoding import decode
from systolite_hdl.spec.registers import OFFSETS, Fault
from systolite_sim.machine import CoreFault, IndexFault, Machine, Restarted, Timing
from systolite_sim.timing import estimate

from .link import REBUILD, Link, Span
from .memory_check import LONG_PATTERN, MemoryFault, Setting, level_reads, test_memory

MEMORY_LATENCY = 7
"""Of the on-chip memory, for estimates."""
UPLOAD_BYTES = 16384
"""Between reports of progress."""
BAR = 20
"""The width of that report's bar."""
SEAL_BYTES = 16
SLOWEST_CLOCK_HZ = 1000
"""Far below any board's. The driver sleeps for as long as a run should take."""


def _words(*values: int) -> bytes:
    return b"".join(value.to_bytes(4, "little") for value in values)


def _read_registers(link: Link, first: str, last: str) -> dict[str, int]:
    start = OFFSETS[first]
    data = link.read(start, OFFSETS[last] + 4 - start, registers=True)
    return {
        name: int.from_bytes(data[offset - start :][:4], "little")
        for name, offset in OFFSETS.items()
        if 0 <= offset - start < len(data)
    }


def _not_understood(link: Link, what: str) -> SystoliteError:
    return SystoliteError(
        f"the board on {link.port} reports {what}, which this Systolite does not know. If its "
        f"bitstream is from a later version, upgrade Systolite. Or build it again with: {REBUILD}"
    )


class Attached:
    """What a board says that it is."""

    def __init__(self, link: Link) -> None:
        self.link = link
        values = _read_registers(link, "identity", registers.SETTINGS[-1].name)
        if values["identity"] != registers.IDENTITY:
            raise SystoliteError(f"the design on {link.port} is no Systolite core.")
        try:
            dram = [None, *DRAMS][link.facts.dram]
            self.config: Config = dataclasses.replace(registers.config_from(values), dram=dram)
        except (IndexError, SystoliteError):
            raise _not_understood(link, "a kind of core or of memory") from None
        self.memory_bytes: int = link.facts.memory_bytes
        self.clock_hz: int = link.facts.clock_hz
        if self.clock_hz < SLOWEST_CLOCK_HZ:
            raise _not_understood(link, f"a clock of {self.clock_hz} Hz")
        if dram and not LONG_PATTERN <= self.memory_bytes <= DRAMS[dram].size:
            raise _not_understood(link, f"{self.memory_bytes:,} bytes of {dram}")

    def set(self, first: str, *values: int) -> None:
        self.link.write(OFFSETS[first], _words(*values), registers=True)

    def stop(self) -> None:
        """Ends whatever run an interrupted driver left going."""
        self.set("control", registers.STOP)

    def level_reads(self) -> list[Setting]:
        """Only DDR3 has any settings."""
        return level_reads(self.link) if self.config.dram == "ddr3" else []


class BoardMachine(Machine):
    """Raises :class:`Restarted` if the board was reset, which it tells by the ``size`` register.

    ``memory`` is the host's copy of what it wrote. Once an image is whole on the board, its digest
    is written behind the program, as a seal. That counts only while ``size`` points at it, so it
    lasts until a reset or another program.
    """

    def __init__(self, board: Attached, memory_bytes: int, progress: Callable[[str], None]) -> None:
        if memory_bytes > board.memory_bytes:
            raise SystoliteError(
                f"the program needs {memory_bytes:,} bytes of memory, but the board on "
                f"{board.link.port} has {board.memory_bytes:,}. {boards_that_hold(memory_bytes)}"
            )
        super().__init__(board.config.bus, memory_bytes)
        self.config = board.config
        self._board, self._link, self._progress = board, board.link, progress
        self._span, self._started_at = (0, 0), 0.0
        self._estimate = functools.cache(self._estimate_anew)

    def load(self, address: int, image: bytes, state_bytes: int = 0) -> None:
        link, size = self._link, len(self.memory)
        digest = hashlib.sha256(_words(address))
        digest.update(image)
        seal = (
            digest.digest()[:SEAL_BYTES] if size + SEAL_BYTES <= self._board.memory_bytes else b""
        )
        self._board.stop()
        if seal and self._is_claimed() and link.read(size, len(seal)) == seal:
            super().write(address, image)
            self.write(address, image[:state_bytes])
            return
        link.write(size, bytes(len(seal)))
        self._board.set("base", 0, 0, size)
        if self.config.dram:
            self._prepare_dram()
        self.write(address, image)
        link.write(size, seal)
        link.flush()

    def _prepare_dram(self) -> None:
        self._progress("testing the memory")
        try:
            self._board.level_reads()
            test_memory(self._link, self._board.memory_bytes)
        except MemoryFault as fault:
            if self._is_claimed():  # Otherwise it was a reset, with which no run can start.
                self._board.set("size", 0)
                self._link.flush()
                raise SystoliteError(f"nothing ran on {self._link.port}, as {fault}") from None

    def write(self, address: int, data: bytes) -> None:
        super().write(address, data)
        for sent in range(0, len(data), UPLOAD_BYTES):
            bar = ("#" * (BAR * sent // len(data))).ljust(BAR, "-")
            self._progress(f"[{bar}] sent {sent:,} of {len(data):,} bytes")
            self._link.write(address + sent, data[sent : sent + UPLOAD_BYTES])

    def read(self, address: int, length: int) -> bytes:
        data, size = self._link.gather(Span(address, length), Span(OFFSETS["size"], 4, True))
        self._check_claim(int.from_bytes(size, "little"))
        return data

    def start(self, start: int, end: int) -> None:
        self._span = (start, end)
        self._board.set("program_start", start, end)
        self._board.set("control", registers.START)
        self._started_at = time.monotonic()

    def wait(self) -> Timing:
        expected = self._estimate(*self._span).cycles
        time.sleep(max(self._started_at + expected / self._board.clock_hz - time.monotonic(), 0))
        values = self._poll_until_done(expected)
        status = registers.STATUS.from_bits(values["status"] & 0xFF)
        try:
            fault, unit = status.fault, status.unit
        except ValueError:
            raise _not_understood(self._link, f"the status {values['status']:#x}") from None
        count = f"completed_{unit.name.lower()}"
        if fault is Fault.INDEX_OUT_OF_RANGE and count in OFFSETS:
            raise IndexFault(unit, self._poll(count)[count], "on the board.")
        if fault is not Fault.NONE:
            raise CoreFault(fault, unit, "on the board.")
        counted = () if self.config.compact else registers.CYCLE_KINDS
        return Timing(cycles=values["cycles"], retired={}, counters={k: values[k] for k in counted})

    def _poll_until_done(self, expected: int) -> dict[str, int]:
        """A core that runs counts its cycles, so no two polls find the same count."""
        before = None
        while True:
            values = self._poll(registers.CYCLE_KINDS[-1])
            if registers.STATUS.from_bits(values["status"] & 0xFF).done:
                return values
            if values["cycles"] > 10 * expected + 100_000 or values["cycles"] == before:
                self._board.stop()
                self._link.flush()
                raise SystoliteError(
                    f"the board hangs: a run of about {expected:,} cycles has not ended after "
                    f"{values['cycles']:,}. Try the program with --backend rtl, which says where."
                )
            before = values["cycles"]

    def in_detail(self, timing: Timing, start: int, end: int) -> Timing:
        """A board counts only whole runs, so this is an estimate."""
        return self._estimate(start, end)

    def _estimate_anew(self, start: int, end: int) -> Timing:
        code = list(decode(super().read(start, end - start), self.config))
        return estimate(code, self.config, memory=self.memory, latency=MEMORY_LATENCY)

    def _is_claimed(self) -> bool:
        return _read_registers(self._link, "size", "size")["size"] == len(self.memory)

    def _poll(self, last: str) -> dict[str, int]:
        """``status`` is read first, so a finished run's counters are final."""
        values = _read_registers(self._link, "status", last)
        self._check_claim(values["size"])
        return values

    def _check_claim(self, size: int) -> None:
        if size != len(self.memory):
            if Attached(self._link).config != self.config:
                raise SystoliteError(f"the board on {self._link.port} now has another core.")
            raise Restarted(f"the board on {self._link.port} was reset.")
