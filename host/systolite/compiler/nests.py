"""A copy as a nest of loops around a run of bytes, and the instructions that walk one."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from systolite_hdl.spec import isa, movement
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.operands import NARROW_WORDS

from ..ir.views import View
from .blocks import ceil_div

BURST_CYCLES = 4.6
"""Roughly the fewest that a burst takes, as only a few are in flight at once."""
INSTRUCTION_CYCLES = 7
"""Roughly what the sequencer takes over one of these."""


class Loop(NamedTuple):
    turns: int
    source_step: int
    target_step: int


ONCE = Loop(1, 0, 0)


class Nest(NamedTuple):
    """Copies ``run`` bytes from ``source`` to ``target`` at each point of the loops."""

    source: int
    target: int
    run: int
    loops: tuple[Loop, ...]

    @classmethod
    def of(cls, source: int, target: int, run: int, loops: Iterable[Loop]) -> "Nest":
        """The same copy in the fewest loops, which go forward through the target, in its order."""
        merged = [Loop(run, 1, 1)]
        for loop in sorted(loops, key=lambda loop: abs(loop.target_step)):
            if loop.target_step < 0:
                source, target, loop = backwards(source, target, loop)
            turns, source_step, target_step = merged[-1]
            if loop[1:] == (turns * source_step, turns * target_step):
                merged[-1] = Loop(turns * loop.turns, source_step, target_step)
            elif loop.turns > 1 and loop.target_step:
                merged.append(loop)
        return cls(source, target, merged[0].turns, tuple(merged[1:]))

    @classmethod
    def between(cls, source: View, target: View) -> "Nest":
        loops = map(Loop, target.shape, source.byte_steps, target.byte_steps)
        return cls.of(source.byte_offset, target.byte_offset, target.value_bytes, loops)

    @property
    def sizes(self) -> tuple[int, ...]:
        """The run, and then each loop's turns."""
        return (self.run, *(loop.turns for loop in self.loops))

    @property
    def nbytes(self) -> int:
        return math.prod(self.sizes)

    def parts(self, sizes: Iterable[int]) -> Iterator["Nest"]:
        """Cuts the run, and then each loop, into parts of at most those sizes."""
        axes = (Loop(self.run, 1, 1), *self.loops)
        cuts = [
            [(start, min(size, axis.turns - start)) for start in range(0, axis.turns, size)]
            for axis, size in zip(axes, sizes, strict=True)
        ]
        for corner in itertools.product(*reversed(cuts)):
            source, target, loops = self.source, self.target, []
            for (start, turns), (_, source_step, target_step) in zip(
                corner[::-1], axes, strict=True
            ):
                source, target = source + start * source_step, target + start * target_step
                loops.append(Loop(turns, source_step, target_step))
            yield Nest(source, target, loops[0].turns, tuple(loops[1:]))


def backwards(source: int, target: int, loop: Loop) -> tuple[int, int, Loop]:
    """The starts and the loop that visit the same places from the other end."""
    turns, source_step, target_step = loop
    source, target = source + (turns - 1) * source_step, target + (turns - 1) * target_step
    return source, target, Loop(turns, -source_step, -target_step)


class Walk(NamedTuple):
    """One way to do a nest with instructions of one kind."""

    nest: Nest
    """The instruction's own loops come first, in the order that ``make`` takes them."""
    most: tuple[int, ...]
    """Turns that one instruction can take of each of those. Any other loop is unrolled."""
    make: Callable[[Nest], isa.Instruction]
    work: float
    """Roughly the cycles that the bytes take."""

    @property
    def sizes(self) -> list[int]:
        return [self.nest.run, *self.most, *[1] * (len(self.nest.loops) - len(self.most))]

    @property
    def instruction_count(self) -> int:
        pairs = zip(self.nest.loops, self.sizes[1:], strict=True)
        return math.prod(ceil_div(loop.turns, size) for loop, size in pairs)

    @property
    def cycles(self) -> float:
        return self.work + INSTRUCTION_CYCLES * self.instruction_count

    def instructions(self) -> Iterator[isa.Instruction]:
        return map(self.make, self.nest.parts(self.sizes))


def load(nest: Nest, config: Config) -> Walk:
    """The quickest way from memory to the buffer."""
    walks = [_transfer(nest, config, _read, nest.run / config.memory_rate)]
    if (turned := _as_matrix(nest, config)) and turned.loops[1].source_step >= 0:
        cols, rows, side = *(loop.turns for loop in turned.loops[:2]), config.word_bytes // nest.run
        width = min(cols, NARROW_WORDS * side)
        reads = max(width * nest.run / config.memory_rate, BURST_CYCLES) / width
        # Columns that come out slower than rows arrive hold up the bus, so they count twice.
        each = max(reads, 2 * ceil_div(rows, side) / rows - reads)
        work = each * nest.nbytes / nest.run + width
        walks.append(Walk(turned, (width, config.most_turns), _read_transposed, work))
    return min(walks, key=lambda walk: walk.cycles)


