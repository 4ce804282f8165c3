"""Cuts each of the activation unit's jobs into the steps that its lanes take, one a cycle."""

from collections.abc import Callable

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.hdl import ShapeLike, ValueLike
from amaranth.lib import data, stream
from amaranth.utils import exact_log2

from systolite_hdl.lib.pipeline import buffered, fires, new_stream
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.encoding import layout
from systolite_hdl.spec.isa import Activate, Activate16, Opcode

from .requantizer16 import lane_for
from .tensor_walk import GROUP, tensor_walk

_INT16_FLAGS = ("short", "joining", "join_vectors", "join_columns")
"""``short`` is for an int16 result as ``wide`` is for an int32, and ``joining`` for an
``activate16`` as ``adding`` is for an ``add``."""


def wide_bytes(config: Config, size: int = 4) -> int:
    """Bytes that are stored each cycle, of values that have ``size`` bytes each, two or four."""
    return min(size * config.lanes, config.cols)


def part_bits(config: Config, size: int = 4) -> int:
    """A slice of such values is stored in this power of two of steps."""
    return exact_log2(size * config.lanes // wide_bytes(config, size))


def vector_steps(config: Config, channels: int, size: int) -> int:
    """The steps that a vector of so many channels takes."""
    return -(-channels * size // wide_bytes(config, size))


def job_layout(config: Config) -> data.StructLayout:
    """That of ``activate``, with the wider operands and the flags of ``activate16``, if any."""
    if not config.int16_activations:
        return layout(Activate, config)
    operands = layout(Activate, config).members | layout(Activate16, config).members
    return data.StructLayout(operands | dict.fromkeys((*_INT16_FLAGS, "exact"), 1))


def slices(m: Module, config: Config, jobs: stream.Interface) -> stream.Interface:
    """A step is one slice of a vector, or as much of a wide one as the buffer takes in a cycle.

    ``jobs`` has the :func:`job_layout`. Slices with no channel in use are skipped.
    """
    steps = range(4 * config.cols // wide_bytes(config))
    settings = lane_for(int16=config.int16_activations).SETTINGS
    extras = (*_INT16_FLAGS, "last_vector") * config.int16_activations
    shared = {"address": config.offset_bits, "adding": 1, "wide": 1, "settings": settings}
    shared |= {"ends_record": 1, "last": 1} | dict.fromkeys(extras, 1)
    vectors = _vectors(
        m, config, jobs, shared | {"final_step": steps, "final_byte": range(4 * config.cols)}
    )
    fields = {"step": steps, "index": range(config.cols // config.lanes)}
    fields |= {"stop": range(config.cols + 1), "writes": 1, "takes_result": 1}
    cut = new_stream(data.StructLayout(shared | fields), name="cut")

    vector = vectors.p
    final = vector.final_byte
    step = Signal(steps)
    finishing = Signal()

    def offset(size: int) -> Value:
        return step << exact_log2(wide_bytes(config, size))

    def stop(size: int) -> Value:
        full = wide_bytes(config, size)
        return Mux(finishing, final[: exact_log2(full)] + 1, full)

    m.d.comb += [
        finishing.eq(step == vector.final_step),
        vectors.ready.eq(cut.ready & finishing),
        cut.valid.eq(vectors.valid),
        *(cut.p[name].eq(vector[name]) for name in ("adding", "wide", "settings", *extras)),
        cut.p.address.eq(vector.address + _by_size(config, vector, offset, 0)),
        cut.p.ends_record.eq(finishing & vector.ends_record),
        cut.p.last.eq(finishing & vector.last),
        cut.p.step.eq(step),
        cut.p.index.eq(_by_size(config, vector, lambda n: step >> part_bits(config, n), step)),
        cut.p.stop.eq(_by_size(config, vector, stop, final + 1)),
        cut.p.writes.eq(finishing | vector.wide),
        cut.p.takes_result.eq(finishing & ~vector.adding),
    ]
    if config.int16_activations:
        with m.If(vector.short):
            m.d.comb += cut.p.writes.eq(1)
    with m.If(fires(cut)):
        m.d.sync += step.eq(Mux(finishing, 0, step + 1))
    return buffered(m, cut, name="slice")


def _by_size(
    config: Config, job: data.View, wider: Callable[[int], ValueLike], of_bytes: ValueLike
) -> Value:
    """``wider`` of the bytes in each of the job's results, unless that is one."""
    if config.int16_activations:
        of_bytes = Mux(job.short, wider(2), of_bytes)
    return Mux(job.wide, wider(4), of_bytes)


def _vectors(
    m: Module, config: Config, jobs: stream.Interface, fields: dict[str, ShapeLike]
) -> stream.Interface:
    new = jobs.p
    group_step = _by_size(config, new, lambda size: size * config.cols, config.cols)
    if config.int16_activations:
        group_step = group_step >> new.join_columns
    tracks = [(new.address, [new.inner_step, new.outer_step, group_step])]
    walk, final_channel = tensor_walk(m, config, new, tracks)

    point, job = walk.o.p, walk.o.p.tag
    adding = job.opcode == Opcode.ADD
    group_ends = point.last[:GROUP].all() & ~adding
    final = _by_size(config, job, lambda n: Cat(*[1] * exact_log2(n), final_channel), final_channel)
    final_slice = final >> exact_log2(config.lanes)
    settings = lane_for(int16=config.int16_activations).SETTINGS
    vectors = new_stream(data.StructLayout(fields), name="walked")
    m.d.comb += [
        walk.i.valid.eq(jobs.valid),
        jobs.ready.eq(walk.i.ready),
        vectors.valid.eq(walk.o.valid),
        walk.o.ready.eq(vectors.ready),
        vectors.p.address.eq(point.at[0]),
        vectors.p.adding.eq(adding),
        vectors.p.wide.eq(job.wide),
        vectors.p.settings.eq(Cat(job[name] for name in settings.members)),
        vectors.p.ends_record.eq(point.last.all() | group_ends | job.each_vector),
        vectors.p.last.eq(point.last.all()),
        vectors.p.final_byte.eq(final),
        vectors.p.final_step.eq(
            _by_size(config, job, lambda n: final >> exact_log2(wide_bytes(config, n)), final_slice)
        ),
    ]
    if config.int16_activations:
        m.d.comb += [vectors.p[name].eq(job[name]) for name in _INT16_FLAGS]
        m.d.comb += vectors.p.last_vector.eq(point.last.all())
    return buffered(m, vectors, name="vector")
