"""The timing of tiles that come from the unified buffer."""

from collections import deque
from collections.abc import Callable

from systolite_hdl.inference.matrix_reader import MatrixReader, reads_for_tile
from systolite_hdl.lib.loops import Loops
from systolite_hdl.queued.transposer import Transposer
from systolite_hdl.spec import isa
from systolite_hdl.spec.config import Config

from .processes import Count, Environment, Process

ZERO_POINT_VECTORS = 2
"""Those that go ahead of each tile's own."""


class BufferTiles:
    """Each such tile's reads take the buffer's port from data setup, and so lengthen its turn."""

    def __init__(self, env: Environment, config: Config, retire: Callable[[int], None]) -> None:
        """``retire`` is given the number of each instruction as it completes."""
        self._env, self._config, self._retire = env, config, retire
        self._issued: list[tuple[int, float]] = []
        self._finished = Count(env)
        self._reads: deque[tuple[int, int, float]] = deque()
        """For each tile: its number in the run, its reads, and when early ones begin."""
        self._used = 0
        self._idle = (0.0, 0.0)

    def until_free(self) -> bool:
        """The weights unit takes nothing more until the last such tile is in the array."""
        return self._finished.reach(len(self._issued))

    def issue(self, number: int) -> None:
        self._issued.append((number, self._env.now))

    def load(
        self,
        job: isa.ReadMatrix,
        first: int,
        read: Callable[[int], Process[None]],
        hand_over: Callable[[], bool],
    ) -> Process[None]:
        """Shifts in each tile, from number ``first``. ``read`` spends cycles on the port."""
        env, config, (number, start) = self._env, self._config, self._issued[-1]
        reads, tiles = reads_for_tile(config, transposed=bool(job.transposed)), job.tiles(config)
        square = (config.cols >> job.int16) + Transposer.LATENCY - 1
        env.now = max(env.now, start + MatrixReader.LATENCY + square * job.transposed)
        ahead = 2 + 2 * job.transposed  # In the array's shadow, a FIFO, and the transposer.
        for tile in range(tiles):
            yield from read(reads)
            early = start + 2 * Loops.LATENCY + tile * reads if tile < ahead else -reads
            self._reads.append((first + tile, reads, early))
            if tile == tiles - 1:
                self._finished.step(0)
                self._retire(number)
            env.now += tile == 0  # The weight FIFO's output register.
            yield hand_over()

    def extra_cycles(self, idle_since: float) -> float:
        """Those that the array's next tile adds. Reads cost nothing while the array is idle."""
        self._used += 1
        if not self._reads or self._reads[0][0] >= self._used:
            return 0
        if self._env.now > idle_since:
            self._idle = idle_since, self._env.now
        _, reads, early = self._reads.popleft()
        free = max(min(early + reads, self._idle[1]) - max(early, self._idle[0]), 0)
        return max(reads - free, ZERO_POINT_VECTORS)
