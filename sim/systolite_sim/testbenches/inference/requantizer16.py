"""One wide requantiser, against the golden arithmetic."""

from collections.abc import Iterator

import numpy as np

from systolite_hdl.inference.activation.requantizer16 import Requantizer16
from systolite_sim.golden import arithmetic, int16

from ..kit.bench import Bench, testbench
from ..kit.reference import Fields
from .requantizer import EXPONENTS, HALF, STALLS, Case, case, check

DESIGN = Requantizer16
VARIANTS = {"one-lane": {}}
WIDE = {"low": -32768, "high": 32767, "exact": 1, "round_once": 1}


def outputs(inputs: Case, table: np.ndarray | None) -> Fields:
    settings, channel = inputs.settings, arithmetic.Channels(**inputs.channel)
    if settings.get("exact"):
        scaled = int16.scale_exactly(inputs.value, channel)
    else:
        scaled = arithmetic.scale(inputs.value, channel, round_once=bool(settings["round_once"]))
    short = min(max(int(scaled) + settings["zero_point"], settings["low"]), settings["high"])
    return {"word": int(arithmetic.wrap(scaled)), "short": short, "byte": (short + 128) % 256 - 128}


@testbench(cycles=4000, stalls=STALLS)
async def scales_corner_values_by_every_exponent(bench: Bench) -> None:
    random = bench.random

    def cases(exponent: int) -> Iterator[Case]:
        fills = 47 - max(exponent, 0)  # A value of that many bits just survives the left shift.
        sizes = (48, fills + 1, min(fills + 2, 48), random.between(2, 48))
        for value in (-(2**47), 2**47 - 1, *map(random.integer, sizes)):
            for multiplier in (2**32 - 1, random.bits(random.between(1, 14)), random.bits(32)):
                bias, exact = random.choice([0, 0, random.integer(48)]), random.chance(0.8)
                flags = {"exact": exact, "round_once": exact or random.chance()}
                yield case(value, multiplier, exponent, bias=bias, **WIDE | flags)

    await check(bench, (each for n in EXPONENTS for each in cases(n)), expected=outputs)


@testbench(cycles=1500)
async def rounds_ties(bench: Bench) -> None:
    """Halving and then shifting right by ``shift`` makes ties of the odd multiples of 2**shift."""
    cases = (
        case((odd << shift) + beside, HALF, -shift, **WIDE | {"exact": once, "round_once": once})
        for shift in range(33)
        for odd in (-4001, -1, 1, 4001)
        for beside in (-1, 0, 1)
        for once in (0, 1)
    )
    await check(bench, cases, expected=outputs)


@testbench(cycles=1500, stalls=STALLS)
async def offsets_and_clamps(bench: Bench) -> None:
    random, cases = bench.random, []
    for _ in range(500):
        settings = {name: random.integer(16) for name in ("zero_point", "low", "high")}
        value = random.integer(random.choice([16, 17, 18, 19, 20, 33, 40]))
        cases.append(case(value, HALF, 1, **WIDE | settings))
    await check(bench, cases, expected=outputs)
