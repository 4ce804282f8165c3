"""tflite-micro, the runtime whose bits Systolite must reproduce."""

import math

import numpy as np
import pytest
import tflite


def reference_layers(model: bytes, inputs: list[np.ndarray]) -> list[np.ndarray]:
    """Every operator's output, in order. Inputs and outputs have the model's batch axis."""
    runtime = pytest.importorskip(
        "tflite_micro.python.tflite_micro.runtime",
        reason="tflite-micro is not installed (it has wheels for Linux x86-64 only)",
    )
    graph = tflite.Model.GetRootAs(model).Subgraphs(0)
    shapes = [_shape(graph.Tensors(i)) for i in range(graph.TensorsLength())]
    interpreter = runtime.Interpreter.from_bytes(
        model,
        # No tensor shares memory with another, so that all can be read afterwards.
        arena_size=2**20 + sum(4 * math.prod(shape) for shape in shapes),
        intrepreter_config=runtime.InterpreterConfig.kPreserveAllTensors,
    )
    assert len(inputs) == graph.InputsLength()
    for index, value in enumerate(inputs):
        interpreter.set_input(np.ascontiguousarray(value), index)
    interpreter.invoke()
    results = [graph.Operators(i).Outputs(0) for i in range(graph.OperatorsLength())]
    return [
        np.array(interpreter.GetTensor(number, 0)["tensor_data"]).reshape(shapes[number])
        for number in results
    ]


def _shape(tensor):
    return tuple(tensor.Shape(axis) for axis in range(tensor.ShapeLength()))
