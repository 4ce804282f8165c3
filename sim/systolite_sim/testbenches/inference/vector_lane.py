"""One lane of the vector unit, against the golden arithmetic."""

import dataclasses
from collections import deque
from collections.abc import Sequence
from enum import Enum

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.inference.vector.lane import SETTINGS, TAKEN_AT, VectorLane
from systolite_hdl.spec.operands import TABLE_WORDS, Alu, Rounding, Stored, Table
from systolite_hdl.spec.vector_isa import SOURCES, Vector
from systolite_sim.golden import vector

from ..kit.bench import Agent, Bench, testbench
from ..kit.reference import Fields

DESIGN = VectorLane
VARIANTS = {"one-lane": {}}
STALLS = [("never", pattern) for pattern in ("never", "random")]
PLAIN = {"a": 0, "b": 0, "factor": 1, "shift": 0, "addend": 0}
NO_TABLE = np.zeros(TABLE_WORDS, np.int32)


class TableHalves(Agent):
    """Answers the lane's reads of its table."""

    def __init__(self, bench: Bench, halves: NDArray[np.uint16]) -> None:
        super().__init__(bench)
        self._halves = {"even": halves[::2], "odd": halves[1::2]}

    def sample(self) -> None:
        bench = self.bench
        for name, halves in self._halves.items():
            address = bench.sample(f"{name}_address")
            if bench.get(f"{name}_enable") and not address.unknown:
                bench.set_at(bench.cycle + 1, **{f"{name}_data": halves[address.bits]})


async def check(
    bench: Bench,
    cases: Sequence[dict[str, int]],
    words: NDArray[np.int32] = NO_TABLE,
    **settings: int | Enum,
) -> None:
    """Feeds the cases in, with junk in the cycles in which ``advance`` is low."""
    job = dataclasses.replace(Vector(address=0, stored=Stored.INT32, length=1), **settings)
    fields = {name: getattr(job, name) for name in SETTINGS.members}
    bench.set(settings={k: v.value if isinstance(v, Enum) else v for k, v in fields.items()})
    pauses = bench.random.pauses(bench.backpressure)
    pipeline: deque[Fields] = deque([{}] * VectorLane.LATENCY)
    sent = [PLAIN] * VectorLane.LATENCY
    for case in [*cases, *[{}] * VectorLane.LATENCY]:
        while next(pauses):
            bench.set(advance=0)
            bench.scramble("i")
            await bench.tick()
            bench.expect(**pipeline[0])
        values = PLAIN | case
        sent.append(values)
        bench.set(advance=1, i={name: sent[-1 - late][name] for name, late in TAKEN_AT.items()})
        await bench.tick()
        bench.expect(**pipeline.popleft())
        result = vector.results(job, words, *(np.array([[values[name]]]) for name in SOURCES))
        pipeline.append({"o": result.item()})


def any_size(bench: Bench) -> int:
    return bench.random.integer(bench.random.choice([32, 32, bench.random.between(1, 32)]))


@testbench(cycles=4000, stalls=STALLS)
async def computes_each_function(bench: Bench) -> None:
    for function in Alu:
        for left in (0, bench.random.between(1, 31)):
            cases = [{"a": any_size(bench), "b": any_size(bench)} for _ in range(20)]
            cases += [{"a": 1 << bit, "b": 1 << 7} for bit in range(31) if not left]
            await check(bench, cases, alu=function, left=left)


@testbench(cycles=9000)
async def rounds_ties_at_every_shift(bench: Bench) -> None:
    random = bench.random
    for rounding in Rounding:
        for first in (0, 1, random.between(2, 30), 31):
            cases = []
            for shift in range(64):
                half = max(min(first + shift, 61) - 1, 0)  # The product is near odd * 2**half.
                odd = random.choice([-3, -1, 1, 3]) << min(half, 29)
                factor = 1 << min(max(half - 29, 0), 30)
                cases += [
                    {"a": odd + near, "factor": factor, "shift": shift} for near in (-1, 0, 1)
                ]
                cases.append({"a": any_size(bench), "factor": any_size(bench), "shift": shift - 64})
            cases += [{"a": -(2**31), "factor": -(2**31), "shift": n} for n in (0, 31, 32, 62, 63)]
            await check(bench, cases, rounding=rounding, first=first)


@testbench(cycles=2000, stalls=STALLS)
async def squares_adds_and_clamps(bench: Bench) -> None:
    for number in range(12):
        cases = [{name: any_size(bench) for name in SOURCES} for _ in range(20)]
        limits = {"low": any_size(bench), "high": any_size(bench)} if number > 3 else {}
        await check(bench, cases, NO_TABLE, square=number % 2, **limits)


@testbench(cycles=5000, stalls=STALLS)
async def looks_up_and_interpolates(bench: Bench) -> None:
    random = bench.random
    words = random.signed(16, 2 * TABLE_WORDS).astype("<i2").view("<i4")
    TableHalves(bench, words.view("<u2"))
    await check(bench, [{"a": a} for a in range(-130, 130)], words, table=Table.LOOKUP, bits=3)
    for bits in range(16):
        values = [-256 << bits, (256 << bits) - 1, any_size(bench)]
        values += [random.integer(9 + bits) for _ in range(20)]
        await check(bench, [{"a": a} for a in values], words, table=Table.INTERPOLATE, bits=bits)
