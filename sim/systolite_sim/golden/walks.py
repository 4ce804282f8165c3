"""The addresses that each instruction's loops visit, all at once."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.spec.config import Config
from systolite_hdl.spec.isa import Matmul, Requantize, Transfer

from .arithmetic import Integers, wrap


class Walk(NamedTuple):
    addresses: Integers
    used: NDArray[np.bool_]
    """False where a byte is padding, or lies beyond the last channel."""


def nest(start: int, *loops: tuple[int, int]) -> Integers:
    """An axis for each (count, step), outermost first."""
    points = np.array(start, np.int64)
    for count, step in loops:
        points = points[..., None] + step * np.arange(count)
    return points


def transfer(job: Transfer) -> tuple[Integers, Integers]:
    """Each byte's address in memory and in the buffer."""
    return (
        nest(job.memory, (job.rows, job.memory_step), (job.length, 1)),
        nest(job.buffer, (job.rows, job.buffer_step), (job.length, 1)),
    )


def matmul(job: Matmul, config: Config) -> Walk:
    """Axes: group, tile, outer position, inner position, lane.

    Unless it is depthwise, every group reads the same bytes, and that axis has length 1.
    """
    groups, lanes = (job.groups, config.cols) if job.depthwise else (1, job.depth)
    positions = [(job.rows, job.row_step, 0), (job.cols, 0, job.col_step)]
    loops = [
        (groups, 0, config.cols),
        (job.kernel_rows, job.kernel_row_step, 0),
        (job.kernel_cols, 0, job.kernel_col_step),
        (job.chunks, 0, job.depth),
        *(positions[::-1] if job.downward else positions),
    ]
    shape = (groups, -1, loops[-2][0], loops[-1][0], 1)
    y = wrap(nest(job.y, *((n, step) for n, step, _ in loops)), config.offset_bits).reshape(shape)
    x = wrap(nest(job.x, *((n, step) for n, _, step in loops)), config.offset_bits).reshape(shape)
    x = x + np.arange(lanes)
    return Walk(job.address + y + x, (y >= 0) & (y < job.height) & (x >= 0) & (x < job.width))


def tensor(
    job: Requantize, config: Config, start: int, steps: tuple[int, int], *, size: int = 1
) -> Walk:
    """Axes: group, outer, inner, column. ``steps`` are outer and inner; a value is ``size``."""
    groups = -(-job.channels // config.cols)
    addresses = nest(
        start,
        (groups, size * config.cols),
        (job.outer, steps[0]),
        (job.inner, steps[1]),
        (config.cols, size),
    )
    channel = nest(0, (groups, config.cols), (1, 0), (1, 0), (config.cols, 1))
    return Walk(addresses, np.broadcast_to(channel < job.channels, addresses.shape))
