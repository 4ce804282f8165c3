"""The address generator, against the golden model's loop nest."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from amaranth import signed

from systolite_hdl.lib.loops import CompactLoops, Loops
from systolite_sim.golden.arithmetic import wrap
from systolite_sim.golden.walks import nest

from ..kit.bench import CROSSED, Bench, testbench
from ..kit.reference import Item
from ..kit.streams import Sink, Source

BITS = 10


def design(*, form: type[Loops], **arguments: Any) -> Loops:
    return form(**arguments)


DESIGN = design
NEST = {"levels": 3, "count_bits": 2, "tracks": 2, "shape": signed(BITS), "tag": 5}
VARIANTS = {"3-levels": NEST | {"form": Loops}, "compact": NEST | {"form": CompactLoops}}


def points(job: Item) -> Iterator[Item]:
    counts = job["counts"][::-1]  # Outermost first, as numpy has them.
    tracks = [
        wrap(nest(start, *zip(counts, steps[::-1], strict=True)), BITS)
        for start, steps in zip(job["starts"], job["steps"], strict=True)
    ]
    for turns in np.ndindex(*counts):
        levels = list(enumerate(zip(turns[::-1], job["counts"], strict=True)))
        yield {
            "at": [track[turns] for track in tracks],
            "first": sum((turn == 0) << level for level, (turn, _) in levels),
            "last": sum((turn == count - 1) << level for level, (turn, count) in levels),
            "tag": job["tag"],
        }


@testbench(cycles=1500, stalls=CROSSED)
async def visits_every_point(bench: Bench) -> None:
    random, levels, tracks = bench.random, bench.arguments["levels"], bench.arguments["tracks"]
    jobs = [
        {
            "counts": [random.between(1, 3) for _ in range(levels)],
            "starts": random.signed(BITS, tracks),
            "steps": random.signed(BITS, tracks, levels),
            "tag": random.bits(bench.arguments["tag"]),
        }
        for _ in range(15)
    ]
    Source(bench, "i", jobs)
    sink = Sink(bench, "o", [point for job in jobs for point in points(job)])
    await bench.finish()
    if bench.idle == bench.backpressure == "never" and all(max(job["counts"]) > 1 for job in jobs):
        sink.check_gaps(1)
