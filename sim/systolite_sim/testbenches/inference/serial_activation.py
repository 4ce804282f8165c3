"""A compact core's activation unit, against the golden model's datapath."""

from systolite_hdl.inference.compact.serial_activation import SerialActivation

from ..kit.bench import CROSSED_BRIEFLY, Bench, testbench
from ..kit.stimulus import COMPACT, small_config
from .activation import Jobs

DESIGN = SerialActivation
VARIANTS = {"2-cols": small_config(2, 2, **COMPACT), "4-cols": small_config(2, 4, **COMPACT)}


@testbench(cycles=40_000, stalls=CROSSED_BRIEFLY[::3])
async def activates_adds_and_looks_up(bench: Bench) -> None:
    jobs = Jobs(bench)
    jobs.load_table()
    jobs.add(table=1)
    jobs.add()
    for _ in range(3):
        jobs.add_to_the_last_bit()
    kinds = [{}, {"table": 1}, {"wide": 1}, {"each_vector": 1, "wide": bench.random.chance()}]
    for operands in bench.random.shuffled(kinds):
        jobs.activate(**operands)
    await bench.finish()
