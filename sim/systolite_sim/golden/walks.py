"""The addresses that each instruction's loops visit, all at once.

A list of every address says that most plainly. A strided view of the same bytes is far quicker.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.spec.config import Config
from systolite_hdl.spec.isa import MakesTensor, Matmul, Matmul16, Stencil, Transfer

from .arithmetic import Integers, wrap


class Walk(NamedTuple):
    addresses: Integers
    used: NDArray[np.bool_]
    """False where a byte is padding, or lies beyond the last channel."""

    @property
    def visited(self) -> Integers:
        return self.addresses[self.used]


Loop = tuple[int, int]
"""A count of turns, and the bytes from each to the next."""


def nest(start: int, *loops: Loop) -> Integers:
    """An axis for each (count, step), outermost first."""
    points = np.array(start, np.int64)
    for count, step in loops:
        points = points[..., None] + step * np.arange(count)
    return points


def last(start: int, *loops: Loop) -> int:
    """The last address of :func:`nest`, which is its highest, as no step is negative."""
    for count, step in loops:
        start += (count - 1) * step
    return start


def strided(data: NDArray[np.uint8], start: int, *loops: Loop) -> NDArray[np.uint8]:
    """``data[nest(start, *loops)]``, as a view."""
    shape, steps = zip(*loops, strict=True)
    return np.ndarray(shape, data.dtype, data, start, steps)


def may_overlap(*loops: Loop) -> bool:
    """False only if :func:`nest` has no address twice."""
    reach = 0
    for step, count in sorted([(step, count) for count, step in loops if count > 1]):
        if step <= reach:
            return True
        reach += (count - 1) * step
    return False


def transfer(job: Transfer) -> tuple[Integers, Integers]:
    """Each byte's address in memory and in the buffer."""
    return (
        nest(job.memory, (job.rows, job.memory_step), (job.length, 1)),
        nest(job.buffer, (job.rows, job.buffer_step), (job.length, 1)),
    )


def _matmul_loops(job: Matmul, config: Config) -> list[tuple[int, int, int]]:
    """Each one's count, and its steps in ``y`` and ``x``. The last is over a vector's bytes."""
    run = job.depth * (2 if isinstance(job, Matmul16) and not job.depthwise else 1)
    groups, lanes = (job.groups, config.cols) if job.depthwise else (1, run)
    if isinstance(job, Stencil):  # Its groups are images of their own: see `_images`.
        groups, lanes = 1, config.cols + min((job.depth - 1) // 3, 2) * (config.cols >> job.half)
    positions = [(job.rows, job.row_step, 0), (job.cols, 0, job.col_step)]
    return [
        (groups, 0, config.cols),
        (job.kernel_rows, job.kernel_row_step, 0),
        (job.kernel_cols, 0, job.kernel_col_step),
        (job.chunks, 0, run),
        *(positions[::-1] if job.downward else positions),
        (lanes, 0, 1),
    ]


def _images(job: Matmul) -> Loop:
    """The images that it walks, one after another."""
    return (job.groups, job.group_step) if isinstance(job, Stencil) else (1, 0)


def padding(job: Matmul, count: int) -> NDArray[np.int8]:
    """The first bytes of a vector that is all padding."""
    value = [job.pad, job.pad_high if isinstance(job, Matmul16) else job.pad]
    return np.array(value * (count // 2 + 1), np.int8)[:count]


def matmul(job: Matmul, config: Config) -> Walk:
    """Axes: group, tile, outer position, inner position, lane.

    Unless it is depthwise, every group reads the same bytes, and that axis has length 1.
    """
    *loops, (lanes, _, _) = _matmul_loops(job, config)
    shape = (loops[0][0], -1, loops[-2][0], loops[-1][0], 1)
    y = wrap(nest(job.y, *((n, step) for n, step, _ in loops)), config.offset_bits).reshape(shape)
    x = wrap(nest(job.x, *((n, step) for n, _, step in loops)), config.offset_bits).reshape(shape)
    x = x + np.arange(lanes)
    addresses = nest(job.address, _images(job)).reshape(-1, 1, 1, 1, 1) + y + x
    used = (y >= 0) & (y < job.height) & (x >= 0) & (x < job.width)
    return Walk(addresses, np.broadcast_to(used, addresses.shape))


def matmul_vectors(
    job: Matmul, config: Config, buffer: NDArray[np.uint8]
) -> tuple[NDArray[np.int8], range] | None:
    """The values at :func:`matmul`'s addresses, and bounds on those that are not padding.

    It cuts out the rectangle of the image that the loops reach, pads that, and steps through it.
    It gives ``None`` where that will not do: if an offset wraps, or if the rectangle is mostly
    unused or leaves the buffer.
    """
    loops = _matmul_loops(job, config)
    last_y, last_x, pitch, size = job.y, job.x, 0, 1
    for count, down, across in loops:
        if count > 1:
            last_y, last_x = last_y + (count - 1) * down, last_x + (count - 1) * across
            pitch, size = math.gcd(pitch, down), size * count
    if max(last_y, last_x) >= 1 << config.offset_bits - 1:
        return None
    pitch = pitch or 1
    height, width = (last_y - job.y) // pitch + 1, last_x - job.x + 1
    # The rectangle's rows and columns that lie in the image.
    top, bottom = max(-(job.y // pitch), 0), min(-((job.y - job.height) // pitch), height)
    left, right = max(-job.x, 0), min(job.width - job.x, width)
    first = job.address + job.y + top * pitch + job.x + left
    images = _images(job)
    inside = images, (bottom - top, pitch), (right - left, 1)
    bounds = range(first, last(first, *inside) + 1)
    if top >= bottom or left >= right or bounds.stop > len(buffer):
        return None
    if (bottom - top, right - left) == (height, width):
        vectors = strided(buffer, first, images, *[(n, y + x) for n, y, x in loops])
    elif height * width > 4 * size + len(buffer):
        return None
    elif isinstance(job, Matmul16) and any(step % 2 for _, _, step in loops[:-1]):
        return None  # A byte of padding would be low in one vector, and high in another.
    else:
        padded = np.empty((images[0], height, width), np.uint8)
        padded[:] = (
            padding(job, width).view(np.uint8) if isinstance(job, Matmul16) else job.pad & 0xFF
        )
        padded[:, top:bottom, left:right] = strided(buffer, first, *inside)
        steps = [(n, y // pitch * width + x) for n, y, x in loops]
        vectors = strided(padded, 0, (images[0], height * width), *steps)
    return vectors.view(np.int8).reshape(images[0] * loops[0][0], -1, *vectors.shape[5:]), bounds


def tensor(
    job: MakesTensor, config: Config, start: int, steps: tuple[int, int], *, size: int = 1
) -> Walk:
    """Axes: group, outer, inner, column. ``steps`` are outer and inner; a value is ``size``."""
    width = job.group(config)
    groups = -(-job.channels // width)
    addresses = nest(
        start, (groups, size * width), (job.outer, steps[0]), (job.inner, steps[1]), (width, size)
    )
    channel = nest(0, (groups, width), (1, 0), (1, 0), (width, 1))
    return Walk(addresses, np.broadcast_to(channel < job.channels, addresses.shape))
