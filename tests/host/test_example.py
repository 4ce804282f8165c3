"""The example classifier stays small, and classifies its samples."""

from pathlib import Path

import numpy as np
import pytest

from support.oracles.evaluate import evaluate
from support.oracles.reference import reference_layers
from systolite.importers.tflite import read_tflite

FOLDER = Path(__file__).parents[2] / "examples" / "fashion"


@pytest.fixture(scope="module")
def model():
    return (FOLDER / "model.tflite").read_bytes()


@pytest.fixture(scope="module")
def graph(model):
    return read_tflite(model, "model.tflite")


def test_the_model_is_small(model, graph):
    assert len(model) < 100_000
    assert sum(layer.macs for layer in graph.layers) < 500_000


def test_live_activations_stay_under_8_kib(graph):
    live = set(graph.outputs)
    for layer in reversed(graph.layers):
        live |= set(layer.inputs)
        assert sum(tensor.nbytes for tensor in live) < 8192, layer.name
        live.remove(layer.output)


def test_the_samples_cover_every_class_and_most_are_classified_rightly(graph):
    samples, labels = np.load(FOLDER / "input.npy"), np.load(FOLDER / "labels.npy")
    assert (samples.dtype, samples.shape) == (np.int8, (10, 28, 28, 1))
    assert labels.tolist() == list(range(10))
    guesses = [evaluate(graph, [sample[None]])[-1].argmax() for sample in samples]
    assert np.sum(labels == guesses) >= 8


def test_every_layer_matches_tflite_micro(model, graph):
    for sample in np.load(FOLDER / "input.npy"):
        inputs = [sample[None]]
        results = zip(evaluate(graph, inputs), reference_layers(model, inputs), strict=True)
        for layer, (actual, expected) in zip(graph.layers, results, strict=True):
            np.testing.assert_array_equal(actual, expected, err_msg=layer.name)
