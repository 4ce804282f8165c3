"""Rewrites a float model in the operators that have integer kernels for both 8 and 16 bits."""

from collections.abc import Iterator, Sequence

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from .kinds import WEIGHTED
from .net import NOTHING, Net, Op, Value

_NONE = schema.ActivationFunctionType.NONE
_CLAMPS = {"RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_ROOTS = {0.5: "SQRT", -0.5: "RSQRT"}


def make_plain(net: Net) -> None:
    for rule in (_moves, _products, _functions, _arithmetic):
        net.rewrite(rule)


def add(a: Value, b: Value, y: Value, activation: int = _NONE) -> Op:
    return Op("ADD", [a, b], [y], schema.AddOptionsT(activation, potScaleInt16=False))


def multiply(a: Value, b: Value, y: Value, activation: int = _NONE) -> Op:
    return Op("MUL", [a, b], [y], schema.MulOptionsT(activation))


def reshape(x: Value, y: Value) -> Op:
    return Op("RESHAPE", [x, _integers(y, y.shape)], [y])


def number(beside: Value, value: float) -> Value:
    return Value.constant(f"{beside.name}/{value:g}", [value] if beside.shape else value)


def _integers(beside: Value, values: Sequence[int]) -> Value:
    return Value.constant(f"{beside.name}/axes", values, "int32")


def _moves(op: Op) -> Iterator[Op]:
    match op.kind, op.inputs:
        case "RESHAPE" | "SQUEEZE" | "EXPAND_DIMS" | "DEQUANTIZE", [x, *_]:
            yield reshape(x, op.y)
        case "CAST", [x] if x.dtype == op.y.dtype:
            yield reshape(x, op.y)
        case "EMBEDDING_LOOKUP", [indices, table]:
            yield Op("GATHER", [table, indices], [op.y], schema.GatherOptionsT())
        case "CONCATENATION", parts:
            yield Op(op.kind, [x for x in parts if x.size], [op.y], op.options)


def _products(op: Op) -> Iterator[Op]:
    """Constant weights get a scale for each channel and a bias, and computed ones do not."""
    match op.kind, op.inputs, op.options:
        case "BATCH_MATMUL", [x, w], schema.BatchMatMulOptionsT(adjX=False, adjY=is_turned):
            if w.data is not None and len(x.shape) >= len(w.shape) and set(w.shape[:-2]) <= {1}:
                matrix = w.data.reshape(w.shape[-2:])
                weights = Value.constant(w.name, matrix if is_turned else matrix.T)
                options = schema.FullyConnectedOptionsT(keepNumDims=True)
                yield _with_bias(Op("FULLY_CONNECTED", [x, weights], [op.y], options))
        case "FULLY_CONNECTED", [x, w, *bias], _ if w.data is None:
            rows = op.y.like("rows", (x.size // w.shape[1], w.shape[1]))
            sums = op.y.like("sums", (rows.shape[0], w.shape[0]))
            yield reshape(x, rows)
            yield Op("BATCH_MATMUL", [rows, w], [sums], schema.BatchMatMulOptionsT(adjY=True))
            if (biases := [each for each in bias if each is not NOTHING]) or op.activation:
                total = sums.like("biased")
                yield add(sums, (biases or [number(sums, 0)])[0], total, op.activation)
                sums = total
            yield reshape(sums, op.y)
        case kind, _, _ if kind in WEIGHTED:
            yield _with_bias(op)


def _with_bias(op: Op) -> Op:
    count = 4 if op.kind == "TRANSPOSE_CONV" else 3
    if len(op.inputs) < count or op.inputs[-1] is NOTHING:
        op.inputs[count - 1 :] = [Value.constant(f"{op.y.name}/bias", np.zeros(op.y.shape[-1]))]
    return op


def _functions(op: Op) -> Iterator[Op]:
    if not (op.outputs and (y := op.y).is_float):
        return
    match op.kind, op.inputs:
        case "POW", [x, power] if power.data is not None and power.size == 1:
            yield from _power(x, power.data.item(), y)
        case "SQUARE", [x]:
            yield multiply(x, x, y)
        case "SQUARED_DIFFERENCE", [a, b]:
            yield Op("SUB", [a, b], [gap := y.like("gap")], schema.SubOptionsT())
            yield multiply(gap, gap, y)
        case "L2_NORMALIZATION", [x]:
            total, factor = (y.like(name, (*y.shape[:-1], 1)) for name in ("sum", "factor"))
            yield multiply(x, x, squares := y.like("squares"))
            axis = _integers(total, [len(y.shape) - 1])
            yield Op("SUM", [squares, axis], [total], schema.ReducerOptionsT(keepDims=True))
            yield add(total, number(total, 1e-12), safe := total.like("safe"))
            yield Op("RSQRT", [safe], [factor])
            yield multiply(x, factor, y)
        case kind, [x] if kind in _CLAMPS:
            low, high = (number(y, end) for end in _CLAMPS[kind])
            yield Op("MAXIMUM", [x, low], [raised := y.like("raised")])
            yield Op("MINIMUM", [raised, high], [y])


def _power(x: Value, power: float, y: Value) -> Iterator[Op]:
    if power in _ROOTS:
        yield Op(_ROOTS[power], [x], [y])
    elif power == 2:
        yield multiply(x, x, y)
    elif power == 3:
        yield multiply(x, x, square := y.like("square"))
        yield multiply(square, x, y)


def _arithmetic(op: Op) -> Iterator[Op]:
    if not (op.outputs and (y := op.y).is_float):
        return
    match op.kind, op.inputs:
        case "ADD", [a, b]:
            yield add(a, b, y, op.activation)
        case "SUB", [a, b]:
            yield Op("SUB", [a, b], [y], schema.SubOptionsT(op.activation, potScaleInt16=False))
        case "SUM", [x, _]:  # LiteRT's integer kernel is wrong.
            yield Op("MEAN", op.inputs, [mean := y.like("mean")], op.options)
            yield multiply(mean, number(y, x.size // y.size), y)
        case "NEG", [x]:
            yield multiply(x, number(y, -1), y)
        case "ADD_N", [total, *others]:
            for place, x in enumerate(others, start=1):
                yield (step := add(total, x, y if place == len(others) else y.like(f"sum_{place}")))
                total = step.y
        case "DIV", [a, b] if b.data is not None:
            yield multiply(a, Value.constant(b.name, 1 / b.data), y, op.activation)
        case "DIV", [a, b]:  # The integer kernels stop at a divisor whose code is 0.
            inverse = y.like("inverse", b.shape)
            yield Op("DIV", [number(b, 1), b], [inverse], schema.DivOptionsT())
            yield multiply(a, inverse, y, op.activation)
