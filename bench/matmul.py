"""Square matrix products: numpy's float32 on this CPU, beside the 16x16 core's int8."""

import timeit

import numpy as np

import systolite
from systolite.compiler import compile_graph
from systolite.products import dense_graph
from systolite_hdl.board.boards import BOARDS
from systolite_sim.timing import estimate
from systolite_synth.ip.markdown import table

BOARD = BOARDS["ulx3s-85f-16x16"]
LARGEST_SIMULATED = 100
LARGEST_BLOCK = 1000
"""A larger result is estimated as blocks of this side, one after another."""


def cpu_seconds(side: int) -> float:
    a = np.random.default_rng(0).random((side, side), np.float32)
    b, number = a.copy(), min(max(10**8 // side**3, 1), 10_000)
    repeat = 1 if side > LARGEST_BLOCK else 5
    return min(timeit.repeat(lambda: a @ b, number=number, repeat=repeat)) / number


def core_cycles(side: int) -> tuple[int, str]:
    block = min(side, LARGEST_BLOCK)
    a = np.random.default_rng(0).integers(-128, 128, (block, side), np.int8)
    if side <= LARGEST_SIMULATED:
        return systolite.matmul(a, a.T, config=BOARD.config).cycles, "simulated"
    program = compile_graph(dense_graph(a, a.T, np.zeros((block, block), np.int32)), BOARD.config)
    cycles = estimate(program.instructions(program.steps[0]), BOARD.config).cycles
    return cycles * (side // block) ** 2, "estimated" + ", in blocks" * (side > block)


def main() -> None:
    rows = []
    for side in (1, 10, 100, 1000, 10_000):
        (cycles, how), seconds = core_cycles(side), cpu_seconds(side)
        times = (f"{float(f'{1e6 * t:.2g}'):,.12g}" for t in (cycles / BOARD.clock_hz, seconds))
        rows.append((f"{side:,}", f"{cycles:,}", how, *times))
    heading = f"Side | Core's cycles | Which are | Core at {BOARD.clock_mhz:g} MHz, µs | numpy, µs"
    print(table(heading, rows))


if __name__ == "__main__":
    main()
