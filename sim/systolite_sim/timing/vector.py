"""The cycles of the vector unit's instructions."""

from typing import NamedTuple

from systolite_hdl.inference.vector.lane import TAKEN_AT
from systolite_hdl.inference.vector.reducer import Reducer
from systolite_hdl.inference.vector.source import VectorSource, reads_ahead
from systolite_hdl.inference.vector.unit import VectorUnit
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.operands import Reduce, Stored
from systolite_hdl.spec.vector_isa import SOURCES, LoadVectorTable, Vector


class VectorCost(NamedTuple):
    cycles: int
    """In which it streams, if it has the buffer's ports to itself."""
    reads: int
    writes: int
    drain: int
    """Cycles from its last read until it is done."""


def vector_cost(job: Vector | LoadVectorTable, config: Config) -> VectorCost:
    if isinstance(job, LoadVectorTable):
        return VectorCost(job.words, job.words, 0, VectorSource.LATENCY)
    word, steps = 2 * config.vector_lanes, job.steps(config)
    words = {
        name: job.rows * (1 if each.repeats else -(-job.length * each.stored.nbytes // word))
        for name, each in zip(SOURCES, job.sources, strict=True)
        if each.stored is not Stored.NUMBER
    }
    reads = sum(words.values())
    # The sources take turns at the port, and a word's place in one is free after a round trip.
    # Each gives its first values, and its last, this long after the port's first.
    cycles = steps - VectorSource.LATENCY + 1
    for turn, (name, count) in enumerate(words.items()):
        rivals = sum(min(other, count - (n > turn)) for n, other in enumerate(words.values()))
        rounds, rest = divmod(count - 1, reads_ahead(name))
        last = max(rivals, rounds * VectorSource.LATENCY + rest + 1)
        cycles = max(cycles, max(turn + steps, last) - TAKEN_AT[name])
    cycles = max(cycles, reads - max(map(TAKEN_AT.__getitem__, words))) if words else cycles
    drain = VectorUnit.LATENCY - 1
    cycles, drain = max(cycles, 1), drain + min(cycles - 1, 0)
    if job.reduce is Reduce.NONE:
        return VectorCost(cycles, reads, steps, drain)
    return VectorCost(cycles, reads, job.rows, drain + Reducer.latency_at(config.vector_lanes))
