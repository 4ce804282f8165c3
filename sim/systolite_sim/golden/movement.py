"""The bytes that each instruction of ``data_movement`` copies."""

import math
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec import movement

from .arithmetic import Integers
from .walks import nest

Spaces = Mapping[str, NDArray[np.uint8]]
"""The bytes of ``memory`` and of ``buffer``."""
Touch = Callable[[str, Integers | slice, bool], None]
"""Is told of each access: its space, its bytes, and whether it writes."""


class OutOfRange(Exception):
    """The instruction being run reaches outside memory, the buffer or the accumulators."""


class BadIndex(Exception):
    """It has read an index that is outside its table."""


def run(job: movement.Movement, spaces: Spaces, touch: Touch) -> None:
    if isinstance(job, movement.IndexedTransfer):
        _indexed(job, spaces, touch)
        return
    origin, sources, targets = copied(job, spaces)
    touch("buffer", targets, True)
    touch(origin, sources, False)
    spaces["buffer"][targets] = spaces[origin][sources]


def copied(
    job: movement.BufferCopy | movement.ReadTransposed, spaces: Spaces
) -> tuple[str, Integers, Integers]:
    """The space that it reads, each byte's address there, and its address in the buffer.

    Each loop is a count, a step in the source and a step in the target.
    """
    if isinstance(job, movement.BufferCopy):
        origin, source, target = "buffer", job.source, job.target
        source_step, target_step = job.source_step, job.target_step
        loops = [
            (job.outer, job.source_outer_step, job.target_outer_step),
            (job.inner, job.source_inner_step, job.target_inner_step),
        ]
    else:
        origin, source, target = "memory", job.memory, job.buffer
        source_step, target_step, loops = job.memory_step, job.buffer_step, []
    if isinstance(job, movement.Transpose | movement.ReadTransposed):
        element = 2**job.size
        cols = math.ceil(job.length / element)
        loops += [(cols, element, target_step), (job.rows, source_step, element), (element, 1, 1)]
    else:
        loops += [(job.rows, source_step, target_step), (job.length, 1, 1)]

    reads, writes = [(n, step) for n, step, _ in loops], [(n, step) for n, _, step in loops]
    _require_inside(spaces[origin], source, reads)
    _require_inside(spaces["buffer"], target, writes)
    if math.prod(n for n, _ in writes) <= len(spaces["buffer"]):
        targets = nest(target, *writes).ravel()
        if np.bincount(targets - targets.min()).max() == 1:
            return origin, nest(source, *reads).ravel(), targets
    raise SystoliteError("it writes a byte twice.")


def table_rows(job: movement.IndexedTransfer, buffer: NDArray[np.uint8]) -> list[int]:
    """Where each row that its indices name starts in memory."""
    listed = buffer[job.indices :][: job.rows * job.index_bytes].view(f"<i{job.index_bytes}")
    indices = np.where((listed < 0) & bool(job.from_end), listed + np.int64(job.count), listed)
    if indices.min() < 0 or indices.max() >= job.count:
        raise BadIndex
    return [job.memory + index * job.memory_step for index in indices.tolist()]


def _indexed(job: movement.Gather | movement.Scatter, spaces: Spaces, touch: Touch) -> None:
    """It touches the whole table, whatever the indices, so that races do not depend on data."""
    memory, buffer, gathers = spaces["memory"], spaces["buffer"], isinstance(job, movement.Gather)
    rows, index_bytes = [(job.rows, job.buffer_step), (job.length, 1)], job.rows * job.index_bytes
    _require_inside(buffer, job.buffer, rows)
    _require_inside(buffer, job.indices, [(index_bytes, 1)])
    in_buffer = nest(job.buffer, *rows)
    table_end = job.memory + (job.count - 1) * job.memory_step + job.length
    touch("buffer", in_buffer, gathers)
    touch("buffer", slice(job.indices, job.indices + index_bytes), False)
    touch("memory", slice(job.memory, min(table_end, len(memory))), not gathers)

    starts = table_rows(job, buffer)
    if max(starts) + job.length > len(memory):
        raise OutOfRange
    in_memory = np.array(starts)[:, None] + np.arange(job.length)
    if gathers:
        buffer[in_buffer] = memory[in_memory]
    else:
        memory[in_memory] = buffer[in_buffer]


def _require_inside(space: NDArray[np.uint8], start: int, loops: list[tuple[int, int]]) -> None:
    reaches = [(count - 1) * step for count, step in loops]
    lowest = start + sum(reach for reach in reaches if reach < 0)
    highest = start + sum(reach for reach in reaches if reach > 0)
    if lowest < 0 or highest >= len(space):
        raise OutOfRange
