"""The host's gather and scatter, on cases worked by hand."""

import numpy as np
import pytest

from systolite.runtime.host_kernels.indexing import gather, scatter

TABLE = np.arange(12, dtype=np.int8).reshape(2, 3, 2)


def test_each_batch_has_its_own_indices():
    rows = gather(TABLE, np.array([[2, 0], [1, -1]]), axis=1, batch_dims=1)
    assert rows.ravel().tolist() == [4, 5, 0, 1, 8, 9, 10, 11]


@pytest.mark.parametrize(("index", "from_end"), [(3, True), (-4, True), (-1, False)])
def test_an_index_outside_the_axis_is_named(index, from_end):
    with pytest.raises(IndexError, match=f"index {index} is outside an axis of length 3"):
        gather(TABLE, np.array([0, index]), axis=1, from_end=from_end)


@pytest.mark.parametrize(("adds", "expected"), [(False, [7, 2, 100]), (True, [8, 2, -63])])
def test_a_row_that_is_listed_twice(adds, expected):
    base, updates = np.int8([1, 2, 3]), np.int8([90, 7, 100])
    result = scatter(base, np.array([2, 0, -1]), updates, from_end=True, adds=adds)
    assert result.tolist() == expected
