"""Arithmetic, comparisons and logic on tensors that broadcast."""

import functools
from collections.abc import Sequence

import numpy as np

from systolite.ir import graph
from systolite.ir.formula import Term, select
from systolite.ir.graph import Function
from systolite.ir.tensors import DType

from ..floats.expressions import (
    Constant,
    Expression,
    Layered,
    Leaf,
    Moved,
    Pointwise,
    Rowwise,
    apply,
    number,
    where,
    within,
)
from ..floats.host import computed
from ..node import OnnxNode, Operand, reads
from ..values import Value
from .conversions import integers, numbers

_FOLDS = {
    "Add": Function.ADD,
    "Sum": Function.ADD,
    "Mean": Function.ADD,
    "Sub": Function.SUBTRACT,
    "Mul": Function.MULTIPLY,
    "Div": Function.DIVIDE,
    "Max": Function.MAXIMUM,
    "Min": Function.MINIMUM,
}
_COMPARISONS = {
    "Equal": Function.EQUAL,
    "Less": Function.LESS,
    "LessOrEqual": Function.LESS_EQUAL,
    "Greater": Function.GREATER,
    "GreaterOrEqual": Function.GREATER_EQUAL,
}
_MOST_MULTIPLIED = 4


def on_integers(node: OnnxNode, function: Function, a: Value, b: Value) -> Value:
    """In 32 bits, as the core has no more. The host takes a node that may need 64."""
    given, wide = a.tensor.model_dtype, DType.INT64 if node.is_wide else DType.INT32
    tensors, axes = node.aligned([held_in(node, x, wide) for x in (a, b)])
    is_truth = function in _COMPARISONS.values()
    shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    y = node.tensor(shape, dtype=DType.BOOL if is_truth else wide)
    made = Value(
        node.prepare(graph.Arithmetic(function=function, **node.fields(y, *tensors))), axes
    )
    return made if is_truth else held_in(node, made, given)


def held_in(node: OnnxNode, x: Value, dtype: DType) -> Value:
    if x.tensor.model_dtype == dtype:
        return x
    made = integers(node, numbers(x), x, dtype)
    assert isinstance(made, Value)
    return made


def combined(node: OnnxNode, function: Function, operands: Sequence[Operand]) -> Operand:
    """Of the model's integers, or else of expressions."""
    if values := [x for x in operands if isinstance(x, Value)]:
        return functools.reduce(functools.partial(on_integers, node, function), values)
    reals = [x for x in operands if isinstance(x, Expression)]
    return functools.reduce(functools.partial(apply, function.value), reals)


def _operands(node: OnnxNode, positions: Sequence[int]) -> list[Operand]:
    read = node.plain if node.is_plain(positions[0]) else node.real
    return [read(position) for position in positions]


@reads(*_FOLDS, makes=(graph.Add, graph.Multiply, graph.Formula))
def _arithmetic(node: OnnxNode) -> Operand:
    """With broadcasting and constants, also on plain integers."""
    count = len(node.operands)
    result = combined(node, _FOLDS[node.op], _operands(node, range(count)))
    return result / count if node.op == "Mean" and isinstance(result, Expression) else result


@reads("Clip", makes=(graph.Lookup, graph.Formula))
def _clip(node: OnnxNode) -> Operand:
    """Fused into the layer before."""
    [x] = _operands(node, [0])
    for position, function in ((1, Function.MAXIMUM), (2, Function.MINIMUM)):
        if node.has_operand(position):
            x = combined(node, function, [x, *_operands(node, [position])])
    return x


@reads("Mod", makes=(graph.Formula,))
def _remainder(node: OnnxNode) -> Operand:
    """Of integers."""
    a, b, like_c = node.plain(0), node.plain(1), node.attribute("fmod", 0)
    of = functools.partial(on_integers, node)
    rest = of(Function.SUBTRACT, a, of(Function.MULTIPLY, of(Function.DIVIDE, a, b), b))
    if like_c:
        return rest
    if node.is_wide:
        minus_one, zero, one = (node.holding(np.array(n, np.int64)) for n in (-1, 0, 1))
        signs = (of(Function.MINIMUM, of(Function.MAXIMUM, x, minus_one), one) for x in (rest, b))
        opposed = of(Function.MINIMUM, of(Function.MULTIPLY, *signs), zero)
        return of(Function.SUBTRACT, rest, of(Function.MULTIPLY, opposed, b))
    tensors, axes = node.aligned([rest, b])
    left, divisor = (numbers(Value(tensor, axes)) for tensor in tensors)
    is_opposed = (left ^ divisor).less(0) & (1 - left.equal(0))
    like = Value(tensors[0], axes)
    return integers(node, left + divisor * is_opposed, like, a.tensor.model_dtype)


