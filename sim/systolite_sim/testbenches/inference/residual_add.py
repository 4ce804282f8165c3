"""The front end of ``add`` and ``multiply``, against the golden walk and arithmetic."""

from collections.abc import Iterator

import numpy as np

from systolite_hdl.inference.activation.residual_add import ResidualAdd
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.encoding import encode
from systolite_hdl.spec.isa import Add, AddRepeating, Multiply, instructions_of
from systolite_hdl.spec.presets import WITHOUT_OPTIONAL_UNITS
from systolite_sim.golden import arithmetic, walks
from systolite_sim.golden.arithmetic import Integers

from ..kit.bench import CROSSED, Bench, testbench
from ..kit.peers import BufferReads
from ..kit.reference import Bytes
from ..kit.stimulus import small_config
from ..kit.streams import Sink, Source

DESIGN = ResidualAdd
VARIANTS = {
    "2-of-4": small_config(2, 4),
    "2-of-2": small_config(4, 2, lanes=2),
    "add-only": small_config(2, 4, **WITHOUT_OPTIONAL_UNITS),
    "banked": small_config(8, 2, depthwise_rows=6),
    "banked-2-of-8": small_config(8, 8, depthwise_rows=6, lanes=2, **WITHOUT_OPTIONAL_UNITS),
}


def slices(job: Add | Multiply, config: Config, buffer: Bytes) -> Iterator[Integers]:
    """The sums, ``lanes`` at a time, without the lanes that lie beyond the last channel."""
    a = walks.tensor(job, config, job.a, (job.a_outer_step, job.a_inner_step))
    b = walks.tensor(job, config, job.b, (job.b_outer_step, job.b_inner_step))
    first, second = (
        buffer.view(np.int8)[walk.addresses[:1, :, :, :1] if repeats else walk.addresses]
        for walk, repeats in zip((a, b), job.repeats, strict=True)
    )
    if isinstance(job, Multiply):
        sums = arithmetic.multiply(first, second, zero_points=(job.a_zero_point, job.b_zero_point))
    else:
        scale = {"multiplier": job.b_multiplier, "shift": job.b_shift}
        sums = arithmetic.add(first, second, zero_point=job.b_zero_point, **scale)
    sums = np.broadcast_to(sums, a.used.shape)
    shape = (-1, config.lanes)
    for part, used in zip(sums.reshape(shape), a.used.reshape(shape), strict=True):
        if used.any():
            yield part[used]


@testbench(cycles=5000, stalls=CROSSED)
async def sums_two_tensors(bench: Bench) -> None:
    random, config = bench.random, bench.config
    source, buffer, sink = (
        Source[bytes](bench, "i"),
        BufferReads(bench).contents,
        Sink[Integers](bench, "o"),
    )
    # These two put every odd value of `b` on a tie, in the first rounding and in the second.
    ties = [{"b_multiplier": 1 << 10, "b_shift": 0}, {"b_multiplier": 1 << 30, "b_shift": 20}]
    jobs: list[Add | Multiply] = [random.requantize(Add, config, **scale) for scale in ties]
    forms = [form for form in (Add, AddRepeating, Multiply) if form in instructions_of(config)]
    jobs += [random.requantize(form, config) for form in random.shuffled(forms * (9 // len(forms)))]
    for job in jobs:
        source.items.append(encode([job], config) + random.octets(8).tobytes())
        sink.items += slices(job, config, buffer)
        await bench.until(lambda: not sink.items)
    await bench.finish()
    if bench.idle == bench.backpressure == "never":
        bench.check("the latency", sink.cycles[0] - source.cycles[0], ResidualAdd.LATENCY)


@testbench(cycles=300)
async def takes_a_cycle_for_each_slice_or_read(bench: Bench) -> None:
    config, source = bench.config, Source[bytes](bench, "i")
    buffer, sink = BufferReads(bench).contents, Sink[Integers](bench, "o")
    # The last position ends with the buffer, so no read may take in one more.
    a, steps = (
        len(buffer) - 9 * config.cols,
        dict.fromkeys(("a_inner_step", "b_inner_step"), config.cols),
    )
    job = bench.random.requantize(Add, config, a=a, channels=config.cols, outer=1, inner=9, **steps)
    source.items.append(encode([job], config))
    sink.items += slices(job, config, buffer)
    await bench.finish()
    sink.check_gaps(1 if config.banked or not config.full_rate else 2)
