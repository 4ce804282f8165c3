"""The parts of the buffer that the residents leave free, where operations do their staging."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TypeVar

from systolite.ir.tensors import Tensor
from systolite_hdl.spec.config import Config

from ..plan import Segment, Staging

Name = TypeVar("Name", bound=Hashable)


def gaps_of(segment: Segment, config: Config) -> Iterator[list[range]]:
    """For each operation, from the bottom of the buffer up."""
    assert segment.addresses is not None
    lives, live = segment.resident_lives(), list[Tensor]()
    unborn = sorted(lives, key=lambda tensor: -lives[tensor].start)
    for time in range(len(segment.operations)):
        live = [tensor for tensor in live if time in lives[tensor]]
        while unborn and lives[unborn[-1]].start == time:
            live.append(unborn.pop())
        taken = sorted((segment.addresses[tensor], tensor.nbytes) for tensor in live)
        starts = [0, *(address + size for address, size in taken)]
        stops = [*(address for address, _ in taken), config.buffer_bytes]
        yield [range(start, stop) for start, stop in zip(starts, stops, strict=True)]


def fitted(sizes: Mapping[Name, int], gaps: Sequence[range]) -> dict[Name, int] | None:
    """Addresses, if all fit. The largest go first, each as high as it can."""
    left, addresses = list(reversed(gaps)), {}
    for name in sorted(sizes, key=lambda name: -sizes[name]):
        place = next((n for n, gap in enumerate(left) if len(gap) >= sizes[name]), None)
        if place is None:
            return None
        addresses[name] = left[place].stop - sizes[name]
        left[place] = range(left[place].start, addresses[name])
    return addresses


def staging_in(gaps: Sequence[range], most: int) -> Staging:
    """Two areas of up to that size: both in the largest gap, or one in each of two."""
    *_, second, first = sorted([0, *map(len, gaps)])
    size = min(most, max(first // 2, second))
    addresses = fitted({0: size, 1: size}, gaps)
    assert addresses is not None
    return Staging((addresses[1], addresses[0]), size)
