"""Reads and writes a board's memory and registers over a line that may lose or damage bytes."""

import binascii
import contextlib
import secrets
import time
from collections.abc import Iterator

import serial

from systolite_hdl.board.protocol import BAUD, END, ESCAPE, ESCAPED, PAGE_BYTES, header
from systolite_hdl.errors import SystoliteError

FIRST_WAIT_SECONDS = 0.1
"""For a reply. It doubles with each silence, up to a second."""
PATIENCE_SECONDS = 5
MOST_TRIES = 100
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
    """Sends each request until its reply comes, so every request must be safe to repeat.

    ``line_bytes`` counts each request and its reply once, however often they were sent.
    """

    def __init__(self, port: str) -> None:
        self.port = port
        self.line_bytes = 0
        self._tag = secrets.randbelow(256)  # A reply to an interrupted run is then no match.
        try:
            self._serial = serial.Serial(port, BAUD, exclusive=True, write_timeout=PATIENCE_SECONDS)
        except serial.SerialException as error:
            raise SystoliteError(
                f"cannot open the port {port}: {error.__context__ or error}. "
                "List the ports with: python -m serial.tools.list_ports"
            ) from None
        # A USB adapter otherwise holds each reply for 16 ms. Only Linux drivers have the setting.
        with contextlib.suppress(AttributeError, NotImplementedError, ValueError):
            self._serial.set_low_latency_mode(True)

    def close(self) -> None:
        self._serial.close()

    def write(self, address: int, data: bytes, *, registers: bool = False) -> None:
        for part in _pages(address, len(data)):
            self._request(part, registers, data[part.start - address : part.stop - address])

    def read(self, address: int, length: int, *, registers: bool = False) -> bytes:
        return b"".join(self._request(part, registers, b"") for part in _pages(address, length))

    def _request(self, part: range, registers: bool, data: bytes) -> bytes:
        self._tag = (self._tag + 1) % 256
        start = header(part.start, len(part), tag=self._tag, registers=registers, write=bool(data))
        try:
            return self._exchange(start, frame(start + data), 0 if data else len(part))
        except OSError as error:
            raise SystoliteError(f"lost the port {self.port}: {error}.") from None

    def _exchange(self, echo: bytes, request: bytes, reply_bytes: int) -> bytes:
        wait, deadline = FIRST_WAIT_SECONDS, time.monotonic() + PATIENCE_SECONDS
        heard = False
        for _ in range(MOST_TRIES):
            self._serial.write(request)
            for packet in self._packets(wait, deadline):
                heard = True
                if (body := unframe(packet)) is None:
                    break
                # Any other sound reply is a late one to an earlier request.
                if body.startswith(echo) and len(body) == len(echo) + reply_bytes:
                    self.line_bytes += len(request) + len(packet)
                    return body[len(echo) :]
            else:
                wait = min(2 * wait, 1)
            if time.monotonic() > deadline:
                break
        raise SystoliteError(
            f"{self.port} gives {'only damaged replies' if heard else 'no reply'}. Check that it "
            "is the board's port, and load the board with: systolite build --board NAME --program"
        )

    def _packets(self, silence: float, deadline: float) -> Iterator[bytes]:
        """What arrives, up to each END, until the line has been quiet for ``silence`` seconds."""
        self._serial.timeout = silence
        packet = bytearray()
        while time.monotonic() < deadline and (byte := self._serial.read()):
            packet += byte
            if byte == _END:
                yield bytes(packet)
                packet.clear()


def _pages(address: int, length: int) -> Iterator[range]:
    end = address + length
    while address < end:
        stop = min(end, (address // PAGE_BYTES + 1) * PAGE_BYTES)
        yield range(address, stop)
        address = stop
