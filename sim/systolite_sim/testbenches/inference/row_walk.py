"""The vector unit's walk along rows, against two plain loops."""

from systolite_hdl.inference.vector.walk import RowWalk

from ..kit.bench import CROSSED, Bench, testbench
from ..kit.streams import Sink

DESIGN = RowWalk
VARIANTS = {f"by-{n}": {"stride": n, "length_bits": 6, "row_bits": 3} for n in (2, 8)}


@testbench(cycles=12_000, stalls=CROSSED[::2])
async def cuts_rows_into_strides(bench: Bench) -> None:
    random, stride = bench.random, bench.argument("stride")
    jobs = [(length, random.between(1, 4)) for length in (*range(1, 3 * stride + 2), 63)]
    strides = [
        [
            {"used": min(left, stride), "last": (left <= stride) | (row == rows - 1) << 1}
            for row in range(rows)
            for left in range(length, 0, -stride)
        ]
        for length, rows in jobs
    ]
    sink = Sink(bench, "o", [each for job in strides for each in job])
    for length, rows in jobs:
        bench.set(start=1, length=length, rows=rows)
        await bench.tick()
        bench.set(start=0, length=random.bits(6), rows=random.bits(3))
        await bench.tick()
        bench.expect(o_valid=1)
        await bench.until(lambda: not bench.get("o_valid"))
    bench.check("the strides", len(sink.cycles), sum(map(len, strides)))
