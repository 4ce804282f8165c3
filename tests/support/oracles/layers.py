"""Runs a model so that every layer's output can be seen."""

import dataclasses

import numpy as np

import systolite
from support.networks import random_inputs
from support.oracles.evaluate import evaluate
from support.oracles.reference import reference_layers
from systolite.compiler import compile_graph
from systolite.importers.tflite import read_tflite


def check_layers(model, config, backend, *, inputs=None, against="tflite-micro"):
    """Compares every layer with the reference, and then the model as a user would compile it."""
    graph = read_tflite(model, "test.tflite")
    inputs = random_inputs(model, 0) if inputs is None else inputs
    expected = evaluate(graph, inputs) if against == "numpy" else reference_layers(model, inputs)
    expected = dict(zip((layer.output for layer in graph.layers), expected, strict=True))
    for outputs in (tuple(expected), graph.outputs):
        program = compile_graph(dataclasses.replace(graph, outputs=outputs), config)
        result = systolite.run(program, inputs, backend=backend)
        for tensor, got in zip(outputs, result.outputs, strict=True):
            wanted = expected[tensor].reshape(got.shape)
            np.testing.assert_array_equal(got, wanted, f"{tensor.name} on {config}")
    return result
