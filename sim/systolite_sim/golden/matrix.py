"""What the matrix unit and the accumulators make of a ``matmul``."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from systolite_hdl.spec.isa import Matmul

from .arithmetic import Integers, wrap


def totals(job: Matmul, vectors: NDArray[np.int8], tiles: NDArray[np.int8]) -> Integers:
    """Each group's results, as (group, position, column), before any held sums are joined.

    ``vectors`` has the axes of :func:`walks.matmul`; ``tiles`` is (group, tile, depth, column),
    in the order of memory.
    """
    groups, count, depth, cols = tiles.shape
    if job.depthwise:
        if vectors.shape[3] < depth:
            return np.zeros((groups, 0, cols), np.int64)
        windows = sliding_window_view(vectors, depth, axis=3)[:, :, :, :: 1 + job.skip]
        sums = np.einsum("gtoicd,gtdc->gtoic", windows, tiles, dtype=np.int64)
        sums = sums.reshape(groups, count, -1, cols)
    else:
        # Float products are exact here, as no sum nears 2**53, and far faster.
        inputs = vectors.reshape(count, -1, depth).astype(np.float64)
        weights = tiles[:, :, ::-1].astype(np.float64)
        if not job.maximum:
            inputs = inputs.transpose(1, 0, 2).reshape(1, -1, count * depth)
            weights = weights.reshape(groups, 1, count * depth, cols)
        sums = (inputs @ weights).astype(np.int64)
    return sums.max(axis=1) if job.maximum else wrap(sums.sum(axis=1))


def join(old: Integers, new: Integers, *, maximum: bool) -> Integers:
    return np.maximum(old, new) if maximum else wrap(old + new)
