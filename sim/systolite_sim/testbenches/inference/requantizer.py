"""One requantiser, against the golden arithmetic."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from systolite_hdl.inference.activation.requantizer import Requantizer
from systolite_hdl.inference.activation.requantizer16 import Requantizer16
from systolite_sim.golden import arithmetic

from ..kit.bench import Bench, testbench
from ..kit.reference import Fields

DESIGN = Requantizer
VARIANTS = {"one-lane": {}}
STALLS = [("never", pattern) for pattern in ("never", "random")]
EXPONENTS = range(-32, 32)
HALF = 1 << 30
"""The multiplier that halves."""


class Case(NamedTuple):
    """What is on each input."""

    value: int
    channel: Fields
    settings: Fields


def case(value: int, multiplier: int, exponent: int, *, bias: int = 0, **settings: int) -> Case:
    channel = {"bias": bias, "multiplier": multiplier, "exponent": exponent}
    plain = {"round_once": 0, "zero_point": 0, "low": -128, "high": 127, "table": 0}
    return Case(value, channel, plain | settings)


def outputs(inputs: Case, table: np.ndarray | None) -> Fields:
    settings, channel = dict(inputs.settings), arithmetic.Channels(**inputs.channel)
    scaled = arithmetic.scale(inputs.value, channel, round_once=bool(settings.pop("round_once")))
    table = table if settings.pop("table") else None
    return {
        "word": int(arithmetic.wrap(scaled)),
        "byte": int(arithmetic.finish(scaled, table=table, **settings)),
    }


async def check(
    bench: Bench,
    cases: Iterable[Case],
    table: np.ndarray | None = None,
    expected: Callable[[Case, np.ndarray | None], Fields] = outputs,
) -> None:
    """Feeds the cases in, with junk in the cycles in which ``advance`` is low."""
    pauses = bench.random.pauses(bench.backpressure)
    pipeline: deque[Fields] = deque([{}] * Requantizer.LATENCY)
    late = deque([case(0, 0, 0).settings] * Requantizer16.LATE)
    for inputs in [*cases, *[case(0, 0, 0)] * Requantizer.LATENCY]:
        while next(pauses):
            bench.set(advance=0)
            for port in Case._fields:
                bench.scramble(port)
            await bench.tick()
            bench.expect(**pipeline[0])
        bench.set(advance=1, **inputs._asdict())
        if isinstance(bench.design, Requantizer16):
            late.append(inputs.settings)
            bench.set(late_settings=late.popleft())
        await bench.tick()
        bench.expect(**pipeline.popleft())
        pipeline.append(expected(inputs, table))


@testbench(cycles=3000, stalls=STALLS)
async def scales_corner_values_by_every_exponent(bench: Bench) -> None:
    random = bench.random

    def cases(exponent: int) -> Iterator[Case]:
        for value in (-(2**31), 2**31 - 1, -1, random.integer(32)):
            for multiplier in (2**31 - 1, 2**32 - 1, random.choice([0, 1, HALF]), random.bits(32)):
                bias = random.choice([0, random.integer(32)])
                yield case(value, multiplier, exponent, bias=bias, round_once=random.chance())

    await check(bench, (each for exponent in EXPONENTS for each in cases(exponent)))


@testbench(cycles=1500)
async def rounds_ties(bench: Bench) -> None:
    """Halving and then shifting right by ``shift`` makes ties of the odd multiples of 2**shift."""
    await check(
        bench,
        (
            case(int(arithmetic.wrap((odd << shift) + beside)), HALF, -shift, round_once=once)
            for shift in range(32)
            for odd in (-3, -1, 1, 3)
            for beside in (-2, -1, 0, 1)
            for once in (0, 1)
        ),
    )


@testbench(cycles=2500, stalls=STALLS)
async def offsets_clamps_and_looks_up(bench: Bench) -> None:
    random = bench.random
    table = random.octets(256).view(np.int8)
    for index, value in enumerate(table):
        bench.set(table_write={"enable": 1, "index": index, "value": value})
        await bench.tick()
    bench.set(table_write={"enable": 0, "index": 128, "value": ~table[128]})

    cases = [case(value, HALF, 1, table=1) for value in range(-128, 128)]
    for _ in range(500):
        settings = {name: random.integer(8) for name in ("zero_point", "low", "high")}
        value = random.integer(random.choice([8, 9, 10, 11, 12, 30]))
        cases.append(case(value, HALF, 1, table=random.chance(0.3), **settings))
    await check(bench, cases, table)
