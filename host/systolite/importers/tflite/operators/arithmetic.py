"""Sums, products and quotients of tensors that broadcast, quantised or of plain numbers."""

import dataclasses
import functools
import operator
from collections.abc import Iterator

import numpy as np

from systolite.importers.recipes import every_step, multiply
from systolite.ir import graph
from systolite.ir.fixed_point import Integers, rescale
from systolite.ir.formula import Rounding, Term
from systolite.ir.formula.division import floor_divided
from systolite.ir.graph import Function, Scale
from systolite.ir.tensors import DType, Tensor

from ..formulas.quotients import quotient
from ..node import TfliteNode, reads
from .elementwise import TABLE_OR_FORMULA, as_output, computed, is_plain, plain, scaled

_ADD_SHIFT = {DType.INT8: 20, DType.INT16: 15}
"""Bits that an input gains, so that it can be brought to the other's scale."""
_SQUARE_SHIFT = {DType.INT8: 7, DType.INT16: 0}
_FORMS = (*TABLE_OR_FORMULA, graph.Arithmetic)


def _operands(node: TfliteNode) -> tuple[Tensor, Tensor]:
    a, b = node.input(0), node.input(1)
    node.require_broadcast(a.shape, b.shape)
    return a, b


def _suit_the_activation_unit(*inputs: Tensor) -> bool:
    """Whether they have 8 bits, and none is a single constant, for which a table is quicker."""
    return all(x.dtype == DType.INT8 and not (x.is_constant and x.size == 1) for x in inputs)


def _in_common_steps(
    node: TfliteNode, a: Tensor, p: Term, b: Tensor, q: Term, bits: int, sign: int
) -> Term:
    """``a + sign * b`` from their codes, in steps of ``2 * a.scale / 2**bits``."""
    second = scaled(q - b.zero_point, node.scale(b.scale / (2 * a.scale)), left=bits)
    if not bits:
        first = (p - a.zero_point).shifted(1, Rounding.TIES_UP)
    else:
        first, second = p << bits - 1, second - (sign * a.zero_point << bits - 1)
    return first + second if sign > 0 else first - second


def _summed_steps(node: TfliteNode, total: Term, x: Tensor, *, left: int = 0) -> Term:
    """The output's steps for ``total << left``, which is in the common steps of a sum with ``x``.

    The reference aborts if the output's are finer still. They then saturate.
    """
    scale = _to_output(node, x)
    if is_too_fine(node, x):
        return (total << left).scaled(scale.multiplier, 31 - int(scale.exponent))
    return scaled(total, scale, left=left)


def is_too_fine(node: TfliteNode, x: Tensor) -> bool:
    return int(_to_output(node, x).exponent) > 0


def _to_output(node: TfliteNode, x: Tensor) -> Scale:
    return node.scale(2 * x.scale / (2 ** _ADD_SHIFT[x.dtype] * node.output.scale))


@reads("ADD", inputs=2, options="AddOptions", makes=(graph.Add, *_FORMS))
@reads("SUB", inputs=2, options="SubOptions", makes=(graph.Add, *_FORMS))
def _add(node: TfliteNode) -> graph.Layer:
    """With broadcasting and constants."""
    may_shift = node.options["PotScaleInt16"]
    if is_plain(node):
        return plain(node, Function.SUBTRACT if node.op == "SUB" else Function.ADD)
    a, b = _operands(node)
    signs = [1, -1 if node.op == "SUB" else 1]
    if a.scale < b.scale:
        a, b, signs = b, a, signs[::-1]
    if _suit_the_activation_unit(a, b) and (layer := _added_in_8_bits(node, a, b, signs)):
        return layer
    combine, bits = (operator.sub if node.op == "SUB" else operator.add), _ADD_SHIFT[a.dtype]

    def steps(p: Term, q: Term) -> Term:
        if may_shift and (right := _shift_in_litert(node, a, b)) is not None:
            return combine(*(p, q.shifted(right))[:: signs[0]])
        if a.scale == b.scale:
            total = combine(p, q) - combine(a.zero_point, b.zero_point)
            return _summed_steps(node, total, a, left=bits - 1)
        total = _in_common_steps(node, a, p, b, q, bits, signs[0] * signs[1])
        return _summed_steps(node, total if signs[0] > 0 else -total, a)

    def function(p: Term, q: Term) -> Term:
        return as_output(node, steps(p, q), node.clamp())

    return computed(node, function, a, b, disputed=is_too_fine(node, a))


def _shift_in_litert(node: TfliteNode, a: Tensor, b: Tensor) -> int | None:
    """Between scales that are all powers of two, LiteRT only shifts the finer int16 input."""
    logs = np.log2([a.scale, b.scale, node.output.scale])
    first, second, result = np.rint(logs).astype(int).tolist()
    are_powers = np.allclose(logs, np.rint(logs), rtol=0, atol=1e-3)
    suits = node.scope.litert and a.dtype == DType.INT16 and are_powers and first == result
    return min(first - second, 31) if suits else None


