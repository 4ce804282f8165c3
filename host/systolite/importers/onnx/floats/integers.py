"""Computes an expression by formulas. Raises ``InexactError`` where integers cannot serve."""

import contextlib
import math
import operator
from collections.abc import Iterator, Sequence
from typing import TypeGuard

import numpy as np
from numpy.typing import NDArray

from systolite.ir.formula import Term
from systolite.ir.formula.terms import narrowest
from systolite.ir.tensors import DType, Tensor

from ..node import OnnxNode, order_for
from ..values import Target, Value
from . import rows
from .curves import curve
from .division import Divisor, product
from .expressions import (
    COMPARISONS,
    LOGIC,
    Affine,
    Constant,
    Expression,
    Layered,
    Leaf,
    Moved,
    Pointwise,
    Rowwise,
    evaluated,
    peeled,
)
from .fixed import Fixed, InexactError, Whole, bounded, common_unit
from .masks import for_a_softmax
from .truths import compared, tabled_truth, truth

_ARITHMETIC = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "maximum": Fixed.maximum,
    "minimum": Fixed.minimum,
    "absolute": abs,
}
_LARGE = 2**10
"""A reciprocal that gets larger than this would leave too few bits for its small values."""


class Formulation:
    """An expression as one formula. What is not pointwise in it is first made a tensor."""

    def __init__(self, node: OnnxNode, x: Expression, target: Target | None = None) -> None:
        self._node, self._made = node.maker(x), dict[Expression, Fixed]()
        self._bits = 16 if target and target.dtype == DType.INT8 else 22
        """How fine a function must be that is not the last step."""
        while isinstance(x, Layered):
            x = x.unrounded
        inner, then = peeled(x)
        if self._is_a_new_row(x):
            self.axes, self.fixed = self._of_rows(x, target)
        elif self._is_a_new_row(inner) and len(inner.axes) == 1 and inner.shape == x.shape:
            aim = _aim_before(then, target, 16 if then.gain.size > 1 else 1024)
            self.axes, rounded = self._of_rows(inner, aim)
            self._made[inner] = rounded + Fixed(error=aim.scale / 2 if aim else 0)
            self.fixed = self._fixed(x)
        else:
            values = [stored(self._node, part).value for part in self._sources(x, set())]
            self.axes = order_for(values, len(x.shape))
            if (
                x.base is x
                and _is_a_curve_of_int16(inner)
                and (aim := _aim_before(then, target, 2))
            ):
                self._made[inner] = self._before_factors(inner, aim)
            self.fixed = self._fixed(x, target)
        self.shape = tuple(x.shape[axis] for axis in self.axes)

    def emit(self, term: Term, like: Tensor) -> Value:
        y = self._node.tensor(self.shape, like)
        if term.tensor and term.tensor.dtype == y.dtype and term.tensor.size == y.size:
            fields = {"scale": y.scale, "zero_point": y.zero_point, "unsigned": y.unsigned}
            return Value(self._node.relabel(term.tensor, y.shape, **fields), self.axes)
        return Value(self._node.formula(term, y), self.axes)

    def leaf(self, whole: Whole, dtype: DType | None = None) -> Leaf:
        low, high = whole.term.bounds
        dtype = dtype or narrowest((min(low, whole.zero), max(high, whole.zero)))
        like = Tensor(name="", shape=(), dtype=dtype, scale=whole.unit, zero_point=whole.zero)
        return Leaf(self.emit(whole.term, like), whole.term.bounds, whole.error)

    def _is_a_new_row(self, x: Expression) -> TypeGuard[Rowwise]:
        return isinstance(x, Rowwise) and x not in self._node.scope.in_integers

    def _of_rows(self, x: Rowwise, target: Target | None) -> tuple[tuple[int, ...], Fixed]:
        """Also the order of its axes. A mask is added in the same formula, if that order allows."""
        node = self._node.maker(x.operand)
        if x.takes_masks and isinstance(x.operand, Pointwise):
            scores = Formulation(node, x.operand)
            whole = for_a_softmax(scores.fixed, rows.UNDERFLOW)
            if whole and scores.axes[-1:] == x.axes and whole.term.shape == scores.shape:
                return scores.axes, x.in_integers(whole, target)
        leaf = stored(node, x.operand, masks=x.takes_masks)
        tensor = self._node.stored(leaf.value, axes := rows_last(leaf.value, x.axes))
        others = tensor.shape[: len(axes) - len(x.axes)]
        return axes, x.in_integers(_whole(leaf, tensor, (*others, -1)).fixed.whole(), target)

    def _is_source(self, x: Expression) -> bool:
        is_made = x in self._node.scope.in_integers
        return not isinstance(x, Constant) and (is_made or not isinstance(x, Pointwise | Layered))

    def _sources(self, x: Expression, seen: set[Expression]) -> Iterator[Expression]:
        if x in seen:
            return
        seen.add(x)
        if self._is_source(x):
            yield x
            return
        for part in (x.unrounded,) if isinstance(x, Layered) else x.parts:
            yield from self._sources(part, seen)

    def _placed(self, array: NDArray) -> NDArray:
        if array.size == 1:
            return array.reshape(())
        return array.reshape((1,) * (len(self.axes) - array.ndim) + array.shape).transpose(
            self.axes
        )

    def _term(self, leaf: Leaf) -> Whole:
        return _whole(leaf, tensor := self._node.stored(leaf.value, self.axes), tensor.shape)

    def _fixed(self, x: Expression, target: Target | None = None) -> Fixed:
        if x not in self._made:
            self._made[x] = self._new(x, target)
        return self._made[x]

    def _new(self, x: Expression, target: Target | None) -> Fixed:
        if self._is_source(x):
            return self._term(stored(self._node, x)).fixed
        if isinstance(x, Constant):
            return Fixed.constant(self._placed(x.reals))
        if isinstance(x, Layered):
            return self._fixed(x.unrounded)
        assert isinstance(x, Pointwise)
        base = x.base
        if x.is_straight:
            return self._combined(x, target)
        is_tabled = isinstance(base, Leaf) and base.is_quantised
        if isinstance(base, Leaf) and is_tabled:
            term, table = self._term(base).term, evaluated(x, base.every_real())
            if x.is_truth:
                return truth(tabled_truth(term, table, base.dtype))
            if base.dtype == DType.INT8:
                return Fixed.tabled(term, table)
        elif isinstance(base, Leaf) and (table := level_beyond_int8(x, base)) is not None:
            fixed = Fixed.tabled(self._term(base).term.clip(*DType.INT8.limits), table)
            return truth(fixed.in_units(1).term) if x.is_truth else fixed
        if x.is_truth or not (_is_curved(x) or (is_tabled and target)):
            return self._combined(x, target)
        # For a tensor's own codes, it follows the float32 that onnxruntime gets, even at a pole.
        return self._curve(x, target or self._bits, np.float32 if is_tabled else np.float64)

    def _before_factors(self, x: Expression, aim: Target) -> Fixed:
        """Arithmetic, as in a hard swish, takes fewer passes than the many lines that it needs."""
        lines = self._curve(x, aim, np.float32)
        if len(lines.parts) > 2 and not _is_curved(x):
            with contextlib.suppress(InexactError):
                if (plain := self._fixed(x)).error <= lines.error:
                    return plain.as_one_part()
        return lines.as_one_part()

    def _curve(self, x: Expression, aim: Target | int, dtype: type[np.floating]) -> Fixed:
        whole = self._fixed(x.base).whole()
        return curve(lambda at: evaluated(x, at.astype(dtype)).astype(np.float64), whole, aim)

    def _combined(self, x: Pointwise, target: Target | None) -> Fixed:
        if x.function in COMPARISONS and (ranks := self._ranks(x.operands)):
            return truth(getattr(ranks[0], x.function)(ranks[1]))
        match x.function, *x.operands:
            case "divide", a, b if not isinstance(b, Constant):
                with contextlib.suppress(InexactError):
                    if not _may_be_0(b) and (inverse := self._fixed(1 / b)).reach < _LARGE:
                        return self._fixed(a) * inverse
                return self._divisor(b).into(self._fixed(a).whole(), target)
            case "multiply", a, b if target and (
                quotient := _as_quotient(a, b) or _as_quotient(b, a)
            ):
                return self._divisor(quotient[1]).into(self._fixed(quotient[0]).whole(), target)
        operands = [self._fixed(operand) for operand in x.operands]
        match x.function, *operands:
            case "multiply", a, b if target and a is not b and a.parts and b.parts:
                return product(a.whole(), b.whole(), target)
            case function, *_ if function in _ARITHMETIC:
                return _ARITHMETIC[function](*operands)
            case "divide", a, b if b.offset.all():
                return a.scaled(1 / b.offset)
            case function, a, b if function in COMPARISONS:
                return truth(compared(function, a - b))
            case "where", condition, a, b:
                return condition * a + (Fixed.constant(np.ones(())) - condition) * b
            case "logical_not", a:
                return truth(a.in_units(1).term ^ 1)
            case function, a, b if function in LOGIC:
                p, q = a.in_units(1).term, b.in_units(1).term
                return truth(p & q if function == "logical_and" else p | q)
        raise InexactError

    def _divisor(self, x: Expression) -> Divisor:
        base = x.base
        if (
            not self._is_source(x)
            and isinstance(base, Leaf)
            and base.is_quantised
            and base.dtype == DType.INT8
        ):
            reals = evaluated(x, base.every_real()).astype(np.float64)
            return Divisor.tabled(self._term(base).term, reals, DType.INT8.limits[0])
        if not self._is_source(x) and isinstance(x, Pointwise) and x.function == "sqrt":
            return Divisor.root_of(self._fixed(x.operands[0]).whole())
        return Divisor.of(self._fixed(x).whole())

    def _ranks(self, operands: Sequence[Expression]) -> list[Term] | None:
        """Numbers that compare just as the float32 do, for constants and functions of 8 bits."""
        reals, codes = [], []
        for x in operands:
            if isinstance(x, Constant):
                reals.append(self._placed(x.reals).astype(np.float32))
                codes.append(None)
            elif isinstance(base := x.base, Leaf) and base.is_quantised and base.dtype.nbytes == 1:
                reals.append(evaluated(x, base.every_real()))
                codes.append(self._term(base).term)
            else:
                return None
        levels = np.unique(np.concatenate([each.ravel() for each in reals]))
        if np.isnan(levels).any():
            raise InexactError
        ranks = (np.searchsorted(levels, each) for each in reals)
        return [
            Term.constant(rank) if term is None else term.lookup(rank, -128)
            for rank, term in zip(ranks, codes, strict=True)
        ]


