"""The other chips' workloads. Each example raises if it differs from its reference."""

import numpy as np
import pytest

from chips import cambricon, dadiannao, pudiannao, shidiannao, truenorth


def sizes(name, small, full):
    return pytest.mark.parametrize(name, [small, pytest.param(full, marks=pytest.mark.slow)])


@sizes("size", 64, 768)
@pytest.mark.parametrize("method", pudiannao.METHODS)
def test_a_classical_method_agrees_with_scikit_learn(method, size):
    accuracy, _ = pudiannao.run(method, "rtl", size)
    assert accuracy > 0.4  # Chance is 0.1.


@sizes("case", ("model", 64), ("rtl", 576))
def test_a_split_layer_s_weights_are_sent_once(case):
    backend, width = case
    loading, *batches = dadiannao.run(backend, width)
    assert loading.bytes_sent == 4 * width * width
    assert [each.bytes_sent for each in batches] == [4 * dadiannao.BATCH * width] * 2


@sizes("count", 3, 10)
def test_a_stream_fetches_its_weights_once(count):
    pytest.importorskip("tflite_micro")
    _, one = shidiannao.run("rtl", 1)
    classes, many = shidiannao.run("rtl", count)
    assert list(classes) == list(np.load(shidiannao.FASHION / "labels.npy")[:count])
    assert one.memory_bytes["read"] > shidiannao.PARAMETER_BYTES
    # Each further frame costs its own pixels, in whole beats of the bus, and little else.
    further = many.memory_bytes["read"] - one.memory_bytes["read"]
    assert 1 <= further / (count - 1) / shidiannao.FRAME_BYTES < 1.7
    # A loop that fits the instruction memory is fetched twice at most.
    assert many.memory_bytes["program"] < 2 * one.memory_bytes["program"]


@sizes("backend", "model", "rtl")
def test_spiking_cores_classify_held_out_digits(backend):
    accuracy, relayed, _ = truenorth.run(backend)
    assert accuracy >= 0.85 and relayed > 0


@sizes("updates", 1, 10)
def test_a_boltzmann_machine_learns_as_in_numpy(updates):
    before, after, _ = cambricon.run("rtl", updates)
    assert after < before
