"""Quantising, dequantising and casting."""

import contextlib
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto
from onnx.helper import tensor_dtype_to_np_dtype

from systolite.importers.unsigned import held_as
from systolite.ir import graph
from systolite.ir.formula import Rounding, Term
from systolite.ir.tensors import DType

from ..floats.expressions import Constant, Expression, Leaf, apply, evaluated, where
from ..floats.fixed import InexactError
from ..floats.host import computed
from ..floats.integers import stored
from ..floats.rounding import rounded
from ..node import QUANTISE, OnnxNode, Operand, reads
from ..values import Value

_FLOAT32 = (0, TensorProto.FLOAT)
"""0 stands for the type of the scale."""
_ACTIVATIONS = (DType.INT8, DType.UINT8, DType.INT16, DType.UINT16)


def _parameters(node: OnnxNode, shape: tuple[int, ...]) -> tuple[NDArray, NDArray]:
    """The scales and the zero points, in shapes that broadcast against the tensor's."""
    scales, zeros = node.constant(1), node.constant(2, 0)
    if scales.dtype != np.float32:
        node.refuse(f"has {scales.dtype} scales, where float32 is needed", QUANTISE)
    if not (np.isfinite(scales) & (scales > 0)).all():
        node.refuse("has a scale that is not a positive finite number")
    axis, block = node.attribute("axis", 1), node.attribute("block_size", 0)

    def spread(values: NDArray) -> NDArray:
        if values.size == 1:
            return values.reshape(())
        n = node.axis(axis, len(shape))
        if block:
            return values.take(np.arange(shape[n]) // block, axis=n)
        return values.reshape(shape[n], *[1] * (len(shape) - 1 - n))

    return spread(scales).astype(np.float64), spread(zeros)


# Only float8 can fail to saturate.
@reads("QuantizeLinear", ignores=("saturate",), makes=(graph.Lookup, graph.Quantise))
def _quantize(node: OnnxNode) -> Value:
    """To 8 or 16 bits, signed or not, with any scales. The host takes float32."""
    node.attribute("precision", 0, among=_FLOAT32)
    node.attribute("output_dtype")  # The zero point has that type.
    scales, zeros = _parameters(node, (x := node.real(0)).shape)
    if zeros.dtype.name not in _ACTIVATIONS:
        node.refuse(f"makes {zeros.dtype}, and activations must have 8 or 16 bits", QUANTISE)
    if scales.size > 1 or zeros.size > 1:
        x, scales, zeros = x / scales + zeros, np.ones(()), np.zeros((), zeros.dtype)
    return rounded(node, x, node.target(DType(zeros.dtype.name), scales.item(), zeros.item()))


@reads("DequantizeLinear", makes=(graph.Dequantise,))
def _dequantize(node: OnnxNode) -> Expression:
    """Takes no cycles, unless an output or a float layer needs the floats."""
    node.attribute("output_dtype", 0, among=_FLOAT32)
    x = node.operand(0)
    scales, zeros = _parameters(node, x.shape)
    if zeros.dtype.name in _ACTIVATIONS:  # A mask of the lowest float may get such a scale.
        ends = np.subtract.outer(DType(zeros.dtype.name).limits, zeros.astype(int))
        if np.isinf((ends * scales).astype(np.float32)).any():
            node.scope.overflowing.add(node.result)
    if isinstance(x, np.ndarray) and x.dtype.kind in "iu":
        return Constant(np.asarray(x.astype(np.int32) - zeros.astype(np.int32)), scales)
    if not isinstance(x, Value):
        node.refuse("works on values that are not integers", QUANTISE)
    if scales.size > 1 or zeros.size > 1:
        return (node.real(0) - zeros) * scales
    target = node.target(x.tensor.model_dtype, scales.item(), zeros.item())
    return Leaf(replace(x, tensor=node.relabel(x.tensor, **target.fields)))


@reads("Cast", ignores=("saturate", "round_mode"), makes=(graph.Formula, graph.Cast))
def _cast(node: OnnxNode) -> Operand:
    """Between float32, integers and bool."""
    name = tensor_dtype_to_np_dtype(node.attribute("to")).name
    if name not in list(DType):
        node.refuse(f"makes {name}", "Export the model with float32, and no other float type.")
    dtype = DType(name)
    by_floats = dtype == DType.FLOAT32 or (dtype == DType.BOOL and node.is_wide)
    if node.is_plain(0) and not by_floats:
        x = node.plain(0)
        number = numbers(x)
        return integers(node, 1 - number.equal(0) if dtype == DType.BOOL else number, x, dtype)
    x = node.real(0)
    if dtype == DType.FLOAT32:
        return where(x, 1.0, 0.0) if x.is_truth else x
    if dtype == DType.BOOL:
        return x if x.is_truth else apply("logical_not", apply("equal", x, 0.0))
    return _truncated(node, x, dtype)


def _truncated(node: OnnxNode, x: Expression, dtype: DType) -> Operand:
    base = x.base
    if x.is_truth:
        value = computed(node, x)
        return integers(node, Term.of(value.tensor), value, dtype)
    if isinstance(base, Leaf) and base.is_quantised and base.shape == x.shape:
        wholes = np.nan_to_num(np.trunc(evaluated(x, base.every_real())))
        held = wholes.clip(-(2**31), 2**31 - 128)
        fits = dtype != DType.INT64 or np.array_equal(held, wholes)
        if fits and (term := _giving(base, held)) is not None:
            return integers(node, term, base.value, dtype)
    with contextlib.suppress(InexactError):
        leaf = stored(node, x)
        if (tensor := leaf.value.tensor).scale == 1 and not leaf.error:
            return integers(node, Term.centred(tensor), leaf.value, dtype)
    value = computed(node, x)
    y = node.tensor(value.tensor.shape, dtype=DType.INT64 if dtype == DType.INT64 else DType.INT32)
    value = replace(value, tensor=node.prepare(graph.Cast(**node.fields(y, value.tensor))))
    return value if y.dtype == dtype else integers(node, numbers(value), value, dtype)


def _giving(x: Leaf, wholes: NDArray) -> Term | None:
    """A term that has those values for each code. For 16 bits, it is the number itself, cut."""
    tensor = x.value.tensor
    if x.dtype == DType.INT8:
        return Term.of(tensor).lookup(wholes, x.dtype.limits[0])
    steps, (fraction, exponent) = x.dtype.codes() - tensor.zero_point, np.frexp(tensor.scale)
    if not -32 <= exponent <= 14:
        return None
    for lift in range(0, 65, 8):  # A product just short of a whole number rounds to it in float32.
        factor, bits = round(fraction * 2**30) + lift, 30 - int(exponent)
        if np.array_equal(np.sign(steps) * (np.abs(steps) * factor >> bits), wholes):
            centred = Term.centred(tensor)
            size = abs(centred).scaled(factor, bits, Rounding.DOWN)
            return size * (1 - (centred.less(0) << 1))
    return None


def numbers(x: Value) -> Term:
    """The model's own integers, in the order in which they are stored."""
    return Term.of(x.tensor) - (x.tensor.dtype.limits[0] if x.tensor.unsigned else 0)


def integers(node: OnnxNode, term: Term, like: Value, dtype: DType) -> Operand:
    """A term with the shape and order of ``like``, cut to the model's type as C does it."""
    y = node.tensor(like.tensor.shape, **held_as(dtype))
    value = replace(like, tensor=node.formula(term + y.zero_point, y))
    return Leaf(value) if dtype == DType.BOOL else value
