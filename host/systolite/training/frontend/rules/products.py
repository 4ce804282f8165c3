"""Rules for dots and convolutions, which run on the matrix unit if they are of floats."""

from collections.abc import Sequence

from systolite.training.kernels import View

from ..alu import ZERO
from ..builder import Builder, Rule
from ..dtypes import FLOAT32
from ..graph import Equation
from ..precision import Passes, passes_of
from ..values import Value, inverse, others
from .elementwise import convert, function_of
from .reductions import reduced
from .shapes import padded


def _summed(
    b: Builder, passes: Passes, lefts: list[Value], rights: list[Value], order: Sequence[int]
) -> Value:
    """Over all but the first ``len(order)`` axes. Each operand is a list of its parts."""
    left, right = lefts[0], rights[0]
    if left.dtype == FLOAT32:
        pairs = passes.pairs(lefts, rights)
        return passes.total(b, [b.contract(*pair, order) for pair in pairs])
    products = b.combine(function_of("mul", left.dtype), left, right)
    return reduced(b, "add", left.holding(products), range(len(order), left.rank))


def _dot_general(b: Builder, equation: Equation, left: Value, right: Value) -> Value:
    if not left.size:
        return Value(equation.shape, equation.dtype, ZERO)
    (left_sum, right_sum), (left_batch, right_batch) = equation.params["dimension_numbers"]
    left_free = others(left.rank, left_sum, left_batch)
    right_free = others(right.rank, right_sum, right_batch)
    # The result's axes, and then those that are summed. An outer product sums over one of 1.
    shape = [*equation.shape, *([left.shape[axis] for axis in left_sum] or [1])]
    rank = len(equation.shape)

    def spread(parts: list[Value], *runs: tuple[Sequence[int], int]) -> list[Value]:
        places = {axis: first + n for axes, first in runs for n, axis in enumerate(axes)}
        return [b.stored(x).broadcast(shape, [places[n] for n in range(x.rank)]) for x in parts]

    passes = passes_of(equation)
    lefts, rights = passes.split(b, left, right)
    lefts = spread(lefts, (left_batch, 0), (left_free, len(left_batch)), (left_sum, rank))
    first_right = rank - len(right_free)
    rights = spread(rights, (right_batch, 0), (right_free, first_right), (right_sum, rank))
    result = _summed(b, passes, lefts, rights, equation.params.get("order", range(rank)))
    return convert(b, result, equation.dtype)


def _conv_general_dilated(b: Builder, equation: Equation, image: Value, filters: Value) -> Value:
    if not image.size or not filters.size:
        return Value(equation.shape, equation.dtype, ZERO)
    params = equation.params
    image_axes, filter_axes, result_axes = (
        [first, *space, second] for first, second, *space in params["dimension_numbers"]
    )
    passes = passes_of(equation)
    images, banks = passes.split(b, image, filters)
    images = [_padded_image(b, equation, each.transposed(image_axes)) for each in images]
    banks = [b.stored(each).transposed(filter_axes) for each in banks]
    result_shape = tuple(equation.shape[axis] for axis in result_axes)
    batch, *space, features = result_shape
    _, *window, depth = banks[0].shape
    feature_groups, batch_groups = params["feature_group_count"], params["batch_group_count"]
    groups = feature_groups * batch_groups  # At most one of them is above 1.

    shape = [batch, *space, groups, features // groups, *window, depth]
    group, feature, first_tap, last = len(space) + 1, len(space) + 2, len(space) + 3, len(shape) - 1
    moves = zip(params["window_strides"], params["rhs_dilation"], strict=True)
    image_steps = [
        {0: 1, group: batch if batch_groups > 1 else 0},
        *({1 + n: stride, first_tap + n: gap} for n, (stride, gap) in enumerate(moves)),
        {last: 1, group: depth if feature_groups > 1 else 0},
    ]
    filter_steps = [
        {group: features // groups, feature: 1},
        *({axis: 1} for axis in range(first_tap, last + 1)),
    ]
    windows = [each.mapped(shape, image_steps) for each in images]
    banks = [each.mapped(shape, filter_steps) for each in banks]
    result = b.reshape(_summed(b, passes, windows, banks, range(first_tap)), result_shape)
    return convert(b, result, equation.dtype).transposed(inverse(result_axes))


def _padded_image(b: Builder, equation: Equation, image: Value) -> Value:
    """In a temporary that is laid out as batch, space and feature."""
    edges = zip(equation.params["padding"], equation.params["lhs_dilation"], strict=True)
    padding = [(0, 0, 0), *((low, high, step - 1) for (low, high), step in edges), (0, 0, 0)]
    image = padded(b, image, Value((), image.dtype, ZERO), padding)
    view = image.expression
    if isinstance(view, View) and not view.buffer.external and view.at.strides[-1] in (0, 1):
        return image
    return b.copy(image)


RULES: dict[str, Rule] = {
    "dot_general": _dot_general,
    "conv_general_dilated": _conv_general_dilated,
}