def _aim_before(then: Affine, target: Target | None, finer: int) -> Target | None:
    """For a function that factors follow: steps that come out so many times finer than those."""
    if not target or not 0 < (gain := float(np.abs(then.gain).max())) < math.inf:
        return None
    scale, dtype = target.scale / gain / finer, DType.INT32
    return Target(dtype=dtype, scale=scale, zero_point=0, unsigned=False, clamp=dtype.limits)


def stored(node: OnnxNode, x: Expression, *, masks: bool = False) -> Leaf:
    """As a tensor of the narrowest integers that lose next to nothing.

    With ``masks``, values that are far below all others may come closer to them.
    """
    scope, node = node.scope, node.maker(x)
    if isinstance(x, Leaf) and x.dtype != DType.FLOAT32:
        return x
    if x in scope.in_integers and not (masks and scope.in_integers[x].error > 2**-16):
        return scope.in_integers[x]
    if isinstance(x, Leaf) or x in scope.in_floats:
        raise InexactError
    scope.in_integers.pop(x, None)
    if isinstance(x, Moved) and masks and len(x.operands) == 1:
        leaf = stored(node, x.operands[0], masks=True)
        return moved_leaves([leaf], x.move([leaf.value]))
    if isinstance(x, Moved):
        leaves = alike(node, x.operands)
        leaf = moved_leaves(leaves, x.move([leaf.value for leaf in leaves]))
    elif isinstance(x, Constant) and (leaf := _quantised_constant(node, x)):
        pass
    else:
        formulation = Formulation(node, x)
        if masks and (whole := for_a_softmax(formulation.fixed, rows.UNDERFLOW)):
            return formulation.leaf(whole)
        if x.is_truth:
            leaf = formulation.leaf(formulation.fixed.in_units(1), DType.BOOL)
        else:
            leaf = formulation.leaf(formulation.fixed.whole())
    scope.in_integers[x] = leaf
    return leaf


