"""Operators that move values and compute none. On constants they are done by the compiler."""

import itertools
from collections.abc import Iterator
from typing import NoReturn

import numpy as np
from tflite.MirrorPadMode import MirrorPadMode

from systolite.importers import recipes
from systolite.importers.recipes import along
from systolite.ir import graph
from systolite.ir.fixed_point import round_half_away
from systolite.ir.tensors import UNSIGNED_OFFSET, DType, Tensor
from systolite.ir.views import Piece

from ..node import QUANTISE_AGAIN, TfliteNode, reads
from ..normalise.values import strided_index


@reads("RESHAPE", "SQUEEZE", "EXPAND_DIMS", inputs=2, makes=(graph.Reshape,))
def _reshape(node: TfliteNode) -> graph.Layer:
    """Takes no cycles."""
    x = node.moved_input()  # The second input and the options only repeat the output's shape.
    if x.size != node.output.size:
        node.refuse(f"cannot turn shape {x.shape} into {node.output.shape}")
    return graph.Reshape(**node.layer_fields(x))


@reads("SHAPE", "RANK", "ZEROS_LIKE", "BROADCAST_ARGS", makes=())
def _known_beforehand(node: TfliteNode) -> graph.Layer:
    _refuse_unfolded(node)


@reads("RANGE", "WHERE", makes=())
def _of_constants(node: TfliteNode) -> graph.Layer:
    """Of constants, or of what is computed from shapes."""
    _refuse_unfolded(node)


def _refuse_unfolded(node: TfliteNode) -> NoReturn:
    """A sound one has been folded by now."""
    if node.op not in ("SHAPE", "RANK", "ZEROS_LIKE") and not all(
        node.operand(position, "input").tensor.is_constant for position in range(len(node.operands))
    ):
        cause = "makes a shape that depends on the values of the model's inputs"
        node.refuse(cause, "Give it constants, or what is computed from shapes alone.")
    node.refuse(f"cannot make {[(y.model_dtype.value, y.shape) for y in node.outputs]}")


@reads("FILL", "BROADCAST_TO", inputs=2, makes=(graph.Rearrange,))
def _broadcast(node: TfliteNode) -> graph.Layer:
    is_fill = node.op == "FILL"
    x, shape = node.moved_input(int(is_fill)), tuple(node.integers(int(not is_fill), "sizes"))
    node.require_output_shape(shape)
    node.require_broadcast(x.shape, shape)
    return recipes.view(node.layer_fields(x), lambda array: np.broadcast_to(array, shape))


@reads("TILE", inputs=2, makes=(graph.Rearrange,))
def _tile(node: TfliteNode) -> graph.Layer:
    x = node.moved_input()
    axes = list(zip(node.integers(1, "counts", len(x.shape)), x.shape, strict=True))
    node.require_output_shape(tuple(count * length for count, length in axes))
    piece = Piece.between(
        x,
        node.output,
        lambda once: once.reshape([n for length in x.shape for n in (1, length)]),
        lambda tiles: tiles.reshape([*itertools.chain(*axes)]),
    )
    return graph.Rearrange(pieces=(piece,), **node.layer_fields(x))


@reads("REVERSE_V2", inputs=2, makes=(graph.Rearrange,))
def _reverse(node: TfliteNode) -> graph.Layer:
    x = node.moved_input()
    axes = tuple({node.axis(axis, len(x.shape)) for axis in node.integers(1, "axes")})
    node.require_output_shape(x.shape)
    return recipes.view(node.layer_fields(x), lambda array: np.flip(array, axes) if axes else array)


def _widths(node: TfliteNode, x: Tensor) -> list[list[int]]:
    """For each axis, what is added before it and after it."""
    widths = np.reshape(node.integers(1, "widths", 2 * len(x.shape)), (-1, 2)).tolist()
    if not widths or np.min(widths) < 0:
        node.refuse(f"has widths {widths}")
    node.require_output_shape(tuple(n + sum(w) for n, w in zip(x.shape, widths, strict=True)))
    return widths


