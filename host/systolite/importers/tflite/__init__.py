"""Reads a quantised TensorFlow Lite model into a graph that matches tflite-micro bit for bit.

==============  ================================================================
``file``        bytes to plain records; refuses damaged files
``lengths``     the axes that the inputs leave open
``normalise``   unrolls loops, works shapes out and folds constants
``runtimes``    says which runtime is the reference, with ``micro_limits``
``survey``      finds float products and unsupported operators, and words a refusal
``tensors``     checks a tensor as an activation, weights or a bias
``node``        adds the file's tensors, windows and clamps to the shared node
``operators``   one function for each operator
``formulas``    the longer integer kernels, which those functions use
``islands``     makes tables of the floats between a DEQUANTIZE and a QUANTIZE
==============  ================================================================

The rest of the compiler trusts the graph, so everything is checked here.
"""

import dataclasses

import numpy as np

from systolite.ir.graph import Folded, Graph, Source
from systolite.ir.tensors import Tensor
from systolite_hdl.errors import SystoliteError

from ..recipes import view
from ..unsigned import with_unsigned_boundaries
from . import operators
from .file import FileOperator, ModelFile, unpack
from .islands import with_tables
from .node import Scope, TfliteNode
from .normalise import normalised
from .runtimes import needs_litert
from .survey import Survey, works_on_floats
from .tensors import CONVERT_AGAIN, Operand


def read_tflite(data: bytes, name: str) -> Graph:
    """The model in ``data``, with a layer or a few for each operator, in the file's order.

    Raises ``SystoliteError``, with the file's ``name`` in the message, for a model that cannot run.
    """
    written = unpack(data, name)
    parts = {"operators": written.operators, "inputs": written.inputs, "outputs": written.outputs}
    for what, items in parts.items():
        if len(items) == 0:
            raise SystoliteError(f"{name} has no {what}.\n{CONVERT_AGAIN}")
    file = normalised(written)
    survey = _survey(file)
    survey.require_quantised()

    inputs = _inputs(file, survey)
    scope = Scope(file=file, known=dict(inputs), litert=needs_litert(written, file))
    for operator in file.operators:
        _read(scope, operator, survey)
    survey.conclude()

    shown = _shown_by_runtimes(written)
    computed = {n: t for n, t in scope.known.items() if n not in inputs and t.data is None}
    outputs = tuple(_output(scope, number, computed) for number in file.outputs.tolist())
    graph = Graph(
        inputs=tuple(inputs.values()),
        outputs=outputs,
        layers=tuple(scope.layers),
        sources={tensor: Source(n) for n, tensor in computed.items() if n in shown},
    )
    return with_unsigned_boundaries(with_tables(graph))


def require_supported(written: ModelFile) -> None:
    """Refuses a float model that would not run once it was quantised, for its kinds of operator."""
    _survey(normalised(written)).require_quantisable()


def _survey(file: ModelFile) -> Survey:
    return Survey(file, {*operators.READERS, *operators.FLOAT_READERS})


def _shown_by_runtimes(file: ModelFile) -> set[int]:
    """No tensor of a subgraph is, nor a loop's result that nothing reads."""
    ends = (
        each.inputs if each.op == "WHILE" else (*each.inputs, *each.outputs)
        for each in file.operators
    )
    return {int(number) for numbers in (*ends, file.outputs) for number in numbers}


def _inputs(file: ModelFile, survey: Survey) -> dict[int, Tensor]:
    inputs: dict[int, Tensor] = {}
    for number in file.inputs.tolist():
        tensor = file.tensors[number]
        operand = Operand(tensor, f"{file.name}: the model's input")
        with survey.noting(operand.subject, lost=[number]):
            if number in inputs:
                operand.refuse("is listed twice")
            if tensor.is_constant:
                operand.refuse("is a constant")
            if tensor.has_stand_ins:
                operand.refuse(
                    f"has shape {tuple(tensor.signature.tolist())}, which is not fixed",
                    "Give its lengths with --shape.",
                )
            inputs[number] = operand.as_tensor()
    return inputs


def _read(scope: Scope, operator: FileOperator, survey: Survey) -> None:
    """An operator that is refused is taken at its word for its outputs, so the rest are read."""
    node, outputs = TfliteNode(scope, operator), operator.outputs.tolist()
    if operator.is_folded:
        if not operator.is_inlined:
            nothing = Tensor(name=node.name, shape=(), data=np.zeros((), np.int8))
            scope.layers.append(Folded(name=node.name, op=node.op, inputs=(), output=nothing))
        return
    if survey.can_read(operator):
        on_floats = works_on_floats(scope.file, operator) or operator.op not in operators.READERS
        with survey.noting(node.subject, op=operator.op):
            node.read(operators.FLOAT_READERS.get(operator.op) if on_floats else None)
            return
    try:
        scope.known.update(zip(outputs, node.outputs, strict=True))
    except SystoliteError:
        survey.lost.update(outputs)


def _output(scope: Scope, number: int, computed: dict[int, Tensor]) -> Tensor:
    """One that is a constant or an input is copied, as each output has a place of its own."""
    if number in computed:
        return computed[number]
    operand = Operand(scope.file.tensors[number], f"{scope.file.name}: the model's output")
    if number not in scope.known and not operand.tensor.is_constant:
        operand.refuse(
            "is empty, or is not computed by any operator",
            "Remove that output and convert the model again.",
        )
    source = scope.known.get(number) or operand.as_tensor()
    computed[number] = copy = dataclasses.replace(source, data=None)
    scope.layers.append(
        view({"name": copy.name, "op": "COPY", "inputs": (source,), "output": copy}, lambda x: x)
    )
    return copy
