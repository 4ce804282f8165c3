"""Rules for pooling and its derivatives, over views whose windows may overlap."""

from collections.abc import Sequence
from functools import partial

from systolite.training.kernels import Index, dense_strides

from ..alu import ZERO, op, select
from ..builder import Builder, Rule
from ..graph import Equation
from ..values import Value, position
from .reductions import first_extreme, identity, reduced
from .shapes import Padding, padded


def in_temporary(b: Builder, x: Value) -> Value:
    """Windows are read from the vector memory, since DMA would fetch each word many times."""
    x = b.stored(x)
    return b.copy(x) if x.view.buffer.external else x


def _windows(b: Builder, x: Value, fill: Value, equation: Equation) -> Value:
    """The first half of the result's axes choose a window, and the second an element of it."""
    params, ones = equation.params, (1,) * x.rank
    sizes, strides = params["window_dimensions"], params["window_strides"]
    spread, gaps = params.get("base_dilation", ones), params.get("window_dilation", ones)
    padding = [(*ends, step - 1) for ends, step in zip(params["padding"], spread, strict=True)]
    x = in_temporary(b, padded(b, x, fill, padding))
    counts = [(x.shape[a] - (sizes[a] - 1) * gaps[a] - 1) // strides[a] + 1 for a in range(x.rank)]
    steps = [{axis: strides[axis], x.rank + axis: gaps[axis]} for axis in range(x.rank)]
    return x.mapped([*counts, *sizes], steps)


def _inner(windows: Value) -> range:
    return range(windows.rank // 2, windows.rank)


def _reduce_window(join: str, b: Builder, equation: Equation, x: Value) -> Value:
    windows = _windows(b, x, identity(join, x.dtype), equation)
    return reduced(b, join, windows, _inner(windows))


def _place(windows: Value, radices: Sequence[int]) -> Index:
    """Numbers each window's elements in order."""
    return position(windows.shape, dict(zip(_inner(windows), dense_strides(radices), strict=True)))


def _winners(b: Builder, equation: Equation, x: Value, radices: Sequence[int]) -> Value:
    join = "max" if equation.params["select_prim"].name == "ge" else "min"
    windows = _windows(b, x, identity(join, x.dtype), equation)
    return first_extreme(b, join, windows, _inner(windows), _place(windows, radices))


def _select_and_gather_add(b: Builder, equation: Equation, tangents: Value, x: Value) -> Value:
    sizes = equation.params["window_dimensions"]
    windows = _windows(b, tangents, Value((), x.dtype, ZERO), equation)
    winners, place = (
        _winners(b, equation, x, sizes).broadcast(windows.shape),
        _place(windows, sizes),
    )
    chosen = b.combine(lambda each, won: select(op("eq", won, place), each, 0), windows, winners)
    return b.reduce("or", windows.holding(chosen), _inner(windows))


def _select_and_scatter_add(b: Builder, equation: Equation, source: Value, x: Value) -> Value:
    """Each element sums the sources of the windows that it won.

    Along one axis, the element ``block * stride + phase`` lies in the window ``block - back``, at
    ``back * stride + phase``. So this sums over ``back``, which is only 0 unless windows overlap.
    """
    if not source.size:
        return x.holding(ZERO)
    sizes, strides = equation.params["window_dimensions"], equation.params["window_strides"]
    axes = range(x.rank)
    reach = [-(-sizes[a] // strides[a]) for a in axes]
    radices = [reach[a] * strides[a] for a in axes]
    blocks = [source.shape[a] + reach[a] - 1 for a in axes]
    # Each axis's block and phase, and then every back.
    shape = [size for a in axes for size in (blocks[a], strides[a])] + reach
    backs = range(2 * x.rank, 3 * x.rank)

    def spread(each: Value) -> Value:
        if max(reach) > 1:
            edges: Padding = [(count - 1, count - 1, 0) for count in reach]
            each = padded(b, each, Value((), each.dtype, ZERO), edges)
        steps = [{2 * a: 1, backs[a]: -1} for a in axes]
        return each.mapped(shape, steps, [count - 1 for count in reach])

    weights = dense_strides(radices)
    steps = {2 * a + 1: weights[a] for a in axes} | {
        backs[a]: weights[a] * strides[a] for a in axes
    }
    place = position(shape, steps)
    sources, winners = spread(source), spread(_winners(b, equation, x, radices))
    shares = b.combine(lambda each, won: select(op("eq", won, place), each, 0), sources, winners)
    total = reduced(b, "add", sources.holding(shares), backs)
    total = b.reshape(total, tuple(blocks[a] * strides[a] for a in axes))
    lows = [low for low, _ in equation.params["padding"]]
    trim = [(-lows[a], x.shape[a] + lows[a] - total.shape[a], 0) for a in axes]
    return padded(b, total, Value((), x.dtype, ZERO), trim)


RULES: dict[str, Rule] = {
    "reduce_window_sum": partial(_reduce_window, "add"),
    "reduce_window_min": partial(_reduce_window, "min"),
    "reduce_window_max": partial(_reduce_window, "max"),
    "select_and_gather_add": _select_and_gather_add,
    "select_and_scatter_add": _select_and_scatter_add,
}
