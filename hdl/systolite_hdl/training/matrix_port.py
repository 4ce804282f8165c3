"""The bf16 matrix unit, behind the FIFOs that ``weights``, ``push`` and ``pop`` use."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..frame.counters import ACTIVITY
from ..lib.fifo import Fifo, has_room
from ..lib.pipeline import delay, fires, named, new_stream
from ..matrix.matrix_unit import MatrixUnit
from ..matrix.recirculator import Recirculator
from ..matrix.variants.dot_element import DotCell
from ..spec.formats import BF16, find_variant
from ..spec.training.config import TrainingConfig
from ..spec.training.timing import push_fifo_registers
from .slots import IssuePort, Slot, issue_port

CELL = DotCell.of(find_variant("bf16"))


def to_bf16(word: Value) -> Value:
    """To nearest even. A carry out of the fraction raises the exponent, even to infinity."""
    up = word[15] & (word[:15].any() | word[16])
    return Mux(word[23:31].all() & word[:23].any(), BF16.nan, (word[16:] + up)[:16])


class MatrixPort(wiring.Component):
    """Lets bundles run ahead of the array, which takes one row of a register each cycle.

    ::

                           ┌─► weight FIFO ─► rows ─► ┌─────────────┐
        operand ─► to bf16 ┤                          │ matrix unit │
                           └─► push FIFO ───► rows ─► └──▲───────┬──┘
                                                         held sums ─► result FIFO ─► o

    ``operand`` comes in the cycle after its bundle issues, and so does a ``pop``'s ``o``, which is
    otherwise 0. ``overflow`` is high while more sums are held than there is room for.
    """

    SLOTS = ("push", "pop")

    i: IssuePort
    operand: Signal
    o: Signal
    activity: data.View
    overflow: Signal

    def __init__(self, config: TrainingConfig) -> None:
        self._config = config
        super().__init__(
            {
                "i": In(issue_port(config, *self.SLOTS)),
                "operand": In(32 * config.words),
                "o": Out(32 * config.words),
                "activity": Out(ACTIVITY),
                "overflow": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, lanes = self._config, self._config.lanes
        m.submodules.matrix_unit = matrix = MatrixUnit(rows=lanes, cols=lanes, cell=CELL)
        m.submodules.accumulators = sums = Recirculator(
            bits=32 * lanes,
            rows=config.accumulator_rows,
            fifo_rows=config.accumulator_rows,
            lead=matrix.latency,
        )
        coming = Slot("push", self.i.push, config)
        # The operand waits a cycle, as the register file may be in slow block RAM.
        slot = coming.issued(m, self.i.issues).issued(m, 1)
        operand = delay(m, self.operand, 1, name="operand")
        words = (operand.word_select(n, 32) for n in range(config.words))
        rounded = named(m, Cat(map(to_bf16, words)), "rounded")
        flags = slot.numbers("push")
        item = data.StructLayout({"data": len(rounded), "flags": flags.shape()})
        fifos, waits = {}, []
        for name, depth in zip(("weights", "push"), push_fifo_registers(config), strict=True):
            m.submodules[f"{name}_fifo"] = fifos[name] = fifo = Fifo(item, depth=depth)
            room = has_room(m, fifo, depth=depth, reserve=self.i.issues & coming.is_a(name))
            m.d.comb += [fifo.i.valid.eq(slot.is_a(name)), fifo.i.payload.eq(Cat(rounded, flags))]
            waits.append(coming.is_a(name) & ~room)

        self._feed_weights(m, fifos["weights"].o, matrix)
        self._feed_vectors(m, fifos["push"].o, matrix, sums)
        results = self._gather(m, sums.o)
        pops = self.i.pop.code.any()
        m.d.comb += [
            self.i.ready.eq(~Cat(*waits, pops & ~results.valid).any()),
            results.ready.eq(self.i.issues & pops),
            self.o.eq(delay(m, Mux(results.ready, results.payload, 0), 1, name="popped")),
            sums.sums.eq(matrix.sums),
        ]
        return m

    def _feed_weights(self, m: Module, registers: stream.Interface, matrix: MatrixUnit) -> None:
        config, rows = self._config, matrix.weights
        row = Signal(range(config.lanes), name="weight_row")
        sublane = row[: config.sublanes.bit_length() - 1]
        m.d.comb += [
            rows.valid.eq(registers.valid),
            rows.p.data.eq(registers.p.data.word_select(~sublane, 16 * config.lanes)),
            rows.p.last.eq(row.all()),
            registers.ready.eq(rows.ready & sublane.all()),
            self.activity.weights_shift.eq(rows.valid),
        ]
        with m.If(fires(rows)):
            m.d.sync += row.eq(row + 1)

    def _feed_vectors(
        self, m: Module, registers: stream.Interface, matrix: MatrixUnit, sums: Recirculator
    ) -> None:
        config, flags, book = self._config, registers.p.flags, sums.book
        sublane = Signal(config.sublanes.bit_length() - 1, name="pushed_row")
        has_tile = Signal()  # The weights of an earlier run do not count.
        held = Signal(range(config.accumulator_rows + 2))
        offered = registers.valid & (has_tile | flags.swap)
        m.d.comb += [
            matrix.i.valid.eq(offered & book.ready),
            matrix.i.p.data.eq(registers.p.data.word_select(sublane, 16 * config.lanes)),
            matrix.i.p.swap.eq(flags.swap & (sublane == 0)),
            matrix.i.p.addend.eq(sums.start),
            book.valid.eq(offered & matrix.i.ready),
            book.p.first.eq(~flags.resume),
            book.p.last.eq(~flags.hold),
            registers.ready.eq(fires(book) & sublane.all()),
            self.activity.vector_enters.eq(fires(book)),
            self.activity.needs_weights.eq(registers.valid & ~matrix.i.ready),
            self.overflow.eq(held > config.accumulator_rows),
        ]
        with m.If(fires(book)):
            m.d.sync += [sublane.eq(sublane + 1), has_tile.eq(1)]
            m.d.sync += held.eq(held + flags.hold - flags.resume)

    def _gather(self, m: Module, rows: stream.Interface) -> stream.Interface:
        config = self._config
        registers = new_stream(len(self.o), name="gathered")
        m.submodules.result_fifo = fifo = Fifo(len(self.o), depth=config.block_registers)
        wiring.connect(m, registers, fifo.i)
        sublane = Signal(config.sublanes.bit_length() - 1, name="finished_row")
        earlier = Signal(len(self.o) - len(rows.payload), reset_less=True)
        m.d.comb += [
            registers.valid.eq(rows.valid & sublane.all()),
            registers.payload.eq(Cat(earlier, rows.payload)),
            rows.ready.eq(registers.ready | ~sublane.all()),
        ]
        with m.If(fires(rows)):
            m.d.sync += [
                sublane.eq(sublane + 1),
                earlier.eq(registers.payload[len(rows.payload) :]),
            ]
        return fifo.o
