"""The address generator, against the golden model's loop nest."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from amaranth import signed
from numpy.typing import NDArray

from systolite_hdl.lib.loops import CompactLoops, Loops
from systolite_sim.golden.arithmetic import wrap
from systolite_sim.golden.walks import nest

from ..kit.bench import CROSSED, Bench, testbench
from ..kit.reference import Item
from ..kit.streams import Sink, Source

LEVELS, TRACKS, BITS, TAG_BITS = 3, 2, 10, 5


def design(*, form: type[Loops]) -> Loops:
    return form(levels=LEVELS, count_bits=2, tracks=TRACKS, shape=signed(BITS), tag=TAG_BITS)


DESIGN = design
VARIANTS = {"3-levels": {"form": Loops}, "compact": {"form": CompactLoops}}


class Job(NamedTuple):
    counts: list[int]
    starts: NDArray[np.int64]
    steps: NDArray[np.int64]
    tag: int


def points(job: Job) -> Iterator[Item]:
    counts = job.counts[::-1]  # Outermost first, as numpy has them.
    tracks = [
        wrap(nest(start, *zip(counts, steps[::-1], strict=True)), BITS)
        for start, steps in zip(job.starts, job.steps, strict=True)
    ]
    for turns in np.ndindex(*counts):
        levels = list(enumerate(zip(turns[::-1], job.counts, strict=True)))
        yield {
            "at": [track[turns] for track in tracks],
            "first": sum((turn == 0) << level for level, (turn, _) in levels),
            "last": sum((turn == count - 1) << level for level, (turn, count) in levels),
            "tag": job.tag,
        }


@testbench(cycles=1500, stalls=CROSSED)
async def visits_every_point(bench: Bench) -> None:
    random = bench.random
    jobs = [
        Job(
            counts=[random.between(1, 3) for _ in range(LEVELS)],
            starts=random.signed(BITS, TRACKS),
            steps=random.signed(BITS, TRACKS, LEVELS),
            tag=random.bits(TAG_BITS),
        )
        for _ in range(15)
    ]
    Source(bench, "i", [job._asdict() for job in jobs])
    sink = Sink(bench, "o", [point for job in jobs for point in points(job)])
    await bench.finish()
    if bench.idle == bench.backpressure == "never" and all(max(job.counts) > 1 for job in jobs):
        sink.check_gaps(1)
