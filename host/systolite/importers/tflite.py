"""Reads an int8 TensorFlow Lite model into a graph that matches tflite-micro bit for bit.

=====================  ================================================================
``tflite_file``        bytes to plain records; refuses damaged files
``tflite_survey``      refuses other kinds of quantisation, and unsupported operators
``tflite_tensors``     checks a tensor as an activation, weights or a bias
``tflite_node``        what operators share: operands, windows, clamps, scales
``tflite_operators``   one function for each operator
=====================  ================================================================

The rest of the compiler trusts the graph, so everything is checked here.
"""

from systolite.graph import Graph, Layer, Tensor
from systolite.importers.tflite_file import ModelFile, unpack
from systolite.importers.tflite_node import Node
from systolite.importers.tflite_operators import READERS
from systolite.importers.tflite_survey import survey
from systolite.importers.tflite_tensors import CONVERT_AGAIN, Operand
from systolite_hdl.errors import SystoliteError


def read_tflite(data: bytes, name: str) -> Graph:
    """The model in ``data``, with one layer for each operator, in the file's order.

    Raises ``SystoliteError``, with the file's ``name`` in the message, for a model that cannot run.
    """
    file = unpack(data, name)
    parts = {"operators": file.operators, "inputs": file.inputs, "outputs": file.outputs}
    for what, items in parts.items():
        if len(items) == 0:
            raise SystoliteError(f"{name} has no {what}.\n{CONVERT_AGAIN}")
    survey(file, READERS)

    inputs = _inputs(file)
    known = dict(inputs)
    layers: list[Layer] = []
    for operator in file.operators:
        layer = READERS[operator.op](Node(file, operator, known))
        known[int(operator.outputs[0])] = layer.output
        layers.append(layer)

    for number in file.outputs.tolist():
        if number not in known or number in inputs:
            Operand(file.tensors[number], f"{name}: the model's output").refuse(
                "is not computed by any operator", "Remove that output and convert the model again."
            )
    outputs = tuple(known[number] for number in file.outputs.tolist())
    return Graph(inputs=tuple(inputs.values()), outputs=outputs, layers=tuple(layers))


def _inputs(file: ModelFile) -> dict[int, Tensor]:
    inputs: dict[int, Tensor] = {}
    for number in file.inputs.tolist():
        operand = Operand(file.tensors[number], f"{file.name}: the model's input")
        if number in inputs:
            operand.refuse("is listed twice")
        if operand.tensor.is_constant:
            operand.refuse("is a constant")
        inputs[number] = operand.as_activation()
    return inputs
