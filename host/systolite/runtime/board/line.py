"""A serial port as a carrier of packets, any of which it may lose, damage or repeat."""

import binascii
import contextlib
import time
from collections.abc import Iterator

import serial

from systolite_hdl.board.links.protocol import BAUDS, END, ESCAPE, ESCAPED
from systolite_hdl.errors import SystoliteError

PATIENCE_SECONDS = 5
TICK_SECONDS = 0.01
"""The port's one timeout. Setting another reconfigures the port, which damages bytes in flight."""
_END = bytes([END])
_STAND_INS = [(bytes([byte]), bytes([ESCAPE, ESCAPED[byte]])) for byte in (ESCAPE, END)]


def _crc(body: bytes, inverted: bool) -> bytes:
    return (binascii.crc_hqx(body, 0xFFFF) ^ 0xFFFF * inverted).to_bytes(2, "big")


def frame(body: bytes, *, inverted: bool = True) -> bytes:
    """A packet as it goes on the line. The first END clears whatever the board had received."""
    packet = body + _crc(body, inverted)
    for byte, stand_in in _STAND_INS:
        packet = packet.replace(byte, stand_in)
    return _END + packet + _END


def unframe(packet: bytes, *, inverted: bool = True) -> bytes | None:
    """The body of what came before an END, unless it is damaged."""
    for byte, stand_in in reversed(_STAND_INS):
        packet = packet.replace(stand_in, byte)
    return packet[:-2] if packet[-2:] == _crc(packet[:-2], inverted) else None


class Line:
    """``sent`` and ``received`` count bytes."""

    def __init__(self, port: str) -> None:
        self.port = port
        self.sent = self.received = 0
        self._pieces = [b""]
        """Packets that have ended, and then the start of the next."""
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

    def close(self) -> None:
        self._serial.close()

    def tune(self, baud: int) -> bool:
        """Says whether the adapter has that rate."""
        try:
            self._serial.baudrate = baud
        except Exception:  # Each system has its own error.
            return False
        return True

    def send(self, framed: bytes) -> None:
        self.sent += len(framed)
        try:
            self._serial.write(framed)
        except OSError as error:
            raise self._lost(error) from None

    def packets(self, wait: float) -> Iterator[bytes]:
        """What arrives, up to each END, until the line has been quiet for ``wait`` seconds."""
        heard_at = start = time.monotonic()
        while True:
            while len(self._pieces) > 1:
                yield self._pieces.pop(0)
            if time.monotonic() >= min(heard_at + wait, start + PATIENCE_SECONDS):
                return
            try:
                arrived = self._serial.read(self._serial.in_waiting or 1)
            except OSError as error:
                raise self._lost(error) from None
            if arrived:
                self._pieces = (self._pieces[0] + arrived).split(_END)
                self.received, heard_at = self.received + len(arrived), time.monotonic()

    def _lost(self, error: OSError) -> SystoliteError:
        return SystoliteError(f"lost the port {self.port}: {error}.")