def alike(node: OnnxNode, operands: Sequence[Expression]) -> list[Leaf]:
    """As tensors of one type, scale and zero point."""
    if len(operands) == 1:
        return [stored(node, operands[0])]
    formulations = [Formulation(node, x) for x in operands]
    unit = common_unit(tuple(each.fixed for each in formulations))
    wholes = [each.fixed.in_units(unit) for each in formulations]
    ends = [end for whole in wholes for end in whole.term.bounds]
    dtype = narrowest((min(ends), max(ends)))
    return [each.leaf(whole, dtype) for each, whole in zip(formulations, wholes, strict=True)]


def moved_leaves(leaves: Sequence[Leaf], value: Value) -> Leaf:
    """What is known of a tensor that has only their values."""
    ends = [end for leaf in leaves for end in leaf.bounds or ()]
    bounds = (min(ends), max(ends)) if len(ends) == 2 * len(leaves) else None
    return Leaf(value, bounds, max(leaf.error for leaf in leaves))


def rows_last(x: Value, axes: Sequence[int]) -> tuple[int, ...]:
    """The order nearest to the value's own that ends with those axes."""
    return tuple(sorted(x.axes, key=lambda axis: axis in axes))


def _quantised_constant(node: OnnxNode, x: Constant) -> Leaf | None:
    """The model's own integers, if they have one scale and fit in 16 bits."""
    if x.is_truth:
        return Leaf(node.holding(x.values))
    if x.scales is None or x.scales.size > 1:
        return None
    low, high = min(int(x.values.min()), 0), max(int(x.values.max()), 0)
    dtype = next((t for t in (DType.INT8, DType.INT16) if high - low < 256**t.nbytes), None)
    if dtype is None:
        return None
    zero = dtype.limits[0] - low
    data = np.asarray(x.values + zero).astype(dtype)
    return Leaf(node.holding(data, scale=x.scales.item(), zero_point=zero))


