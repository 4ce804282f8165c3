"""Systolic data setup, against the golden model's walk."""

from collections.abc import Iterator

import numpy as np

from systolite_hdl.inference.accumulators import REUSE_CYCLES
from systolite_hdl.inference.data_setup import DataSetup
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.encoding import encode
from systolite_hdl.spec.isa import STENCIL_TAPS, Matmul, Matmul16, Stencil, instructions_of
from systolite_hdl.spec.presets import WITHOUT_OPTIONAL_UNITS
from systolite_sim.golden import int16, walks

from ..kit.bench import CROSSED, Bench, testbench
from ..kit.peers import BufferReads
from ..kit.reference import Bytes, Item
from ..kit.stimulus import COMPACT, small_config
from ..kit.streams import Pulse, Recorder, Sink, Source

DESIGN = DataSetup
VARIANTS = {
    "4x2": small_config(4, 2, accumulator_rows=32),
    "2x4": small_config(2, 4, accumulator_rows=32),
    "int8-only": small_config(4, 2, **WITHOUT_OPTIONAL_UNITS),
    "compact": small_config(2, 2, **COMPACT),
    "6-taps": small_config(8, 8, depthwise_rows=6, accumulator_rows=64, **WITHOUT_OPTIONAL_UNITS),
    "15-taps": small_config(16, 2, depthwise_rows=15, accumulator_rows=64),
}


def _wanted(job: Matmul) -> range:
    inners = (job.rows if job.downward else job.cols) * job.passes
    return range(job.span - 1, inners, 1 + job.skip) if job.depthwise else range(inners)


def _sums(job: Matmul) -> int:
    return (job.cols if job.downward else job.rows) * len(_wanted(job))


def _side_by_side(job: Stencil, config: Config, read: np.ndarray) -> Item:
    """The vectors that a stencil's taps draw on."""
    used = {neighbour for neighbour, _ in STENCIL_TAPS[: job.depth]}
    first, *others = (read[n * (config.cols >> job.half) :][: config.cols] for n in sorted(used))
    return {"data": first, "neighbours": others}


def items(job: Matmul, config: Config, buffer: Bytes, before: int) -> Iterator[Item]:
    """Each vector of an instruction, and what the accumulators are to do with its sums.

    The tile ``before`` it gave that many sums.
    """
    walk = walks.matmul(job, config)
    vectors: np.ndarray = np.full(walk.used.shape, walks.padding(job, walk.used.shape[-1]))
    vectors[walk.used] = buffer.view(np.int8)[walk.addresses[walk.used]]
    if isinstance(job, Matmul16):
        vectors = int16.vectors(job, vectors)
    if not isinstance(job, Stencil):
        vectors = np.pad(vectors, [(0, 0)] * 4 + [(0, config.vector_bytes - vectors.shape[-1])])
    _, tiles, outers, inners, _ = vectors.shape
    wanted = _wanted(job)
    for group, tile, outer, inner in np.ndindex(job.groups, tiles, outers, inners):
        read = vectors[group if job.depthwise else 0, tile, outer, inner]
        vector = {
            **(_side_by_side(job, config, read) if isinstance(job, Stencil) else {"data": read}),
            "swap": outer == inner == 0,
            "taps": job.depth * job.depthwise,
        }
        if inner not in wanted:
            yield {"vector": vector, "emit": 0}
            continue
        sweep = outer + (group * outers if job.resume or job.hold else 0)
        booking = {
            "row": sweep * len(wanted) + wanted.index(inner),
            "first": tile == 0 and not job.resume,
            "last": tile == tiles - 1 and not job.hold,
            "maximum": job.maximum,
        }
        if config.int16_activations:
            booking["pairs"] = isinstance(job, Matmul16)
        previous = _sums(job) if group or tile else before
        opens = outer == wanted.index(inner) == 0
        booking["waits"] = opens and previous < REUSE_CYCLES and not booking["first"]
        yield {"vector": vector, "emit": 1, "booking": booking}


