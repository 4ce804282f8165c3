"""The packets between a host and a board, for the gateware and the driver alike.

The host sends requests one behind another, and each sound one gets a reply::

    request:  number  address (4)  last (2)       [data to write]  CRC (2)  END
    reply:    number  address (4)  last (2)  due  [data read]      CRC (2)  END

The board counts the requests that it acts on, and acts on one only if its number is the one that is
``due``. So whatever the line loses or repeats, requests act once each, and in order. A damaged one
has no effect and gets no reply. Framing is SLIP's, so a receiver is back in step at the next END.
"""

import struct

from amaranth.lib import data
from amaranth.lib.crc.catalog import CRC16_GENIBUS

BAUD = 1_000_000
BAUDS = (BAUD, 460_800, 230_400, 115_200)
"""The rates that a bitstream can be built for. The driver tries each."""
USB_IDS = (0x1209, 0x0001)
"""The vendor and product that pid.codes sets aside for testing. They are not ours alone."""
USB_PRODUCT = "Systolite"

PAGE_BYTES, USB_PAGE_BYTES = 256, 2048
"""A request stays within one page. Those of a board with USB are the larger."""
HEADER = data.StructLayout({"number": 8, "address": 30, "registers": 1, "write": 1, "last": 16})
"""``last`` is the low bits of the last byte's address."""
HEADER_BYTES = HEADER.size // 8
NUMBERS = 1 << HEADER["number"].width
CRC = CRC16_GENIBUS
"""Sent high byte first."""

END, ESCAPE = 0xC0, 0xDB
ESCAPED = {END: 0xDC, ESCAPE: 0xDD}
"""What follows ESCAPE, in place of each byte that framing reserves."""

FACTS = data.StructLayout(
    {"memory_bytes": 32, "clock_hz": 32, "dram": 8, "over_usb": 8, "memory": 8}
)
"""``dram`` counts from 1 in ``DRAMS``. ``over_usb`` is 1 if this request came that way."""
FACTS_AT = 0x100
"""Among the registers, the core's come first."""
MEMORY_AT = FACTS_AT + FACTS["memory"].offset // 8
"""The memory's own byte, and the one fact that can be written."""

LANES, SLIPS, DELAYS = 2, 4, 8
"""The byte lanes of a DDR3 chip, and the settings that the PHY has for reading each."""
LEVELLING = data.StructLayout(
    {"lanes": LANES, "first_delay": 1, "next_delay": 1, "first_slip": 1, "next_slip": 1, "clear": 1}
)
"""Written to the memory's byte. ``lanes`` stays, and each other bit is one step for those lanes.

The byte reads as a bit for each lane that has seen the strobe of a burst since ``clear``.
"""


def header(address: int, length: int, *, number: int, registers: int = 0, write: int = 0) -> bytes:
    place = address | registers << 30 | write << 31
    return struct.pack("<BIH", number, place, (address + length - 1) & 0xFFFF)
