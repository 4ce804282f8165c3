"""A USB host, from chapters 8 and 9 of the USB 2.0 specification, with a driver for serial ports.

It works in whole packets. The harness puts those on the pins: as bits at full speed, and through a
model of a ULPI PHY at high speed.
"""

import ctypes
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NoReturn

from amaranth.lib.crc.catalog import CRC5_USB, CRC16_USB

from systolite_hdl.errors import SystoliteError

OUT, ACK, DATA0, PING, SOF, IN, NAK, DATA1, SETUP, STALL = 1, 2, 3, 4, 5, 9, 10, 11, 13, 14
DEVICE, CONFIGURATION, STRING, INTERFACE, ENDPOINT, DEVICE_QUALIFIER = range(1, 7)
SET_ADDRESS, GET_DESCRIPTOR, SET_CONFIGURATION = 5, 6, 9
SET_LINE_CODING, SET_CONTROL_LINE_STATE = 0x20, 0x22
TO_HOST, TO_CLASS_INTERFACE, BULK, CDC_DATA = 0x80, 0x21, 2, 10
ADDRESS, ENGLISH = 37, 0x0409
MICROSECOND = 10**6
"""The harness counts picoseconds."""
DEBOUNCE = 200 * MICROSECOND
"""A real host waits 100 ms, and then resets for 10 ms or more."""
MOST_TRIES = 100

_CRC5, _CRC16 = CRC5_USB(data_width=11), CRC16_USB(data_width=8)


@dataclass(frozen=True)
class Device:
    """What enumeration found."""

    vendor: int
    product: int
    name: str
    high_speed: bool
    packet_bytes: int
    """The most that its data endpoints take."""


def _fail(what: str) -> NoReturn:
    raise SystoliteError(f"the simulated USB device {what}.")


def _descriptors(configuration: bytes) -> Iterator[bytes]:
    while configuration:
        yield configuration[: configuration[0]]
        configuration = configuration[configuration[0] :]


