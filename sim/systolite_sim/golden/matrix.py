"""What the matrix unit and the accumulators make of a ``matmul``."""

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.spec.isa import Matmul, Stencil

from .arithmetic import Integers, wrap


def totals(job: Matmul, vectors: NDArray[np.int8], tiles: NDArray[np.int8]) -> Integers:
    """Each group's results, as (group, position, column), before any held sums are joined.

    ``vectors`` has the axes of :func:`walks.matmul`; ``tiles`` is (group, tile, depth, column),
    in the order of memory.
    """
    groups, count, depth, cols = tiles.shape
    weight_bits = 7 if tiles.dtype == np.int8 else 8  # Less a zero point, a weight reaches 255.
    # Sums of floats are exact while no sum needs more bits than they have, and far faster.
    largest = count * depth << 8 * vectors.itemsize - 1 << weight_bits
    real = np.float32 if largest <= 1 << 24 else np.float64
    if isinstance(job, Stencil):
        sums = _stencil(job, vectors, tiles, real)
    elif job.depthwise:
        sums = _depthwise(job, vectors, tiles, real)
    else:
        weights = tiles[:, :, ::-1].astype(real, order="C")
        inputs = vectors[0].transpose(1, 2, 0, 3).astype(real, order="C").reshape(-1, count, depth)
        if job.maximum:
            sums = (inputs.swapaxes(0, 1) @ weights).max(axis=1)
        else:
            sums = inputs.reshape(-1, count * depth) @ weights.reshape(groups, -1, cols)
    return sums.astype(np.int64, order="C") if largest < 1 << 31 else wrap(sums.astype(np.int64))


def _depthwise(
    job: Matmul, vectors: NDArray[np.int8], tiles: NDArray[np.int8], real: type[np.floating]
) -> NDArray[np.floating]:
    groups, count, depth, cols = tiles.shape
    _, _, outer, inner, _ = vectors.shape
    if inner < depth:
        return np.zeros((groups, 0, cols), real)
    # With the groups side by side, numpy's innermost loop is over all the channels.
    inputs = vectors.transpose(1, 2, 3, 0, 4).astype(real, order="C")
    weights = tiles.transpose(1, 2, 0, 3).astype(real, order="C").reshape(count, depth, -1)
    tile, row, position, _, lane = inputs.strides
    windows = np.ndarray(
        (count, depth, outer, (inner - depth) // (1 + job.skip) + 1, groups * cols),
        real,
        inputs,
        strides=(tile, position, row, position * (1 + job.skip), lane),
    )
    if job.maximum:
        sums = np.einsum("tdoic,tdc->toic", windows, weights).max(axis=0)
    else:
        sums = np.einsum("tdoic,tdc->oic", windows, weights)
    return sums.reshape(-1, groups, cols).swapaxes(0, 1)


def _stencil(
    job: Stencil, vectors: NDArray[np.int8], tiles: NDArray[np.int8], real: type[np.floating]
) -> NDArray[np.floating]:
    """Each row of a tile takes one neighbour's lanes, from some turns back."""
    groups, count, depth, cols = tiles.shape
    taps = [divmod(row, 3) if row < 9 else (row % 3, row // 3) for row in range(depth)]
    oldest, (outer, inner) = max(age for _, age in taps), vectors.shape[2:4]
    inputs, weights = vectors.astype(real), tiles[:, :, ::-1, None, None].astype(real)
    sums = np.zeros((groups, count, outer, len(range(oldest, inner, 1 + job.skip)), cols), real)
    for row, (neighbour, age) in enumerate(taps if oldest < inner else []):
        lane = neighbour * (cols >> job.half)
        turns = slice(oldest - age, inner - age, 1 + job.skip)
        sums += inputs[..., turns, lane : lane + cols] * weights[:, :, row]
    return (sums.max(axis=1) if job.maximum else sums.sum(axis=1)).reshape(groups, -1, cols)


def join(old: Integers, new: Integers, *, maximum: bool) -> Integers:
    return np.maximum(old, new) if maximum else wrap(old + new)
