"""The processing element, against a model of its registers."""

from systolite_hdl.matrix.pe import ProcessingElement
from systolite_sim.golden.arithmetic import wrap

from ..kit.bench import Bench, testbench

DESIGN = ProcessingElement
VARIANTS = {
    "18-bit": {"sum_bits": 18},
    "pipelined": {"sum_bits": 19, "product_cycles": 2},
}


@testbench(cycles=1100)
async def multiplies_and_passes_on(bench: Bench) -> None:
    random, bits = bench.random, bench.argument("sum_bits")
    # Reset leaves both weights alone, so put a known one in each.
    bench.set(weight_in=0, shift_in=1, swap_in=1)
    await bench.tick(4)
    weight = shadow = 0
    products = [0] * bench.argument("product_cycles", default=0)
    for _ in range(1000):
        a, total, offered = random.integer(8), random.integer(bits), random.integer(8)
        shift, swap = random.chance(), random.chance(0.3)
        bench.set(a_in=a, sum_in=total, weight_in=offered, shift_in=shift, swap_in=swap)
        await bench.tick()
        products.append(a * weight)
        total = int(wrap(total + products.pop(0), bits))
        weight, shadow = shadow if swap else weight, offered if shift else shadow
        bench.expect_at(bench.cycle + 1, a_out=a, sum_out=total, weight_out=shadow)
        bench.expect_at(bench.cycle + 1, shift_out=shift, swap_out=swap)
    await bench.finish()
