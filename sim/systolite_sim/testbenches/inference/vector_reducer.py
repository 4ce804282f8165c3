"""The vector unit's reducer, against Python's ``sum`` and ``max``."""

from collections import deque

from systolite_hdl.inference.vector.reducer import Reducer
from systolite_sim.golden.arithmetic import wrap

from ..kit.bench import CROSSED, Bench, testbench
from ..kit.reference import Fields

DESIGN = Reducer
VARIANTS = {"2-lanes": {"lanes": 2}, "8-lanes": {"lanes": 8}}


@testbench(cycles=3000, stalls=CROSSED[::4])
async def joins_the_lanes_in_use_of_each_row(bench: Bench) -> None:
    random, lanes = bench.random, bench.argument("lanes")
    gaps, pauses = random.pauses(bench.idle), random.pauses(bench.backpressure)
    pipeline: deque[Fields] = deque([{}] * bench.latency)

    async def step(outputs: Fields, **inputs: int | list[int]) -> None:
        bench.set(**inputs, advance=0)
        while next(pauses):
            await bench.tick()
            bench.expect(**pipeline[0])
        bench.set(advance=1)
        await bench.tick()
        bench.expect(**pipeline.popleft())
        pipeline.append(outputs)

    for largest, join in enumerate((sum, max)):
        bench.set(largest=largest)
        for _ in range(40):
            row: list[int] = []
            for left in reversed(range(random.between(1, 3))):
                while next(gaps):
                    await step({}, valid=0, ends_row=random.chance())
                values, used = random.signed(32, lanes).tolist(), random.between(1, lanes)
                row += values[:used]
                result = {} if left else {"o": int(wrap(join(row)))}
                await step(result, valid=1, values=values, used=used, ends_row=not left)
        for _ in range(bench.latency):
            await step({}, valid=0)