def random_matmul(bench: Bench) -> Matmul:
    """A small image against either end of the buffer, and a walk that leaves it on every side."""
    random, config = bench.random, bench.config
    forms = [form for form in instructions_of(config) if issubclass(form, Matmul)]
    form = Stencil if config.banked and random.chance() else random.choice(forms)
    width, lines = random.between(3, max(14, config.read_bytes + 4)), random.between(1, 4)
    rows, cols = random.shuffled([random.between(1, 2), random.between(1, 4 + 3 * config.banked)])
    steps = {"group_step": random.between(0, 99)} if form is Stencil else {}
    loops = ("groups", "kernel_rows", "kernel_cols", "chunks")
    return random.instruction(
        form,
        config,
        address=random.choice([0, config.buffer_bytes - width * lines - sum(steps.values())]),
        width=width,
        height=width * lines,
        x=random.between(-5, 2),
        y=width * random.between(-1, 0),
        rows=rows,
        cols=cols,
        row_step=width * random.between(1, 2),
        kernel_row_step=width,
        col_step=random.between(0, 4),
        kernel_col_step=random.between(1, 3),
        **steps,
        **{name: 1 + random.chance(0.4) for name in loops},
    )


@testbench(cycles=8000, stalls=CROSSED)
async def walks_and_pads_the_image(bench: Bench) -> None:
    config = bench.config
    jobs = [random_matmul(bench) for _ in range(12)]
    source = Source(bench, "i", [encode([job], config) for job in jobs])
    buffer = BufferReads(bench).contents
    sums = [REUSE_CYCLES, *map(_sums, jobs)]
    expected = [list(items(job, config, buffer, n)) for job, n in zip(jobs, sums, strict=False)]
    ends = [item is each[-1] for each in expected for item in each]
    flat = [item for each in expected for item in each]
    sink = Sink(bench, "o", flat, then=lambda _: done.now(ends.pop(0)))
    done = Pulse(bench, "done")
    Pulse(bench, "overflow")
    await bench.finish()
    if bench.idle == bench.backpressure == "never" and not config.compact:
        latency = DataSetup.LATENCY + jobs[0].passes - 1  # Low bytes wait for their second word.
        bench.check("the latency", sink.cycles[0] - source.cycles[0], latency)
        if all(len(each) > 1 for each in expected):
            # Only a change from whole words to sorted bytes costs a cycle.
            passes = [job.passes for job in jobs for _ in range(job.vectors)]
            gaps = np.diff(sink.cycles)
            bench.check("the longest gap", int(gaps[np.diff(passes) <= 0].max()), 1)
            bench.check("a change's gap", bool((gaps <= 2).all()), True)


@testbench(cycles=1200)
async def reports_too_many_accumulator_rows(bench: Bench) -> None:
    half = bench.config.accumulator_rows // 2
    for groups, cols, hold, overflows in (
        (3, 2 * half, 0, False),
        (1, 2 * half + 1, 0, True),
        (2, half, 1, False),
        (2, half + 1, 1, True),
    ):
        await bench.reset(o_ready=1, buffer_request_ready=1)
        job = Matmul(address=0, width=1, depth=1, groups=groups, cols=cols, hold=hold)
        Source(bench, "i", [encode([job], bench.config)])
        overflow = Recorder(bench, "overflow")
        await bench.until(lambda: bench.get("done"))
        bench.check(f"overflow for {groups} groups of {cols}", bool(overflow.seen), overflows)


@testbench(cycles=200)
async def a_dropped_sum_needs_no_accumulator_row(bench: Bench) -> None:
    await bench.reset(o_ready=1, buffer_request_ready=1)
    cols = 2 * bench.config.accumulator_rows  # The last is off the stride, once all rows are used.
    job = Matmul(address=0, width=1, depth=1, depthwise=1, skip=1, cols=cols)
    Source(bench, "i", [encode([job], bench.config)])
    Pulse(bench, "overflow")
    await bench.until(lambda: bench.get("done"))
