"""The nested-loop address generator that every unit uses."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import TypeAlias

from amaranth import Cat, Module, Mux, Shape, Signal, Value
from amaranth.hdl import ShapeLike, ValueLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from .pipeline import fires, new_stream, registered
from .types import Statements

Track: TypeAlias = tuple[ValueLike, Sequence[ValueLike]]
"""An address's start, and its step in each loop."""


class Loops(wiring.Component):
    """Runs a nest of loops, innermost first in every array, and emits one point a cycle.

    Each track is an address of its own. For one track and two loops::

        for j in range(counts[1]):
            for k in range(counts[0]):
                emit(starts[0] + j * steps[0][1] + k * steps[0][0])

    Bit ``n`` of ``first`` or ``last`` says that loop ``n`` is on its first or last turn. Counts
    are at least 1. ``tag`` goes out with every point, and stays until the next job. That waits
    in a register, so no cycle is lost between jobs of two points or more.
    """

    LATENCY = 2

    i: stream.Interface
    o: stream.Interface

    def __init__(
        self, *, levels: int, count_bits: int, tracks: int, shape: Shape | int, tag: ShapeLike
    ) -> None:
        self._levels, self._tracks, self._shape = levels, tracks, shape
        addresses = data.ArrayLayout(shape, tracks)
        self._job = data.StructLayout(
            {
                "counts": data.ArrayLayout(count_bits, levels),
                "starts": addresses,
                "steps": data.ArrayLayout(data.ArrayLayout(shape, levels), tracks),
                "tag": tag,
            }
        )
        point = data.StructLayout({"at": addresses, "first": levels, "last": levels, "tag": tag})
        super().__init__({"i": In(stream.Signature(self._job)), "o": Out(stream.Signature(point))})

    def describe(self, *, counts: Sequence[ValueLike], tracks: Sequence[Track]) -> Statements:
        """Statements that drive a job, from its counts and each track's start and steps."""
        job = self.i.p
        statements = [job.counts[level].eq(count) for level, count in enumerate(counts)]
        for track, (start, steps) in enumerate(tracks):
            statements.append(job.starts[track].eq(start))
            statements += [job.steps[track][level].eq(step) for level, step in enumerate(steps)]
        return statements

    def elaborate(self, platform: object) -> Module:
        m = Module()
        levels = range(self._levels)
        waiting = new_stream(
            data.StructLayout({"job": self._job, "single": self._levels}), name="new"
        )
        m.d.comb += [
            waiting.valid.eq(self.i.valid),
            waiting.p.job.eq(self.i.p),
            waiting.p.single.eq(Cat(count == 1 for count in self.i.p.counts)),
            self.i.ready.eq(waiting.ready),
        ]
        jobs = registered(m, waiting, name="next")
        held = Signal.like(jobs.p, reset_less=True)
        new, job = jobs.p.job, held.job

        # Like an odometer: a loop moves when all those inside it are on their last turn. The
        # outermost to move takes a step, and the others start again. Both are known a cycle ahead.
        moves = Signal(self._levels + 1, init=(2 << self._levels) - 1)
        steps_next = Signal(self._levels, reset_less=True)
        first, last, next_last = (
            Signal(self._levels, name=name, reset_less=True) for name in ("first", "last", "ends")
        )
        advance = Signal()
        starting = moves[-1]
        m.d.comb += [
            advance.eq(~self.o.valid | self.o.ready),
            jobs.ready.eq(advance & starting),
            self.o.p.first.eq(first),
            self.o.p.last.eq(last),
            self.o.p.tag.eq(job.tag),
        ]
        with m.If(advance):
            idle = starting & ~jobs.valid
            m.d.sync += [
                self.o.valid.eq(~idle),
                last.eq(next_last),
                moves.eq(Cat(next_last[:n].all() | idle for n in range(len(moves)))),
                steps_next.eq(Cat(next_last[:n].all() & ~next_last[n] for n in levels)),
            ]
        with m.If(fires(jobs)):
            m.d.sync += held.eq(jobs.p)

        for n in levels:
            left = Signal(len(job.counts[n]), name=f"left{n}", reset_less=True)
            two_left = Signal(name=f"two_left{n}", reset_less=True)
            again = Mux(starting, new.counts[n], job.counts[n])
            single = Mux(starting, jobs.p.single[n], held.single[n])
            restarts = moves[n + 1]
            m.d.comb += next_last[n].eq(Mux(restarts, single, Mux(moves[n], two_left, last[n])))
            with m.If(advance & moves[n]):
                m.d.sync += [
                    left.eq(Mux(restarts, again, left - 1)),
                    two_left.eq(Mux(restarts, again == 2, left == 3)),
                    first[n].eq(restarts),
                ]

        def of_stepping_loop(values: Sequence[Value]) -> Value:
            return reduce(or_, (Mux(steps_next[n], values[n], 0) for n in levels))

        for track in range(self._tracks):
            # Where the current turn of each loop began. The innermost is the point itself.
            began = [Signal(self._shape, name=f"at{track}_{n}", reset_less=True) for n in levels]
            steps = [job.steps[track][n] for n in levels]
            stepped = of_stepping_loop(began) + of_stepping_loop(steps)
            following = Signal(self._shape, name=f"following{track}")
            m.d.comb += [
                following.eq(Mux(starting, new.starts[track], stepped)),
                self.o.p.at[track].eq(began[0]),
            ]
            for n in levels:
                with m.If(advance & moves[n]):
                    m.d.sync += began[n].eq(following)
        return m


class CompactLoops(Loops):
    """The same points from a third of the logic, at a lower clock.

    It keeps no copy of the job, which is taken only with its last point. Each loop sums its own
    steps, and a point is the sum of those, so a step that is always zero costs nothing.
    """

    def elaborate(self, platform: object) -> Module:
        m = Module()
        job, point = self.i.p, self.o.p
        at: list[Value] = list(job.starts)
        for n in range(self._levels):
            turn = Signal(len(job.counts[n]), name=f"turn{n}", init=1)
            moved = [Signal(self._shape, name=f"moved{k}_{n}") for k in range(self._tracks)]
            m.d.comb += [point.first[n].eq(turn == 1), point.last[n].eq(turn == job.counts[n])]
            with m.If(fires(self.o) & point.last[: n + 1].all()):
                m.d.sync += [turn.eq(1), *(each.eq(0) for each in moved)]
            with m.Elif(fires(self.o) & point.last[:n].all()):
                m.d.sync += turn.eq(turn + 1)
                m.d.sync += [each.eq(each + job.steps[k][n]) for k, each in enumerate(moved)]
            at = [outer + each for outer, each in zip(at, moved, strict=True)]
        m.d.comb += [
            self.o.valid.eq(self.i.valid),
            self.i.ready.eq(self.o.ready & point.last.all()),
            point.tag.eq(job.tag),
            *(point.at[track].eq(address) for track, address in enumerate(at)),
        ]
        return m


def loops_for(*, compact: bool) -> type[Loops]:
    return CompactLoops if compact else Loops
