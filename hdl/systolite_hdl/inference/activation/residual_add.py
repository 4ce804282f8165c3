"""The front of the activation unit for ``add`` and ``multiply``: combines two tensors."""

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from systolite_hdl.bus.buffer_port import BufferReadPort, buffer_read_port
from systolite_hdl.bus.buffer_reader import BufferReader
from systolite_hdl.lib.loops import Loops
from systolite_hdl.lib.pipeline import Pipeline, choose, fires
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.encoding import layout, view
from systolite_hdl.spec.isa import Add, AddRepeating, Multiply, Opcode

from .requantizer import rounding, shift_right_rounding
from .tensor_walk import INNER, tensor_walk

SECOND_SCALE = data.StructLayout({"zero_point": signed(8), "multiplier": 31, "shift": 5})
PRODUCT = data.StructLayout({"wanted": 1, "zero_point": signed(8)})


def add_layout(config: Config) -> data.StructLayout:
    """That of the longest instruction that :class:`ResidualAdd` runs."""
    return layout(AddRepeating if config.vector_unit else Add, config)


def add_lanes(config: Config) -> int:
    """Bytes in the widest read of an operand."""
    return config.cols * (1 + config.banked)


class AddLane(wiring.Component):
    """Brings two int8 values to a common scale, 20 bits up, and adds them.

    TensorFlow Lite scales the input with the larger step by exactly one half, so ``a`` is only
    shifted, and its zero point is left to the bias. ``b`` needs a 9×31 multiply and the usual
    two roundings.

    A lane that ``multiplies`` has a ``product`` port. If that is ``wanted``, ``a`` less its zero
    point takes the place of the multiplier's low half, and the shift must be 0.
    """

    LATENCY = 8

    advance: Signal
    a: Signal
    b: Signal
    scale: data.View
    product: data.View
    o: Signal

    def __init__(self, *, multiplies: bool = False) -> None:
        self._multiplies = multiplies
        ports = {"advance": In(1), "a": In(signed(8)), "b": In(signed(8))}
        ports |= {"product": In(PRODUCT)} if multiplies else {}
        super().__init__(ports | {"scale": In(SECOND_SCALE), "o": Out(signed(32))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        scale = self.scale
        p = Pipeline(m, self.advance, a=self.a, multiplier=scale.multiplier, right=scale.shift)
        factors = {}
        if self._multiplies:
            wanted, a = self.product.wanted, self.a - self.product.zero_point
            factors = {"factor": Mux(wanted, a, scale.multiplier[:16]), "a": Mux(wanted, 0, self.a)}
        p.stage(b=self.b - scale.zero_point, **factors)
        p.stage()  # To reach the DSP blocks.
        p.stage(
            low=p.b * (p.factor if factors else p.multiplier[:16]), high=p.b * p.multiplier[16:]
        )
        # Twenty bits up and 31 down is 11 down.
        b = ((p.high << 16) + p.low + (1 << 10))[11:40].as_signed()
        p.stage(b=Mux(self.product.wanted, p.low, b) if factors else b, **rounding(p.right))
        shift_right_rounding(p, "b", ties_away=1)
        p.stage(total=(p.a << 19) + p.b)
        assert p.depth == self.LATENCY
        m.d.comb += self.o.eq(p.total)
        return m


class ResidualAdd(wiring.Component):
    """Gives an ``add``'s sums or a ``multiply``'s products, ``lanes`` at a time, in order.

    The two operands take turns on one read port, so a vector takes two cycles or more. But if
    the instruction ``is_paired``, each read serves two positions, and a vector comes every cycle::

        reads:  a0 a1   b0 b1   a2 a3   b2 b3   a4      b4
        sums:   .       .       0       1       2       3       4

    An instruction must not be offered until the last sums of the one before have been taken.
    """

    LATENCY = Loops.LATENCY + BufferReader.LATENCY + 2 + AddLane.LATENCY
    """Cycles from taking an instruction to offering its first sums."""

    i: stream.Interface
    o: stream.Interface
    buffer: BufferReadPort

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "i": In(stream.Signature(add_layout(config))),
                "o": Out(stream.Signature(data.ArrayLayout(signed(32), config.lanes))),
                "buffer": Out(buffer_read_port(config.bus, add_lanes(config))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        job = self._decode(m) if config.vector_unit else self.i.p
        fields = {"second": 1, "final_slice": range(config.cols // config.lanes)}
        if config.banked:
            job, fields = self._with_pairing(m, job), fields | {"double": 1}
        tag = data.StructLayout(fields)
        m.submodules.reader = reader = BufferReader(config.bus, lanes=add_lanes(config), tag=tag)
        wiring.connect(m, reader.buffer, wiring.flipped(self.buffer))

        a_step = b_step = config.cols
        if config.vector_unit:
            a_step, b_step = (Mux(flag, 0, config.cols) for flag in (job.a_repeats, job.b_repeats))
        tracks = [
            (job.a, [job.a_inner_step, job.a_outer_step, a_step]),
            (job.b, [job.b_inner_step, job.b_outer_step, b_step]),
        ]
        walk, final_channel = tensor_walk(m, config, job, tracks)
        second = Signal()
        m.d.comb += [
            walk.i.valid.eq(self.i.valid),
            self.i.ready.eq(walk.i.ready),
            reader.i.valid.eq(walk.o.valid),
            reader.i.p.address.eq(Mux(second, walk.o.p.at[1], walk.o.p.at[0])),
            reader.i.p.stop.eq(final_channel + 1),
            reader.i.p.tag.second.eq(second),
            reader.i.p.tag.final_slice.eq(final_channel >> exact_log2(config.lanes)),
            walk.o.ready.eq(reader.i.ready & second),
        ]
        with m.If(fires(reader.i)):
            m.d.sync += second.eq(~second)

        held = walk.o.p.tag
        if config.banked:
            self._read_pairs(m, walk.o, reader.i, final_channel)
        if config.vector_unit:
            with m.If(Mux(second, held.b_repeats, held.a_repeats)):
                m.d.comb += reader.i.p.stop.eq(1)
        self._add(m, reader.o, held)
        return m

    def _decode(self, m: Module) -> data.View:
        """Any of the three instructions as an ``add_repeating``, with what a ``multiply`` adds."""
        given, product = self.i.p, view(Multiply, self._config, Value.cast(self.i.p))
        job = Signal(data.StructLayout(add_layout(self._config).members | {"product": PRODUCT}))
        m.d.comb += Value.cast(job).eq(given)
        with m.If(given.opcode != Opcode.ADD_REPEATING):
            m.d.comb += [job.a_repeats.eq(0), job.b_repeats.eq(0)]
        with m.If(given.opcode == Opcode.MULTIPLY):
            m.d.comb += [
                job.product.wanted.eq(1),
                job.product.zero_point.eq(product.a_zero_point),
                job.b_repeats.eq(product.b_repeats),
                job.b_shift.eq(0),
            ]
        return job

    def _with_pairing(self, m: Module, given: data.View) -> data.View:
        """The job, and whether it ``is_paired``."""
        job = Signal(data.StructLayout(dict(given.shape().members) | {"is_paired": 1}))
        steps = (given.a_inner_step, given.b_inner_step)
        needs = [step == self._config.cols for step in steps]
        if self._config.vector_unit:
            needs += [~given.a_repeats, ~given.b_repeats]
        m.d.comb += Value.cast(job).eq(Cat(given, Cat(needs).all()))
        return job

    def _read_pairs(
        self, m: Module, points: stream.Interface, reads: stream.Interface, final_channel: Value
    ) -> None:
        """Reads `a` at one point of the walk and `b` at the next, each for both of those.

        An odd one at the end of the innermost loop is read alone.
        """
        second, double = reads.p.tag.second, reads.p.tag.double
        b = Signal.like(points.p.at[1], reset_less=True)
        was_double = Signal(reset_less=True)
        with m.If(second):
            m.d.comb += [reads.p.address.eq(b), double.eq(was_double)]
        with m.Else():
            m.d.sync += [b.eq(points.p.at[1]), was_double.eq(double)]
            m.d.comb += double.eq(points.p.tag.is_paired & ~points.p.last[INNER])
        with m.If(double):
            m.d.comb += points.ready.eq(reads.ready)
            m.d.comb += reads.p.stop.eq(Cat(final_channel, 1) + 1)

    def _add(self, m: Module, words: stream.Interface, job: data.View) -> None:
        config = self._config
        advance = Signal()
        paired = Signal()
        finishing = Signal()
        first = Signal.like(words.p.data, name="first", reset_less=True)
        vector = data.ArrayLayout(signed(8), config.cols)
        a, b = (Signal(vector, name=name, reset_less=True) for name in "ab")
        index = Signal.like(words.p.tag.final_slice)
        final_slice = Signal.like(index, reset_less=True)
        m.d.comb += [
            advance.eq(~self.o.valid | self.o.ready),
            finishing.eq(advance & (index == final_slice)),
            words.ready.eq(~words.p.tag.second | ~paired | finishing),
        ]
        with m.If(paired & advance):
            m.d.sync += [index.eq(Mux(finishing, 0, index + 1)), paired.eq(~finishing)]
        with m.If(fires(words) & ~words.p.tag.second):
            m.d.sync += first.eq(words.p.data)
        with m.Elif(fires(words)):
            m.d.sync += [a.eq(first), b.eq(words.p.data), paired.eq(1)]
            m.d.sync += final_slice.eq(words.p.tag.final_slice)
            if config.vector_unit:
                with m.If(job.a_repeats):
                    m.d.sync += Value.cast(a).eq(first[0].replicate(config.cols))
                with m.If(job.b_repeats):
                    m.d.sync += Value.cast(b).eq(words.p.data[0].replicate(config.cols))
        if config.banked:
            # The second position of a double read follows the first, and keeps other words out.
            more = Signal()
            next_b = Signal.like(b)
            with m.If(more):
                m.d.comb += words.ready.eq(~words.p.tag.second & finishing)
                with m.If(finishing):
                    m.d.sync += [a.eq(first[config.cols :]), b.eq(next_b), paired.eq(1), more.eq(0)]
            with m.Else():
                m.d.sync += next_b.eq(words.p.data[config.cols :])
                m.d.sync += more.eq(fires(words) & words.p.tag.second & words.p.tag.double)

        for number in range(config.lanes):
            m.submodules[f"lane{number}"] = lane = AddLane(multiplies=config.vector_unit)
            columns = range(number, config.cols, config.lanes)
            m.d.comb += [
                lane.advance.eq(advance),
                lane.a.eq(choose(index, [a[col] for col in columns])),
                lane.b.eq(choose(index, [b[col] for col in columns])),
                lane.scale.eq(Cat(job.b_zero_point, job.b_multiplier, job.b_shift)),
                self.o.payload[number].eq(lane.o),
            ]
            if config.vector_unit:
                m.d.comb += lane.product.eq(job.product)
        p = Pipeline(m, advance, valid=paired)
        for _ in range(AddLane.LATENCY):
            p.stage()
        m.d.comb += self.o.valid.eq(p.valid)
