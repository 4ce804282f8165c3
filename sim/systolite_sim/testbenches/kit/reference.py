"""Reference models of what passes between blocks: bursts, beats and words of the buffer."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.spec.bus import Bus

from .scoreboard import Payload

Item = dict[str, Payload]
"""One transfer of a stream whose payload is a struct."""
Fields = dict[str, int]
"""An item that has only numbers."""
Bytes = NDArray[np.uint8]


def bursts(address: int, length: int, bus: Bus, *, last: bool = True) -> Iterator[Fields]:
    """A run of bytes, cut at each multiple of the longest burst."""
    longest, end = bus.burst_bytes, address + length
    while address < end:
        stop = min(end, address - address % longest + longest)
        yield {"address": address, "final": (stop - 1) % longest, "last": last and stop == end}
        address = stop


def extent(burst: Fields, bus: Bus) -> range:
    """The addresses of a burst's bytes."""
    page = burst["address"] - burst["address"] % bus.burst_bytes
    return range(burst["address"], page + burst["final"] + 1)


def _words(burst: Fields, bus: Bus) -> Iterator[tuple[int, int, int, bool]]:
    """Each bus word's address, its lanes' start and stop, and whether it ends the burst."""
    run, bus_bytes = extent(burst, bus), bus.bus_bytes
    for word in range(run.start - run.start % bus_bytes, run.stop, bus_bytes):
        left = run.stop - word
        yield word, max(run.start - word, 0), min(left, bus_bytes), left <= bus_bytes


def read_beats(burst: Fields, memory: Bytes, bus: Bus) -> Iterator[Item]:
    """What the memory port gives back for a burst."""
    for word, start, stop, ends in _words(burst, bus):
        beat = {
            "data": memory[word : word + bus.bus_bytes].tobytes(),
            "start": start,
            "stop": stop,
        }
        yield beat | {"ends_burst": ends, "last": ends and burst["last"]}


def write_beats(burst: Fields, source: Bytes, shift: int, bus: Bus) -> Iterator[Item]:
    """The beats that write ``source[address + shift]`` to each address of a burst."""
    for word, start, stop, _ in _words(burst, bus):
        data = {lane: source[word + lane + shift] for lane in range(start, stop)}
        yield {"burst": burst, "data": data, "strobes": (1 << stop) - (1 << start)}


def lanes(span: Fields) -> dict[int, int]:
    """The buffer address of each lane that an access uses."""
    return {lane: span["address"] + lane for lane in range(span["start"], span["stop"])}
