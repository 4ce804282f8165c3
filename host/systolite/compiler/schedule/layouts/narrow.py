"""Fills the array's columns for a dense layer with few outputs, and few rows to share its tiles.

Such a layer waits for rows of weights that are mostly padding. So its sums are cut into parts,
whose weights lie side by side. Each part of the input meets all of them, which costs nothing while
the array waits anyway. The vector unit adds up the sums in which a part met its own::

                 weights of part 0   of part 1
    input part 0        wanted           -
    input part 1          -            wanted

A mean of an image with few channels has too few sums to keep the accumulators busy. It is cut into
parts too, which stand side by side as channels, and a second filter adds those up.
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Iterator

import numpy as np

from systolite.ir.fixed_point import INT32_MAX
from systolite.ir.formula import Rounding, Term
from systolite.ir.graph import Window
from systolite.ir.tensors import DType, Tensor
from systolite.ir.views import Strides, View
from systolite_hdl.inference.accumulators import REUSE_CYCLES
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.isa import CHANNEL_ROWS

from ...blocks import ceil_div
from ...lower.formulas import lower_term
from ...operations import UNITY, Filter, Operation, table_lookup
from ...plan import Plan, Segment
from ..tiles import resident_cycles

_PASS_CYCLES = 35
"""Roughly what a short pass of the vector unit takes."""
_LEAST_GAIN = 60
"""Cycles. Less could be lost again on loading the multipliers."""
_FILTER_CYCLES = 120
"""Roughly what it costs to wait for one more filter's results."""
_MOST_SUMMED = 256
"""Values of int8 whose sum fits an int16."""
_TABLE_CYCLES = 250
"""Roughly what a table costs, once it needs a pass of its own."""


def split_sums(plan: Plan) -> Plan:
    def split(segment: Segment) -> Segment:
        operations: list[Operation] = []
        for op in segment.operations:
            if isinstance(op, Filter) and (parts := _best_parts(op, plan.config)) > 1:
                operations += _in_parts(op, parts, plan.config)
            elif isinstance(op, Filter) and _sums_an_image(op, plan.config):
                operations += _quickest_pool(op, plan.config)
            else:
                operations.append(op)
        return dataclasses.replace(segment, operations=tuple(operations))

    return plan.with_segments(split)


def _in_parts(op: Filter, parts: int, config: Config) -> Iterator[Operation]:
    (rows, _, depth), channels = op.sources[0].shape, op.target.shape[2]
    shape = (rows * parts, 1, parts * channels)
    sums = Tensor(name=op.target.tensor.name, shape=shape, dtype=DType.INT32)
    yield dataclasses.replace(
        op,
        sources=(op.sources[0].reshaped((shape[0], 1, depth // parts)),),
        target=View.of(sums),
        weights=np.concatenate(np.split(op.weights, parts, axis=2), axis=3),
        rows=range(shape[0]),
        bias=np.pad(np.broadcast_to(op.bias, channels), (0, shape[2] - channels)),
        scale=UNITY,
        zero_point=0,
        clamp=None,
        table=None,
    )
    steps, diagonal = (parts * shape[2], 1), shape[2] + channels
    wanted = (View(sums, Strides((rows, channels), steps, n * diagonal)) for n in range(parts))
    total = functools.reduce(operator.add, map(Term.viewing, wanted))
    multiplier, down = op.scale.multiplier, np.negative(op.scale.exponent)
    if op.scale.round_once:
        scaled = total.scaled(multiplier, 31 + down)
    else:
        scaled = total.scaled(multiplier, down, Rounding.TIES_AWAY, first=31)
    result = (scaled + op.zero_point).clip(*op.limits)
    target = op.target.tensor
    if op.table is None:
        yield from lower_term(op.layer, result, target, config)
    else:
        codes = Tensor(name=target.name, shape=target.shape)
        yield from lower_term(op.layer, result, codes, config)
        yield table_lookup(op.layer, codes, target, op.table)


def _best_parts(op: Filter, config: Config) -> int:
    (rows, width, depth), channels = op.sources[0].shape, op.target.shape[2]
    if not (
        config.vector_unit
        and (op.window, width, op.depthwise) == (Window(), 1, False)
        and op.is_plain
        and op.target.is_whole
        and rows < config.rows
        and all(view.tensor.dtype is DType.INT8 for view in op.views)
        and np.max(op.scale.exponent) <= 0
        and np.max(op.scale.multiplier) <= INT32_MAX
    ):
        return 1
    row_cycles = max(config.cols / config.memory_rate, 1) / (1 + op.is_packed_on(config))

    def cycles(parts: int) -> float:
        vectors, groups = rows * parts, ceil_div(parts * channels, config.cols)
        tile = vectors + (REUSE_CYCLES - 1) * (vectors < REUSE_CYCLES)
        group = max(ceil_div(depth // parts, config.rows) * tile, depth // parts * row_cycles)
        array = groups * (group + CHANNEL_ROWS)
        if parts == 1:
            return array
        values = vectors * parts * channels
        stores = values / min(config.lanes, max(config.word_bytes // 4, 1))
        passes = ceil_div(parts, 2) * _PASS_CYCLES + _TABLE_CYCLES * (op.table is not None)
        return array + stores + passes + _LEAST_GAIN

    most = min(config.cols, config.accumulator_rows // rows)
    return min((n for n in range(1, most + 1) if depth % n == 0), key=cycles, default=1)


def _sums_an_image(op: Filter, config: Config) -> bool:
    return (
        config.int16_activations
        and op.depthwise
        and op.target.shape[:2] == (1, 1)
        and op.window.kernel == op.sources[0].shape[:2]
        and (op.window.dilation, op.window.padding) == ((1, 1), (0, 0))
        and op.is_plain
        and not op.maximum
        and op.table is None
        and all(view.tensor.dtype is DType.INT8 for view in op.views)
        and bool(np.max(op.scale.exponent) <= 0 and (op.weights == 1).all())
    )


def _quickest_pool(op: Filter, config: Config) -> list[Filter]:
    pixels, channels = math.prod(op.window.kernel), op.target.shape[2]
    if channels % config.cols == 0 and channels >= REUSE_CYCLES * config.cols:
        return [op]
    fewest = max(ceil_div(pixels, _MOST_SUMMED), 2)
    counts = [n for n in range(fewest, fewest + 2 * config.cols) if pixels % n == 0]
    return min(
        [[op], *(_in_two_sums(op, parts) for parts in counts)],
        key=lambda form: sum(resident_cycles(each, config) + _FILTER_CYCLES for each in form),
    )


def _in_two_sums(op: Filter, parts: int) -> list[Filter]:
    def summing(source: View, target: View) -> Filter:
        count, _, channels = source.shape
        weights, window = np.ones((count, 1, 1, channels), np.int8), Window(kernel=(count, 1))
        return dataclasses.replace(
            op, sources=(source,), target=target, weights=weights, window=window
        )

    pixels, channels = math.prod(op.window.kernel), op.target.shape[2]
    sums = Tensor(name=op.target.tensor.name, shape=(1, 1, parts * channels), dtype=DType.INT16)
    first = summing(op.sources[0].reshaped((pixels // parts, 1, sums.size)), View.of(sums))
    return [
        dataclasses.replace(first, bias=0, scale=UNITY, zero_point=0, clamp=None),
        summing(View.of(sums, (parts, 1, channels)), op.target),
    ]
