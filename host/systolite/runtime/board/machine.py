"""The core on a board, behind the same four calls as the simulators."""

import functools
import time
from collections.abc import Callable

from systolite_hdl.board.links.protocol import FACTS, FACTS_PAGE, PAGE_BYTES
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec import registers
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.encoding import decode
from systolite_hdl.spec.registers import OFFSETS, Fault
from systolite_sim.machine import CoreFault, IndexFault, Machine, Restarted, Timing
from systolite_sim.timing import estimate

from .link import Link

MEMORY_LATENCY = 7
"""Of the on-chip memory, for estimates."""
UPLOAD_BYTES = 4096
"""Between reports of progress."""
MOST_STARTS = 20
"""Tries at getting one start to the board."""
_CONTROL_TO_MARK = OFFSETS["interrupt_enable"] - OFFSETS["control"]


def _read_registers(link: Link, first: str, last: str) -> dict[str, int]:
    start = OFFSETS[first]
    data = link.read(start, OFFSETS[last] + 4 - start, registers=True)
    return {
        name: int.from_bytes(data[offset - start :][:4], "little")
        for name, offset in OFFSETS.items()
        if 0 <= offset - start < len(data)
    }


class Attached:
    """What a board says that it is."""

    def __init__(self, link: Link) -> None:
        self.link = link
        values = _read_registers(link, "identity", registers.SETTINGS[-1].name)
        if values["identity"] != registers.IDENTITY:
            raise SystoliteError(f"the design on {link.port} is no Systolite core.")
        self.config: Config = registers.config_from(values)
        data = link.read(FACTS_PAGE * PAGE_BYTES, FACTS.size // 8, registers=True)
        facts = FACTS.from_bits(int.from_bytes(data, "little"))
        self.memory_bytes: int = facts.memory_bytes
        self.clock_hz: int = facts.clock_hz


class BoardMachine(Machine):
    """Raises :class:`Restarted` if the board was reset, which it tells by the ``size`` register.

    ``memory`` is the host's copy of what it wrote.

    A start is the one request that must not act twice, as a run changes the model's state. So the
    same packet also flips a mark, which tells whether a start that got no reply had arrived. The
    mark is ``interrupt_enable``, which is free, as a board leaves ``irq`` unconnected.
    """

    def __init__(self, board: Attached, memory_bytes: int, progress: Callable[[str], None]) -> None:
        if memory_bytes > board.memory_bytes:
            raise SystoliteError(
                f"the program needs {memory_bytes:,} bytes of memory, but the board on "
                f"{board.link.port} has {board.memory_bytes:,}. `systolite boards` lists others."
            )
        super().__init__(board.config.bus, memory_bytes)
        self.config = board.config
        self._board, self._link, self._progress = board, board.link, progress
        self._span = (0, 0)
        self._estimate = functools.cache(self._estimate_anew)
        self._claim()

    def write(self, address: int, data: bytes) -> None:
        super().write(address, data)
        for sent in range(0, len(data), UPLOAD_BYTES):
            self._progress(f"sent {sent:,} of {len(data):,} bytes")
            self._link.write(address + sent, data[sent : sent + UPLOAD_BYTES])

    def read(self, address: int, length: int) -> bytes:
        data = self._link.read(address, length)
        self._poll("size")
        return data

    def start(self, start: int, end: int) -> None:
        self._span = (start, end)
        self._set("program_start", start, end)
        self._mark ^= 1
        self._link.replies_to_once = 0
        packet = bytes([registers.START]).ljust(_CONTROL_TO_MARK, b"\0") + bytes([self._mark])
        for _ in range(MOST_STARTS):
            if self._link.write_once(OFFSETS["control"], packet):
                return
            if self._poll("size")["interrupt_enable"] == self._mark:
                return
            self._link.settle()
        raise SystoliteError(f"{self._link.port} loses every start. Check the cable.")

    def wait(self) -> Timing:
        expected = self._estimate(*self._span).cycles
        time.sleep(expected / self._board.clock_hz)
        while True:
            values = self._poll(registers.CYCLE_KINDS[-1])
            status = registers.STATUS.from_bits(values["status"] & 0xFF)
            if status.done:
                break
            if values["cycles"] > 10 * expected + 100_000:
                self._stop()
                raise SystoliteError(
                    f"the board hangs: a run of about {expected:,} cycles has not ended after "
                    f"{values['cycles']:,}. Try the program with --backend rtl, which says where."
                )
        if status.fault is Fault.INDEX_OUT_OF_RANGE:
            count = f"completed_{status.unit.name.lower()}"
            raise IndexFault(status.unit, self._poll(count)[count], "on the board.")
        if status.fault is not Fault.NONE:
            raise CoreFault(status.fault, status.unit, "on the board.")
        counted = () if self.config.compact else registers.CYCLE_KINDS
        return Timing(cycles=values["cycles"], retired={}, counters={k: values[k] for k in counted})

    def in_detail(self, timing: Timing, start: int, end: int) -> Timing:
        """A board counts only whole runs, so this is an estimate."""
        return self._estimate(start, end)

    def _estimate_anew(self, start: int, end: int) -> Timing:
        code = list(decode(super().read(start, end - start), self.config))
        return estimate(code, self.config, memory=self.memory, latency=MEMORY_LATENCY)

    def _set(self, first: str, *values: int) -> None:
        data = b"".join(value.to_bytes(4, "little") for value in values)
        self._link.write(OFFSETS[first], data, registers=True)

    def _stop(self) -> None:
        """On-chip memory drains in a few cycles, so the core is idle by the next request."""
        self._set("control", registers.STOP)

    def _claim(self) -> None:
        """Ends whatever run an interrupted driver left going."""
        self._stop()
        self._mark = self._link.replies_to_once = 0
        self._set("interrupt_enable", self._mark, 0, 0, 0, len(self.memory))  # Up to `size`.

    def _poll(self, last: str) -> dict[str, int]:
        """``status`` is read first, so a finished run's counters are final."""
        values = _read_registers(self._link, "status", last)
        if values["size"] != len(self.memory):
            if Attached(self._link).config != self.config:
                raise SystoliteError(f"the board on {self._link.port} now has another core.")
            self._claim()
            raise Restarted(f"the board on {self._link.port} was reset.")
        if self._link.replies_to_once > 1:
            self._claim()
            raise Restarted(f"the line to {self._link.port} delivered a start twice.")
        return values
