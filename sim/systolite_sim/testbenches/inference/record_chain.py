"""The record chain: rows leave in order, whether nine at once or one by one."""

from collections import deque

from systolite_hdl.inference.activation.record_chain import RecordChain
from systolite_hdl.spec.isa import CHANNEL_ROWS

from ..kit.bench import CROSSED, Bench, testbench
from ..kit.streams import Source

DESIGN = RecordChain
VARIANTS = {"2-cols": {"cols": 2}}


@testbench(cycles=3000, stalls=CROSSED)
async def gives_records_and_rows_in_order(bench: Bench) -> None:
    random = bench.random
    runs = [random.choice([0, 0, random.between(1, 20)]) for _ in range(12)]  # 0 is a record.
    rows = deque(random.octets(sum(run or CHANNEL_ROWS for run in runs), bench.argument("cols")))
    Source(bench, "i", rows)
    pauses = random.pauses(bench.backpressure)
    for left in runs:
        if not left:
            await bench.until(lambda: bench.get("full") and not next(pauses))
            bench.set(take=1)
            await bench.tick()
            bench.expect(rows=[rows.popleft() for _ in range(CHANNEL_ROWS)])
        while left:
            bench.set(take=0, o_ready=(ready := not next(pauses)))
            await bench.tick()
            if ready and bench.get("o_valid"):
                bench.expect(o_payload=rows.popleft())
                left -= 1
        bench.set(take=0, o_ready=0)
    await bench.finish()
    bench.expect(o_valid=0, full=0)
