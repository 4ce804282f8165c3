"""Reads and writes a board's memory and registers, once each and in order, over a bad line too."""

import secrets
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from systolite_hdl.board.links.protocol import (
    BAUDS,
    FACTS,
    FACTS_AT,
    HEADER_BYTES,
    NUMBERS,
    PAGE_BYTES,
    USB_PAGE_BYTES,
    header,
)
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.registers import IDENTITY

from . import line
from .line import Line, frame, unframe

FIRST_WAIT_SECONDS = 0.1
"""For a reply. It grows while none comes, up to a second."""
WINDOW, USB_WINDOW = 8, 32
"""Requests in flight. A UART cannot hold the host back, so its are few enough for the board."""
MOST_RECOVERIES = 30
"""In a row, with no request getting through."""
REBUILD = "systolite build --board NAME --program"
_OLD_QUESTION = bytes([0, 0, 0x40, 0, 3])
"""Asks for ``identity`` in the protocol of 0.1.0. Its CRC is not inverted: no board hears both."""


class Span(NamedTuple):
    address: int
    length: int
    registers: bool = False


@dataclass
class _Request:
    span: Span
    written: bytes | None
    echo: bytes = b""
    """Its header, as it was last sent."""
    read: bytes = b""


class Link:
    """The way to a board, at whichever baud rate the board answers.

    ``write`` does not wait for the board. ``read`` does, so no write is in flight behind a read.
    After any trouble the link asks which number is due. That tells which writes have acted, and all
    else is sent again. ``turnarounds`` counts the waits for everything in flight.
    """

    def __init__(self, port: str) -> None:
        self.port, self.line = port, Line(port)
        self.turnarounds = self.recoveries = 0
        self._flight: deque[_Request] = deque()
        self._next = 0
        self._page_bytes, self._window = PAGE_BYTES, WINDOW
        try:
            self._find_baud()
            data = self.read(FACTS_AT, FACTS.size // 8, registers=True)
        except BaseException:
            self.close()
            raise
        self.facts = FACTS.from_bits(int.from_bytes(data, "little"))
        if self.facts.over_usb:
            self._page_bytes, self._window = USB_PAGE_BYTES, USB_WINDOW

    def close(self) -> None:
        self.line.close()

    def write(self, address: int, data: bytes, *, registers: bool = False) -> None:
        for part in self._pages(Span(address, len(data), registers)):
            start = part.address - address
            self._submit(_Request(part, data[start : start + part.length]))

    def read(self, address: int, length: int, *, registers: bool = False) -> bytes:
        return self.gather(Span(address, length, registers))[0]

    def gather(self, *spans: Span) -> list[bytes]:
        """Several reads, in this order, for one turnaround."""
        asked = [[_Request(part, None) for part in self._pages(span)] for span in spans]
        for request in (request for requests in asked for request in requests):
            self._submit(request)
        self.flush()
        return [b"".join(request.read for request in requests) for requests in asked]

    def flush(self) -> None:
        """Returns once the board has acted on every request."""
        self.turnarounds += bool(self._flight)
        self._wait(leaving=0)

    def _pages(self, span: Span) -> Iterator[Span]:
        address, end = span.address, span.address + span.length
        while address < end:
            stop = min(end, (address // self._page_bytes + 1) * self._page_bytes)
            yield Span(address, stop - address, span.registers)
            address = stop

    def _submit(self, request: _Request) -> None:
        self._wait(leaving=self._window - 1)
        self._flight.append(request)
        self._send(request)

    def _send(self, request: _Request) -> None:
        (address, length, registers), write = request.span, request.written is not None
        request.echo = header(address, length, number=self._next, registers=registers, write=write)
        self._next = (self._next + 1) % NUMBERS
        self.line.send(frame(request.echo + (request.written or b"")))

    def _wait(self, *, leaving: int) -> None:
        fruitless = 0
        while (before := len(self._flight)) > leaving:
            if not self._hear_the_oldest():
                self._recover()
            fruitless = fruitless + 1 if len(self._flight) == before else 0
            if fruitless == MOST_RECOVERIES:
                raise SystoliteError(
                    f"{self.port} answers, but loses nearly every long packet. Check the cable.\n"
                    f"If the serial adapter is too slow, build with --baud {BAUDS[-1]}."
                )

    def _hear_the_oldest(self) -> bool:
        """Says whether its reply came before any sign of trouble."""
        for packet in self.line.packets(FIRST_WAIT_SECONDS):
            if (reply := unframe(packet)) is None:
                return False
            if self._take(reply):
                return True
            # A reply to a request that is no longer in flight is only a repeat.
            if any(reply.startswith(request.echo) for request in self._flight):
                return False
        return False

    def _take(self, reply: bytes) -> bool:
        """Ends the oldest request, if this says that it has acted."""
        if not self._flight:
            return False
        oldest = self._flight[0]
        wanted = oldest.span.length * (oldest.written is None)
        if reply[: HEADER_BYTES + 1] != oldest.echo + oldest.echo[:1]:
            return False
        if len(data := reply[HEADER_BYTES + 1 :]) != wanted:
            return False
        self._flight.popleft().read = data
        return True

    def _recover(self) -> None:
        """A number that is none of ours is due only after a reset, and then all is sent again."""
        self.recoveries += 1
        due = self._await_what_is_due()
        acted = len(self._flight) - (self._next - due) % NUMBERS
        for _ in range(acted):
            if self._flight[0].written is not None:
                self._flight.popleft()
        self._next = due
        for request in self._flight:
            self._send(request)

    def _await_what_is_due(self) -> int:
        """A slow board, such as a simulated one, gets more time while it answers requests."""
        while True:
            heard, in_flight = self.line.received, len(self._flight)
            for wait in _waits():
                if (due := self._ask_what_is_due(wait)) is not None:
                    return due
            if len(self._flight) == in_flight:
                advice = "It did answer before. Check the cable and its power."
                raise self._unanswered(heard, advice)

    def _ask_what_is_due(self, wait: float) -> int | None:
        """The line keeps its order, so once this is answered, nothing earlier is on its way.

        The registers ignore an address's high bits. Those make the question unlike any before it.
        """
        unlikely = (self._next + NUMBERS // 2) % NUMBERS
        question = header(secrets.randbelow(1 << 14) << 16, 1, number=unlikely, registers=1)
        self.line.send(frame(question))
        while True:
            taken = False
            for packet in self.line.packets(wait):
                reply = unframe(packet) or b""
                if reply.startswith(question) and len(reply) > HEADER_BYTES:
                    due = reply[HEADER_BYTES]
                    return (due + (due == unlikely)) % NUMBERS
                self._refuse_an_old_board(packet)
                taken |= self._take(reply)
            if not taken:
                return None

    def _find_baud(self) -> None:
        """At a wrong rate the board hears noise, and keeps silent."""
        for wait in _waits():
            for _ in filter(self.line.tune, BAUDS):
                self.line.send(frame(_OLD_QUESTION, inverted=False))
                if (due := self._ask_what_is_due(wait)) is not None:
                    self._next = due
                    return
        raise self._unanswered(0, f"Check that it is the board's port, and load it with: {REBUILD}")

    def _refuse_an_old_board(self, packet: bytes) -> None:
        if unframe(packet, inverted=False) == _OLD_QUESTION + IDENTITY.to_bytes(4, "little"):
            raise SystoliteError(
                f"the board on {self.port} has a bitstream from Systolite 0.1.0, which speaks an "
                f"older protocol. Build it again with: {REBUILD}"
            )

    def _unanswered(self, heard_before: int, advice: str) -> SystoliteError:
        what = "only damaged replies" if self.line.received > heard_before else "no reply"
        return SystoliteError(
            f"{self.port} gives {what}. {advice}\n"
            f"If the serial adapter is too slow, build with --baud {BAUDS[-1]}."
        )


def _waits() -> Iterator[float]:
    """How long to wait in each try, until patience runs out."""
    start = time.monotonic()
    while (waited := time.monotonic() - start) < line.PATIENCE_SECONDS:
        yield max(FIRST_WAIT_SECONDS, min(waited / 2, 1))
