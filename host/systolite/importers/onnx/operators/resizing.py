"""Resize, along any axes. Positions are worked out in float32, as onnxruntime has them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from systolite.importers.formulas.blend import Taps, blend
from systolite.importers.recipes import repeats_each, take
from systolite.ir import graph
from systolite.ir.formula import Term
from systolite.ir.tensors import DType

from ..floats.codes import codes_of
from ..floats.expressions import Expression, Layered, Leaf, where
from ..floats.fixed import Whole, bounded
from ..floats.moves import along, moved, picked, resampled
from ..node import OnnxNode, Operand, reads
from ..values import Target, Value
from .windows import as_image, from_image

_ROUNDINGS: dict[str, Callable[[NDArray], NDArray]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
}
_ALIGNMENTS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "asymmetric",
    "align_corners",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
_BLEND_BITS = 14
"""The most that ``blend`` takes for a weight."""


@dataclass(frozen=True)
class _Axis:
    number: int
    old: int
    scale: np.float32
    places: NDArray[np.float32]
    """Where each output lies along the input."""


def _places(alignment: str, old: int, new: int, scale: np.float32, crop: NDArray) -> NDArray:
    outputs, last = np.arange(new, dtype=np.float32), np.float32(old - 1)
    match alignment:
        case "align_corners":
            return outputs * last / np.float32(max(new - 1, 1))
        case "tf_crop_and_resize" if new == 1:
            return outputs + (crop[0] + crop[1]) * last / 2
        case "tf_crop_and_resize":
            return crop[0] * last + outputs * (crop[1] - crop[0]) * last / np.float32(new - 1)
        case "tf_half_pixel_for_nn":
            return (outputs + 0.5) / scale
        case "half_pixel_symmetric":
            return np.float32(old / 2) * (1 - new / (scale * old)) + (outputs + 0.5) / scale - 0.5
    if alignment == "asymmetric" or (alignment == "pytorch_half_pixel" and new == 1):
        return outputs / scale
    return (outputs + 0.5) / scale - 0.5


def _axes(node: OnnxNode, shape: tuple[int, ...], alignment: str) -> list[_Axis]:
    """Those along which anything changes."""
    listed = node.attribute("axes", list(range(len(shape))))
    policy = node.attribute(
        "keep_aspect_ratio_policy", "stretch", among=["stretch", "not_larger", "not_smaller"]
    )
    sizes, scales = np.array(shape), np.ones(len(shape), np.float32)
    if not np.size(given := node.constant(3, ())):
        scales[listed] = node.constant(2)
        sizes = np.nan_to_num(np.floor(scales * sizes.astype(np.float32))).clip(0, 2**30)
    elif policy == "stretch":
        scales[listed], sizes[listed] = given / sizes[listed], given
    else:
        scales[listed] = (min if policy == "not_larger" else max)(given / sizes[listed])
        sizes[listed] = np.floor(scales[listed] * sizes[listed].astype(np.float32) + 0.5)
    sizes = node.tensor(sizes).shape
    crops = np.tile(np.array([0, 1], np.float32), (len(shape), 1))
    if alignment == "tf_crop_and_resize":
        crops[listed] = node.constant(1).reshape(2, -1).T
    return [
        _Axis(n, old, scales[n], _places(alignment, old, sizes[n], scales[n], crops[n]))
        for n, old in enumerate(shape)
        if scales[n] != 1 or crops[n].tolist() != [0, 1]
    ]


@reads("Resize", makes=(graph.Rearrange, graph.Formula))
def _resize(node: OnnxNode) -> Operand:
    """Nearest, linear or cubic, in every coordinate mode."""
    x = node.operand(0)
    alignment = node.attribute("coordinate_transformation_mode", "half_pixel", among=_ALIGNMENTS)
    mode = node.attribute("mode", "nearest", among=["nearest", "linear", "cubic"])
    rounding = node.attribute("nearest_mode", "round_prefer_floor", among=list(_ROUNDINGS))
    kernel = _Kernel(
        cubic=node.attribute("cubic_coeff_a", -0.75) if mode == "cubic" else None,
        widens=bool(node.attribute("antialias", 0)),
        excludes_outside=bool(node.attribute("exclude_outside", 0)),
    )
    node.attribute("cubic_coeff_a")
    outside, axes = node.attribute("extrapolation_value", 0.0), _axes(node, x.shape, alignment)
    if node.is_plain(0) and (mode != "nearest" or alignment == "tf_crop_and_resize"):
        node.refuse("blends or crops plain integers", "Dequantise them first.")
    # onnxruntime copies an input that keeps its shape, whatever the scales.
    node.is_disputed = bool(axes) and all(len(axis.places) == axis.old for axis in axes)
    if mode == "nearest":
        y = moved(node, [x], lambda values: _nearest(node, values[0], axes, rounding))
    else:
        y = _blended(node, node.real(0), axes, kernel)
    for axis in axes if alignment == "tf_crop_and_resize" else ():
        assert isinstance(y, Expression)
        is_inside = (axis.places >= 0) & (axis.places <= axis.old - 1)
        y = y if is_inside.all() else where(along(is_inside, axis.number, len(y.shape)), y, outside)
    return y


def _nearest(node: OnnxNode, x: Value, axes: list[_Axis], rounding: str) -> Value:
    picks: dict[int, NDArray[np.intp]] = {}
    for axis in sorted(axes, key=lambda each: -x.axes.index(each.number)):
        ties = np.floor(axis.places) + 0.5  # The scale is rounded, so a near tie is taken for one.
        places = _ROUNDINGS[rounding](np.where(abs(axis.places - ties) <= 1e-6, ties, axis.places))
        picks[axis.number] = places.clip(0, axis.old - 1).astype(np.intp)
    if len(picks) > 1 and all(repeats_each(picks[n], x.shape[n]) for n in picks):
        x = node.unflattened(x)
        stored = {x.axes.index(n): indices for n, indices in picks.items()}
        shape = (len(stored[n]) if n in stored else old for n, old in enumerate(x.tensor.shape))
        fields = node.fields(node.tensor(shape, x.tensor), x.tensor)
        return Value(node.emit(*take(fields, stored)), x.axes)
    for number, indices in picks.items():
        x = picked(node, x, number, indices)
    return x


@dataclass(frozen=True, kw_only=True)
class _Kernel:
    cubic: float | None
    """Its coefficient. With none, the kernel is a triangle."""
    widens: bool
    """Where an axis shrinks, it spans as many more inputs."""
    excludes_outside: bool

    def taps(self, axis: _Axis) -> tuple[NDArray[np.intp], NDArray]:
        """For each output, some inputs and their weights."""
        narrowing = min(float(axis.scale), 1) if self.widens else 1
        reach = math.ceil((1 if self.cubic is None else 2) / narrowing)
        places = axis.places.astype(np.float64)[:, None]
        inputs = np.floor(places).astype(np.intp) + np.arange(1 - reach, reach + 1)
        d = np.abs(inputs - places) * narrowing
        if (a := self.cubic) is None:
            weights = (1 - d).clip(0)
        else:
            near, far = ((a + 2) * d - (a + 3)) * d * d + 1, ((d - 5) * d + 8) * d * a - 4 * a
            weights = np.select([d <= 1, d < 2], [near, far])
        inside = inputs.clip(0, axis.old - 1)
        if self.excludes_outside and (self.widens or self.cubic is not None):
            weights = weights * (inside == inputs)
        return inside, weights / weights.sum(axis=1, keepdims=True).clip(1e-30)


def _blended(node: OnnxNode, x: Expression, axes: list[_Axis], kernel: _Kernel) -> Expression:
    def spelt_out() -> Expression:
        y = x
        for axis in sorted(axes, key=lambda each: each.scale):
            y = resampled(node, y, axis.number, *kernel.taps(axis))
        return y

    is_image = len(x.shape) in (3, 4) and all(axis.number > 1 for axis in axes)
    is_linear = kernel.cubic is None and not kernel.widens
    if not (axes and is_image and is_linear and isinstance(x, Leaf) and x.is_quantised):
        return spelt_out()
    places = [np.arange(n, dtype=np.float32) for n in (1, *x.shape[2:])[-2:]]
    for axis in axes:
        places[axis.number - len(x.shape)] = axis.places
    shape = (*x.shape[:2], *map(len, places[2 - len(x.shape) :]))
    return Layered(shape, lambda target, _: _bilinear(node, x, places, target), spelt_out)


def _bilinear(node: OnnxNode, x: Leaf, places: list[NDArray], target: Target) -> Value | None:
    """For 8 bits, or for 16 if the weights are exact in a few bits, as they are for a doubling."""
    image = as_image(node, x.value)
    wanted = [each.astype(np.float64) * 2**_BLEND_BITS for each in places]
    taps = [
        Taps.at(np.rint(each).astype(np.int64), _BLEND_BITS, length)
        for each, length in zip(wanted, image.shape[1:3], strict=True)
    ]
    slip = sum(np.abs(each - np.rint(each)).max() for each in wanted) / 2**_BLEND_BITS
    is_narrow = x.dtype == DType.INT8 or sum(each.bits for each in taps) <= _BLEND_BITS
    if not is_narrow or slip * 256**x.dtype.nbytes * image.scale > target.scale / 16:
        return None

    def finish(term: Term, bits: int) -> Term:
        term = bounded(term, *(limit << bits for limit in x.dtype.limits))
        blends = Whole(term, image.scale / 2**bits, image.zero_point << bits)
        return codes_of(blends.fixed, target)[0]

    y = node.tensor((image.shape[0], *map(len, places), image.shape[3]), **target.fields)
    return from_image(node, blend(node, image, taps[0], taps[1], y, finish), len(x.shape))
