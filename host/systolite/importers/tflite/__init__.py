"""Reads a quantised TensorFlow Lite model into a graph that matches tflite-micro bit for bit.

==============  ================================================================
``file``        bytes to plain records; refuses damaged files
``runtimes``    says which runtime is the reference, and reads shapes as it does
``survey``      refuses other kinds of quantisation, and unsupported operators
``tensors``     checks a tensor as an activation, weights or a bias
``node``        adds the file's tensors, windows and clamps to the shared node
``operators``   one function for each operator
==============  ================================================================

The rest of the compiler trusts the graph, so everything is checked here.
"""

from systolite.ir.graph import Graph, Source
from systolite.ir.tensors import Tensor
from systolite_hdl.errors import SystoliteError

from ..unsigned import with_unsigned_boundaries
from . import operators
from .file import ModelFile, unpack
from .node import Scope, TfliteNode
from .runtimes import needs_litert, with_true_batches
from .survey import survey
from .tensors import CONVERT_AGAIN, Operand


def read_tflite(data: bytes, name: str) -> Graph:
    """The model in ``data``, with a layer or a few for each operator, in the file's order.

    Raises ``SystoliteError``, with the file's ``name`` in the message, for a model that cannot run.
    """
    written = unpack(data, name)
    file = with_true_batches(written)
    parts = {"operators": file.operators, "inputs": file.inputs, "outputs": file.outputs}
    for what, items in parts.items():
        if len(items) == 0:
            raise SystoliteError(f"{name} has no {what}.\n{CONVERT_AGAIN}")
    survey(file, operators.READERS)

    inputs = _inputs(file)
    scope = Scope(file=file, known=dict(inputs), litert=needs_litert(written))
    for operator in file.operators:
        TfliteNode(scope, operator).read()

    for number in file.outputs.tolist():
        if number not in scope.known or number in inputs:
            Operand(file.tensors[number], f"{name}: the model's output").refuse(
                "is not computed by any operator", "Remove that output and convert the model again."
            )
    graph = Graph(
        inputs=tuple(inputs.values()),
        outputs=tuple(scope.known[number] for number in file.outputs.tolist()),
        layers=tuple(scope.layers),
        sources={
            t: Source(n) for n, t in scope.known.items() if n not in inputs and t.data is None
        },
    )
    return with_unsigned_boundaries(graph)


def _inputs(file: ModelFile) -> dict[int, Tensor]:
    inputs: dict[int, Tensor] = {}
    for number in file.inputs.tolist():
        operand = Operand(file.tensors[number], f"{file.name}: the model's input")
        if number in inputs:
            operand.refuse("is listed twice")
        if operand.tensor.is_constant:
            operand.refuse("is a constant")
        if (operand.tensor.signature[1:] < 0).any():  # Its shape then holds a stand-in, 1.
            operand.refuse(
                f"has shape {tuple(operand.tensor.signature.tolist())}, which is not fixed",
                "Convert the model again with every axis but the batch fixed.",
            )
        inputs[number] = operand.as_tensor()
    return inputs
