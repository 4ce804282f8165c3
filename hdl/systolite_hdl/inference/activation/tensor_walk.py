"""The loops that ``activate`` and ``add`` share."""

from collections.abc import Sequence

from amaranth import Module, Mux, Signal
from amaranth.lib import data
from amaranth.utils import exact_log2

from systolite_hdl.lib.loops import Loops, Track
from systolite_hdl.spec.config import Config

INNER, OUTER, GROUP = range(3)


def tensor_walk(
    m: Module, config: Config, job: data.View, tracks: Sequence[Track]
) -> tuple[Loops, Signal]:
    """Builds the loops for ``job``, and gives the last column in use at their current point.

    Only the final column group can be partly filled.
    """
    m.submodules.walk = walk = Loops(
        levels=3,
        count_bits=max(len(job.inner), len(job.channels)),
        tracks=len(tracks),
        shape=config.offset_bits,
        tag=job.shape(),
    )
    groups = job.channels + (config.cols - 1) >> exact_log2(config.cols)
    final_channel = Signal(range(config.cols))
    m.d.comb += [
        walk.describe(counts=[job.inner, job.outer, groups], tracks=tracks),
        walk.i.p.tag.eq(job),
        final_channel.eq(Mux(walk.o.p.last[GROUP], walk.o.p.tag.channels, 0) - 1),
    ]
    return walk, final_channel
