"""When weights and rows pass through the array. It runs only programs that do not hang."""

from collections import deque

from systolite_hdl.matrix.matrix_unit import MatrixUnit
from systolite_hdl.spec.training.config import TrainingConfig
from systolite_hdl.spec.training.timing import push_fifo_registers, result_fifo_registers
from systolite_hdl.training.matrix_port import CELL

ENTRY_CYCLES = 5
"""From the issue of a ``push`` or ``weights`` until its first row can enter the array."""
RETURN_CYCLES = 4
"""From a row's leaving the array until it can be resumed or popped."""


def lap_cycles(config: TrainingConfig) -> int:
    """From a row's entering the array until its sums can enter again."""
    return MatrixUnit.latency_at(config.lanes, config.lanes, CELL) + RETURN_CYCLES


class ArrayTiming:
    """Each FIFO has a list of the cycles from which its free places are free, oldest first."""

    def __init__(self, config: TrainingConfig) -> None:
        self._lap = lap_cycles(config)
        self._sublanes, self._tile_registers = config.sublanes, config.lanes // config.sublanes
        depths = (*push_fifo_registers(config), result_fifo_registers(config))
        self._weight_places, self._push_places, self._result_places = (
            deque([0] * depth) for depth in depths
        )
        self._weights: deque[int] = deque()
        self._pushes: deque[tuple[int, ...]] = deque()
        self._held: deque[int] = deque()
        self._finished: deque[int] = deque()
        self._shadows = self._shifter_free = self._array_free = 0
        self._has_tile = False

    def weight_room(self) -> int:
        return self._weight_places[0]

    def push_room(self) -> int:
        return self._push_places[0]

    def sums_ready(self) -> int:
        return self._finished[0] + self._sublanes - 1

    def push(self, now: int, numbers: tuple[int, ...]) -> None:
        """``numbers`` is ``swap``, ``resume`` and ``hold``, or nothing for ``weights``."""
        if numbers:
            self._push_places.popleft()
            self._pushes.append((now + ENTRY_CYCLES, *numbers))
        else:
            self._weight_places.popleft()
            self._weights.append(now + ENTRY_CYCLES)
        self._advance()

    def pop(self, now: int) -> None:
        self._finished.popleft()
        self._result_places.append(now + 1)
        self._advance()

    def _advance(self) -> None:
        while True:
            while self._weights and self._shadows < self._tile_registers:
                start = max(self._weights.popleft(), self._shifter_free)
                self._shifter_free = start + self._sublanes
                self._weight_places.append(self._shifter_free)
                self._shadows += 1
            if not self._pushes or not self._enter(*self._pushes[0]):
                return
            self._pushes.popleft()

    def _enter(self, arrival: int, swap: int, resume: int, hold: int) -> bool:
        has_tile = self._shadows == self._tile_registers if swap else self._has_tile
        if not has_tile or (resume and not self._held) or not (hold or self._result_places):
            return False
        start = max(
            arrival,
            self._array_free,
            self._shifter_free if swap else 0,
            self._held.popleft() if resume else 0,
            0 if hold else self._result_places.popleft(),
        )
        if swap:
            self._shadows, self._shifter_free, self._has_tile = 0, start, True
        self._array_free = start + self._sublanes
        self._push_places.append(self._array_free)
        (self._held if hold else self._finished).append(start + self._lap)
        return True
