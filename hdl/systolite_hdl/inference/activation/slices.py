"""Cuts each ``activate`` and ``add`` into the steps that the requantisers take, one a cycle."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.hdl import ShapeLike
from amaranth.lib import data, stream
from amaranth.utils import exact_log2

from systolite_hdl.lib.pipeline import buffered, fires, new_stream
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.isa import Opcode

from .requantizer import SETTINGS
from .tensor_walk import GROUP, tensor_walk


def wide_bytes(config: Config) -> int:
    """Bytes of int32 output that are stored each cycle."""
    return min(4 * config.lanes, config.cols)


def part_bits(config: Config) -> int:
    """A slice of int32 outputs is stored in this power of two of steps."""
    return exact_log2(4 * config.lanes // wide_bytes(config))


def slices(m: Module, config: Config, jobs: stream.Interface) -> stream.Interface:
    """A step is one slice of a vector, or as much of a wide one as the buffer takes in a cycle.

    ``jobs`` has the layout of ``activate``. Slices with no channel in use are skipped.
    """
    steps = range(4 * config.cols // wide_bytes(config))
    shared = {"address": config.offset_bits, "adding": 1, "wide": 1, "settings": SETTINGS}
    shared |= {"ends_record": 1, "last": 1}
    vectors = _vectors(
        m, config, jobs, shared | {"final_step": steps, "final_byte": range(4 * config.cols)}
    )
    fields = {"step": steps, "index": range(config.cols // config.lanes)}
    fields |= {"stop": range(config.cols + 1), "writes": 1, "takes_result": 1}
    cut = new_stream(data.StructLayout(shared | fields), name="cut")

    vector, wide_bits = vectors.p, exact_log2(wide_bytes(config))
    final = vector.final_byte
    step = Signal(steps)
    finishing = Signal()
    wide_stop = Mux(finishing, final[:wide_bits] + 1, wide_bytes(config))
    m.d.comb += [
        finishing.eq(step == vector.final_step),
        vectors.ready.eq(cut.ready & finishing),
        cut.valid.eq(vectors.valid),
        *(cut.p[name].eq(vector[name]) for name in ("adding", "wide", "settings")),
        cut.p.address.eq(vector.address + Mux(vector.wide, step << wide_bits, 0)),
        cut.p.ends_record.eq(finishing & vector.ends_record),
        cut.p.last.eq(finishing & vector.last),
        cut.p.step.eq(step),
        cut.p.index.eq(Mux(vector.wide, step >> part_bits(config), step)),
        cut.p.stop.eq(Mux(vector.wide, wide_stop, final + 1)),
        cut.p.writes.eq(finishing | vector.wide),
        cut.p.takes_result.eq(finishing & ~vector.adding),
    ]
    with m.If(fires(cut)):
        m.d.sync += step.eq(Mux(finishing, 0, step + 1))
    return buffered(m, cut, name="slice")


def _vectors(
    m: Module, config: Config, jobs: stream.Interface, fields: dict[str, ShapeLike]
) -> stream.Interface:
    new = jobs.p
    group_step = Mux(new.wide, 4 * config.cols, config.cols)
    tracks = [(new.address, [new.inner_step, new.outer_step, group_step])]
    walk, final_channel = tensor_walk(m, config, new, tracks)

    point, job = walk.o.p, walk.o.p.tag
    adding = job.opcode == Opcode.ADD
    group_ends = point.last[:GROUP].all() & ~adding
    final = Mux(job.wide, Cat(1, 1, final_channel), final_channel)
    lane_bits, wide_bits = exact_log2(config.lanes), exact_log2(wide_bytes(config))
    vectors = new_stream(data.StructLayout(fields), name="walked")
    m.d.comb += [
        walk.i.valid.eq(jobs.valid),
        jobs.ready.eq(walk.i.ready),
        vectors.valid.eq(walk.o.valid),
        walk.o.ready.eq(vectors.ready),
        vectors.p.address.eq(point.at[0]),
        vectors.p.adding.eq(adding),
        vectors.p.wide.eq(job.wide),
        vectors.p.settings.eq(Cat(job[name] for name in SETTINGS.members)),
        vectors.p.ends_record.eq(point.last.all() | group_ends | job.each_vector),
        vectors.p.last.eq(point.last.all()),
        vectors.p.final_byte.eq(final),
        vectors.p.final_step.eq(Mux(job.wide, final >> wide_bits, final >> lane_bits)),
    ]
    return buffered(m, vectors, name="vector")