@reads("MIRROR_PAD", inputs=2, options="MirrorPadOptions", makes=(graph.Rearrange,))
def _mirror_pad(node: TfliteNode) -> graph.Layer:
    x = node.moved_input()
    skip = int(node.options["Mode"] == MirrorPadMode.REFLECT)  # The edge itself is not repeated.
    axes = []
    for length, (before, after) in zip(x.shape, _widths(node, x), strict=True):
        if max(before, after) > length - skip:
            node.refuse(f"mirrors {max(before, after)} values of an axis of length {length}")
        # Each part's first place in the input, its step there, its length, and its new place.
        parts = [
            (before - 1 + skip, -1, before, 0),
            (0, 1, length, before),
            (length - 1 - skip, -1, after, before + length),
        ]
        axes.append(
            [(slice(a, None, step), slice(n), slice(at, at + n)) for a, step, n, at in parts if n]
        )

    def piece(*parts: tuple[slice, slice, slice]) -> Piece:
        start, count, place = zip(*parts, strict=True)
        return Piece.between(x, node.output, lambda a: a[start][count], lambda y: y[place])

    pieces = tuple(itertools.starmap(piece, itertools.product(*axes)))
    return graph.Rearrange(pieces=pieces, **node.layer_fields(x))


@reads("PAD", "PADV2", inputs=3, makes=(graph.Pad, graph.Rearrange))
def _pad(node: TfliteNode) -> graph.Layer:
    """Takes no cycles before a convolution."""
    x = node.moved_input()
    widths, value = _widths(node, x), node.output.zero_point
    if node.has_operand(2):
        data = node.moved_input(2).data
        if data is None or data.size != 1:
            node.refuse("pads with something other than one constant", "Pad with a constant.")
        value = data.item()
    return recipes.pad(node.layer_fields(x), widths, value)


@reads(
    "CONCATENATION",
    options="ConcatenationOptions",
    makes=(graph.Rearrange, graph.Lookup),
)
def _concatenation(node: TfliteNode) -> Iterator[graph.Layer]:
    """Bytes with another scale are rescaled first. As in both runtimes, int16 is only copied."""
    y, parts = node.output, []
    axis = node.axis(node.options["Axis"], len(y.shape))
    for position in range(max(len(node.operands), 1)):
        if node.operand(position, "input").tensor.is_empty:
            continue
        x = node.moved_input(position)
        if len(x.shape) != len(y.shape) or any(np.delete(np.subtract(x.shape, y.shape), axis)):
            node.refuse(f"cannot put shape {x.shape} into {y.shape} along axis {axis}")
        slack = 0 if y.unsigned else y.scale / 1000  # Converters round scales.
        is_unlike = abs(x.scale - y.scale) > slack or x.zero_point != y.zero_point
        if is_unlike and y.dtype == DType.INT8:
            yield (rescaled := _rescaled(node, x, node.tensor(x.shape, y)))
            x = rescaled.output
        parts.append(x)
    lengths = [part.shape[axis] for part in parts]
    node.require_output_shape((*y.shape[:axis], sum(lengths), *y.shape[axis + 1 :]))
    yield recipes.concatenate(node.layer_fields(*parts), axis, lengths)


def _rescaled(node: TfliteNode, x: Tensor, y: Tensor) -> graph.Layer:
    """In float32, as LiteRT does uint8. No runtime takes such int8."""
    offset = UNSIGNED_OFFSET * x.unsigned
    with np.errstate(all="ignore"):
        factor = np.float32(x.scale) * (1 / np.float32(y.scale))
        codes = (x.dtype.codes() + offset).astype(np.float32)
        steps = codes * factor - (x.zero_point + offset) * factor
    if not np.abs(steps).max() < 2**31 - 256:  # The reference's result is undefined.
        node.refuse(f"rescales by {factor:g}, which overflows 32 bits", QUANTISE_AGAIN)
    return recipes.lookup(node.fields(y, x), round_half_away(steps) + y.zero_point)


