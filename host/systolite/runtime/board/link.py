"""Reads and writes a board's memory and registers over a line that may lose or damage bytes."""

import binascii
import contextlib
import secrets
import time
from collections.abc import Iterator

import serial

from systolite_hdl.board.links.protocol import BAUDS, END, ESCAPE, ESCAPED, PAGE_BYTES, header
from systolite_hdl.errors import SystoliteError

FIRST_WAIT_SECONDS = 0.1
"""For a reply. It grows while none comes, up to a second."""
PATIENCE_SECONDS = 5
TICK_SECONDS = 0.01
"""The port's one timeout. Setting another reconfigures the port, which damages bytes in flight."""
_END = bytes([END])


def frame(body: bytes) -> bytes:
    """A packet as it goes on the line. The first END clears whatever the board had received."""
    packet = body + binascii.crc_hqx(body, 0xFFFF).to_bytes(2, "big")
    for byte in (ESCAPE, END):
        packet = packet.replace(bytes([byte]), bytes([ESCAPE, ESCAPED[byte]]))
    return _END + packet + _END


def unframe(line: bytes) -> bytes | None:
    """The body of a packet, unless it is damaged."""
    packet = line.removesuffix(_END)
    for byte in (END, ESCAPE):
        packet = packet.replace(bytes([ESCAPE, ESCAPED[byte]]), bytes([byte]))
    return None if binascii.crc_hqx(packet, 0xFFFF) else packet[:-2]


class Link:
    """The line to a board, at whichever baud rate the board answers.

    A line keeps its bytes in order. So once a request is answered, every earlier one has been
    acted on or is lost for good, however late it was.

    ``read`` and ``write`` repeat a request until it is answered, so the board may act on it many
    times in a row. ``write_once`` is for a request where that would do harm.

    ``line_bytes`` counts each request and its reply once, however often they were sent.
    """

    def __init__(self, port: str) -> None:
        self.port = port
        self.line_bytes = 0
        self.replies_to_once = 0
        """Counts every reply to a ``write_once``, awaited or not. The caller may clear it."""
        self._once: bytes | None = None
        self._tag = secrets.randbelow(256)  # A reply to an interrupted run is then no match.
        self._received = bytearray()
        self._heard = False
        try:
            self._serial = serial.Serial(
                port,
                BAUDS[-1],
                exclusive=True,
                timeout=TICK_SECONDS,
                write_timeout=PATIENCE_SECONDS,
            )
        except serial.SerialException as error:
            raise SystoliteError(
                f"cannot open the port {port}: {error.__context__ or error}. "
                "List the ports with: python -m serial.tools.list_ports"
            ) from None
        # A USB adapter otherwise holds each reply for 16 ms. Only Linux drivers have the setting.
        with contextlib.suppress(AttributeError, NotImplementedError, ValueError):
            self._serial.set_low_latency_mode(True)
        try:
            self._find_baud()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._serial.close()

    def write(self, address: int, data: bytes, *, registers: bool = False) -> None:
        for part in _pages(address, len(data)):
            self._request(part, registers, data[part.start - address : part.stop - address])

    def read(self, address: int, length: int, *, registers: bool = False) -> bytes:
        return b"".join(self._request(part, registers, b"") for part in _pages(address, length))

    def write_once(self, address: int, data: bytes) -> bool:
        """Writes registers, with no second try. If no reply comes, it may or may not have acted."""
        echo = self._header(range(address, address + len(data)), registers=True, write=True)
        self._once = echo[1:]  # With any tag.
        return self._try(echo, data, 0, FIRST_WAIT_SECONDS) is not None

    def settle(self) -> None:
        """Waits for quiet, as a board hears nothing while it answers a repeated request."""
        for _ in self._packets(FIRST_WAIT_SECONDS):
            pass

    def _find_baud(self) -> None:
        """At a wrong rate the board hears noise, and keeps silent."""
        for wait in _waits():
            for baud in BAUDS:
                try:
                    self._serial.baudrate = baud
                except Exception:  # The adapter has no such rate. Each system has its own error.
                    continue
                echo = self._header(range(4), registers=True, write=False)
                if self._try(echo, b"", 4, wait) is not None:
                    return
        raise self._unanswered(
            "Check that it is the board's port, and load the board with: systolite build --board "
            "NAME --program"
        )

    def _header(self, part: range, *, registers: bool, write: bool) -> bytes:
        self._tag = (self._tag + 1) % 256
        return header(part.start, len(part), tag=self._tag, registers=registers, write=write)

    def _request(self, part: range, registers: bool, data: bytes) -> bytes:
        echo, self._heard = self._header(part, registers=registers, write=bool(data)), False
        for wait in _waits():
            if (reply := self._try(echo, data, 0 if data else len(part), wait)) is not None:
                return reply
        raise self._unanswered("It did answer before. Check the cable and the board's power")

    def _unanswered(self, advice: str) -> SystoliteError:
        return SystoliteError(
            f"{self.port} gives {'only damaged replies' if self._heard else 'no reply'}. {advice}\n"
            f"If the serial adapter is too slow, build with --baud {BAUDS[-1]}."
        )

    def _try(self, echo: bytes, data: bytes, reply_bytes: int, wait: float) -> bytes | None:
        """Sends a request, and gives the data of its reply if that comes, whole, in time."""
        request = frame(echo + data)
        try:
            self._serial.write(request)
            for packet in self._packets(wait):
                if (body := unframe(packet)) is None:
                    break
                self.replies_to_once += body[1:] == self._once
                # Any other sound reply is a late one to an earlier request.
                if body.startswith(echo) and len(body) == len(echo) + reply_bytes:
                    self.line_bytes += len(request) + len(packet)
                    return body[len(echo) :]
        except OSError as error:
            raise SystoliteError(f"lost the port {self.port}: {error}.") from None
        return None

    def _packets(self, wait: float) -> Iterator[bytes]:
        """What arrives, up to each END, until the line has been quiet for ``wait`` seconds."""
        heard_at = start = time.monotonic()
        while (now := time.monotonic()) < min(heard_at + wait, start + PATIENCE_SECONDS):
            if arrived := self._serial.read(self._serial.in_waiting or 1):
                self._received += arrived
                self._heard, heard_at = True, now
            while length := self._received.find(END) + 1:
                packet = bytes(self._received[:length])
                del self._received[:length]
                yield packet
        self._received.clear()


def _waits() -> Iterator[float]:
    """How long to wait in each try, until patience runs out."""
    start = time.monotonic()
    while (waited := time.monotonic() - start) < PATIENCE_SECONDS:
        yield max(FIRST_WAIT_SECONDS, min(waited / 2, 1))


def _pages(address: int, length: int) -> Iterator[range]:
    end = address + length
    while address < end:
        stop = min(end, (address // PAGE_BYTES + 1) * PAGE_BYTES)
        yield range(address, stop)
        address = stop
