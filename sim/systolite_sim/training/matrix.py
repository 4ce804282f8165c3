"""The matrix unit and its FIFOs. A register's sums are worked out when it is popped."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.spec.operands import Unit
from systolite_hdl.spec.training.config import TrainingConfig
from systolite_hdl.spec.training.timing import push_fifo_registers, result_fifo_registers

from .arithmetic import Words, float_bits, floats, round_bf16
from .errors import OutOfRange, Stuck

Floats = NDArray[np.float32]
Sums = tuple[list[Words], list[Floats]]
"""The registers that have been pushed into one register of sums, and the tile that each met."""


@np.errstate(all="ignore")
def multiply(a: Floats, weights: Floats) -> Words:
    """``a @ weights`` for bf16 values: a fused multiply-add for each step, in order, from +0."""
    left, right = a.T[:, :, None], weights[:, None, :]
    try:
        with np.errstate(over="raise", under="raise"):
            products = np.multiply(left, right, order="C")
    except FloatingPointError:
        # float64 holds every product, and has so many bits that rounding twice does no harm.
        sums = np.zeros((len(a), weights.shape[1]), np.float32)
        for wide in left.astype(np.float64) * right:
            sums = (sums + wide).astype(np.float32)
        return float_bits(sums)
    # Each product is exact. numpy adds in order along any axis but the last in memory.
    return float_bits(np.add.reduce(products, axis=0, initial=0.0))


class Matrix:
    """Pushes enter the array in order, each once it has its tile, its held sums and room."""

    def __init__(self, config: TrainingConfig) -> None:
        self._tile_registers = config.lanes // config.sublanes
        self._weight_room, self._push_room = push_fifo_registers(config)
        self._weight_room += self._tile_registers  # The array's shadow registers hold a tile.
        self._result_room, self._held_room = result_fifo_registers(config), config.block_registers
        self.reset()

    def reset(self) -> None:
        self._weights: deque[Words] = deque()
        self._waiting: deque[tuple[Words, int, int, int]] = deque()
        self._held: deque[Sums] = deque()
        self._finished: deque[Sums] = deque()
        self._tile: Floats | None = None

    def weights(self, a: Words) -> None:
        if len(self._weights) == self._weight_room:
            raise Stuck("the weight FIFO is full, and no `push` can take a tile from it")
        self._weights.append(a)
        self._advance()

    def push(self, a: Words, swap: int, resume: int, hold: int) -> None:
        if len(self._waiting) == self._push_room:
            raise Stuck(f"the push FIFO is full, and its oldest push {self._advance()}")
        self._waiting.append((a, swap, resume, hold))
        self._advance()

    def require_sums(self) -> None:
        if not self._finished:
            why = f", as the oldest push {self._advance()}" if self._waiting else ""
            raise Stuck(f"no finished sums are on their way{why}")

    def pop(self) -> Words:
        self.require_sums()
        registers, tiles = self._finished.popleft()
        self._advance()
        a = floats(round_bf16(np.concatenate(registers, axis=1)))
        return multiply(a, np.concatenate(tiles))

    def _advance(self) -> str:
        """Lets in the pushes that can enter, and says what stops the next."""
        waiting, held = self._waiting, self._held
        while waiting:
            a, swap, resume, hold = waiting[0]
            if resume and not held:
                return "has no held sums to resume"
            if not hold and len(self._finished) == self._result_room:
                return "has no room in the result FIFO"
            if swap and len(self._weights) >= self._tile_registers:
                rows = [self._weights.popleft() for _ in range(self._tile_registers)]
                self._tile = floats(round_bf16(np.concatenate(rows[::-1])))
            elif swap or self._tile is None:
                return "has no tile of weights"
            waiting.popleft()
            sums = held.popleft() if resume else ([], [])
            sums[0].append(a)
            sums[1].append(self._tile)
            (held if hold else self._finished).append(sums)
            if len(held) > self._held_room:
                raise OutOfRange(Unit.MATRIX, f"only {self._held_room} registers of sums fit")
        return ""