class UsbHost:
    def __init__(self, library: ctypes.CDLL, board: int) -> None:
        self._library, self._board = library, ctypes.c_void_p(board)
        self._buffer = ctypes.create_string_buffer(1100)
        self._address = self._frames = self._next_frame = 0
        self._in = self._out = 0
        self._toggles = {IN: DATA0, OUT: DATA0}
        self._must_ping = self._high_speed = False
        self.device = self._enumerate()

    def write(self, data: bytes) -> int:
        """One transaction on the port's way out. Gives how many bytes the device took."""
        self.keep_alive()
        if self._must_ping:
            self._token(PING, self._out)
            if self._receive()[0] != ACK:
                return 0
        data = data[: self.device.packet_bytes]
        taken = self._give(OUT, self._out, self._toggles[OUT], data) == ACK
        self._must_ping = self._high_speed and not taken
        self._toggles[OUT] ^= (DATA0 ^ DATA1) * taken
        return len(data) * taken

    def read(self) -> bytes:
        """One transaction on its way in."""
        self.keep_alive()
        pid, data = self._take(self._in)
        if pid != self._toggles[IN]:
            return b""
        self._toggles[IN] ^= DATA0 ^ DATA1
        return data

    def keep_alive(self) -> None:
        """Starts a frame if one is due. Without those, a device would suspend itself."""
        if (now := self._library.board_time(self._board)) >= self._next_frame:
            self._next_frame = now + (125 if self._high_speed else 1000) * MICROSECOND
            self._frames += 1
            self._send_field(SOF, (self._frames >> 3 * self._high_speed) % 2048)

    def _enumerate(self) -> Device:
        """The steps that Linux takes, and then those of opening the port."""
        self._connect()
        self._describe(DEVICE, 64)
        self._control(0, SET_ADDRESS, ADDRESS)
        self._address = ADDRESS
        described = self._describe(DEVICE, 18)
        self._control(TO_HOST, GET_DESCRIPTOR, DEVICE_QUALIFIER << 8, length=10)  # It may stall.
        [length] = struct.unpack_from("<H", self._describe(CONFIGURATION, 9), 2)
        configuration = self._describe(CONFIGURATION, length)
        if len(configuration) != length:
            _fail("cut its configuration short")
        packet_bytes = self._find_endpoints(configuration)
        name = self._describe(STRING, 255, index=described[15])[2:].decode("utf-16-le")
        coding = struct.pack("<IBBB", 9600, 0, 0, 8)
        if self._control(0, SET_CONFIGURATION, configuration[5]) is None:
            _fail("refused its own configuration")
        self._control(TO_CLASS_INTERFACE, SET_CONTROL_LINE_STATE, 3)  # It may stall.
        if self._control(TO_CLASS_INTERFACE, SET_LINE_CODING, data=coding) is None:
            _fail("refused a line coding, which Windows insists on")
        vendor, product = struct.unpack_from("<HH", described, 8)
        return Device(vendor, product, name, self._high_speed, packet_bytes)

    def _connect(self) -> None:
        for _ in range(MOST_TRIES):
            self._library.board_idle(self._board, 20 * MICROSECOND)
            if self._library.usb_is_connected(self._board):
                self._library.board_idle(self._board, DEBOUNCE)
                self._high_speed = bool(self._library.usb_reset(self._board))
                return
        _fail("never connects")

    def _find_endpoints(self, configuration: bytes) -> int:
        """Notes the bulk endpoints of the serial port's data interface, and gives their size."""
        kind, sizes = None, {}
        for each in _descriptors(configuration):
            if each[1] == INTERFACE:
                kind = each[5]
            elif each[1] == ENDPOINT and kind == CDC_DATA and each[3] == BULK:
                sizes[each[2]] = int.from_bytes(each[4:6], "little")
        legal = {512} if self._high_speed else {8, 16, 32, 64}
        if [address & TO_HOST for address in sorted(sizes)] != [0, TO_HOST]:
            _fail("is no serial port")
        if not set(sizes.values()) <= legal:
            _fail("has packets of a size that its speed does not allow")
        self._out, self._in = (address & 15 for address in sorted(sizes))
        return min(sizes.values())

    def _describe(self, kind: int, length: int, index: int = 0) -> bytes:
        language = ENGLISH * (kind == STRING)
        found = self._control(TO_HOST, GET_DESCRIPTOR, kind << 8 | index, language, length)
        return found or _fail(f"has no descriptor of type {kind}")

    def _control(
        self,
        kind: int,
        request: int,
        value: int = 0,
        index: int = 0,
        length: int = 0,
        data: bytes = b"",
    ) -> bytes | None:
        """A control transfer. Gives what was read, or ``None`` if the device stalls."""
        self.keep_alive()
        setup = struct.pack("<BBHHH", kind, request, value, index, length or len(data))
        if self._give(SETUP, 0, DATA0, setup) != ACK:
            _fail("does not take a setup packet")
        read, toggle = b"", DATA1
        while len(read) < length:
            pid, packet = self._persist(None)
            if pid == STALL:
                return None
            if pid != toggle:
                _fail("has the wrong data toggle")
            read, toggle = read + packet, toggle ^ DATA0 ^ DATA1
            if len(packet) < 64:
                break
        if data and self._persist(data)[0] == STALL:
            return None
        status = self._persist(b"" if length else None)
        return read if status == (ACK if length else DATA1, b"") else None

    def _persist(self, data: bytes | None) -> tuple[int, bytes]:
        """One packet to endpoint 0, or else from it, for as long as it says NAK."""
        for _ in range(MOST_TRIES):
            answer = self._take(0) if data is None else (self._give(OUT, 0, DATA1, data), b"")
            if answer[0] != NAK:
                return answer
        _fail("never finishes a control transfer")

    def _give(self, token: int, endpoint: int, toggle: int, data: bytes) -> int:
        self._token(token, endpoint)
        self._send(toggle, data + _CRC16.compute(data).to_bytes(2, "little"))
        return self._receive()[0]

    def _take(self, endpoint: int) -> tuple[int, bytes]:
        self._token(IN, endpoint)
        pid, rest = self._receive()
        if pid not in (DATA0, DATA1):
            return pid, b""
        if _CRC16.compute(rest[:-2]).to_bytes(2, "little") != rest[-2:]:
            _fail("sent a packet with the wrong CRC")
        self._send(ACK)
        return pid, rest[:-2]

    def _token(self, pid: int, endpoint: int) -> None:
        self._send_field(pid, self._address | endpoint << 7)

    def _send_field(self, pid: int, field: int) -> None:
        self._send(pid, (field | _CRC5.compute([field]) << 11).to_bytes(2, "little"))

    def _send(self, pid: int, rest: bytes = b"") -> None:
        packet = bytes([pid | (pid ^ 15) << 4]) + rest
        self._library.usb_send(self._board, packet, ctypes.c_uint64(len(packet)))

    def _receive(self) -> tuple[int, bytes]:
        """The cable is perfect, so a device that does not answer in time is at fault."""
        room = ctypes.c_uint64(len(self._buffer))
        size = self._library.usb_receive(self._board, self._buffer, room)
        packet = self._buffer.raw[:size]
        if not packet or packet[0] >> 4 != ~packet[0] & 15:
            _fail("does not answer in time")
        return packet[0] & 15, packet[1:]
