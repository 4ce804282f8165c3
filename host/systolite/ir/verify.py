"""Checks that a graph means something. The compiler does so between its passes.

Each kind of layer has a rule here. Whether the core or the host can compute it is another matter.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from systolite_hdl.errors import SystoliteError

from . import graph as ir
from .formula import Primitive
from .tensors import BYTES, SIGNED, DType, Tensor

Kind = TypeVar("Kind", bound=ir.Layer)
Types = Callable[[Sequence[DType], DType], bool]
"""Whether a layer has a meaning with those types of inputs, and that of its output."""

_QUANTISED = (DType.INT8, DType.INT16)
_INDICES = (DType.INT32, DType.INT64)


class InvalidIR(SystoliteError):
    """An importer or a pass made something that the next pass would compile wrongly."""


@dataclass(frozen=True)
class Rule(Generic[Kind]):
    inputs: int | None
    """How many it has, if that is fixed."""
    types: Types
    clamps: bool
    """Whether it heeds its ``clamp``."""
    shapes_agree: Callable[[Kind], bool]


RULES: dict[type[ir.Layer], Rule] = {}


def verify_graph(graph: ir.Graph) -> None:
    """Raises :class:`InvalidIR` at the first fault."""
    known = set(graph.inputs)

    def exists(tensor: Tensor) -> bool:
        return tensor in known or tensor.is_constant or tensor.is_state

    for number, layer in enumerate(graph.layers):
        faults = [f"reads {t.name!r} before it is made" for t in layer.inputs if not exists(t)]
        if layer.output in known and not layer.output.is_state:
            faults.append(f"makes {layer.output.name!r} a second time")
        if fault := next(iter(faults), None) or next(_faults(layer, graph.batch), None):
            raise InvalidIR(f"operator {number} ({layer.op} {layer.name!r}) {fault}.")
        if not isinstance(layer, ir.Folded):
            known.add(layer.output)
    for tensor in graph.outputs:
        if not exists(tensor):
            raise InvalidIR(f"nothing makes the output {tensor.name!r}.")


def _faults(layer: ir.Layer, batch: int) -> Iterator[str]:
    """Only the first is of use, as each check counts on those before it."""
    tensors, kind = (*layer.inputs, layer.output), type(layer)
    for tensor in tensors:
        for value in (each for each in (tensor.data, tensor.initial) if each is not None):
            if (value.size, value.dtype) != (tensor.size, tensor.dtype):
                yield f"has {tensor.name!r}, whose value is not {tensor.dtype} {tensor.shape}"
    if kind not in RULES:
        yield f"is a {kind.__name__}, for which ir/verify.py has no rule"
    rule, types = RULES[kind], [tensor.dtype for tensor in layer.inputs]
    if rule.inputs not in (None, len(types)):
        yield f"has {len(types)} inputs, and a {kind.__name__} takes {rule.inputs}"
    if not rule.types(types, layer.output.dtype):
        yield f"cannot make {layer.output.dtype} from {' and '.join(types)}"
    if layer.clamp and not rule.clamps:
        yield f"has a clamp, which a {kind.__name__} would ignore"
    if layer.clamp and tuple(np.clip(layer.clamp, *layer.output.dtype.limits)) != layer.clamp:
        yield f"clamps to {layer.clamp}, which {layer.output.dtype} cannot hold"
    if isinstance(layer, ir.PerSample):
        if layer.is_batched != (batch > 1) or (
            layer.is_batched and any(tensor.shape[:1] != (batch,) for tensor in tensors)
        ):
            yield f"does not fit a batch of {batch}"
        *inputs, output = (
            dataclasses.replace(tensor, shape=tensor.shape[layer.is_batched :])
            for tensor in tensors
        )
        layer = dataclasses.replace(layer, inputs=tuple(inputs), output=output)
    if not rule.shapes_agree(layer):
        shapes = " and ".join(str(tensor.shape) for tensor in layer.inputs)
        yield f"cannot make the shape {layer.output.shape} from {shapes}"


def _rule(
    *kinds: type[ir.Layer], inputs: int | None = 1, types: Types, clamps: bool = False
) -> Callable[[Callable[[Kind], bool]], Callable[[Kind], bool]]:
    """Marks the function that says whether the shapes of such a layer agree."""

    def register(shapes_agree: Callable[[Kind], bool]) -> Callable[[Kind], bool]:
        RULES.update(dict.fromkeys(kinds, Rule(inputs, types, clamps, shapes_agree)))
        return shapes_agree

    return register


def _any(inputs: Sequence[DType], output: DType) -> bool:
    return True


def _kept(inputs: Sequence[DType], output: DType) -> bool:
    return set(inputs) == {output}


def _kept_codes(inputs: Sequence[DType], output: DType) -> bool:
    return _kept(inputs, output) and output in _QUANTISED


def _floats(inputs: Sequence[DType], output: DType) -> bool:
    return _kept(inputs, output) and output == DType.FLOAT32


def _rescaled(inputs: Sequence[DType], output: DType) -> bool:
    return len(set(inputs)) == 1 and inputs[0] in _QUANTISED and output in (*_QUANTISED, *_INDICES)


def _each_rescaled(inputs: Sequence[DType], output: DType) -> bool:
    return all(_rescaled([each], output) for each in inputs)


@_rule(ir.Folded, inputs=0, types=_any)
@_rule(ir.HostLayer, inputs=None, types=_any)
def _stands_for_another(layer: ir.Layer) -> bool:
    """A pass made it from a layer that had been verified."""
    return True


@_rule(ir.Dense, types=_rescaled, clamps=True)
def _dense(layer: ir.Dense) -> bool:
    rows, left = divmod(layer.inputs[0].size, layer.weights.shape[0])
    return not left and rows * layer.weights.shape[1] == layer.output.size


@_rule(ir.Conv, types=_rescaled, clamps=True)
def _conv(layer: ir.Conv) -> bool:
    tall, wide, depth, channels = layer.weights.shape
    if not _are_images(layer) or layer.window.kernel != (tall, wide):
        return False
    groups, left = divmod(layer.inputs[0].shape[-1], depth)
    return not left and channels == layer.output.shape[-1] and channels % groups == 0


@_rule(ir.Depthwise, types=_rescaled, clamps=True)
def _depthwise(layer: ir.Depthwise) -> bool:
    return (
        _are_images(layer)
        and layer.weights.shape == (*layer.window.kernel, layer.output.shape[-1])
        and layer.output.shape[-1] % layer.inputs[0].shape[-1] == 0
    )


@_rule(ir.MaxPool, ir.AveragePool, types=_kept_codes, clamps=True)
@_rule(ir.ResizeBilinear, ir.FloatPool, types=_floats)
def _keeps_channels(layer: ir.Layer) -> bool:
    return _are_images(layer) and layer.inputs[0].shape[-1] == layer.output.shape[-1]


@_rule(ir.Upsample, types=lambda x, y: list(x) == [DType.INT8] and y in _QUANTISED)
def _is_enlarged(layer: ir.Upsample) -> bool:
    [x], y = layer.inputs, layer.output
    if not _keeps_channels(layer) or layer.bits > layer.MOST_BITS:
        return False
    sizes = zip(x.shape[-3:-1], y.shape[-3:-1], layer.factors, strict=True)
    return all(factor.bit_count() == 1 and new <= old * factor for old, new, factor in sizes)


@_rule(ir.Add, ir.Multiply, inputs=2, types=_rescaled, clamps=True)
def _inputs_broadcast(layer: ir.Layer) -> bool:
    return all(_broadcasts(tensor.shape, layer.output.shape) for tensor in layer.inputs)


@_rule(ir.Arithmetic, inputs=None, types=lambda xs, y: _kept(xs, y) or DType.INT8 not in (*xs, y))
def _arithmetic(layer: ir.Arithmetic) -> bool:
    return len(layer.inputs) == layer.function.arity and _inputs_broadcast(layer)


@_rule(ir.MatrixProduct, inputs=2, types=_each_rescaled, clamps=True)
def _matrix_product(layer: ir.MatrixProduct) -> bool:
    a, b, y = (tensor.shape for tensor in (*layer.inputs, layer.output))
    is_stack = all(len(x) >= 2 and _broadcasts(x[:-2], y[:-2]) for x in (a, b))
    if not is_stack:
        return False
    inner, columns = b[:-3:-1] if layer.transposed else b[-2:]
    per_column = layer.bias, layer.scale.multiplier, layer.scale.exponent
    fits_columns = all(np.shape(each) in ((), (1,), (columns,)) for each in per_column)
    return fits_columns and a[-1] == inner and y[-2:] == (a[-2], columns)


@_rule(ir.Sum, types=_rescaled, clamps=True)
@_rule(ir.Largest, types=_kept_codes, clamps=True)
def _reduction(layer: ir.Reduction) -> bool:
    size = layer.output.size
    return layer.inputs[0].size == size * layer.count and size % layer.inner == 0


@_rule(ir.ArgExtreme, types=lambda _, y: y in _INDICES)
def _arg_extreme(layer: ir.ArgExtreme) -> bool:
    x = layer.inputs[0]
    return _has_axis(layer, layer.axis) and x.size == layer.output.size * x.shape[layer.axis]


@_rule(ir.Reshape, types=_kept)
@_rule(ir.Cast, types=_any)
@_rule(ir.FlipSign, types=lambda xs, y: SIGNED.get(y) == xs[0] or SIGNED.get(xs[0]) == y)
@_rule(ir.Quantise, types=lambda xs, y: xs[0] not in _QUANTISED and y in _QUANTISED)
@_rule(ir.Dequantise, types=lambda xs, y: xs[0] in (*_QUANTISED, *_INDICES) and y == DType.FLOAT32)
def _keeps_size(layer: ir.Layer) -> bool:
    return layer.inputs[0].size == layer.output.size


@_rule(ir.Lookup, types=lambda xs, y: _rescaled(xs, y) or {*xs, y} <= set(BYTES))
def _lookup(layer: ir.Lookup) -> bool:
    return _keeps_size(layer) and layer.table.shape == layer.inputs[0].dtype.codes().shape


@_rule(ir.Softmax, types=_kept_codes)
@_rule(ir.LocalResponse, types=_floats)
def _keeps_rows(layer: ir.Layer) -> bool:
    return _has_axis(layer, 0) and layer.inputs[0].shape == layer.output.shape


@_rule(ir.Formula, inputs=None, types=lambda xs, y: DType.FLOAT32 not in (*xs, y))
def _formula(layer: ir.Formula) -> bool:
    shapes: list[tuple[int, ...]] = []
    for step in layer.steps:
        if step.strides is not None:
            is_input = step.primitive is Primitive.INPUT
            if is_input and not _lies_in(step.strides.span, layer.inputs[step.number]):
                return False
            shapes.append(step.strides.shape)
            continue
        shape = np.broadcast_shapes(*(shapes[place] for place in step.operands))
        shapes.append((*shape[:-1], 1) if step.primitive.reduces else shape)
    return math.prod(shapes[-1]) == layer.output.size


@_rule(ir.FloatSoftmax, ir.FloatRows, types=_floats)
def _along_an_axis(layer: ir.FloatSoftmax | ir.FloatRows) -> bool:
    return _has_axis(layer, layer.axis) and _keeps_size(layer)


@_rule(ir.Rearrange, ir.Pad, inputs=None, types=_kept)
def _rearrange(layer: ir.Rearrange) -> bool:
    return all(
        piece.taken.shape == piece.put.shape
        and _lies_in(piece.taken.span, layer.inputs[piece.source])
        and _lies_in(piece.put.span, layer.output)
        for piece in layer.pieces
        if piece.put.size
    )


@_rule(ir.Transpose, types=_kept)
def _transpose(layer: ir.Transpose) -> bool:
    shape = layer.inputs[0].shape
    is_permutation = sorted(layer.axes) == list(range(len(shape)))
    return is_permutation and layer.output.shape == tuple(shape[n] for n in layer.axes)


@_rule(ir.Gather, inputs=2, types=lambda xs, y: xs[0] == y and xs[1] in _INDICES)
def _gather(layer: ir.Gather) -> bool:
    (x, indices), axis = (tensor.shape for tensor in layer.inputs), layer.axis
    shared = layer.batch_dims
    if not (_has_axis(layer, axis) and 0 <= shared <= axis and x[:shared] == indices[:shared]):
        return False
    return layer.output.shape == (*x[:axis], *indices[shared:], *x[axis + 1 :])


@_rule(ir.Scatter, inputs=3, types=lambda xs, y: xs[0] == xs[2] == y and xs[1] in _INDICES)
def _scatter(layer: ir.Scatter) -> bool:
    base, indices, updates = layer.inputs
    has_a_row_each = updates.size == indices.size * math.prod(base.shape[1:])
    return _has_axis(layer, 0) and has_a_row_each and layer.output.shape == base.shape


@_rule(
    ir.FloatFunction,
    inputs=None,
    types=lambda xs, y: {*xs, y} - {DType.BOOL} == {y} == {DType.FLOAT32},
)
def _float_function(layer: ir.FloatFunction) -> bool:
    return _inputs_broadcast(layer)


@_rule(ir.FloatReduction, types=_floats)
def _float_reduction(layer: ir.FloatReduction) -> bool:
    kept = [length for axis, length in enumerate(layer.inputs[0].shape) if axis not in layer.axes]
    return math.prod(kept) == layer.output.size


@_rule(ir.Detections, inputs=3, types=_floats)
def _detections(layer: ir.Detections) -> bool:
    rule = layer.suppression
    return layer.output.size == 6 * rule.most_boxes * rule.classes_per_box + 1


def _has_axis(layer: ir.Layer, axis: int) -> bool:
    return 0 <= axis < len(layer.inputs[0].shape)


def _are_images(layer: ir.Layer) -> bool:
    """As many of them in the input as in the output."""
    x, y = layer.inputs[0].shape, layer.output.shape
    return min(len(x), len(y)) >= 3 and math.prod(x[:-3]) == math.prod(y[:-3])


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    try:
        return math.prod(np.broadcast_shapes(shape, to)) == math.prod(to)
    except ValueError:
        return False


def _lies_in(span: range, tensor: Tensor) -> bool:
    return span.start >= 0 and span.stop <= tensor.size