@reads("Pow", makes=(graph.Lookup, graph.Formula, graph.FloatFunction))
def _power(node: OnnxNode) -> Operand:
    """The host takes one whose base and exponent are both computed, or whose exponents differ."""
    exponent = node.real(1)
    if (count := number(exponent)) and count in range(1, _MOST_MULTIPLIED + 1):
        return combined(node, Function.MULTIPLY, _operands(node, [0]) * int(count))
    if node.is_plain(0):
        node.refuse(f"raises integers to a power other than 1 to {_MOST_MULTIPLIED}")
    if count in (0.5, -0.5, -1):  # In these forms, a norm that is written out is a quotient.
        root = node.real(0) if count == -1 else apply("sqrt", node.real(0))
        return root if count > 0 else 1 / root
    return apply("power", node.real(0), exponent)


@reads(*_COMPARISONS, makes=(graph.Formula,))
def _comparison(node: OnnxNode) -> Expression:
    if node.is_plain(0):
        return Leaf(on_integers(node, _COMPARISONS[node.op], node.plain(0), node.plain(1)))
    a, b = (where(x, 1.0, 0.0) if x.is_truth else x for x in map(node.real, (0, 1)))
    if node.op == "Equal":
        return apply("equal", a, b)
    a, b = (b, a) if node.op.startswith("Greater") else (a, b)
    return apply("logical_not", b < a) if node.op.endswith("OrEqual") else a < b


def _chosen(condition: Expression, a: Expression, b: Expression) -> Expression:
    otherwise = apply("logical_and", apply("logical_not", condition), b)
    return apply("logical_or", apply("logical_and", condition, a), otherwise)


@reads("Not", "And", "Or", "Xor", makes=(graph.Formula,))
def _logic(node: OnnxNode) -> Expression:
    operands = [node.real(position) for position in range(len(node.operands))]
    if node.op == "Xor":
        return _chosen(operands[0], apply("logical_not", operands[1]), operands[1])
    return apply(f"logical_{node.op.lower()}", *operands)


def chosen(node: OnnxNode, condition: Expression, a: Operand, b: Operand) -> Operand:
    if isinstance(a, Value) and isinstance(b, Value):
        tensors, axes = node.aligned([computed(node, condition), a, b])
        term = select(Term.of(tensors[0]), *(numbers(Value(each, axes)) for each in tensors[1:]))
        like = Value(node.tensor(np.broadcast_shapes(*(each.shape for each in tensors))), axes)
        return integers(node, term, like, a.tensor.model_dtype)
    assert isinstance(a, Expression)
    assert isinstance(b, Expression)
    return _chosen(condition, a, b) if a.is_truth else where(condition, a, b)


@reads("Where", makes=(graph.Formula,))
def _where(node: OnnxNode) -> Operand:
    return chosen(node, node.real(0), *_operands(node, [1, 2]))


@reads("Trilu", makes=(graph.Formula,))
def _triangle(node: OnnxNode) -> Operand:
    [x], diagonal = _operands(node, [0]), int(node.constant(1, 0))
    ones = np.ones(x.shape[-2:], bool)
    kept = (np.triu if node.attribute("upper", 1) else np.tril)(ones, diagonal)
    if isinstance(x, Value):
        zero = node.holding(np.zeros((), x.tensor.model_dtype))
    else:
        zero = Constant(np.zeros((), bool if isinstance(x, Expression) and x.is_truth else float))
    return chosen(node, Constant(kept), x, zero)


@reads("IsNaN", makes=(graph.Formula, graph.Arithmetic))
def _is_nan(node: OnnxNode) -> Expression:
    """The host takes floats that are not quantised."""
    x = node.real(0)
    if all(map(_makes_numbers, within(x, Pointwise | Moved | Rowwise))):
        return Constant(np.zeros(x.shape, bool))
    return apply("logical_not", apply("equal", x, x))


def _makes_numbers(x: Expression) -> bool:
    """Whether it gives finite numbers for finite numbers. PyTorch asks that of each softmax."""
    match x:
        case Constant():
            return bool(np.isfinite(x.reals).all())
        case Leaf():
            return x.dtype != DType.FLOAT32
        case Pointwise(function="divide", operands=(_, divisor)):
            return isinstance(divisor, Constant) and bool(divisor.reals.all())
        case Pointwise():
            return x.is_truth or x.function in ("where", *_FOLDS.values())
    return (
        isinstance(x, Moved)
        or (isinstance(x, Rowwise) and x.takes_masks)
        or (isinstance(x, Layered) and x.channel_axis is not None)
    )
