"""The loops that the activation unit's instructions share."""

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

    Only the final column group can be partly filled. ``join_columns`` halves a group.
    """
    m.submodules.walk = walk = Loops(
        levels=3,
        count_bits=max(len(job.inner), len(job.channels)),
        tracks=len(tracks),
        shape=config.offset_bits,
        tag=job.shape(),
    )
    groups = job.channels + (config.cols - 1) >> exact_log2(config.cols)
    final = Mux(walk.o.p.last[GROUP], walk.o.p.tag.channels, 0) - 1
    if "join_columns" in dict(job.shape()):
        half = config.cols // 2
        groups = Mux(job.join_columns, job.channels + (half - 1) >> exact_log2(half), groups)
        final = Mux(walk.o.p.tag.join_columns, final[: exact_log2(half)], final)
    final_channel = Signal(range(config.cols))
    m.d.comb += [
        walk.describe(counts=[job.inner, job.outer, groups], tracks=tracks),
        walk.i.p.tag.eq(job),
        final_channel.eq(final),
    ]
    return walk, final_channel
