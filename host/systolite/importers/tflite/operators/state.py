"""Operators that keep something from one sample to the next: variables, and the LSTM."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np
from tflite.ActivationFunctionType import ActivationFunctionType

from systolite.importers import recipes
from systolite.ir import graph
from systolite.ir.tensors import DType, Tensor

from ..file import unpack
from ..node import Scope, TfliteNode, reads

_GATE_INPUT_SCALE, _GATE_SCALE = 2**-12, 2**-15
_INPUT_WEIGHTS, _STATE_WEIGHTS, _BIASES, _HIDDEN, _CELL = 1, 5, 12, 18, 19
"""Places among an LSTM's operands. The first three start a run of four, one for each gate."""
_MOST_STEPS = 1024


@reads("VAR_HANDLE", inputs=0, options="VarHandleOptions", makes=())
def _handle(node: TfliteNode) -> list[graph.Layer]:
    name = repr((node.options["Container"] or b"", node.options["SharedName"]))
    node.scope.handles.update(dict.fromkeys(node.operator.outputs.tolist(), name))
    return []


@reads("CALL_ONCE", inputs=0, options="CallOnceOptions", makes=())
def _call_once(node: TfliteNode) -> list[graph.Layer]:
    """Its subgraph may only give variables their first values."""
    file = node.scope.file
    setup = Scope(file=unpack(file.data, file.name, node.options["InitSubgraphIndex"]), known={})
    for operator in setup.file.operators:
        if operator.op not in ("VAR_HANDLE", "ASSIGN_VARIABLE"):
            node.refuse(f"sets its variables up with {operator.op}", "Start them from constants.")
        step = TfliteNode(setup, operator)
        step.read()
        if operator.op == "ASSIGN_VARIABLE":
            value = step.any_input(1)
            state = dataclasses.replace(value, data=None, initial=value.data)
            node.scope.variables[_name(step)] = state
    return []


def _name(node: TfliteNode) -> str:
    handle = node.operand(0, "variable").tensor.index
    if handle not in node.scope.handles:
        node.refuse("names no variable")
    return node.scope.handles[handle]


def _variable(node: TfliteNode, like: Tensor) -> Tensor:
    """One that ``CALL_ONCE`` has not set starts at the value that stands for zero."""
    zeros = np.full(like.shape, like.zero_point, like.dtype)
    blank = dataclasses.replace(like, data=None, initial=zeros)
    state = node.scope.variables.setdefault(_name(node), blank)
    held, used = (f"{tensor.model_dtype} {tensor.shape}" for tensor in (state, like))
    if held != used:
        node.refuse(f"uses a variable of {held} as {used}")
    return state


@reads("READ_VARIABLE", inputs=1, makes=(graph.Rearrange,))
def _read_variable(node: TfliteNode) -> graph.Layer:
    return recipes.view(node.layer_fields(_variable(node, node.output)), lambda x: x)


@reads("ASSIGN_VARIABLE", inputs=2, makes=(graph.Rearrange,))
def _assign_variable(node: TfliteNode) -> graph.Layer:
    value = node.any_input(1)
    return recipes.view(node.fields(_variable(node, value), value), lambda x: x)


@reads(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    inputs=24,
    options="UnidirectionalSequenceLSTMOptions",
    ignores=("AsymmetricQuantizeInputs", "ProjClip"),
    makes=(graph.Dense, graph.LstmCell, graph.LstmOutput),
)
def _lstm(node: TfliteNode) -> Iterator[graph.Layer]:
    """With no peephole, projection or layer normalisation. The host takes the four gates."""
    x, options = node.input(), node.options
    if any(map(node.has_operand, (9, 10, 11, 16, 17, 20, 21, 22, 23))) or not node.has_operand(1):
        node.refuse(
            "has a peephole, a projection, normalisation or no input gate", "Use a plain LSTM."
        )
    if options["FusedActivationFunction"] != ActivationFunctionType.TANH:
        node.refuse("has an activation other than TANH", "Use a plain LSTM.")
    hidden = node.operand(_HIDDEN, "hidden state").as_state(x.dtype)
    cell = node.operand(_CELL, "cell state").as_state(DType.INT16)
    time = 0 if options["TimeMajor"] else 1
    if len(x.shape) != 3 or x.shape[time] > _MOST_STEPS:
        node.refuse(
            f"has an input of shape {x.shape}, not three axes with up to {_MOST_STEPS} steps"
        )
    steps, items = x.shape[time], x.shape[1 - time]
    units = hidden.size // items
    node.require_output_shape((*x.shape[:2], units))
    if not hidden.size == cell.size == items * units or not 2**-20 <= cell.scale <= 1:
        node.refuse(
            f"has states of shapes {hidden.shape} and {cell.shape}, and cell scale {cell.scale:g}"
        )

    def products(
        source: Tensor, first: int, shape: tuple[int, ...], bias: np.ndarray
    ) -> graph.Dense:
        depth = x.shape[2] if source is x else units
        gates = [
            node.operand(first + n, "weight tensor").as_weights(axes=2, channel_axis=0)
            for n in range(4)
        ]
        if any(weights.shape != (units, depth) for weights, _ in gates):
            node.refuse(f"has weights that are not of shape {(units, depth)}")
        scales = np.concatenate([np.broadcast_to(scales, units) for _, scales in gates])
        weights = np.concatenate([weights for weights, _ in gates]).T
        scale = node.scale(source.scale * scales / _GATE_INPUT_SCALE)
        sums = node.tensor((*shape, 4 * units), node.output, dtype=DType.INT32)
        return graph.Dense(weights=weights, bias=bias, scale=scale, **node.fields(sums, source))

    bias = np.concatenate([node.bias(units, _BIASES + n) for n in range(4)])
    yield (from_input := products(x, _INPUT_WEIGHTS, x.shape[:2], bias))

    recurrent = products(hidden, _STATE_WEIGHTS, (items,), np.zeros_like(bias))
    largest = options["CellClip"] / cell.scale
    clip = int(min(largest, cell.dtype.limits[1])) if largest > 0 else None
    history = [hidden]
    for step in range(steps):
        from_state = dataclasses.replace(recurrent.output)
        yield dataclasses.replace(recurrent, inputs=(history[-1],), output=from_state)
        history.append(node.tensor(hidden.shape, hidden))
        inputs = from_input.output, from_state, cell
        yield graph.LstmCell(
            time_axis=time,
            step=step,
            kept_scale=node.scale(_GATE_SCALE),
            admitted_scale=node.scale(_GATE_SCALE**2 / cell.scale),
            clip=clip,
            **node.fields(cell, *inputs),
        )
        yield graph.LstmOutput(
            time_axis=time,
            step=step,
            cell_shift=round(math.log2(cell.scale / _GATE_INPUT_SCALE)),
            scale=node.scale(_GATE_SCALE**2 / hidden.scale),
            **node.fields(history[-1], *inputs),
        )
    yield recipes.view(node.fields(hidden, history[-1]), lambda h: h)
    yield recipes.concatenate(node.layer_fields(*history[1:]), time, [1] * steps)
