"""Rules for sums, extremes and the places of extremes."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from systolite.training.kernels import IDENTITIES, Constant, Expression, Index

from .. import floats, integers
from ..alu import op, select, word
from ..builder import Builder, Rule
from ..dtypes import BOOL, INT32, UINT32, kind, narrowed
from ..graph import Equation
from ..values import Value, others, position
from .elementwise import convert

_ON_BOOLS = {"add": "or", "max": "or", "mul": "and", "min": "and"}


def _operation(join: str, dtype: np.dtype) -> str:
    if dtype == BOOL:
        return _ON_BOOLS.get(join, join)
    return f"f{join}" if kind(dtype) == "f" else join


def identity(join: str, dtype: np.dtype) -> Value:
    """The scalar that changes nothing when it is joined in."""
    if join in ("min", "max") and kind(dtype) in "iu":
        return Value((), dtype, word(np.iinfo(dtype).max if join == "min" else np.iinfo(dtype).min))
    return Value((), dtype, narrowed(Constant(IDENTITIES[_operation(join, dtype)]), dtype))


def reduced(b: Builder, join: str, x: Value, axes: Sequence[int]) -> Value:
    """Joins by add, mul, min, max, and, or or xor. A narrow type is rounded once, at the end."""
    if not x.size:
        return identity(join, x.dtype).broadcast([x.shape[axis] for axis in others(x.rank, axes)])
    return joined_by(b, join, x, lambda name, words: b.reduce(name, words, axes))


def joined_by(b: Builder, join: str, x: Value, on_words: Callable[[str, Value], Value]) -> Value:
    """Fits ``on_words``, which joins words by an operation of the ALUs, to the type of ``x``."""
    if join in ("min", "max") and x.dtype == UINT32:
        result = on_words(join, x.holding(integers.flipped(x.expression)))
        return result.holding(integers.flipped(result.expression))
    result = on_words(_operation(join, x.dtype), x)
    if join in ("add", "mul"):
        return result.holding(b.combine(lambda total: narrowed(total, x.dtype), result))
    return result


def first_extreme(b: Builder, join: str, x: Value, axes: Sequence[int], place: Index) -> Value:
    """The least ``place`` at which ``x`` is its min or max over ``axes``. A NaN beats all."""
    x = b.reusable(x)
    best = reduced(b, join, x, axes).broadcast(x.shape, others(x.rank, axes))

    def candidate(each: Expression, extreme: Expression) -> Expression:
        if kind(x.dtype) == "f":
            hit = op("or", op("feq", each, extreme), floats.is_nan(each))
        else:
            hit = op("eq", each, extreme)
        return select(hit, place, Constant(IDENTITIES["min"]))

    return b.reduce("min", Value(x.shape, INT32, b.combine(candidate, x, best)), axes)


def _reduce(join: str, b: Builder, equation: Equation, x: Value) -> Value:
    return reduced(b, join, x, equation.params["axes"])


def _argument(join: str, b: Builder, equation: Equation, x: Value) -> Value:
    (axis,) = equation.params["axes"]
    found = first_extreme(b, join, x, [axis], position(x.shape, {axis: 1}))
    return convert(b, found, equation.dtype)


RULES: dict[str, Rule] = {
    "reduce_sum": partial(_reduce, "add"),
    "reduce_prod": partial(_reduce, "mul"),
    **{f"reduce_{join}": partial(_reduce, join) for join in ("min", "max", "and", "or", "xor")},
    "argmin": partial(_argument, "min"),
    "argmax": partial(_argument, "max"),
}
