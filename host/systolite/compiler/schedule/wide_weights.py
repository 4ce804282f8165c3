"""Fits weights of up to 9 bits, which a uint8 model has, to the array's 8.

The first pass takes each weight as far as int8 goes. Only outliers are left over, so later passes
visit just the tiles that hold one.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..blocks import Box


def int8_parts(values: ArrayLike) -> list[NDArray[np.int8]]:
    """Arrays that add up to ``values``, so that the array can apply wider weights in passes."""
    rest, parts = np.asarray(values), []
    if rest.dtype == np.int8:
        return [rest]
    while not parts or rest.any():
        parts.append(rest.clip(-128, 127).astype(np.int8))
        rest = rest - parts[-1]
    return parts


def leftover_parts(left: NDArray[np.int8], *, chunk: int, downward: bool) -> Iterator[Box]:
    """Slices of a kernel that cover all of ``left`` but zeros, in chunks of input channels."""
    used = np.swapaxes(left.any(axis=3), 0, int(downward))
    for line in np.flatnonzero(used.any(axis=(1, 2))).tolist():
        taps = np.flatnonzero(used[line].any(axis=1))
        axes = range(line, line + 1), range(taps[0], taps[-1] + 1)
        depth, start = used.shape[2], 0
        chunks = np.logical_or.reduceat(used[line].any(axis=0), range(0, depth, chunk))
        for wanted, run in itertools.groupby(chunks):
            stop = min(start + chunk * len(list(run)), depth)
            if wanted:
                yield axes[downward], axes[not downward], range(start, stop)
            start = stop


def leftover_share(passes: list[NDArray[np.int8]], rows: int, cols: int, *, whole: bool) -> float:
    """Roughly the work of the later passes, as a share of the first's.

    With ``whole``, one outlier costs a pass over all the kernel.
    """
    share = 0.0
    for left in passes[1:]:
        used = np.count_nonzero(left, axis=(0, 1) if whole else 1, keepdims=True)[:, 0] > 0
        for axis, size in ((1, rows), (2, cols)):
            used = np.logical_or.reduceat(used, range(0, used.shape[axis], size), axis)
        share += float(used.mean())
    return share
