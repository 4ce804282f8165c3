"""Inputs that are not of 8 bits or floats."""

import numpy as np
import pytest

import systolite
from systolite.data.samples import read_samples
from systolite.ir.expected import Expected, limits_of
from systolite.runtime.program import TensorInfo


def tensor(dtype, name="x", shape=(1, 3), scale=1.0):
    return TensorInfo(name=name, shape=shape, dtype=dtype, scale=scale, zero_point=0, address=0)


def samples(source, *tensors, limits=None):
    found = read_samples(source, tensors, [Expected(limits=limits)] * len(tensors))
    return [[values.ravel().tolist() for values in sample] for sample in found]


def test_floats_are_quantised_to_all_of_int16():
    x, limits = tensor("int16", scale=2**-10), limits_of("int16", 2**-10, 0)
    assert samples(np.array([20.0, -1.5, 32.5]), x, limits=limits) == [[[20480, -1536, 32767]]]


def test_faint_values_suit_int16():
    faint, limits = np.linspace(0, 0.002, 99), limits_of("int16", 2**-15, 0)
    [[values]] = samples(faint, tensor("int16", shape=(99,), scale=2**-15), limits=limits)
    assert values[-1] == 66


def test_a_random_int16_sample_uses_its_range():
    [[values]] = samples(None, tensor("int16", shape=(99,)))
    assert min(values) < -20_000 and max(values) > 20_000


def test_an_archive_has_inputs_of_several_types(tmp_path):
    given = {
        "ids": [[1, 2, 2**40]] * 2,
        "mask": [[True, False, True]] * 2,
        "sound": [[-300] * 3] * 2,
    }
    np.savez(tmp_path / "x.npz", **given, places=np.ones((2, 3), np.int64))
    types = {"sound": "int16", "places": "int32", "ids": "int64", "mask": "bool"}
    found = samples(tmp_path / "x.npz", *(tensor(dtype, name) for name, dtype in types.items()))
    assert found == [[[-300] * 3, [1] * 3, [1, 2, 2**40], [True, False, True]]] * 2


def test_a_raw_bool_is_0_or_1(tmp_path):
    (tmp_path / "x.bin").write_bytes(bytes([0, 1, 255]))
    [[values]] = read_samples(tmp_path / "x.bin", [tensor("bool")], [Expected()])
    assert values.tobytes() == bytes([0, 1, 1])


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("int16", [1, 2, 40_000]),
        ("int32", [1, 2, 2**31]),
        ("int64", [0.5] * 3),
        ("bool", [0, 1, 2]),
    ],
)
def test_values_that_the_type_cannot_hold_are_refused(dtype, values):
    with pytest.raises(systolite.SystoliteError, match=f"input 'x' (is|must be) {dtype}"):
        samples(np.array(values), tensor(dtype))
