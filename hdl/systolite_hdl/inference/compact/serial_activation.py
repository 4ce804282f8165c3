"""A compact core's activation unit, which works on one value at a time."""

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import stream, wiring
from amaranth.utils import ceil_log2, exact_log2

from systolite_hdl.bus.buffer_reader import CompactBufferReader
from systolite_hdl.lib.loops import CompactLoops
from systolite_hdl.lib.pipeline import choose, fires
from systolite_hdl.lib.sram import Sram
from systolite_hdl.spec.encoding import view
from systolite_hdl.spec.isa import CHANNEL_ROWS, TABLE_BYTES, Activate, Add, LoadTable, Opcode

from ..activation.unit import Activation
from .serial_rescaler import SerialRescaler, Step

BIAS_ROW, MULTIPLIER_ROW, EXPONENT_ROW = 0, 4, 8
TARGET, A, B = range(3)


class SerialActivation(Activation):
    """The same results as :class:`Activation`, from one rescaler and one small memory::

        NEXT ─┬─────────────────────────► BIAS ─► rescale ─► ROUND ─► CLAMP ─► WRITE
              └─► SECOND ─► rescale ─► FIRST ─┘
        rescale: EXPONENT ─► LEFT ─► MULTIPLY ─► SETTLE ─► RIGHT

    The lower path is ``add``. Each bit of shift takes a cycle, so the time depends on the
    exponents, though never on the values. An instruction is taken only as it completes.
    """

    RUNS = (Activate, Add, LoadTable)
    VALUE_CYCLES = 19
    """For each value of an ``activate``, shifts aside."""
    ADD_CYCLES = 27
    """What an ``add`` takes on top of that."""

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, job = self._config, self.i.p
        m.submodules.rescaler = rescaler = SerialRescaler()
        m.submodules.reader = reader = CompactBufferReader(config.bus, lanes=1, tag=0)
        wiring.connect(m, reader.buffer, wiring.flipped(self.buffer))

        # The table lies in the memory's lower half, and the parameter record in the upper.
        column_bits = exact_log2(config.cols)
        index = Signal(ceil_log2(max(TABLE_BYTES, CHANNEL_ROWS * config.cols)))
        m.submodules.sram = sram = Sram(width=8, depth=2 << len(index))

        flags = view(Activate, config, Value.cast(job))
        adding, filling_table = job.opcode == Opcode.ADD, job.opcode == Opcode.LOAD_TABLE
        wide = flags.wide & ~adding
        channel = Signal.like(job.channels)
        column = channel[:column_bits]
        byte = Signal(2)  # Of the word that is being worked through.
        shift = Signal(signed(6), reset_less=True)
        second = Signal()  # The rescaling under way is that of an add's `b`.
        stale = Signal(init=1)  # The next value needs a new parameter record.
        row = Signal(range(CHANNEL_ROWS))  # The one that the next cycle needs.
        track = Signal(2)
        walk = self._walk(m, track, Mux(wide, Cat(byte, channel), channel), reader.i)
        m.d.comb += [
            rescaler.first.eq(byte == 0),
            rescaler.round_once.eq(flags.round_once & ~adding),
            rescaler.y.eq(sram.read.data),
            sram.read.enable.eq(1),
            sram.read.address.eq(1 << len(index) | row << column_bits | column),
        ]

        def each_byte(step: Step, then: str) -> None:
            m.d.comb += rescaler.step.eq(step)
            m.d.sync += byte.eq(byte + 1)
            with m.If(byte.all()):
                m.next = then

        def raised(value: Value) -> Value:
            """This byte of ``value << 19``."""
            return choose(byte, [0, 0, value << 3, value >> 5])

        def sum_with_operand(which: int, y: Value, carry: Value | int, then: str) -> None:
            m.d.comb += [track.eq(which), reader.i.valid.eq(1), reader.o.ready.eq(byte.all())]
            m.d.comb += [rescaler.x.eq(raised(reader.o.p.data[0])), rescaler.y.eq(y)]
            m.d.comb += rescaler.carry.eq(carry)
            with m.If(reader.o.valid):
                each_byte(Step.SUM, then)

        huge = Signal(reset_less=True)  # The result needs all 33 bits.
        clamped = self._clamp(m, rescaler, huge)
        with m.FSM():
            with m.State("NEXT"), m.If(self.i.valid):
                with m.If(stale):
                    m.next = "LOAD"
                with m.Elif(adding):
                    m.next = "SECOND"
                with m.Elif(self.results.valid):
                    m.next = "BIAS"

            with m.State("LOAD"), m.If(self.parameters.valid):
                m.d.comb += [
                    sram.write.enable.eq(1),
                    self.parameters.ready.eq(index[:column_bits].all()),
                ]
                m.d.sync += index.eq(index + 1)
                final = Mux(filling_table, TABLE_BYTES - 1, CHANNEL_ROWS * config.cols - 1)
                with m.If(index == final):
                    m.d.comb += self.done.eq(filling_table)
                    m.d.sync += [index.eq(0), stale.eq(filling_table)]
                    m.next = "NEXT"

            with m.State("SECOND"):
                m.d.sync += second.eq(1)
                sum_with_operand(B, ~raised(job.b_zero_point), 1, "EXPONENT")

            with m.State("FIRST"):
                m.d.sync += second.eq(0)
                sum_with_operand(A, rescaler.scaled[:8], rescaler.round_up, "BIAS")

            with m.State("BIAS"):
                sums = Value.cast(self.results.payload)
                options = [sums[low : low + 8] for low in range(0, len(sums), 8)]
                m.d.comb += [
                    rescaler.x.eq(Mux(adding, rescaler.total, choose(Cat(byte, column), options))),
                    row.eq(Mux(byte.all(), EXPONENT_ROW, BIAS_ROW + byte + 1)),
                ]
                each_byte(Step.SUM, "EXPONENT")

            with m.State("EXPONENT"):
                m.d.comb += rescaler.step.eq(Mux(second, Step.LEFT, Step.WAIT))  # `b` is 20 up.
                m.d.sync += shift.eq(Mux(second, -job.b_shift, sram.read.data))
                m.next = "LEFT"

            with m.State("LEFT"):
                m.d.comb += [row.eq(MULTIPLIER_ROW), rescaler.step.eq(Step.LEFT)]
                with m.If(shift > 0):
                    m.d.sync += shift.eq(shift - 1)
                with m.Else():
                    m.d.comb += rescaler.step.eq(Step.CLEAR)
                    m.next = "MULTIPLY"

            with m.State("MULTIPLY"):
                m.d.comb += row.eq(MULTIPLIER_ROW + byte + 1)
                with m.If(second):
                    bits = job.b_multiplier
                    m.d.comb += rescaler.y.eq(choose(byte, [bits >> n for n in (0, 8, 16, 24)]))
                each_byte(Step.MULTIPLY, "SETTLE")

            with m.State("SETTLE"):
                m.next = "RIGHT"

            with m.State("RIGHT"):
                m.d.sync += huge.eq(rescaler.scaled[-1] != rescaler.scaled[-2])
                with m.If(shift < 0):
                    m.d.comb += rescaler.step.eq(Step.RIGHT)
                    m.d.sync += shift.eq(shift + 1)
                with m.Elif(second):
                    m.next = "FIRST"
                with m.Else():
                    m.next = "ROUND"

            with m.State("ROUND"):
                m.d.comb += [
                    rescaler.x.eq(
                        Mux(wide, 0, Mux(byte == 0, job.zero_point, job.zero_point >> 7))
                    ),
                    rescaler.y.eq(rescaler.scaled),
                    rescaler.carry.eq(rescaler.round_up),
                ]
                each_byte(Step.SUM, "CLAMP")

            with m.State("CLAMP"):
                m.d.comb += sram.read.address.eq(clamped ^ 0x80)
                m.next = "WRITE"

            with m.State("WRITE"):
                m.d.comb += [sram.read.enable.eq(0), self.o.valid.eq(1)]
                with m.If(self.o.ready & wide):
                    m.d.comb += rescaler.step.eq(Step.SUM)
                    m.d.sync += byte.eq(byte + 1)
                with m.If(self.o.ready & (~wide | byte.all())):
                    self._move_on(m, walk, channel, stale)
                    m.next = "NEXT"

        m.d.comb += [
            sram.write.address.eq(Cat(index, ~filling_table)),
            sram.write.data.eq(choose(index[:column_bits], list(self.parameters.payload))),
            self.o.p.data.eq(
                Mux(wide, rescaler.total[:8], Mux(job.table, sram.read.data, clamped))
            ),
            self.i.ready.eq(self.done),
        ]
        return m

    def _walk(
        self, m: Module, track: Signal, offset: Value, reads: stream.Interface
    ) -> CompactLoops:
        """Walks the positions once for each column group, and addresses one byte at each."""
        config, job = self._config, self.i.p
        m.submodules.walk = walk = CompactLoops(
            levels=2, count_bits=config.count_bits, tracks=3, shape=config.offset_bits, tag=0
        )
        tracks = [
            (job.address, [job.inner_step, job.outer_step]),
            (job.a, [job.a_inner_step, job.a_outer_step]),
            (job.b, [job.b_inner_step, job.b_outer_step]),
        ]
        address = Signal(config.offset_bits)
        m.d.comb += [
            walk.describe(counts=[job.inner, job.outer], tracks=tracks),
            walk.i.valid.eq(1),
            address.eq(choose(track, list(walk.o.p.at)) + offset),
        ]
        for access in (reads.p, self.o.p):
            m.d.comb += [access.address.eq(address), access.stop.eq(1)]
        return walk

    def _move_on(self, m: Module, walk: CompactLoops, channel: Signal, stale: Signal) -> None:
        """Goes to the next column, else the next position, else the next column group."""
        job = self.i.p
        column = channel[: exact_log2(self._config.cols)]
        activating = job.opcode == Opcode.ACTIVATE
        each_vector = view(Activate, self._config, Value.cast(job)).each_vector
        following = Signal.like(channel)
        m.d.comb += following.eq(channel + 1)
        m.d.sync += channel.eq(following)
        with m.If(column.all() | (following == job.channels)):
            m.d.comb += [walk.o.ready.eq(1), self.results.ready.eq(activating)]
            m.d.sync += stale.eq(activating & (each_vector | fires(walk.i)))
            with m.If(~walk.i.ready):
                m.d.sync += [channel.eq(channel), column.eq(0)]
            with m.Elif(following == job.channels):
                m.d.comb += self.done.eq(1)
                m.d.sync += [channel.eq(0), stale.eq(1)]

    def _clamp(self, m: Module, rescaler: SerialRescaler, huge: Signal) -> Signal:
        job, total = self.i.p, rescaler.total
        beyond = huge | (total[7:].any() & ~total[7:].all())
        negative, value = rescaler.scaled[-1], total[:8].as_signed()
        lifted = Signal(signed(8))
        clamped = Signal(8)
        m.d.comb += [
            lifted.eq(Mux(Mux(beyond, negative, value < job.low), job.low, value)),
            clamped.eq(Mux((beyond & ~negative) | (lifted > job.high), job.high, lifted)),
        ]
        return clamped
