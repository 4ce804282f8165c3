"""The three arrays at 8x8, with no core around them, on the same work."""

import numpy as np

import systolite
from systolite.reports.profile.energy import read_prices
from systolite_hdl.matrix.cells import Cell
from systolite_hdl.matrix.matrix_unit import MatrixUnit
from systolite_hdl.matrix.multiplier import LutMultiplier
from systolite_hdl.matrix.variants.output_stationary import OutputStationaryArray
from systolite_hdl.matrix.variants.tree_unit import TreeUnit
from systolite_sim.arrays.drivers import Streaming, simulator
from systolite_synth.fpga.area import synthesise
from systolite_synth.ip.markdown import table

SIDE, WORK = 8, 32
SIZE = {"rows": SIDE, "cols": SIDE}
CELL = {"product_cycles": 2, "multiplier": LutMultiplier}
UNITS = {"weight": MatrixUnit, "tree": TreeUnit}


def cycles(dataflow: str, side: int) -> int:
    """From the first operand in to the last result out, on the RTL."""
    a, b = np.random.default_rng(0).integers(-128, 128, (2, side, side))
    if dataflow == "output":
        product = systolite.matmul(a, b, dataflow="output", config=f"{SIDE}x{SIDE}")
        value, taken = product.value, product.cycles
    else:
        driver = Streaming(UNITS[dataflow](taps=0, **SIZE), a, b, rows=SIDE)
        simulator(driver.unit, driver).run()
        value, taken = driver.product, driver.cycles
    np.testing.assert_array_equal(value, a @ b)
    return taken


def traffic(dataflow: str) -> dict[str, int]:
    """An operand that flows is read once for each tile that it meets, and one that stays, once."""
    matrix, tiles = WORK**2, WORK // SIDE
    if dataflow == "output":
        return {"buffer_byte": 2 * tiles * matrix, "accumulator_byte": 4 * matrix}
    return {"buffer_byte": (tiles + 1) * matrix, "accumulator_byte": 4 * (2 * tiles - 1) * matrix}


def main() -> None:
    rows = []
    for dataflow in ("weight", "output", "tree"):
        if dataflow in UNITS:
            found = synthesise(UNITS[dataflow](cell=Cell(**CELL), **SIZE), route=True)
        else:
            found = synthesise(OutputStationaryArray(**CELL, **SIZE), route=True)
        moved = traffic(dataflow)
        energy = read_prices().nanojoules(moved | {"mac": WORK**3})
        counts = (cycles(dataflow, SIDE), cycles(dataflow, WORK), *moved.values(), energy)
        counts += (found["luts"], found["flip_flops"], found["fmax_mhz"])
        rows.append((f"`{dataflow}`", *(f"{count:,.0f}" for count in counts)))
    heading = "Dataflow | Latency | Cycles | Buffer reads | Sum bytes moved | Estimated nJ"
    print(table(f"{heading} | LUTs | Flip-flops | Fmax, MHz", rows))


if __name__ == "__main__":
    main()
