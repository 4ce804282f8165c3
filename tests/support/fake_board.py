"""A board, its serial port and the clock, all in Python, so that a bad line costs no waiting."""

import contextlib
import dataclasses
import struct
from unittest import mock

from systolite.runtime.board import line, link, machine
from systolite_hdl.board.links.protocol import (
    END,
    FACTS,
    FACTS_AT,
    HEADER_BYTES,
    MEMORY_AT,
    NUMBERS,
)
from systolite_hdl.spec import registers
from systolite_hdl.spec.drams import DRAMS
from systolite_hdl.spec.registers import OFFSETS

MEMORY_BYTES = 1 << 15
LONGEST_SECONDS = 3600
"""On its own clock. A driver that is still there by then hangs."""


class FakeBoard:
    """Speaks the protocol. Its core computes nothing: a run sets ``status`` to ``ending``.

    ``carry`` turns the body of each reply into the bytes that the host is to receive.
    """

    def __init__(self, config, *, carry=line.frame, **facts):
        self.carry, self.ending, self.now = carry, registers.STATUS.const({"done": 1}).as_bits(), 0
        self.memory, self.registers = bytearray(MEMORY_BYTES), bytearray(1 << 16)
        self._due, self._replies = 0, b""
        for offset, value in registers.description(dataclasses.replace(config, dram=None)).items():
            self.set(offset, value)
        usual = {"memory_bytes": MEMORY_BYTES, "clock_hz": 25_000_000}
        usual["dram"] = [None, *DRAMS].index(config.dram)
        self.set(FACTS_AT, FACTS.const(usual | facts).as_bits(), FACTS.size // 8)

    def set(self, offset, value, length=4):
        self.registers[offset : offset + length] = value.to_bytes(length, "little")

    @contextlib.contextmanager
    def plugged_in(self):
        """Any port's name then opens this board, and the driver tells the time by it."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch("serial.Serial", lambda *_, **__: self))
            for module in (line, link, machine):
                stack.enter_context(mock.patch.object(module, "time", self))
            yield self

    def _answer(self, request):
        number, place, last = struct.unpack_from("<BIH", request)
        reply = request[:HEADER_BYTES] + bytes([self._due])
        if number != self._due:
            return reply
        self._due = (self._due + 1) % NUMBERS
        space = self.registers if place >> 30 & 1 else self.memory
        start = place % len(space)
        span = slice(start, start + (last - place) % (1 << 16) + 1)
        if not place >> 31:
            return reply + space[span]
        space[span] = request[HEADER_BYTES:]
        self.set(MEMORY_AT, 0b11, 1)  # Both of DDR3's lanes see their strobes.
        if self.registers[OFFSETS["control"]] == registers.START:
            self.set(OFFSETS["control"], 0)
            self.set(OFFSETS["status"], self.ending)
        return reply

    # As ``serial.Serial``.

    @property
    def in_waiting(self):
        return len(self._replies)

    def write(self, framed):
        if request := line.unframe(framed.strip(bytes([END]))):
            self._replies += self.carry(self._answer(request))

    def read(self, count):
        data, self._replies = self._replies[:count], self._replies[count:]
        self.sleep(line.TICK_SECONDS)
        return data

    def close(self):
        pass

    # As ``time``.

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        assert self.now < LONGEST_SECONDS, "the driver hangs"
