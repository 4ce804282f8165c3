"""The SRAM: one-cycle reads that hold, and partial writes."""

from systolite_hdl.lib.sram import Sram

from ..kit.bench import Bench, testbench

DESIGN = Sram
VARIANTS = {"byte-enables": {"width": 32, "depth": 12, "enables": 4}}


@testbench(cycles=1100)
async def reads_what_was_written(bench: Bench) -> None:
    random, depth, lanes = bench.random, bench.argument("depth"), bench.argument("enables")
    words: list[dict[int, int]] = [{} for _ in range(depth)]  # The bytes known so far.
    output: dict[int, int] = {}
    for _ in range(1000):
        reading, read = random.chance(0.7), random.between(0, depth - 1)
        enables, write, data = (
            random.bits(lanes),
            random.between(0, depth - 1),
            random.octets(lanes),
        )
        bench.set(read_enable=reading, read_address=read)
        bench.set(write_enable=enables, write_address=write, write_data=data)
        await bench.tick()
        bench.expect(read_data=output)
        written = {lane: data[lane] for lane in range(lanes) if enables >> lane & 1}
        if reading:
            undefined = written if read == write else {}
            output = {lane: byte for lane, byte in words[read].items() if lane not in undefined}
        words[write] |= written
