"""The nested-loop address generator that every unit uses."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..config import Config
from .pipeline import fires


class Loops(wiring.Component):
    """Runs a nest of loops, innermost first in every array, and emits one point a cycle.

    Each track is an address of its own. For one track and two loops::

        for j in range(counts[1]):
            for k in range(counts[0]):
                emit(starts[0] + j * steps[0][1] + k * steps[0][0])

    Bit ``n`` of ``first`` or ``last`` says that loop ``n`` is on its first or last turn. Counts
    are at least 1. ``tag`` goes out with every point, and stays until the next job, which is
    taken with the last point so that no cycle is lost.
    """

    i: stream.Interface
    o: stream.Interface

    def __init__(self, *, levels: int, count_bits: int, tracks: int, shape: Any, tag: Any) -> None:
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

    def describe(
        self, *, counts: Sequence[Any], tracks: Sequence[tuple[Any, Sequence[Any]]]
    ) -> Any:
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
        new = self.i.p
        job = Signal(self._job, reset_less=True)
        first = [Signal(name=f"first{n}", reset_less=True) for n in levels]
        last = [Signal(name=f"last{n}", reset_less=True) for n in levels]

        # Like an odometer: a loop moves when all those inside it are on their last turn.
        moves = [Cat(last[:n]).all() for n in levels]
        m.d.comb += [
            self.i.ready.eq(~self.o.valid | (self.o.ready & Cat(last).all())),
            self.o.p.first.eq(Cat(first)),
            self.o.p.last.eq(Cat(last)),
            self.o.p.tag.eq(job.tag),
        ]
        with m.If(self.i.ready):
            m.d.sync += self.o.valid.eq(self.i.valid)
        with m.If(fires(self.i)):
            m.d.sync += job.eq(new)

        for n in levels:
            left = Signal(len(job.counts[n]), name=f"left{n}", reset_less=True)
            with m.If(self.i.ready):
                m.d.sync += [left.eq(new.counts[n]), first[n].eq(1), last[n].eq(new.counts[n] == 1)]
            with m.Elif(self.o.ready & moves[n] & last[n]):
                m.d.sync += [left.eq(job.counts[n]), first[n].eq(1), last[n].eq(job.counts[n] == 1)]
            with m.Elif(self.o.ready & moves[n]):
                m.d.sync += [left.eq(left - 1), first[n].eq(0), last[n].eq(left == 2)]

        def of_stepping_loop(values: list[Any]) -> Any:
            return reduce(or_, (Mux(moves[n] & ~last[n], values[n], 0) for n in levels))

        for track in range(self._tracks):
            # Where the current turn of each loop began. The innermost is the point itself.
            began = [Signal(self._shape, name=f"at{track}_{n}", reset_less=True) for n in levels]
            steps = [job.steps[track][n] for n in levels]
            following = Signal(self._shape, name=f"following{track}")
            m.d.comb += [
                following.eq(of_stepping_loop(began) + of_stepping_loop(steps)),
                self.o.p.at[track].eq(began[0]),
            ]
            for n in levels:
                with m.If(self.i.ready):
                    m.d.sync += began[n].eq(new.starts[track])
                with m.Elif(self.o.ready & moves[n]):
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
        at: list[Any] = list(job.starts)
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


def loops_for(config: Config) -> type[Loops]:
    return CompactLoops if config.compact else Loops
