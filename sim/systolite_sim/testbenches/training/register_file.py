"""The register file: every read port sees the last write, whichever port made it."""

from systolite_hdl.spec.training.isa import REGISTERS
from systolite_hdl.training.register_file import RegisterFile

from ..kit.bench import Bench, testbench

READS, WRITES = 2, 3
DESIGN = RegisterFile
VARIANTS = {"3-writers": {"width": 16, "reads": READS, "writes": WRITES}}


@testbench(cycles=400)
async def reads_see_earlier_writes(bench: Bench) -> None:
    random = bench.random
    contents: dict[int, int] = {}
    written: dict[int, int] = {}
    for _ in range(300):
        recent, written = list(written), {}
        for n, register in enumerate(random.shuffled(range(REGISTERS))[:WRITES]):
            write, result = {"enable": random.chance(), "register": register}, random.bits(16)
            bench.set(**{f"writes_{n}": write, f"results_{n}": result})
            if write["enable"]:
                written[register] = result
        for n in range(READS):
            register = random.choice([*recent, *random.shuffled(range(REGISTERS))[:2]])
            bench.set(**{f"reads_{n}": register})
            if register not in written:
                bench.expect_at(bench.cycle + 2, **{f"values_{n}": contents.get(register)})
        await bench.tick()
        contents |= written
    await bench.finish()
