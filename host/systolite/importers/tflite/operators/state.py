"""Operators that keep something from one sample to the next: variables, buffers and the SVDF."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from systolite.importers import recipes
from systolite.ir import graph
from systolite.ir.formula import Term
from systolite.ir.tensors import DType, Tensor
from systolite.ir.views import Piece

from ..file import unpack
from ..node import Scope, TfliteNode, reads
from ..normalise import normalised
from ..tensors import Operand


@reads("VAR_HANDLE", inputs=0, options="VarHandleOptions", makes=())
def _handle(node: TfliteNode) -> list[graph.Layer]:
    name = repr((node.options["Container"] or b"", node.options["SharedName"]))
    node.scope.handles.update(dict.fromkeys(node.operator.outputs.tolist(), name))
    return []


@reads("CALL_ONCE", inputs=0, options="CallOnceOptions", makes=())
def _call_once(node: TfliteNode) -> list[graph.Layer]:
    """Its subgraph may only give variables their first values."""
    file = node.scope.file
    body = unpack(file.data, file.name, node.options["InitSubgraphIndex"])
    setup = Scope(file=normalised(body), known={})
    for operator in (each for each in setup.file.operators if not each.is_folded):
        if operator.op not in ("VAR_HANDLE", "ASSIGN_VARIABLE"):
            node.refuse(f"sets its variables up with {operator.op}", "Start them from constants.")
        step = TfliteNode(setup, operator)
        step.read()
        if operator.op == "ASSIGN_VARIABLE":
            value = step.any_input(1)
            state = replace(value, data=None, initial=value.data)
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
    blank = replace(like, data=None, initial=zeros)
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


def state_of(node: TfliteNode, operand: Operand, dtype: DType) -> Tensor:
    """A tensor that the file marks as a variable. An unrolled loop meets it many times."""
    return node.scope.variables.setdefault(str(operand.tensor.index), operand.as_state(dtype))


def _shifted_in(node: TfliteNode, history: Tensor, newest: Tensor, window: Tensor) -> None:
    """Makes ``window`` of all but the oldest entry along axis 1, and the newest, and keeps it."""
    pieces = [Piece.between(replace(newest, shape=window.shape[::2]), window, put=_last, number=1)]
    if window.shape[1] > 1:
        pieces.append(Piece.between(history, window, lambda h: h[:, 1:], lambda w: w[:, :-1]))
    node.prepare(graph.Rearrange(pieces=tuple(pieces), **node.fields(window, history, newest)))
    node.prepare(recipes.view(node.fields(history, window), lambda whole: whole))


def _last(window: NDArray) -> NDArray:
    return window[:, -1]


def _history(node: TfliteNode, operand: Operand, dtype: DType, shape: tuple[int, ...]) -> Tensor:
    """A variable that no other operator reads, so that it may be kept in the best ``shape``."""
    state = operand.as_state(dtype)
    if state.size != math.prod(shape):
        operand.refuse(f"has shape {state.shape}, where {math.prod(shape):,} values are needed")
    state = replace(state, shape=shape, initial=np.full(shape, state.zero_point, dtype))
    return node.scope.variables.setdefault(f"{operand.tensor.index} {shape}", state)


@reads("CIRCULAR_BUFFER", inputs=1, makes=(graph.Rearrange, graph.Formula))
def _circular_buffer(node: TfliteNode) -> Iterator[graph.Layer]:
    """It must give a result on every run, or have the second output, which says when it does."""
    x, file, numbers = node.any_input(), node.scope.file, node.operator.outputs.tolist()
    if len(numbers) not in (1, 2):
        node.refuse(f"has {len(numbers)} outputs")
    # The first output is the buffer itself. Here it is a copy, so that it is made only once.
    first, *flags = (Operand(file.tensors[n], f"{node.subject}: its output") for n in numbers)
    y = replace(first, tensor=replace(first.tensor, is_variable=False)).as_tensor()
    node.outputs = [y, *(flag.as_tensor() for flag in flags)]
    node.require_type(y, x.model_dtype)
    if len(y.shape) != 4 or x.shape != (1, 1, *y.shape[2:]) or y.shape[0] != 1:
        node.refuse(f"cannot add shape {x.shape} to a buffer of shape {y.shape}")
    period = file.custom_options(node.operator).get("cycles_max", 0)
    if not isinstance(period, int) or not 0 < period < 2**31:  # tflite-micro goes by the length.
        period = 1 if y.shape[1] in (5, 13, 25) else 2
    if period > 1 and not flags:
        cause = f"gives a result once in {period} runs, and breaks the others off"
        node.refuse(cause, "Set its cycles_max to 1, or make the model with no stride in time.")
    kept = replace(first, tensor=replace(first.tensor, is_variable=True))
    history = _history(node, kept, y.dtype, (1, y.shape[1], x.size))
    _shifted_in(node, history, x, window := node.tensor(history.shape, y))
    yield graph.Reshape(**node.fields(y, window))
    for is_ready in node.outputs[1:]:
        node.require_type(is_ready, DType.BOOL)
        runs = Tensor(name="runs", shape=is_ready.shape, dtype=DType.INT32)
        runs = replace(runs, initial=np.zeros(runs.shape, np.int32))
        yield graph.Formula.of(Term.of(runs).equal(period - 1), **node.fields(is_ready))
        counted = node.tensor(runs.shape, runs)
        yield graph.Formula.of(
            (Term.of(runs) + 1) * (1 - Term.of(is_ready)), **node.fields(counted)
        )
        yield recipes.view(node.fields(runs, counted), lambda count: count)


@reads(
    "SVDF",
    inputs=5,
    options="SVDFOptions",
    ignores=("AsymmetricQuantizeInputs", "FusedActivationFunction"),
    makes=(graph.Dense, graph.Rearrange, graph.Depthwise, graph.Formula),
)
def _svdf(node: TfliteNode) -> graph.Layer:
    """With an int8 or int16 state. As in tflite-micro, the fused activation is ignored, and an int8
    state wraps if it saturates beside a zero point.
    """
    x, y, rank = node.input(), node.output, node.options["Rank"]
    node.require_type(x, DType.INT8)
    in_time = node.operand(2, "time weights")
    dtype = DType.INT16 if in_time.tensor.dtype == DType.INT16 else DType.INT8
    features, feature_scale = node.operand(1, "weight tensor").as_weights(axes=2, channel_axis=0)
    taps, tap_scale = in_time.as_weights(axes=2, channel_axis=0, dtype=dtype)
    filters, memory = taps.shape
    if rank < 1 or filters % rank or len(x.shape) != 2 or features.shape != (filters, x.shape[1]):
        node.refuse(f"has rank {rank} and weights {features.shape} and {taps.shape} for {x.shape}")
    items, units = x.shape[0], filters // rank
    node.require_output_shape((items, units))
    state = node.operand(4, "state")
    history = _history(node, state, dtype, (items, memory, filters))
    if dtype == DType.INT16 and history.zero_point:
        state.refuse("is int16, but has a zero point other than 0")

    def scale(source: Tensor, weights: NDArray, target: Tensor) -> graph.Scale:
        real = np.float32 if node.scope.litert else np.float64
        return node.scale(real(source.scale) * real(weights[0]) / real(target.scale))

    # Filters are put in the order (rank, unit). A unit's state is then a row of pixels.
    features = features.reshape(units, rank, -1).T.reshape(-1, filters)
    taps = taps.reshape(units, rank, memory).T.reshape(-1, units)
    newest = node.tensor((items, filters), history, zero_point=0)
    zeros, fields = np.zeros(filters, np.int32), node.fields(newest, x)
    newest = node.prepare(
        graph.Dense(weights=features, bias=zeros, scale=scale(x, feature_scale, history), **fields)
    )
    if history.zero_point:  # tflite-micro adds it after it has clamped, so the sum may wrap.
        wrapped = node.fields(node.tensor(newest.shape, history), newest)
        codes = (dtype.codes() + history.zero_point).astype(dtype)
        newest = node.prepare(recipes.lookup(wrapped, codes))
    _shifted_in(node, history, newest, window := node.tensor(history.shape, history))
    bias, last = node.bias(units, 3), scale(history, tap_scale, y)
    if dtype == DType.INT16 or np.abs(bias, dtype=float).max() + 2**15 * len(taps) >= 2**31:
        rows = Term.centred(window, lambda w: w.reshape(items, -1, units).swapaxes(1, 2))
        sums = ((rows * taps.T).sum() + bias[:, None]).rescaled(last.multiplier, last.exponent)
        return node.formula((sums + y.zero_point).clip(*y.dtype.limits))
    image = node.tensor((items, 1, len(taps), units), history)
    pixel = node.tensor((items, 1, 1, units), y)
    node.emit(
        graph.Reshape(**node.fields(image, window)),
        graph.Depthwise(
            weights=taps[None],
            bias=bias,
            scale=last,
            window=graph.Window(kernel=(1, len(taps))),
            **node.fields(pixel, image),
        ),
    )
    return graph.Reshape(**node.layer_fields(pixel))
