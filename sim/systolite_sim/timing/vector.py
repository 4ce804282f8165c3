"""The cycles of the vector unit's instructions."""

from typing import NamedTuple

from systolite_hdl.inference.vector.reducer import Reducer
from systolite_hdl.inference.vector.source import VectorSource
from systolite_hdl.inference.vector.unit import VectorUnit
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.operands import Reduce
from systolite_hdl.spec.vector_isa import LoadVectorTable, Vector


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
    words = [
        1 if each.repeats else -(-job.length * each.stored.nbytes // word) for each in job.tensors
    ]
    reads = job.rows * sum(words)
    drain = VectorUnit.LATENCY - 1 - (0 if words else VectorSource.LATENCY - 1)
    # The sources take turns, so the first step waits for a word of each.
    cycles = max(reads, steps + max(len(words) - 1, 0))
    if job.reduce is Reduce.NONE:
        return VectorCost(cycles, reads, steps, drain)
    return VectorCost(cycles, reads, job.rows, drain + Reducer.latency_at(config.vector_lanes))