@reads("PACK", options="PackOptions", makes=(graph.Rearrange,))
def _pack(node: TfliteNode) -> graph.Layer:
    parts = [node.moved_input(n) for n in range(max(len(node.operands), 1))]
    shape = parts[0].shape
    axis = node.axis(node.options["Axis"], len(shape) + 1)
    if {part.shape for part in parts} != {shape} or node.options["ValuesCount"] != len(parts):
        node.refuse("has inputs that differ in shape, or too few of them")
    node.require_output_shape((*shape[:axis], len(parts), *shape[axis:]))
    return recipes.concatenate(node.layer_fields(*parts), axis, [1] * len(parts))


def _split(
    node: TfliteNode, x: Tensor, axis: int, lengths: list[int], *, drop: bool = False
) -> Iterator[graph.Layer]:
    shapes = [(*x.shape[:axis], *[n][drop:], *x.shape[axis + 1 :]) for n in lengths]
    if sum(lengths) != x.shape[axis] or shapes != [y.shape for y in node.outputs]:
        node.refuse(f"cannot cut shape {x.shape} into {[y.shape for y in node.outputs]}")
    for y, length, stop in zip(node.outputs, lengths, itertools.accumulate(lengths), strict=True):
        fields = node.fields(y, x)
        fields["name"] = y.name
        yield recipes.view(fields, along(axis, slice(stop - length, stop)))


@reads("SPLIT", inputs=2, options="SplitOptions", ignores=("NumSplits",), makes=(graph.Rearrange,))
def _split_evenly(node: TfliteNode) -> Iterator[graph.Layer]:
    x, count = node.moved_input(1), max(len(node.outputs), 1)
    axis = node.axis(node.integers(0, "axes", 1)[0], len(x.shape))
    return _split(node, x, axis, [x.shape[axis] // count] * count)


@reads(
    "SPLIT_V", inputs=3, options="SplitVOptions", ignores=("NumSplits",), makes=(graph.Rearrange,)
)
def _split_by_sizes(node: TfliteNode) -> Iterator[graph.Layer]:
    x, sizes = node.moved_input(), node.integers(1, "sizes")
    axis = node.axis(node.integers(2, "axes", 1)[0], len(x.shape))
    return _split(node, x, axis, [x.shape[axis] - sum(sizes) - 1 if n == -1 else n for n in sizes])


@reads("UNPACK", inputs=1, options="UnpackOptions", ignores=("Num",), makes=(graph.Rearrange,))
def _unpack(node: TfliteNode) -> Iterator[graph.Layer]:
    x = node.moved_input()
    axis = node.axis(node.options["Axis"], len(x.shape))
    return _split(node, x, axis, [1] * len(node.outputs), drop=True)


@reads("STRIDED_SLICE", inputs=4, options="StridedSliceOptions", makes=(graph.Rearrange,))
def _strided_slice(node: TfliteNode) -> graph.Layer:
    """Any steps and masks."""
    x, starts = node.moved_input(), node.integers(1, "starts")
    stops, steps = (node.integers(n, role, len(starts)) for n, role in ((2, "ends"), (3, "steps")))
    index = strided_index(starts, stops, steps, node.options.__getitem__)
    try:
        shape = np.broadcast_to(False, x.shape)[index].shape
    except (IndexError, ValueError):
        node.refuse(f"has starts {starts} and steps {steps} for shape {x.shape}")
    node.require_output_shape(shape)
    return recipes.view(node.layer_fields(x), lambda array: array[index])


@reads("TRANSPOSE", inputs=2, makes=(graph.Transpose,))
def _transpose(node: TfliteNode) -> graph.Layer:
    """Takes no cycles if it moves only axes of length 1."""
    x = node.moved_input()
    axes = [node.axis(axis, len(x.shape)) for axis in node.integers(1, "axes", len(x.shape))]
    if len(set(axes)) < len(axes):
        node.refuse(f"has axes {axes}, which are no permutation")
    node.require_output_shape(tuple(x.shape[axis] for axis in axes))
    if recipes.only_reshapes(x.shape, axes):
        return graph.Reshape(**node.layer_fields(x))
    return graph.Transpose(axes=tuple(axes), **node.layer_fields(x))
