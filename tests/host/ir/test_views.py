"""A view names the elements that numpy's own would."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from systolite.ir.views import Strides

seeded = settings(derandomize=True, deadline=None, max_examples=300)


@st.composite
def takes(draw, shape):
    """A slice of each axis, forwards or backwards, and then a transpose."""
    index = tuple(draw(st.slices(n).filter(lambda s, n=n: len(range(n)[s]))) for n in shape)
    axes = draw(st.permutations(range(len(shape))))
    return lambda array: array[index].transpose(axes)


@seeded
@given(st.data(), arrays.array_shapes(max_dims=4, max_side=5))
def test_strides_pick_what_numpy_picks(data, shape):
    take, row = data.draw(takes(shape)), np.arange(np.prod(shape), dtype=np.int32)
    strides, wanted = Strides.taken(shape, take), take(row.reshape(shape))
    np.testing.assert_array_equal(strides.of(row), wanted, strict=True)
    assert strides.span == range(wanted.min(), wanted.max() + 1)
    assert strides.is_dense == (np.diff(wanted.ravel()) == 1).all()


@seeded
@given(st.data(), arrays.array_shapes(min_dims=2, max_dims=3, max_side=6))
def test_a_view_of_a_view_is_right_or_refused(data, shape):
    row = np.arange(np.prod(shape))
    home = Strides.taken(shape, data.draw(takes(shape)))
    seen_as = data.draw(st.sampled_from([home.shape, home.shape[::-1], (home.size,)]))
    inner = Strides.taken(seen_as, data.draw(takes(seen_as)))
    if found := inner.within(home):
        np.testing.assert_array_equal(found.of(row), inner.of(home.of(row).flatten()))
    else:
        assert seen_as != home.shape, "slices of slices always have strides"


def test_some_channels_can_be_a_column_of_pixels_but_not_one_run():
    channels = Strides.taken((4, 5, 8), lambda image: image[..., 2:5])
    assert Strides.dense((20, 3)).within(channels) == Strides((20, 3), (8, 1), 2)
    assert Strides.dense((60,)).within(channels) is None
