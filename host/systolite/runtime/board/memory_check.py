"""Makes a board's DRAM ready: sets how its PHY reads, and tests its wires."""

import itertools
import random
from collections.abc import Iterable

import numpy as np

from systolite_hdl.board.links.protocol import DELAYS, LANES, LEVELLING, MEMORY_AT, SLIPS
from systolite_hdl.errors import SystoliteError

from .link import Link, Span

SHORT_PATTERN, LONG_PATTERN = 32, 4096
"""Bytes read at each setting of the PHY, and again at those that pass: some fail only at times."""
WORD_BYTES = 16
BLOCK_BYTES, BLOCKS = 256, 4
"""Of random data, at random places."""
_BOTH = (1 << LANES) - 1

Setting = tuple[int, int]
"""A lane's slip, in whole beats, and its delay."""


class MemoryFault(SystoliteError):
    """A memory that does not give back what was written."""


def _command(link: Link, **fields: int) -> None:
    byte = LEVELLING.const({**fields}).as_bits()
    link.write(MEMORY_AT, bytes([byte]), registers=True)


def _choose(link: Link, lanes: int, setting: Setting) -> None:
    """A lane's strobe is paused while it is chosen. Pausing both last puts them in step."""
    slip, delay = setting
    _command(link, lanes=lanes)
    for step in ["first_slip", "first_delay", *["next_slip"] * slip, *["next_delay"] * delay]:
        _command(link, lanes=lanes, **{step: 1})
    _command(link, lanes=_BOTH)
    _command(link, clear=1)


def _sweep(link: Link, settings: Iterable[Setting], length: int) -> list[set[Setting]]:
    """Those with which each lane sees a burst's strobe, and reads a pattern of so many bytes."""
    pattern, good = random.randbytes(length), [set[Setting]() for _ in range(LANES)]
    link.write(0, pattern)
    for setting in settings:
        _choose(link, _BOTH, setting)
        read, [seen] = link.gather(Span(0, length), Span(MEMORY_AT, 1, registers=True))
        for lane in range(LANES):
            if seen >> lane & 1 and read[lane::LANES] == pattern[lane::LANES]:
                good[lane].add(setting)
    return good


def _middle(good: set[Setting]) -> Setting:
    """That of the longest run of delays, which has the most room to drift."""

    def length(first: Setting) -> int:
        return next(n for n in itertools.count() if (first[0], first[1] + n) not in good)

    first = max(sorted(good), key=length)
    return first[0], first[1] + length(first) // 2


def level_reads(link: Link) -> list[Setting]:
    """Leaves each of DDR3's byte lanes at its best setting, and gives those."""
    likely = _sweep(link, itertools.product(range(SLIPS), range(DELAYS)), SHORT_PATTERN)
    found = _sweep(link, sorted(set[Setting]().union(*likely)), LONG_PATTERN)
    if deaf := [str(lane) for lane, good in enumerate(found) if not good]:
        cause = "a broken data, strobe or mask wire there"
        raise MemoryFault(
            f"the DDR3's byte lane {' and '.join(deaf)} cannot be read with any of the PHY's "
            f"{SLIPS * DELAYS} settings. The likely cause is "
            f"{cause if len(deaf) < LANES else 'its clock, its power or a command wire'}."
        )
    chosen = [_middle(good) for good in found]
    for lane, setting in enumerate(chosen):
        _choose(link, 1 << lane, setting)
    return chosen


def _read_back(link: Link, written: dict[int, bytes]) -> dict[int, bytes]:
    """Writes all, and then gives each that reads differently."""
    for address, data in written.items():
        link.write(address, data)
    read = link.gather(*(Span(address, len(data)) for address, data in written.items()))
    return {at: data for at, data in zip(written, read, strict=True) if data != written[at]}


def _test_data_wires(link: Link) -> None:
    ones = np.repeat(1 << np.arange(16), 2).astype("<u2")
    pattern = np.concatenate([ones, ~ones])
    for read in _read_back(link, {0: pattern.tobytes()}).values():
        wrong = np.bitwise_or.reduce(np.frombuffer(read, "<u2") ^ pattern)
        bits = [str(bit) for bit in range(16) if wrong >> bit & 1]
        if len(bits) > 4:
            raise MemoryFault(
                "the memory does not keep what is written. The likely cause is its clock, its "
                "power, a low address wire, or a bitstream for another board."
            )
        raise MemoryFault(
            f"the memory's data bit {' and '.join(bits)} reads wrongly. The likely cause is a "
            "broken or shorted wire."
        )


def _test_masks(link: Link) -> None:
    link.write(0, bytes(2 * WORD_BYTES))
    for address in range(0, 2 * WORD_BYTES, 3):
        link.write(address, b"\xff")
    if link.read(0, 2 * WORD_BYTES) != (b"\xff\0\0" * WORD_BYTES)[: 2 * WORD_BYTES]:
        raise MemoryFault(
            "writing one byte of the memory changes its neighbour. The likely cause is a mask wire."
        )


def _test_address_wires(link: Link, size: int) -> None:
    """A wire that is stuck makes two of these places one."""
    places = [1 << bit for bit in range(1, (size - 2).bit_length())]
    marks = {address: bytes([number, 255 - number]) for number, address in enumerate([*places, 0])}
    if wrong := _read_back(link, marks):
        bits = " and ".join(str(address.bit_length() - 1) for address in wrong if address)
        raise MemoryFault(
            f"the memory confuses addresses that differ in bit {bits or 'none'}. The likely cause "
            "is a broken address or bank wire, or a smaller chip than the bitstream expects."
        )


def test_memory(link: Link, size: int) -> None:
    """Tests every wire, and a few blocks. It overwrites them."""
    _test_data_wires(link)
    _test_masks(link)
    _test_address_wires(link, size)
    places = random.sample(range(0, size - BLOCK_BYTES + 1, BLOCK_BYTES), BLOCKS)
    for address in _read_back(link, {at: random.randbytes(BLOCK_BYTES) for at in places}):
        raise MemoryFault(
            f"the memory reads wrongly at times, as near {address:#x}. The likely cause is "
            "marginal timing or a weak power supply: try a lower --clock-mhz."
        )
