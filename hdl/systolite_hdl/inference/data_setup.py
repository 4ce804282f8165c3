"""Systolic data setup: turns a ``matmul`` and its kin into the vectors that enter the array."""

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..bus.buffer_port import BufferReadPort, buffer_read_port
from ..bus.buffer_reader import BufferReader, buffer_reader
from ..bus.bursts import lane_mask
from ..lib.loops import Loops, loops_for
from ..lib.pipeline import Pipeline, buffered, fires, new_stream, registered
from ..matrix.matrix_unit import vector
from ..queued.queue import longest_layout
from ..spec.config import Config
from ..spec.isa import Opcode
from ..spec.operands import Unit
from .accumulators import REUSE_CYCLES, booking
from .stencils import decoded, neighbours, read_lanes

INNER, OUTER, CHUNK, KERNEL_COL, KERNEL_ROW, GROUP = range(6)


def _splits(job: data.View) -> Value:
    """Whether each position is two words of the buffer, and makes two vectors."""
    return (job.opcode == Opcode.MATMUL16) & ~job.depthwise


class DataSetup(wiring.Component):
    """Walks the image in the unified buffer, one vector a cycle, and fills in the padding.

    A convolution needs no im2col copy: for each tile of weights, the walk simply starts at that
    tile's place in the kernel. With each vector goes the accumulator row for its sums, unless
    ``emit`` is low, as it is while a depthwise filter warms up.

    A position of int16 is read as two words, whose bytes are then sorted into two vectors::

        words:  l0 h0 l1 h1      vectors:  l0 l1 l2 l3
                l2 h2 l3 h3  ->            h0 h1 h2 h3

    A ``stencil`` reads a vector and its neighbours at once, and they go on together.

    ``done`` pulses as an instruction's last vector leaves. ``overflow`` pulses if an instruction
    needs more accumulator rows than there are.
    """

    LATENCY = Loops.LATENCY + 2 + BufferReader.LATENCY + 1
    """Cycles from taking an instruction to offering its first vector."""

    i: stream.Interface
    o: stream.Interface
    buffer: BufferReadPort
    done: Signal
    overflow: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        item = {
            "vector": vector(config.rows, config.cols, config.tapped_rows),
            "emit": 1,
            "booking": booking(config.accumulator_rows, pairs=config.int16_activations),
        }
        super().__init__(
            {
                "i": In(stream.Signature(longest_layout(Unit.MATRIX, config))),
                "o": Out(stream.Signature(data.StructLayout(item))),
                "buffer": Out(buffer_read_port(config.bus, read_lanes(config))),
                "done": Out(1),
                "overflow": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        lanes = read_lanes(config)
        control = data.StructLayout(
            {
                "swap": 1,
                "taps": range(config.tapped_rows + 1),
                "emit": 1,
                "booking": booking(config.accumulator_rows, pairs=config.int16_activations),
                "last": 1,
                "pad": signed(8),
                "lanes": range(lanes + 1),
            }
            | ({"int16": 1, "pad_high": signed(8), "opens": 1} if config.int16_activations else {})
            | ({"half": 1} if config.banked else {})
        )
        tag = data.StructLayout({"control": control, "inside": lanes})
        m.submodules.reader = reader = buffer_reader(config.bus, lanes=lanes, tag=tag)
        wiring.connect(m, reader.buffer, wiring.flipped(self.buffer))

        points = self._walk(m)
        job, (y, x) = points.p.tag, points.p.at
        reads = reader.i
        advance = Signal()
        m.d.comb += [advance.eq(~reads.valid | reads.ready), points.ready.eq(advance)]

        p = Pipeline(m, advance, valid=points.valid, control=self._control(m, points, control))
        p.stage(
            row=(job.address + y)[: config.offset_bits],
            row_inside=(y >= 0) & (y < job.height),
            x=self._in_group_s_image(m, points, x) if config.banked else x,
            left=-x,
            right=job.width - x,
        )

        def lanes_up_to(edge: Value) -> Value:
            bounded = Mux(edge > p.control.lanes, p.control.lanes, edge[: len(p.control.lanes)])
            return Mux(edge < 0, 0, bounded)

        p.stage(
            address=(p.row + p.x)[: config.offset_bits],
            start=lanes_up_to(p.left),
            stop=Mux(p.row_inside, lanes_up_to(p.right), 0),
        )
        m.d.comb += [
            reads.valid.eq(p.valid),
            reads.p.address.eq(p.address),
            reads.p.start.eq(p.start),
            reads.p.stop.eq(p.stop),
            reads.p.tag.control.eq(p.control),
            reads.p.tag.inside.eq(lane_mask(p.start, p.stop, lanes)),
        ]
        self._pad(m, reader.o)
        return m

    def _walk(self, m: Module) -> stream.Interface:
        config = self._config
        # Compact loops keep no copy of a job, yet the sequencer must get on to the `activate`.
        jobs = registered(m, self.i, name="job") if config.compact else self.i
        job = decoded(m, config, jobs.p) if config.banked else jobs.p
        m.submodules.loops = loops = loops_for(compact=config.compact)(
            levels=6 + config.int16_activations,
            count_bits=len(job.rows),
            tracks=2,
            shape=signed(config.offset_bits),
            tag=job.shape(),
        )

        def innermost(across: Value | int, down: Value | int) -> list[Value]:
            return [Mux(job.downward, down, across), Mux(job.downward, across, down)]

        counts = [*innermost(job.cols, job.rows), job.chunks, job.kernel_cols, job.kernel_rows]
        y_steps = [*innermost(0, job.row_step), 0, 0, job.kernel_row_step, 0]
        x_steps = [*innermost(job.col_step, 0), job.depth, job.kernel_col_step, 0]
        moves_x = job.depthwise & (job.opcode != Opcode.STENCIL) if config.banked else job.depthwise
        x_steps.append(Mux(moves_x, config.cols, 0))
        if config.int16_activations:  # One more loop, the innermost, runs over a position's words.
            x_steps[CHUNK] = job.depth << _splits(job)
            counts, y_steps = [1 + _splits(job), *counts], [0, *y_steps]
            x_steps.insert(0, config.rows)
        tracks = [(job.y, y_steps), (job.x, x_steps)]
        m.d.comb += [
            loops.describe(counts=[*counts, job.groups], tracks=tracks),
            loops.i.p.tag.eq(job),
            loops.i.valid.eq(jobs.valid),
            jobs.ready.eq(loops.i.ready),
        ]
        return loops.o

    def _in_group_s_image(self, m: Module, points: stream.Interface, x: Value) -> Value:
        """Adds a ``stencil``'s steps from group to group, which padding does not depend on."""
        moved = Signal(self._config.offset_bits)
        job, last = points.p.tag, points.p.last
        with m.If(fires(points) & last[:-1].all()):
            m.d.sync += moved.eq(Mux(last[-1], 0, moved + job.group_step))
        return (x + moved)[: len(moved)]

    def _control(self, m: Module, points: stream.Interface, shape: data.StructLayout) -> data.View:
        """Says what the array and the accumulators are to do with each point of the walk."""
        config = self._config
        job, first, last = points.p.tag, points.p.first, points.p.last
        control = Signal(shape)
        if config.int16_activations:  # The loop over words counts as part of the one around it.
            first, last = (Cat(turns[:2].all(), turns[2:]) for turns in (first, last))

        # Vectors still to pass before the next one whose sum is wanted.
        countdown = Signal.like(control.taps)
        waiting = Signal.like(control.taps)
        # Accumulator rows: the next to use, and the first of this group's.
        row = Signal(range(config.accumulator_rows + 1))
        group_row = Signal.like(row)
        # A tile with few sums comes back to its rows too soon, so the next one's first must wait.
        emitted = Signal(REUSE_CYCLES)  # A bit for each of this tile's sums.
        after_short = Signal()
        if config.banked:
            warm_up, is_warm, lanes = job.warm_up, job.warm_up == 0, job.lanes
            m.d.comb += control.half.eq(job.half)
        else:
            warm_up, is_warm = control.taps - 1, job.depth[:2] == 1
            lanes = Mux(job.depthwise, config.cols, job.depth)
        m.d.comb += [
            waiting.eq(Mux(first[INNER], warm_up, countdown)),
            control.swap.eq(first[:CHUNK].all()),
            control.taps.eq(Mux(job.depthwise, job.depth, 0)),
            control.emit.eq(~job.depthwise | Mux(first[INNER], is_warm, countdown == 0)),
            control.booking.row.eq(row),
            control.booking.first.eq(first[CHUNK:GROUP].all() & ~job.resume),
            control.booking.last.eq(last[CHUNK:GROUP].all() & ~job.hold),
            control.booking.maximum.eq(job.maximum),
            control.booking.waits.eq(after_short & ~control.booking.first),
            control.last.eq(last.all()),
            control.pad.eq(job.pad),
            control.lanes.eq(lanes),
        ]
        if config.int16_activations:
            self._control_int16(m, points.p, control)
        m.d.sync += self.overflow.eq(fires(points) & control.emit & row[-1])
        with m.If(fires(points)):
            m.d.sync += countdown.eq(Mux(waiting == 0, job.skip, waiting - 1))
            so_far = Mux(control.emit, Cat(1, emitted[:-1]), emitted)
            next_row = Mux(control.emit, row + 1, row)
            with m.If(last[:CHUNK].all()):
                m.d.sync += [emitted.eq(0), after_short.eq(~so_far[-1])]
            with m.Else():
                m.d.sync += [emitted.eq(so_far), after_short.eq(after_short & ~control.emit)]
            with m.If(last.all()):
                m.d.sync += [row.eq(0), group_row.eq(0)]
            with m.Elif(last[:GROUP].all() & (job.resume | job.hold)):
                m.d.sync += [row.eq(next_row), group_row.eq(next_row)]
            with m.Elif(last[:CHUNK].all()):
                m.d.sync += row.eq(group_row)
            with m.Else():
                m.d.sync += row.eq(next_row)
        return control

    def _control_int16(self, m: Module, point: data.View, control: data.View) -> None:
        """``opens`` marks the first of two words, which has as many bytes as the array has rows."""
        job, rows = point.tag, self._config.rows
        int16, fits = job.opcode == Opcode.MATMUL16, job.depth <= rows // 2
        m.d.comb += [
            control.int16.eq(int16),
            control.pad_high.eq(Mux(int16, job.pad_high, job.pad)),
            control.booking.pairs.eq(int16),
            control.opens.eq(~point.last[0]),
        ]
        with m.If(~point.last[0]):
            m.d.comb += control.lanes.eq(Mux(fits, job.depth << 1, rows))
        with m.Elif(~point.first[0]):
            m.d.comb += control.lanes.eq(Mux(fits, 0, (job.depth << 1) - rows))

    def _pad(self, m: Module, words: stream.Interface) -> None:
        control, inside = words.p.tag.control, words.p.tag.inside
        shape = data.StructLayout({"item": self.o.payload.shape(), "last": 1})
        padded = new_stream(shape, name="padded")
        int16 = self._config.int16_activations
        sent = self._sort_bytes(m, padded, opens=control.opens) if int16 else padded
        sent = sent if self._config.compact else buffered(m, sent, name="item")
        item = padded.p.item

        def byte(lane: int, value: Value) -> Value:
            used, pad = (
                lane < control.lanes,
                control.pad_high if int16 and lane % 2 else control.pad,
            )
            value = Mux(inside[lane], value, Mux(used, pad, 0))[:8]
            # With its top bit flipped, a low byte is a signed number that is 128 less.
            return value ^ ((control.int16 & used) << 7) if int16 and lane % 2 == 0 else value

        own = self._config.vector_bytes
        values = [byte(lane, words.p.data[lane]) for lane in range(own)]
        if self._config.banked:  # Lanes past a vector's own serve only taps, and need no zeros.
            further = range(own, len(inside))
            read = values + [Mux(inside[n], words.p.data[n], control.pad) for n in further]
            side_by_side = neighbours(self._config, read, half=control.half)
            m.d.comb += item.vector.neighbours.eq(side_by_side)
        m.d.comb += [
            padded.valid.eq(words.valid),
            words.ready.eq(padded.ready),
            item.vector.data.eq(Cat(values)),
            item.vector.swap.eq(control.swap),
            item.vector.taps.eq(control.taps),
            item.emit.eq(control.emit),
            item.booking.eq(control.booking),
            padded.p.last.eq(control.last),
            self.o.valid.eq(sent.valid),
            self.o.payload.eq(sent.p.item),
            sent.ready.eq(self.o.ready),
            self.done.eq(fires(sent) & sent.p.last),
        ]

    def _sort_bytes(self, m: Module, words: stream.Interface, *, opens: Value) -> stream.Interface:
        """Makes a word that ``opens`` and the next into a vector of low bytes and one of high.

        Each of the two waits a cycle in one register. Other words pass by it, with no delay.
        """
        rows = self._config.rows
        vectors = new_stream(words.payload.shape(), name="sorted")
        held = Signal.like(words.payload, name="held", reset_less=True)
        holds_first = Signal()
        holds_highs = Signal()
        both = [word.item.vector.data[n] for word in (held, words.p) for n in range(rows)]
        m.d.comb += [
            vectors.valid.eq(holds_highs | (words.valid & ~opens)),
            vectors.payload.eq(Mux(holds_first | holds_highs, held, words.payload)),
            words.ready.eq(Mux(opens, ~holds_highs | vectors.ready, ~holds_highs & vectors.ready)),
        ]
        if self._config.banked:  # No int16 has any, so they need not be held.
            m.d.comb += vectors.p.item.vector.neighbours.eq(words.p.item.vector.neighbours)
        with m.If(holds_first):
            m.d.comb += Value.cast(vectors.p.item.vector.data).eq(Cat(both[::2]))
        with m.If(vectors.ready):
            m.d.sync += holds_highs.eq(0)
        with m.If(fires(words) & opens):
            m.d.sync += [held.eq(words.payload), holds_first.eq(1)]
        with m.Elif(fires(words) & holds_first):
            m.d.sync += [held.eq(words.payload), holds_first.eq(0), holds_highs.eq(1)]
            m.d.sync += Value.cast(held.item.vector.data).eq(Cat(both[1::2]))
        return vectors
