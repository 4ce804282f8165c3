"""The golden model's ``stencil``, against plain loops that follow the manual's words."""

import itertools
import random

import numpy as np
import pytest

from support.configs import LARGE, TALL
from systolite_hdl.spec import isa
from systolite_sim.golden.datapath import Datapath

TAPS = [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (2, 0), (2, 1), (2, 2)]
TAPS += [(0, 3), (1, 3), (2, 3), (0, 4), (1, 4), (2, 4)]


def modelled(job, config, buffer, tiles):
    """``tiles`` has each one's top row first."""
    datapath = Datapath(config, tiles[..., ::-1, :].astype(np.int8).view(np.uint8).ravel())
    datapath.buffer[:] = buffer.view(np.uint8)
    datapath.run(isa.ReadWeights(memory=0, length=tiles.size, depth=job.depth))
    datapath.run(job)
    return datapath.results.pop(datapath.results.rows)


def looped(job, cols, buffer, tiles):
    def value(group, place, outer, inner, lane):
        row, col = (inner, outer) if job.downward else (outer, inner)
        y = job.y + place[0] * job.kernel_row_step + row * job.row_step
        x = job.x + place[1] * job.kernel_col_step + place[2] * job.depth + col * job.col_step
        if 0 <= y < job.height and 0 <= x + lane < job.width:
            return int(buffer[job.address + group * job.group_step + y + x + lane])
        return job.pad

    def column(group, outer, inner, col):
        places = np.ndindex(job.kernel_rows, job.kernel_cols, job.chunks)
        return (max if job.maximum else sum)(
            sum(
                value(group, place, outer, inner - age, n * (cols >> job.half) + col) * weights[col]
                for (n, age), weights in zip(TAPS, tile, strict=False)
            )
            for place, tile in zip(places, tiles[group], strict=True)
        )

    outers, inners = (job.cols, job.rows) if job.downward else (job.rows, job.cols)
    wanted = range(max(age for _, age in TAPS[: job.depth]), inners, 1 + job.skip)
    points = itertools.product(range(job.groups), range(outers), wanted, range(cols))
    return np.reshape([column(*point) for point in points], (-1, cols))


@pytest.mark.parametrize("config", [TALL, LARGE], ids=["8x2", "16x16"])
def test_any_operands(config):
    pick, rng = random.Random(0).randint, np.random.default_rng(0)
    buffer = rng.integers(-128, 128, config.buffer_bytes, np.int8)
    for _ in range(60):
        width, downward, is_padded = pick(1, 12 * config.cols), pick(0, 1), pick(0, 3)
        inner, outer = ("rows", "cols") if downward else ("cols", "rows")
        job = isa.Stencil(
            **{name: pick(1, 2) for name in ("groups", "kernel_rows", "kernel_cols", "chunks")},
            **{inner: pick(5, 7), outer: pick(1, 2)},
            **{name: pick(0, 1) for name in ("half", "skip", "maximum")},
            **{
                name: pick(0, 2) * width + pick(0, 9) // 9
                for name in ("row_step", "kernel_row_step")
            },
            **{
                name: pick(0, 20)
                for name in ("address", "col_step", "kernel_col_step", "group_step")
            },
            width=width if is_padded else 500,
            height=pick(1, 8) * width if is_padded else 500,
            x=pick(-20, 3) if is_padded else 0,
            y=-width * pick(0, 1) if is_padded else 0,
            pad=pick(-128, 127),
            depth=pick(1, config.depthwise_rows),
            downward=downward,
            depthwise=1,
        )
        tiles = rng.integers(-128, 128, (job.groups, job.tiles, job.depth, config.cols))
        found = modelled(job, config, buffer, tiles)
        np.testing.assert_array_equal(found, looped(job, config.cols, buffer, tiles), str(job))


def test_a_depth_of_9_is_a_3x3_depthwise_convolution():
    rng, side, channels = np.random.default_rng(0), 6, LARGE.cols
    buffer = rng.integers(-128, 128, LARGE.buffer_bytes, np.int8)
    kernel, pitch = rng.integers(-128, 128, (3, 3, channels)), side * channels
    sizes = {"width": pitch, "height": side * pitch, "rows": side + 2, "cols": side}
    walk = {"x": -channels, "y": -pitch, "row_step": pitch, "col_step": channels, "downward": 1}
    job = isa.Stencil(address=0, pad=5, depth=9, depthwise=1, **sizes, **walk)
    found = modelled(job, LARGE, buffer, kernel[::-1].swapaxes(0, 1).reshape(1, 1, 9, channels))

    image = buffer[: side * pitch].reshape(side, side, channels)
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)], constant_values=5)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (0, 1))
    expected = np.einsum("yxcij,ijc->xyc", windows, kernel)
    np.testing.assert_array_equal(found, expected.reshape(-1, channels))
