"""Reading and writing the places that another tensor lists."""

import math

import numpy as np
from numpy.typing import NDArray


def checked_indices(indices: NDArray, count: int, from_end: bool) -> NDArray:
    """Places from 0 to below ``count``. Raises ``IndexError`` if an index names none."""
    outside = indices[(indices < -count * from_end) | (indices >= count)]
    if outside.size:
        raise IndexError(
            f"the index {outside[0]} is outside an axis of length {count}. "
            "Check the input that it comes from."
        )
    return indices % count


def gather(
    x: NDArray, indices: NDArray, *, axis: int, batch_dims: int = 0, from_end: bool = True
) -> NDArray:
    places = checked_indices(indices, x.shape[axis], from_end)
    batches = math.prod(x.shape[:batch_dims])
    tables = x.reshape(batches, *x.shape[batch_dims:])
    pairs = zip(tables, places.reshape(batches, -1), strict=True)
    return np.stack([table.take(listed, axis - batch_dims) for table, listed in pairs])


def scatter(
    base: NDArray, indices: NDArray, updates: NDArray, *, from_end: bool, adds: bool
) -> NDArray:
    places = checked_indices(indices, len(base), from_end).ravel()
    result, rows = base.copy(), updates.reshape(len(places), *base.shape[1:])
    if adds:
        np.add.at(result, places, rows)
    else:  # numpy does not promise which of two assignments to one place wins.
        places, last = np.unique(places[::-1], return_index=True)
        result[places] = rows[::-1][last]
    return result


KERNELS = (gather, scatter)
