"""The matrix unit with cells that are slow, or span several rows, or both."""

import numpy as np

from systolite_hdl.matrix.matrix_unit import MatrixUnit
from systolite_hdl.matrix.variants.dot_element import DotCell
from systolite_hdl.spec.formats import find_variant
from systolite_sim.golden.dot_product import dot
from systolite_sim.golden.float_cases import cases

from ..kit.bench import CROSSED_BRIEFLY, Bench, testbench
from ..kit.reference import Item
from ..kit.streams import Source

DESIGN = MatrixUnit
VARIANTS = {
    f"{format}-{rows}x{cols}": {"rows": rows, "cols": cols}
    | {"cell": DotCell.of(find_variant(format, arithmetic))}
    for format, arithmetic, rows, cols in (
        ("e5m2", "ieee", 3, 2),
        ("fp16", "v100", 8, 2),
        ("int4", "exact", 32, 2),  # These two are made of tiles.
        ("int1", "xor", 2, 32),
    )
}


def stream(bench: Bench, batches: list[int]) -> Source[Item]:
    rows, cols = bench.argument("rows"), bench.argument("cols")
    variant = bench.argument("cell", DotCell).variant
    vectors, weight_rows, products = [], [], []

    def draw(count: int) -> tuple[np.ndarray, ...]:
        return cases(bench.random.generator, variant, count * rows)

    for count in batches:
        weights = draw(cols)[1].reshape(-1, rows)[:cols]
        weight_rows += [
            {"data": weights[:, row], "last": row == 0} for row in reversed(range(rows))
        ]
        data = draw(count)[0].reshape(-1, rows)[:count]
        addends = draw(count * cols)[2][: count * cols].reshape(count, cols)
        vectors += [{"data": data[n], "swap": n == 0, "addend": addends[n]} for n in range(count)]
        products += list(dot(variant, data[:, None], weights, addends))

    def accepted(_: Item) -> None:
        bench.expect_at(bench.cycle + bench.latency, sums=products.pop(0))

    Source(bench, "weights", weight_rows).pause(bench.backpressure)
    return Source(bench, "i", vectors, then=accepted)


@testbench(cycles=1500, stalls=CROSSED_BRIEFLY)
async def takes_a_vector_a_cycle_and_a_tile_in_its_rows(bench: Bench) -> None:
    rows = bench.argument("rows")
    batches = [1, 1, rows, rows + 1, 2]
    vectors = stream(bench, batches)
    await bench.finish()
    if bench.idle == bench.backpressure == "never":
        gaps = [gap for n in batches for gap in [1] * (n - 1) + [max(rows - n, 0) + 1]]
        vectors.check_gaps(gaps[:-1])
