"""Decides which tensors stay in the unified buffer, and where."""

from collections.abc import Sequence
from dataclasses import dataclass

from systolite_hdl.spec.config import Config

from ..ir.graph import Tensor
from .operations import Operation


@dataclass(frozen=True)
class Allocation:
    addresses: dict[Tensor, int]
    """Tensors that are not listed stay in memory, and pass through ``staging`` in pieces."""
    staging: range


def allocate(operations: Sequence[Operation], config: Config) -> Allocation:
    """Keeps everything in the buffer if it fits; else half the buffer is set aside for staging."""
    lives: dict[Tensor, range] = {}
    for time, operation in enumerate(operations):
        for image in (*operation.sources, operation.target):
            birth = lives[image.tensor].start if image.tensor in lives else time
            lives[image.tensor] = range(birth, time + 1)

    size = config.buffer_bytes
    addresses = _first_fit(lives, size)
    if len(addresses) == len(lives):
        return Allocation(addresses, range(size, size))
    addresses = _first_fit(lives, size // 2)
    top = max((address + tensor.nbytes for tensor, address in addresses.items()), default=0)
    return Allocation(addresses, range(top, size))


def _first_fit(lives: dict[Tensor, range], size: int) -> dict[Tensor, int]:
    """Largest first, each at the lowest address that is free for all of its life."""
    addresses: dict[Tensor, int] = {}
    taken: dict[int, list[tuple[int, int]]] = {}  # For each moment, the spans in use.
    for tensor in sorted(lives, key=lambda tensor: -tensor.nbytes):
        address = 0
        for start, stop in sorted({span for time in lives[tensor] for span in taken.get(time, ())}):
            if address + tensor.nbytes <= start:
                break
            address = max(address, stop)
        if address + tensor.nbytes <= size:
            addresses[tensor] = address
            for time in lives[tensor]:
                taken.setdefault(time, []).append((address, address + tensor.nbytes))
    return addresses