def _whole(leaf: Leaf, tensor: Tensor, shape: Sequence[int]) -> Whole:
    term = Term.of(tensor, lambda array: array.reshape(shape))
    if leaf.bounds and not tensor.is_constant:
        term = bounded(term, *leaf.bounds)
    return Whole(term, tensor.scale, tensor.zero_point, leaf.error)


def level_beyond_int8(x: Expression, base: Leaf, target: Target | None = None) -> NDArray | None:
    """Its table, if it is a function of plain integers that only a few change, as a mask is.

    With a target, the table has its codes.
    """

    def at(inputs: NDArray) -> NDArray:
        return target.codes(evaluated(x, inputs)) if target else evaluated(x, inputs)

    tensor = base.value.tensor
    if base.dtype not in (DType.INT32, DType.INT64) or base.bounds or tensor.scale != 1:
        return None
    table, far = at(np.arange(-128, 128, dtype=np.float32)), np.arange(128, 1 << 16)
    far = np.append(far, np.geomspace(1 << 16, 1 << 31, 1 << 12)).astype(np.float32).round()
    is_level = (at(-far) == table[0]).all() and (at(far) == table[-1]).all()
    return table if is_level and not tensor.zero_point else None


def _as_quotient(a: Expression, b: Expression) -> tuple[Expression, Expression] | None:
    """Their product as a dividend and a divisor, if the second is a reciprocal with a pole."""
    match b:
        case Pointwise(function="divide", operands=(Constant() as c, divisor)) if _may_be_0(
            divisor
        ):
            return a * c, divisor
    return None


def _may_be_0(x: Expression) -> bool:
    """Whether it is a straight function or a root. Others' reciprocals are taken as curves."""
    return x.is_straight or (isinstance(x, Pointwise) and x.function == "sqrt")


def _is_a_curve_of_int16(x: Expression) -> bool:
    is_int16 = isinstance(base := x.base, Leaf) and base.is_quantised and base.dtype == DType.INT16
    return is_int16 and not (x.is_straight or x.is_truth)


def _is_curved(x: Expression) -> bool:
    """Whether arithmetic alone cannot make it from its base."""
    if not isinstance(x, Pointwise) or x.is_straight:
        return False
    is_plain = x.function in (*_ARITHMETIC, *COMPARISONS, *LOGIC, "where")
    is_plain |= x.function == "divide" and isinstance(x.operands[1], Constant)
    return not is_plain or any(map(_is_curved, x.operands))