def store(nest: Nest, config: Config) -> Walk:
    beats = nest.run / config.memory_rate
    return _transfer(nest, config, _write, beats + math.ceil(beats / config.burst_beats))


def move(nest: Nest, config: Config) -> Walk:
    """The quickest way within the buffer."""
    lanes, most = config.word_bytes, config.most_turns
    loops = (*sorted(nest.loops, reverse=True), ONCE, ONCE, ONCE)
    work = ceil_div(nest.run, lanes) * nest.nbytes / nest.run
    walks = [Walk(nest._replace(loops=loops), (most,) * 3, _move, work)]
    if turned := _as_matrix(nest, config):
        cols, rows, side = *(loop.turns for loop in turned.loops[:2]), lanes // nest.run
        each = max(ceil_div(rows, side) / rows, ceil_div(cols, side) / cols)
        work = each * nest.nbytes / nest.run + min(rows, side)
        turned = turned._replace(loops=(*turned.loops, ONCE, ONCE))
        walks.append(Walk(turned, (cols, most, most, most), _transpose, work))
    return min(walks, key=lambda walk: walk.cycles)


def _transfer(
    nest: Nest, config: Config, make: Callable[[Nest], isa.Instruction], row_cycles: float
) -> Walk:
    """The DMA has one loop, which cannot step back."""
    others = [*nest.loops, ONCE]
    others.remove(rows := max(loop for loop in others if loop.source_step >= 0))
    work = max(row_cycles, BURST_CYCLES) * nest.nbytes / nest.run
    return Walk(nest._replace(loops=(rows, *others)), (config.most_turns,), make, work)


def _as_matrix(nest: Nest, config: Config) -> Nest | None:
    """The nest with runs as elements: its loops over columns, over rows, and then the longest.

    None unless runs are neighbours in the source along one loop, and in the target along another.
    """
    if config.word_bytes % (2 * nest.run) or len(nest.loops) < 2:
        return None
    rows, *others = nest.loops
    cols = max((loop for loop in others if abs(loop.source_step) == nest.run), default=None)
    if rows.target_step != nest.run or cols is None:
        return None
    others.remove(cols)
    source, target = nest.source, nest.target
    if cols.source_step < 0:
        source, target, cols = backwards(source, target, cols)
    return Nest(source, target, nest.run, (cols, rows, *sorted(others, reverse=True)))


def _read(part: Nest) -> isa.ReadHostMemory:
    rows, memory_step, buffer_step = part.loops[0]
    steps = {"memory_step": memory_step, "buffer_step": buffer_step}
    return isa.ReadHostMemory(
        memory=part.source, buffer=part.target, length=part.run, rows=rows, **steps
    )


def _write(part: Nest) -> isa.WriteHostMemory:
    rows, buffer_step, memory_step = part.loops[0]
    steps = {"memory_step": memory_step, "buffer_step": buffer_step}
    return isa.WriteHostMemory(
        memory=part.target, buffer=part.source, length=part.run, rows=rows, **steps
    )


def _read_transposed(part: Nest) -> movement.ReadTransposed:
    cols, rows = part.loops[:2]
    return movement.ReadTransposed(
        memory=part.source,
        buffer=part.target,
        length=cols.turns * part.run,
        rows=rows.turns,
        memory_step=rows.source_step,
        buffer_step=cols.target_step,
        size=part.run.bit_length() - 1,
    )


def _buffer_copy(part: Nest, length: int, rows: Loop, inner: Loop, outer: Loop) -> dict[str, int]:
    operands = {"source": part.source, "target": part.target, "length": length}
    for name, prefix, loop in (
        ("rows", "", rows),
        ("inner", "inner_", inner),
        ("outer", "outer_", outer),
    ):
        names = (name, f"source_{prefix}step", f"target_{prefix}step")
        operands.update(zip(names, loop, strict=True))
    return operands


def _move(part: Nest) -> movement.Move:
    return movement.Move(**_buffer_copy(part, part.run, *part.loops[:3]))


def _transpose(part: Nest) -> movement.Transpose:
    cols, rows, inner, outer = part.loops[:4]
    rows = rows._replace(target_step=cols.target_step)
    operands = _buffer_copy(part, cols.turns * part.run, rows, inner, outer)
    return movement.Transpose(**operands, size=part.run.bit_length() - 1)
