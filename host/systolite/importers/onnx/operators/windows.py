"""How a convolution's or a pool's window slides, from the node's attributes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from systolite.ir.graph import Window
from systolite.ir.tensors import Tensor

from ..node import OnnxNode
from ..values import Value

PADDINGS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
_LONGEST = 2**15


@dataclass(frozen=True, kw_only=True)
class Slide:
    """Along one axis."""

    length: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    outputs: int

    @property
    def places(self) -> NDArray[np.intp]:
        """Of each tap in the input, with a row for each output. Padding lies outside it."""
        starts = np.arange(self.outputs)[:, None] * self.stride - self.before
        return starts + np.arange(self.kernel) * self.dilation

    @property
    def is_real(self) -> NDArray[np.bool_]:
        return (self.places >= 0) & (self.places < self.length)


def each_axis(node: OnnxNode, name: str, default: Sequence[int], least: int = 1) -> list[int]:
    values = list(node.attribute(name, default))
    if len(values) != len(default) or not all(least <= value < _LONGEST for value in values):
        node.refuse(f"has {name} {values}")
    return values


def slides(node: OnnxNode, lengths: Sequence[int], kernel: Sequence[int]) -> list[Slide]:
    count, found = len(lengths), []
    strides, dilations = (each_axis(node, name, [1] * count) for name in ("strides", "dilations"))
    pads = each_axis(node, "pads", [0] * 2 * count, least=0)
    mode = node.attribute("auto_pad", "NOTSET", among=PADDINGS)
    ceil = node.attribute("ceil_mode", 0, among=[0, 1])
    for n, (length, stride) in enumerate(zip(lengths, strides, strict=True)):
        span, (before, after) = (kernel[n] - 1) * dilations[n] + 1, pads[n::count]
        if mode.startswith("SAME"):
            total = max((length - 1) // stride * stride + span - length, 0)
            before = (total + (mode == "SAME_LOWER")) // 2
            after = total - before
        outputs = (length + before + after - span + ceil * (stride - 1)) // stride + 1
        outputs -= bool(ceil and (outputs - 1) * stride >= length + before)
        if outputs < 1:
            node.refuse(f"has a window of {span} values, for an axis of {length}")
        found.append(
            Slide(
                length=length,
                kernel=kernel[n],
                stride=stride,
                dilation=dilations[n],
                before=before,
                after=after,
                outputs=outputs,
            )
        )
    return found


def pair(values: Sequence[int], idle: int) -> tuple[int, int]:
    """For height and width. A sequence is an image of one row."""
    *_, down, across = idle, *values
    return down, across


def window(axes: Sequence[Slide]) -> Window:
    return Window(
        kernel=pair([each.kernel for each in axes], 1),
        stride=pair([each.stride for each in axes], 1),
        dilation=pair([each.dilation for each in axes], 1),
        padding=pair([each.before for each in axes], 0),
    )


def channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def as_image(node: OnnxNode, x: Value) -> Tensor:
    """As NHWC."""
    if len(x.shape) not in (3, 4):
        node.refuse(f"has an input of shape {x.shape}, where one or two spatial axes are needed")
    tensor = node.stored(x, channels_last(len(x.shape)))
    return node.relabel(tensor, (x.shape[0], *pair(x.shape[2:], 1), x.shape[1]))


def from_image(node: OnnxNode, image: Tensor, rank: int) -> Value:
    shape = (image.shape[0], *image.shape[1 - rank :])
    return Value(node.relabel(image, shape), channels_last(rank))
