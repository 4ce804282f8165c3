"""Operators that keep something from one sample to the next: variables, and the LSTM."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np
from tflite.ActivationFunctionType import ActivationFunctionType

from systolite.importers import recipes
from systolite.ir import graph
from systolite.ir.graph import Tensor

from ..file import unpack
from ..node import Node, Scope, type_name
from .registry import READERS, reads

_GATE_INPUT_SCALE, _GATE_SCALE = 2**-12, 2**-15
_INPUT_WEIGHTS, _STATE_WEIGHTS, _BIASES, _HIDDEN, _CELL = 1, 5, 12, 18, 19
"""Places among an LSTM's operands. The first three start a run of four, one for each gate."""
_MOST_STEPS = 1024


@reads("VAR_HANDLE", inputs=0, options="VarHandleOptions", where="compiler")
def _handle(node: Node) -> list[graph.Layer]:
    name = repr((node.options["Container"] or b"", node.options["SharedName"]))
    node.scope.handles.update(dict.fromkeys(node.operator.outputs.tolist(), name))
    return []


@reads("CALL_ONCE", inputs=0, options="CallOnceOptions", where="compiler")
def _call_once(node: Node) -> list[graph.Layer]:
    """Its subgraph may only give variables their first values."""
    file = node.scope.file
    setup = Scope(unpack(file.data, file.name, node.options["InitSubgraphIndex"]), {})
    for operator in setup.file.operators:
        if operator.op not in ("VAR_HANDLE", "ASSIGN_VARIABLE"):
            node.refuse(f"sets its variables up with {operator.op}", "Start them from constants.")
        step = Node(setup, operator)
        if READERS[operator.op].read(step):
            value = step.any_input(1)
            state = dataclasses.replace(value, data=None, initial=value.data)
            node.scope.variables[_name(step)] = state
    return []


def _name(node: Node) -> str:
    handle = node.operand(0, "variable").tensor.index
    if handle not in node.scope.handles:
        node.refuse("names no variable")
    return node.scope.handles[handle]


def _variable(node: Node, like: Tensor) -> Tensor:
    """One that ``CALL_ONCE`` has not set starts at the value that stands for zero."""
    zeros = np.full(like.shape, like.zero_point, like.dtype)
    blank = dataclasses.replace(like, data=None, initial=zeros)
    state = node.scope.variables.setdefault(_name(node), blank)
    if (state.shape, type_name(state)) != (like.shape, type_name(like)):
        node.refuse(
            f"uses a variable of {type_name(state)} {state.shape} as {type_name(like)} {like.shape}"
        )
    return state


@reads("READ_VARIABLE", inputs=1)
def _read_variable(node: Node) -> graph.Layer:
    return recipes.view(node.layer_fields(_variable(node, node.output)), lambda x: x)


@reads("ASSIGN_VARIABLE", inputs=2)
def _assign_variable(node: Node) -> graph.Layer:
    value = node.any_input(1)
    return recipes.view(node.layer_fields(value, output=_variable(node, value)), lambda x: x)


@reads(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    inputs=24,
    options="UnidirectionalSequenceLSTMOptions",
    ignores=("AsymmetricQuantizeInputs", "ProjClip"),
    where="products on the core, gates on the host",
)
def _lstm(node: Node) -> Iterator[graph.Layer]:
    """With all four gates, and no peephole, projection or layer normalisation."""
    x, options = node.input(), node.options
    if any(map(node.has_operand, (9, 10, 11, 16, 17, 20, 21, 22, 23))) or not node.has_operand(1):
        node.refuse(
            "has a peephole, a projection, normalisation or no input gate", "Use a plain LSTM."
        )
    if options["FusedActivationFunction"] != ActivationFunctionType.TANH:
        node.refuse("has an activation other than TANH", "Use a plain LSTM.")
    hidden = node.operand(_HIDDEN, "hidden state").as_state("int8")
    cell = node.operand(_CELL, "cell state").as_state("int16")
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

    def products(source: Tensor, first: int, depth: int) -> dict:
        gates = [
            node.operand(first + n, "weight tensor").as_weights(axes=2, channel_axis=0)
            for n in range(4)
        ]
        if any(weights.shape != (units, depth) for weights, _ in gates):
            node.refuse(f"has weights that are not of shape {(units, depth)}")
        scales = np.concatenate([np.broadcast_to(scales, units) for _, scales in gates])
        weights = np.concatenate([weights for weights, _ in gates]).T
        return {"weights": weights, "scale": node.scale(source.scale * scales / _GATE_INPUT_SCALE)}

    def pair(factor: float) -> list[int]:
        scale = node.scale(factor)
        return [int(scale.multiplier), int(scale.exponent)]

    bias = np.concatenate([node.bias(units, _BIASES + n) for n in range(4)])
    from_input = node.temporary((*x.shape[:2], 4 * units), dtype="int32")
    fields = node.layer_fields(x, output=from_input)
    yield graph.Dense(bias=bias, **products(x, _INPUT_WEIGHTS, x.shape[2]), **fields)

    recurrent = products(hidden, _STATE_WEIGHTS, units) | {"bias": np.zeros_like(bias)}
    clip = int(min(options["CellClip"] / cell.scale, 32767)) if options["CellClip"] > 0 else -1
    updating = {"scales": [pair(_GATE_SCALE), pair(_GATE_SCALE**2 / cell.scale)], "clip": clip}
    finishing = {"left": round(math.log2(cell.scale)) + 12, "zero_point": hidden.zero_point}
    finishing["scale"] = pair(_GATE_SCALE**2 / hidden.scale)  # pyright: ignore[reportArgumentType]
    history = [hidden]
    for step in range(steps):
        from_state = node.temporary((items, 4 * units), dtype="int32")
        yield graph.Dense(**recurrent, **node.layer_fields(history[-1], output=from_state))
        history.append(node.temporary(hidden.shape, hidden))
        inputs, at = (from_input, from_state, cell), [time, step]
        yield node.on_host("lstm_cell", *inputs, output=cell, step=at, **updating)
        yield node.on_host("lstm_output", *inputs, output=history[-1], step=at, **finishing)
    yield recipes.view(node.layer_fields(history[-1], output=hidden), lambda h: h)
    yield recipes.concatenate(node.layer_fields(*history[1:]), time, [1] * steps)
