"""The table that is written by rows: one-cycle reads of a byte, which hold."""

from systolite_hdl.lib.sram import RowTable

from ..kit.bench import Bench, testbench

DESIGN = RowTable
VARIANTS = {"4-rows": {"entries": 16, "row_bytes": 4}, "1-row": {"entries": 8, "row_bytes": 8}}


@testbench(cycles=1000)
async def reads_each_byte_of_the_rows(bench: Bench) -> None:
    random, entries = bench.random, bench.argument("entries")
    for _ in range(8):
        table = random.octets(entries)
        rows = table.reshape(-1, bench.argument("row_bytes"))
        bench.set(read_enable=0)
        for place in random.shuffled(range(len(rows))):
            bench.set(write_enable=1, write_address=place, write_data=rows[place].tobytes())
            await bench.tick()
        bench.set(write_enable=0)
        byte = None
        for _ in range(50):
            bench.scramble("write_data")
            enable, place = random.chance(0.7), random.between(0, entries - 1)
            bench.set(read_enable=enable, read_address=place)
            await bench.tick()
            bench.expect(read_data=byte)
            byte = table[place] if enable else byte
