"""Feeds matrices to a bare array in Amaranth's simulator."""

import io
import itertools
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import numpy as np
from amaranth import Elaboratable
from amaranth.sim import Simulator
from numpy.typing import NDArray
from vcd.reader import TokenKind, tokenize

from systolite_hdl.matrix.matrix_unit import MatrixUnit
from systolite_hdl.matrix.variants.output_stationary import OutputStationaryArray

if TYPE_CHECKING:
    from amaranth.sim._async import SimulatorContext

Driver = Callable[["SimulatorContext"], Awaitable[None]]
Samples = Callable[[str], list[int]]
"""Gives a signal's value in each cycle, read as signed, from its name within the design."""
_PERIOD_FS = 10**6


class Streaming:
    """Gives a matrix unit each tile of ``b`` in turn, with the rows of ``a`` that meet it.

    The shapes are whole numbers of tiles. ``product`` adds up the tiles' sums, as accumulators
    would, and ``cycles`` counts from the first weight in to the last sum out.
    """

    def __init__(self, unit: MatrixUnit, a: NDArray, b: NDArray, *, rows: int) -> None:
        self.unit, self.cycles = unit, 0
        self.product = np.zeros((len(a), b.shape[1]), np.int64)
        self._weights, self._vectors, self._places = [], [], []
        cols = len(unit.sums)
        for col, top in itertools.product(range(0, b.shape[1], cols), range(0, len(b), rows)):
            tile = b[top : top + rows, col : col + cols].tolist()
            self._weights += [{"data": tile[r], "last": r == 0} for r in reversed(range(rows))]
            for number, vector in enumerate(a[:, top : top + rows].tolist()):
                self._vectors.append({"data": vector, "swap": number == 0})
                self._places.append(self.product[number, col : col + cols])

    async def __call__(self, context: "SimulatorContext") -> None:
        due: list[int] = []
        queues = ((self.unit.weights, self._weights), (self.unit.i, self._vectors))
        while self._places:
            for port, items in queues:
                context.set(port.valid, bool(items))
                context.set(port.payload, items[0] if items else {})
            for port, items in queues:
                if items and context.get(port.ready):
                    items.pop(0)
                    due += [self.cycles + self.unit.latency] * (port is self.unit.i)
            if due[:1] == [self.cycles]:
                due.pop(0)
                self._places.pop(0)[:] += list(context.get(self.unit.sums))
            await context.tick()
            self.cycles += 1


def one_tile(array: OutputStationaryArray, a: NDArray, b: NDArray) -> Driver:
    """Gives an output-stationary array a product that is as large as it is."""

    async def drive(context: "SimulatorContext") -> None:
        for k in range(len(b) + array.latency + len(a) - 1):
            context.set(array.a, a[:, k].tolist() if k < len(b) else [])
            context.set(array.b, b[k].tolist() if k < len(b) else [])
            context.set(array.first, k == 0)
            context.set(array.last, k == len(b) - 1)
            await context.tick()

    return drive


def simulator(design: Elaboratable, driver: Driver) -> Simulator:
    async def testbench(context: "SimulatorContext") -> None:
        await driver(context)

    made = Simulator(design)
    made.add_clock(_PERIOD_FS / 1e15)
    made.add_testbench(testbench)
    return made


def sample(design: Elaboratable, driver: Driver) -> Samples:
    """Records a waveform, and reads it just before each rising edge."""
    running, waves = simulator(design, driver), io.StringIO()
    with running.write_vcd(waves):  # pyright: ignore[reportArgumentType]
        running.run()

    scope: list[str] = []
    codes, widths, now, cycles = {}, {}, {}, []
    for token in tokenize(io.BytesIO(waves.getvalue().encode())):
        match token.kind:
            case TokenKind.SCOPE:
                scope.append(token.scope.ident)
            case TokenKind.UPSCOPE:
                scope.pop()
            case TokenKind.VAR:
                codes[".".join([*scope[2:], token.var.reference])] = token.var.id_code
                widths[token.var.id_code] = token.var.size
            case TokenKind.CHANGE_VECTOR:
                code, value = token.vector_change.id_code, int(token.vector_change.value)
                now[code] = value - (2 * value & 1 << widths[code])
            case TokenKind.CHANGE_TIME if token.time_change % _PERIOD_FS == _PERIOD_FS // 2:
                cycles.append(dict(now))
    return lambda name: [cycle[codes[name]] for cycle in cycles]