def _added_in_8_bits(node: TfliteNode, a: Tensor, b: Tensor, signs: list[int]) -> graph.Add | None:
    """The core negates before it rounds, and the reference after. That can differ at a tie.

    So every pair of inputs is tried, with the multipliers nearby if need be.
    """
    if is_too_fine(node, a):
        return None
    second, scale = node.scale(b.scale / (2 * a.scale)), _to_output(node, a)
    bits = _ADD_SHIFT[a.dtype]
    first, raised = signs[0] * every_step(a)[:, None] << bits - 1, every_step(b) << bits

    def results(other: Integers) -> Integers:
        steps = rescale(first + other, scale.multiplier, scale.exponent)
        return (steps + node.output.zero_point).clip(*node.clamp())

    wanted = signs[1] * rescale(raised, second.multiplier, second.exponent)
    for multiplier in second.multiplier + np.array([0, -1, 1, -2, 2]):
        got = rescale(signs[1] * raised, multiplier, second.exponent)
        if np.array_equal(got, wanted) or np.array_equal(results(got), results(wanted)):
            return graph.Add(
                second_scale=dataclasses.replace(second, multiplier=int(multiplier)),
                scale=scale,
                negate=signs.index(-1) if -1 in signs else None,
                clamp=node.clamp(),
                **node.layer_fields(a, b),
            )
    return None


@reads("ADD_N", makes=(graph.Formula,))
def _add_many(node: TfliteNode) -> graph.Layer:
    """As in tflite-micro, a quantised sum starts from minus the zero point, and not from 0."""
    positions = range(max(len(node.operands), 1))
    if is_plain(node):
        inputs = [node.moved_input(position) for position in positions]
        node.require_type(node.output, DType.INT32)
        return computed(node, lambda *terms: functools.reduce(operator.add, terms), *inputs)
    x, *others = inputs = [node.input(position) for position in positions]
    if any((each.scale, each.zero_point) != (x.scale, x.zero_point) for each in others):
        node.refuse("has inputs of different scales or zero points", "Add them with ADD instead.")

    def function(*terms: Term) -> Term:
        return running_sum(node, functools.reduce(operator.add, terms), x, len(terms))

    return computed(node, function, *inputs, disputed=is_too_fine(node, x))


def running_sum(node: TfliteNode, total: Term, x: Tensor, count: int) -> Term:
    """The output for a ``total`` of codes, which has the zero point of ``x`` so many times."""
    total = total - (count + 1) * x.zero_point
    return as_output(node, _summed_steps(node, total, x, left=_ADD_SHIFT[x.dtype] - 1))


@reads("MUL", inputs=2, options="MulOptions", makes=(graph.Multiply, *_FORMS))
def _multiply(node: TfliteNode) -> Iterator[graph.Layer]:
    """With broadcasting and constants."""
    if is_plain(node):
        yield plain(node, Function.MULTIPLY)
        return
    a, b = _operands(node)
    scale = node.scale(a.scale * b.scale / node.output.scale)

    def function(p: Term, q: Term) -> Term:
        return as_output(node, scaled((p - a.zero_point) * (q - b.zero_point), scale), node.clamp())

    if _suit_the_activation_unit(a, b):
        yield from multiply(node.layer_fields(a, b), scale, node.clamp())
    else:
        yield computed(node, function, a, b)


@reads("DIV", inputs=2, options="DivOptions", makes=_FORMS)
def _divide(node: TfliteNode) -> graph.Layer:
    """A quantised quotient saturates where the divisor is 0."""
    if is_plain(node):
        return plain(node, Function.DIVIDE)
    a, b = _operands(node)
    scale = Scale.of(a.scale / (b.scale * node.output.scale))

    def function(p: Term, q: Term) -> Term:
        return as_output(node, quotient(p - a.zero_point, q - b.zero_point, scale), node.clamp())

    # The reference shifts a quotient that rounds to 0 by over 31 bits, which C does not define.
    return computed(node, function, a, b, disputed=True)


@reads("SQUARED_DIFFERENCE", inputs=2, makes=TABLE_OR_FORMULA)
def _squared_difference(node: TfliteNode) -> graph.Layer:
    if is_plain(node):
        node.require_type(node.output, DType.INT32)
        return computed(node, lambda p, q: (p - q).squared(), *map(node.moved_input, (0, 1)))
    a, b = sorted(_operands(node), key=lambda x: -x.scale)
    bits = _SQUARE_SHIFT[a.dtype]
    scale = node.scale((2 * a.scale) ** 2 / (4**bits * node.output.scale))

    def function(p: Term, q: Term) -> Term:
        gap = _in_common_steps(node, a, p, b, q, bits, -1)
        return as_output(node, scaled(gap.squared(), scale))

    return computed(node, function, a, b)


@reads("FLOOR_DIV", "FLOOR_MOD", inputs=2, makes=TABLE_OR_FORMULA)
def _floor_divide(node: TfliteNode) -> graph.Layer:
    """Of the integers themselves, as in LiteRT, whatever their scales."""
    node.require_type(node.output, DType.INT8, DType.INT16, DType.INT32)
    part = int(node.op == "FLOOR_MOD")
    return computed(node, lambda p, q: floor_divided(p, q)[part], *map(node.moved_input, (0, 1)))
