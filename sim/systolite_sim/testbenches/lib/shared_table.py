"""The table that two lanes share: one-cycle reads that hold, on both ports at once."""

from systolite_hdl.lib.sram import SharedTable

from ..kit.bench import Bench, testbench

DESIGN = SharedTable
VARIANTS = {"12-bytes": {"width": 8, "depth": 12}}


@testbench(cycles=1000)
async def both_ports_read_what_was_written(bench: Bench) -> None:
    random, depth = bench.random, bench.argument("depth")
    for _ in range(8):
        entries = random.octets(depth)
        for place in random.shuffled(range(depth)):
            bench.set(write_enable=1, write_address=place, write_data=entries[place])
            await bench.tick()
        bench.set(write_enable=0)
        outputs = {}
        for _ in range(50):
            for port in ("write_address", "write_data"):
                bench.scramble(port)
            reads = {
                f"reads_{n}": (random.chance(0.7), random.between(0, depth - 1)) for n in (0, 1)
            }
            for port, (enable, place) in reads.items():
                bench.set(**{f"{port}_enable": enable, f"{port}_address": place})
            await bench.tick()
            bench.expect(**outputs)
            outputs |= {f"{port}_data": entries[at] for port, (on, at) in reads.items() if on}
