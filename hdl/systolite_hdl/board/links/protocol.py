"""The packets between a host and a board, for the gateware and the driver alike.

The host sends one request and waits for its reply::

    request:  tag  page (2)  first  last  [data to write]  CRC (2)  END
    reply:    tag  page (2)  first  last  [data read]      CRC (2)  END

A request covers the bytes ``first`` to ``last`` of one 256-byte page. A damaged one has no effect
and gets no reply. Framing is SLIP's, so a receiver is back in step at the next END. The board
acts on every sound request that it hears, in order, and keeps no record of them.
"""

from amaranth.lib import data
from amaranth.lib.crc.catalog import CRC16_IBM_3740

BAUD = 1_000_000
BAUDS = (BAUD, 460_800, 230_400, 115_200)
"""The rates that a bitstream can be built for. The driver tries each."""
PAGE_BYTES = 256
HEADER = data.StructLayout(
    {"tag": 8, "page": 14, "registers": 1, "write": 1, "first": 8, "last": 8}
)
HEADER_BYTES = HEADER.size // 8
CRC = CRC16_IBM_3740
"""Sent high byte first, so that a sound packet leaves a remainder of zero."""

END, ESCAPE = 0xC0, 0xDB
ESCAPED = {END: 0xDC, ESCAPE: 0xDD}
"""What follows ESCAPE, in place of each byte that framing reserves."""

FACTS_PAGE = 1
FACTS = data.StructLayout({"memory_bytes": 32, "clock_hz": 32})
"""Register page 0 is the core's. This one is the board's."""


def header(address: int, length: int, *, tag: int, registers: int = 0, write: int = 0) -> bytes:
    page, first = divmod(address, PAGE_BYTES)
    fields: dict[int | str, int] = {
        "tag": tag,
        "page": page,
        "registers": registers,
        "write": write,
    }
    fields |= {"first": first, "last": first + length - 1}
    return HEADER.const(fields).as_bits().to_bytes(HEADER_BYTES, "little")
