"""Random instructions of ``data_movement`` that have a defined result."""

from typing import TypeVar

import numpy as np

from systolite_hdl.spec import movement
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.operands import NARROW_WORDS

from .stimulus import Random

Indexed = TypeVar("Indexed", movement.Gather, movement.Scatter)


def _start(random: Random, room: range, length: int, *loops: tuple[int, int]) -> int | None:
    """One from which the loops stay in ``room``, often right at its edge. None if none does."""
    reaches = [(count - 1) * step for count, step in loops]
    low = room.start - sum(min(reach, 0) for reach in reaches)
    high = room.stop - length - sum(max(reach, 0) for reach in reaches)
    return random.choice([low, high, random.between(low, high)]) if low <= high else None


def _apart(random: Random, length: int, counts: list[int]) -> list[int]:
    """Steps, nested in any order and either way, with which no two runs overlap."""
    steps = [0] * len(counts)
    for loop in random.shuffled(range(len(counts))):
        step = length + random.chance() * random.between(1, 3)
        steps[loop], length = step * random.choice([1, 1, -1]), length + (counts[loop] - 1) * step
    return steps


def _matrix(random: Random, config: Config, words: int) -> tuple[int, int, int]:
    """Its ``size``, ``length`` and ``rows``."""
    lanes = config.word_bytes
    size = random.choice([0, random.between(0, lanes.bit_length() - 1)])
    length = random.choice([lanes, *(random.between(1, n * lanes) for n in (1, words))])
    return size, length, random.choice([lanes >> size, random.between(1, (3 * lanes >> size) + 1)])


def buffer_copy(
    random: Random, config: Config, source: range, target: range
) -> movement.Move | movement.Transpose:
    while True:
        (size, length, rows), transposes = _matrix(random, config, 3), random.chance(0.6)
        size *= transposes
        cols, loops = movement.elements(length, size), [random.between(1, 3) for _ in range(2)]
        lines, line = (cols, rows << size) if transposes else (rows, length)
        reads = [random.choice([0, length, random.between(-9, 9 + length)]) for _ in range(3)]
        writes = _apart(random, line, [lines, *loops])
        first = _start(random, source, cols << size, *zip([rows, *loops], reads, strict=True))
        place = _start(random, target, line, *zip([lines, *loops], writes, strict=True))
        if first is None or place is None:
            continue
        operands = {"source": first, "target": place, "length": length, "rows": rows}
        operands |= {"inner": loops[0], "outer": loops[1]}
        for name, read, write in zip(("", "inner_", "outer_"), reads, writes, strict=True):
            operands |= {f"source_{name}step": read, f"target_{name}step": write}
        return (
            movement.Transpose(size=size, **operands) if transposes else movement.Move(**operands)
        )


def read_transposed(
    random: Random, config: Config, memory: range, target: range
) -> movement.ReadTransposed:
    while True:
        size, length, rows = _matrix(random, config, NARROW_WORDS)
        cols, memory_step = movement.elements(length, size), random.between(0, length + 9)
        [buffer_step] = _apart(random, rows << size, [cols])
        first = _start(random, memory, cols << size, (rows, memory_step))
        place = _start(random, target, rows << size, (cols, buffer_step))
        if first is not None and place is not None:
            shape = {"length": length, "rows": rows, "size": size}
            steps = {"memory_step": memory_step, "buffer_step": buffer_step}
            return movement.ReadTransposed(memory=first, buffer=place, **shape, **steps)


def indexed(
    random: Random, form: type[Indexed], memory: range, buffer: range, indices: int
) -> tuple[Indexed, bytes]:
    """The instruction, and its indices, which take 96 bytes at most."""
    while True:
        length = random.choice([1, 2, random.between(1, 70)])
        rows, count = random.between(1, 12), random.choice([1, 5, random.between(1, 300)])
        memory_step, buffer_step = (random.between(0, length + 9) for _ in range(2))
        first = _start(random, memory, length, (count, memory_step))
        place = _start(random, buffer, length, (rows, buffer_step))
        if first is None or place is None:
            continue
        flags = {"wide": random.chance(), "from_end": random.chance()}
        steps = {"memory_step": memory_step, "buffer_step": buffer_step}
        sizes = {"length": length, "rows": rows, "count": count}
        job = form(memory=first, buffer=place, indices=indices, **sizes, **steps, **flags)
        lowest = -count * job.from_end
        listed = [
            random.choice([lowest, count - 1, random.between(lowest, count - 1)])
            for _ in range(rows)
        ]
        return job, np.array(listed, f"<i{job.index_bytes}").tobytes()
