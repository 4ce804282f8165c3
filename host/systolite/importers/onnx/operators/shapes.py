"""Operators that move values and compute none."""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from systolite.importers import recipes
from systolite.ir import graph
from systolite.ir.tensors import UNSIGNED_OFFSET, Tensor

from ..node import OnnxNode, Operand, Value, Weights, reads
from .elementwise import aligned, real, requantised


def _input(node: OnnxNode) -> Value:
    """Stored in any order of axes, but not as a flattened image."""
    x = node.value(node.operand(0))
    return x if x.places is None else Value.plain(node.stored(x))


@reads("Identity", makes=())
def _identity(node: OnnxNode) -> Operand:
    return node.operand(0)


@reads("Shape", makes=())
def _shape(node: OnnxNode) -> NDArray:
    part = slice(node.attribute("start"), node.attribute("end"))
    return np.array(node.value(node.operand(0)).shape[part], np.int64)


@reads("Transpose", makes=(graph.Reshape, graph.Transpose))
def _transpose(node: OnnxNode) -> Value | Weights:
    """Takes no step, unless the values must change their order in memory."""
    x = node.operand(0)
    if isinstance(x, Weights):
        order, scales = node.attribute("perm"), np.broadcast_to(x.scales, x.values.shape)
        return Weights(
            x.values.transpose(order), scales.transpose(order) if x.scales.size > 1 else x.scales
        )
    x = _input(node)
    order = node.attribute("perm", sorted(x.axes, reverse=True))
    if sorted(order) != sorted(x.axes):
        node.refuse(f"has perm {order} for shape {x.shape}")
    return Value(x.tensor, tuple(map(order.index, x.axes)))


@reads("Reshape", "Flatten", "Squeeze", "Unsqueeze", makes=(graph.Reshape, graph.Transpose))
def _reshape(node: OnnxNode) -> Value:
    """Takes no step, unless the values must change their order in memory."""
    x = _input(node)
    ghost = np.broadcast_to(np.int8(0), x.shape)
    if node.op == "Flatten":
        axis = node.attribute("axis", 1)
        shape = math.prod(x.shape[:axis]), math.prod(x.shape[axis:])
    elif node.op == "Reshape":
        node.attribute("allowzero")  # No tensor is empty, so a zero can only mean "as before".
        shape = ghost.reshape(
            [n or x.shape[k] for k, n in enumerate(node.constant(1).tolist())]
        ).shape
    else:
        axes = node.integers(1, "axes")
        if node.op == "Squeeze":
            shape = ghost.squeeze(None if axes is None else tuple(axes)).shape
        else:
            shape = np.expand_dims(ghost, tuple(axes or ())).shape
    node.tensor(shape)

    if len(shape) == 2 and shape[0] == x.shape[0] and x.axes[0] == 0:
        places = (
            np.arange(shape[1])
            .reshape(1, *x.tensor.shape[1:])
            .transpose(np.argsort(x.axes))
            .ravel()
        )
        if (np.diff(places) < 0).any():
            return Value(node.relabel(x.tensor, shape=shape), (0, 1), places)
    return Value.plain(node.relabel(node.stored(x), shape=shape))


@reads("Concat", "QLinearConcat", makes=(graph.Rearrange,))
def _concat(node: OnnxNode) -> Value:
    count = len(node.proto.input)
    if node.op == "Concat":
        values = [node.value(node.operand(n)) for n in range(count)]
    else:
        values = [node.quantised(node.dequantised(n)) for n in range(2, count, 3)]
    kinds = {(x.tensor.dtype, x.tensor.scale, x.tensor.zero_point) for x in values}
    quantised = all(x.tensor.dtype in recipes.QUANTISED for x in values)
    if node.op != "Concat" or (quantised and node.following("QuantizeLinear")):
        quantisation, _ = node.target(None if node.op == "Concat" else 0)
        values = [requantised(node, x, quantisation) for x in values]
    elif len(kinds) > 1 and any(map(node.is_real, range(count))):
        values = [real(node, x) for x in values]
    parts, axes = aligned(node, values)
    axis = axes.index(node.axis(node.attribute("axis"), len(axes)))
    if len({(part.dtype, *np.delete(part.shape, axis)) for part in parts}) > 1:
        node.refuse("has inputs that differ in type or in shape")
    lengths, shape = [part.shape[axis] for part in parts], parts[0].shape
    y = node.tensor((*shape[:axis], sum(lengths), *shape[axis + 1 :]), parts[0])
    return Value(node.emit(recipes.concatenate(node.fields(y, *parts), axis, lengths)), axes)


def _cut(node: OnnxNode, x: Value, parts: dict[int, slice]) -> Value:
    index = tuple(parts.get(axis, slice(None)) for axis in x.axes)
    y = node.tensor(
        [len(range(n)[part]) for n, part in zip(x.tensor.shape, index, strict=True)], x.tensor
    )
    return Value(
        node.emit(recipes.view(node.fields(y, x.tensor), lambda array: array[index])), x.axes
    )


@reads("Slice", makes=(graph.Rearrange,))
def _slice(node: OnnxNode) -> Value:
    x = _input(node)
    starts, stops = node.integers(1, "starts") or [], node.integers(2, "ends") or []
    axes = node.integers(3, "axes") or range(len(starts))
    steps = node.integers(4, "steps") or [1] * len(starts)
    parts = zip(axes, starts, stops, steps, strict=True)
    return _cut(node, x, {node.axis(axis, len(x.axes)): slice(*part) for axis, *part in parts})


