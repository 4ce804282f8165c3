"""The timing of the instructions that ``data_movement`` adds."""

from collections.abc import Callable

import numpy as np

from systolite_hdl.bus.buffer_reader import BufferReader
from systolite_hdl.inference.movement.indexer import Indexer, piece_bytes
from systolite_hdl.inference.movement.row_reader import RowReader
from systolite_hdl.lib.loops import Loops
from systolite_hdl.queued.queue import InstructionQueue
from systolite_hdl.queued.transposer import Transposer
from systolite_hdl.spec import movement
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.operands import Unit

from .memory import BufferReads, Burst, ReadBus, bursts
from .processes import Environment, Process

RUN = 16
"""Cycles of a copy that are one event."""
DMA_START = Loops.LATENCY + 1
"""From the offer of a transfer to its first burst."""
ROW_CYCLES = 2
"""The fewest from one transfer that the DMA takes to the next."""
ROWS_AHEAD = 4
"""Those that the DMA has taken from the indexer, and not yet put on the bus."""
SPREAD = 7919
"""A prime, whose multiples stand in for indices."""


def _shares(whole: int, most: int) -> list[int]:
    return [most] * (whole // most) + [whole % most] * (whole % most > 0)


class MovementTiming:
    """An indexed row's bursts depend on where it lies, so the rows are taken to be spread evenly.

    ``stream`` spends the load unit's cycles on the buffer's read port, and ``store`` the store
    unit's on some bursts. ``written_at`` tells when the load unit's latest work is complete.
    """

    def __init__(
        self,
        env: Environment,
        config: Config,
        bus: ReadBus,
        reads: BufferReads,
        *,
        stream: Callable[[Unit, float, int], Process[None]],
        store: Callable[[list[Burst]], float],
        written_at: Callable[[], float],
    ) -> None:
        self._env, self._config, self._bus, self._reads = env, config, bus, reads
        self._stream, self._store, self._written_at = stream, store, written_at
        self._draining = (0.0, 0.0)
        """When the transposer took its last row, and when it wrote its last column."""
        self._rows_end: dict[Unit, tuple[float, float]] = {}
        """When each indexer's last row went to the bus, and when the indexer was free."""

    def issue(self, job: movement.Movement) -> Process[float]:
        """Lasts until the unit is free, and returns the cycles from then until ``job`` is done."""
        if isinstance(job, movement.IndexedTransfer):
            return (yield from self._indexed(job))
        if isinstance(job, movement.ReadTransposed):
            return (yield from self._read_transposed(job))
        return (yield from self._copy(job))

    def _copy(self, job: movement.Move | movement.Transpose) -> Process[float]:
        env, lanes, turns = self._env, self._config.word_bytes, job.inner * job.outer
        free_at = self._written_at()
        if isinstance(job, movement.Transpose):
            side = lanes >> job.size
            tall = _shares(job.rows, side)
            wide = _shares(movement.elements(job.length, job.size), side)
            rows, cols = (
                np.tile(tall, turns * len(wide)),
                np.tile(np.repeat(wide, len(tall)), turns),
            )
            # A square goes in while the one before it comes out.
            cycles = int(rows[0] + np.maximum(rows[1:], cols[:-1]).sum())
            reads, tail = int(rows.sum()), Transposer.LATENCY - 1 + wide[-1]
            if abs(self._draining[1] - free_at) < 1:
                free_at = max(self._draining[0], free_at - Transposer.LATENCY + 1 - tall[0])
        else:
            reads = cycles = turns * job.rows * -(-job.length // lanes)
            tail = 0

        start, latency = 1 + Loops.LATENCY, RowReader.LATENCY - Loops.LATENCY
        # The reader runs ahead of words that must wait, as far as its FIFO allows.
        late = max(free_at + 1 - latency - start - env.now, 0) + cycles - reads
        ahead = min(late, BufferReader.DEPTH - latency) if reads > BufferReader.DEPTH else late
        env.now += max(late - ahead - (cycles - reads), 0)
        busy, spent = int(reads + min(late - ahead, cycles - reads)), 0
        for count in _shares(busy, RUN):
            used = (spent + count) * reads // busy - spent * reads // busy
            yield env.timeout(0)  # A store that starts now must be known of, as it goes first.
            self._reads.add(used)
            yield from self._stream(Unit.LOAD, count, count - used)
            spent += count
        env.now += start
        taken_at = env.now + ahead + latency - 1
        self._draining = (taken_at, taken_at + tail)
        env.now += InstructionQueue.ISSUE_CYCLES - 1
        return taken_at + tail - env.now

    def _read_transposed(self, job: movement.ReadTransposed) -> Process[float]:
        env, config, cols = self._env, self._config, movement.elements(job.length, job.size)
        wanted = bursts(config.bus, job.memory, cols << job.size, job.rows, job.memory_step)
        squares = _shares(job.rows, config.word_bytes >> job.size)
        env.now = began = env.now + DMA_START * (env.now >= self._draining[0])
        wait = yield from self._bus.read(Unit.LOAD, wanted)
        taken_at = env.now + wait
        # The last square may have to wait for the one before, or for an earlier instruction's.
        last_rows = (env.now - began) * squares[-1] / job.rows
        behind = max(cols - last_rows, 0) * (len(squares) > 1)
        end = taken_at + Transposer.LATENCY - 1 + cols + behind
        self._draining = (taken_at, max(end, self._written_at() + cols * len(squares)))
        env.now += behind  # The next rows wait meanwhile, and hold up the bus.
        return self._draining[1] - env.now

    def _indexed(self, job: movement.Gather | movement.Scatter) -> Process[float]:
        env, config = self._env, self._config
        pieces, wanted = job.index_bytes // piece_bytes(config), []
        for row in range(job.rows):
            start = job.memory + row * SPREAD % job.count * job.memory_step
            wanted += bursts(config.bus, start, job.length)
        # The indexer can start on this one while the DMA still has rows of the one before.
        ended_at, free_at = self._rows_end.get(job.runs_on, (-1, 0))
        offered_at = free_at if env.now == ended_at else env.now
        first_at = offered_at + Indexer.LATENCY + pieces - 1
        env.now = began = max(env.now, first_at + DMA_START)
        if isinstance(job, movement.Gather):
            self._reads.add(job.rows * pieces)
            rest = yield from self._bus.read(Unit.LOAD, wanted)
        else:
            rest = self._store(wanted)
        lead = (env.now - began) * min(ROWS_AHEAD / job.rows, 1) + DMA_START
        last_at = max(env.now - lead, first_at + (job.rows - 1) * max(pieces, ROW_CYCLES))
        self._rows_end[job.runs_on] = (env.now, last_at + InstructionQueue.ISSUE_CYCLES)
        return rest
