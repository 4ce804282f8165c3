"""Brings the nodes of older operator sets up to date.

onnx's own converter works on a whole model, and gives up on any that has a node of onnxruntime's.
"""

import math

import numpy as np
from onnx import NodeProto

from .net import Net, attributes, operand, operator

_AXES = ("axes",)
_NOW_INPUTS = {
    "Clip": ("min", "max"),
    "Pad": ("pads", "value"),
    "Slice": ("starts", "ends", "axes"),
    "Split": ("split",),
    "TopK": ("k",),
    "Squeeze": _AXES,
    "Unsqueeze": _AXES,
    **{f"Reduce{kind}": _AXES for kind in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2")},
    **{f"Reduce{kind}": _AXES for kind in ("SumSquare", "LogSum", "LogSumExp")},
}
"""The attributes that have become inputs, in their order after the first."""


def up_to_date(net: Net, node: NodeProto, opset: int) -> list[str] | None:
    """Adds the form that a node of that operator set has today, if it differs."""
    op, settings = operator(node), attributes(node)
    if settings.keys() & set(names := _NOW_INPUTS.get(op, ())):
        values = [
            _as_input(net, node, settings[name]) if name in settings else "" for name in names
        ]
        return net.remake(node, node.input[0], *values, **dict.fromkeys(names))
    if op == "Split" and not operand(node, 1) and "num_outputs" not in settings:
        return net.remake(node, node.input[0], num_outputs=len(node.output))
    if op == "BatchNormalization" and settings.get("spatial") == 1:
        return net.remake(node, *node.input, spatial=None)
    if op in ("Softmax", "LogSoftmax", "Hardmax") and opset < 13:
        return [over_later_axes(net, op, node.input[0], settings.get("axis", 1))]
    if op == "Upsample" or (op == "Resize" and opset < 11):
        return _resize(net, node)
    if op == "GroupNormalization" and opset < 21 and (shape := net.shape(node.input[0])):
        each = shape[1] // settings["num_groups"]
        if all(name in net.constants for name in node.input[1:]):
            spread = (net.constant(net.constants[name].repeat(each)) for name in node.input[1:])
            return net.remake(node, node.input[0], *spread)
    return None


def _as_input(net: Net, node: NodeProto, value: float | list[int]) -> str:
    if isinstance(value, float):
        kind = net.types.get(node.input[0])
        return net.constant(np.array(value, kind.dtype if kind else np.float32))
    return net.integers(value)


def over_later_axes(net: Net, op: str, x: str, axis: int) -> str:
    """An old softmax works on ``axis`` and all those after it, as if they were one."""
    shape = net.shape(x)
    if not shape or math.prod(shape[axis:]) == shape[axis]:
        return net.make(op, x, axis=axis)
    rows = net.make("Reshape", x, net.integers([*shape[:axis], -1]))
    return net.make("Reshape", net.make(op, rows, axis=-1), net.integers(shape))


def _resize(net: Net, node: NodeProto) -> list[str] | None:
    """The old sets leave the rounding open. onnxruntime's is down to grow, and up to shrink."""
    settings, x = attributes(node), node.input[0]
    if (scales := settings.get("scales", net.constants.get(operand(node, 1)))) is None:
        return None
    mode = settings.get("mode", b"nearest")
    steps = {"floor": scales}
    if mode == b"nearest":
        steps = {"ceil": np.minimum(scales, 1), "floor": np.maximum(scales, 1)}
    for rounding, factors in steps.items():
        if np.not_equal(factors, 1).any():
            x = net.make(
                "Resize",
                *(x, "", net.constant(np.float32(factors))),
                mode=mode,
                nearest_mode=rounding,
                coordinate_transformation_mode="asymmetric",
            )
    return [x]