@reads("Split", makes=(graph.Rearrange,))
def _split(node: OnnxNode) -> list[Value]:
    x, count = _input(node), node.attribute("num_outputs", len(node.proto.output))
    axis = node.axis(node.attribute("axis", 0), len(x.axes))
    lengths = node.integers(1, "split") or [-(-x.shape[axis] // count)] * len(node.proto.output)
    stops = itertools.accumulate(lengths)
    return [
        _cut(node, x, {axis: slice(stop - n, stop)}) for n, stop in zip(lengths, stops, strict=True)
    ]


@reads("Pad", makes=(graph.Pad, graph.Rearrange))
def _pad(node: OnnxNode) -> Value:
    """With a constant."""
    x = _input(node)
    node.attribute("mode", "constant", among=["constant"])
    axes = [node.axis(axis, len(x.axes)) for axis in node.integers(3, "axes") or sorted(x.axes)]
    given = dict(
        zip(axes, np.reshape(node.integers(1, "pads") or [], (2, -1)).T.tolist(), strict=True)
    )
    widths = [given.get(axis, [0, 0]) for axis in x.axes]
    if np.min(widths) < 0:
        node.refuse("has negative pads", "Use a Slice.")
    x, value = _with_room_for(node, x, node.number(2, node.attribute("value", 0)))
    y = node.tensor([n + sum(w) for n, w in zip(x.tensor.shape, widths, strict=True)], x.tensor)
    return Value(node.emit(recipes.pad(node.fields(y, x.tensor), widths, value)), x.axes)


def _with_room_for(node: OnnxNode, x: Value, value: float) -> tuple[Value, float]:
    """``x`` in a form that can hold one of the model's values too, and that value as it is held."""
    if x.tensor.dtype not in recipes.QUANTISED:
        return x, value
    if not node.is_real(0):
        return x, value - UNSIGNED_OFFSET * x.tensor.unsigned

    def held(tensor: Tensor) -> float:
        steps = np.rint(np.float32(value) / np.float32(tensor.scale))
        return np.clip(steps + tensor.zero_point, *tensor.dtype.limits).item()

    if np.float32((held(x.tensor) - x.tensor.zero_point) * x.tensor.scale) != np.float32(value):
        if not (quantiser := node.following("QuantizeLinear")):
            return real(node, x), value
        x = requantised(node, x, quantiser.quantisation(1))
    return x, held(x.tensor)


_ROUNDINGS: dict[str, Callable[[NDArray], NDArray]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
}
_ALIGNMENTS = ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")


def _places(alignment: str, old: int, new: int, scale: np.float32) -> NDArray:
    """Where each output lies along the input's axis."""
    outputs = np.arange(new, dtype=np.float32)
    if alignment == "align_corners":
        places = outputs * (old - 1) / max(new - 1, 1)
    elif alignment == "asymmetric" or (alignment == "pytorch_half_pixel" and new == 1):
        places = outputs / scale
    else:
        places = (outputs + 0.5) / scale - 0.5
    ties = np.floor(places) + 0.5  # The scale is rounded, so onnxruntime takes a near tie for one.
    return np.where(np.abs(places - ties) <= 1e-6, ties, places)


@reads(
    "Resize",
    ignores=("cubic_coeff_a", "exclude_outside", "extrapolation_value", "antialias"),
    makes=(graph.Rearrange,),
)
def _resize(node: OnnxNode) -> Value:
    """To the nearest neighbour."""
    x, early = _input(node), node.scope.opset < 11
    node.attribute("mode", "nearest", among=["nearest"])
    node.attribute("keep_aspect_ratio_policy", "stretch", among=["stretch"])
    alignment = node.attribute(
        "coordinate_transformation_mode", "asymmetric" if early else "half_pixel", among=_ALIGNMENTS
    )
    rounding = node.attribute("nearest_mode", "round_prefer_floor", among=list(_ROUNDINGS))

    axes = node.attribute("axes", sorted(x.axes))
    sizes, scales = np.array(x.shape), np.ones(len(x.shape), np.float32)
    if np.size(given := node.constant(3, ())):
        scales[axes], sizes[axes] = given / sizes[axes], given
    else:
        scales[axes] = node.constant(1 if early else 2)
        sizes = np.nan_to_num(np.floor(scales * sizes.astype(np.float32))).clip(0, 2**30)
    y = node.tensor([sizes[axis] for axis in x.axes], x.tensor)
    indices = {}
    for n, axis in reversed(list(enumerate(x.axes))):
        if scales[axis] != 1:
            if early:  # That operator set leaves it open, so this is onnxruntime's choice.
                rounding = "floor" if scales[axis] > 1 else "ceil"
            places = _ROUNDINGS[rounding](
                _places(alignment, x.shape[axis], y.shape[n], scales[axis])
            )
            indices[n] = places.clip(0, x.shape[axis] - 1).astype(np.intp)
    if not indices:
        return x
    # onnxruntime copies an input that keeps its shape, whatever the scales.
    layers = recipes.take(node.fields(y, x.tensor), indices)
    same = y.shape == x.tensor.shape
    return Value(node.emit(*(replace(layer, disputed=same) for layer in layers)), x.axes)
