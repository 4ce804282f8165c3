"""The cell of every number format, with its weights changing while it works."""

import numpy as np

from systolite_hdl.matrix.variants.dot_element import DotCell, DotElement
from systolite_hdl.spec.formats import VARIANTS as ALL
from systolite_hdl.spec.formats import Variant
from systolite_sim.golden.dot_product import dot
from systolite_sim.golden.float_cases import cases

from ..kit.bench import Bench, testbench

DESIGN = DotElement
# Ada sums 16-bit formats as the A100 does, and the B200 all of its formats as the H100 does.
VARIANTS = {
    str(each): {"variant": each}
    for each in ALL
    if each.arithmetic != "b200" and (each.arithmetic != "ada" or each.operands.bits == 8)
}
CYCLES = 300


@testbench(cycles=CYCLES + 30)
async def sums_a_block_every_cycle(bench: Bench) -> None:
    random, variant = bench.random, bench.argument("variant", Variant)
    cell, lanes = DotCell.of(variant), variant.block
    a, b, c = cases(random.generator, variant, CYCLES)
    shadow, used = np.zeros_like(b[0]), np.zeros_like(b)
    weight = shadow.copy()
    inputs = []
    for n in range(CYCLES):
        # Nothing resets the weights, so zeros are shifted and swapped in first.
        clearing = n <= lanes
        shift = [clearing or random.chance(0.9) for _ in range(lanes)]
        swap = clearing or random.chance(0.9)
        offered = 0 if clearing else b[(n + 2) % CYCLES, 0]  # With one lane, it meets its own `a`.
        used[n], weight = weight, shadow if swap else weight
        shadow = np.where(shift, np.array([offered, *shadow[:-1]], b.dtype), shadow)
        passed = {
            "shift": sum(int(bit) << lane for lane, bit in enumerate(shift)),
            "swap": int(swap),
        }
        inputs.append(
            (passed | {"a": int.from_bytes(a[n].tobytes(), "little")}, offered, shadow[-1])
        )

    sums = dot(variant, a, used, c)
    for n, (passed, offered, leaving) in enumerate(inputs):
        bench.set(weight_in=offered, **{f"{name}_in": value for name, value in passed.items()})
        bench.set_at(bench.cycle + 1 + cell.product_cycles, sum_in=c[n])
        await bench.tick()
        bench.expect_at(bench.cycle + 1, **{f"{name}_out": value for name, value in passed.items()})
        if n > lanes:
            bench.expect_at(bench.cycle + 1 + max(cell.latency - lanes, 0), weight_out=leaving)
            bench.expect_at(bench.cycle + cell.product_cycles + cell.latency, sum_out=sums[n])
    await bench.finish()
