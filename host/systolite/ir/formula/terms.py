"""Terms, which build a formula out of Python's own operators."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..fixed_point import INT32_MAX, INT32_MIN, Integers
from ..tensors import DType, Tensor
from ..views import Strides, Take, View
from .steps import KNOTS, LOOKUP_ENTRIES, Primitive, Rounding, Step, evaluate

Operand: TypeAlias = "Term | int | np.integer | NDArray[np.integer]"
Bounds = tuple[int, int]
_ANY_WORD = (INT32_MIN, INT32_MAX)


@dataclass(frozen=True, eq=False, repr=False)
class Term:
    """An array of int32 that a formula computes. Numbers and numpy's arrays mix with terms.

    ``+``, ``-`` and ``<<`` wrap, ``*`` saturates, and ``>>`` rounds down. One pass of the vector
    unit can do one of each of these, in this order, so a formula is quickest if it follows that:

    1. ``<<`` by a number
    2. ``+ - << & | ^``, ``minimum``, ``maximum``, ``less``, ``equal`` or ``leading_zeros``
    3. ``lookup`` or ``interpolate``
    4. ``* >>``, ``scaled``, ``rescaled`` or ``squared``
    5. ``+``
    6. ``clip``
    7. ``sum`` or ``max``
    """

    step: Step
    operands: tuple["Term", ...]
    shape: tuple[int, ...]
    bounds: Bounds
    """No value lies outside these, whatever the inputs. Small values are stored in few bytes."""
    tensor: Tensor | None = None
    """Of an input."""

    __array_ufunc__ = None  # With an array on its left, the term's own operator is used.

    @classmethod
    def of(cls, tensor: Tensor, take: Take = lambda x: x) -> "Term":
        """A tensor's integers, zero point and all. ``take`` may slice, reshape or transpose it."""
        return cls.viewing(View(tensor, Strides.taken(tensor.shape, take)))

    @classmethod
    def centred(cls, tensor: Tensor, take: Take = lambda x: x) -> "Term":
        """The same, less the zero point."""
        return cls.of(tensor, take) - tensor.zero_point

    @classmethod
    def viewing(cls, view: View) -> "Term":
        tensor, step = view.tensor, Step(Primitive.INPUT, strides=view.strides)
        low, high = (0, 1) if tensor.dtype is DType.BOOL else tensor.dtype.limits
        if tensor.data is not None:
            values = evaluate([step], [tensor.data])
            low, high = int(values.min()), int(values.max())
            if low == high and values.size == 1:
                return dataclasses.replace(cls.constant(low), shape=view.shape)
        return cls(step, (), view.shape, _wrapped(low, high), tensor)

    @classmethod
    def constant(cls, value: Operand) -> "Term":
        if isinstance(value, Term):
            return value
        array = np.asarray(value)
        low, high = int(array.min()), int(array.max())
        if array.dtype.kind not in "biu" or low < INT32_MIN or high > INT32_MAX:
            raise ValueError(f"a formula cannot hold {array.dtype} from {low} to {high}")
        if low == high:
            return cls(Step(Primitive.CONSTANT, number=low), (), array.shape, (low, high))
        dtype = narrowest((low, high))
        data = np.ascontiguousarray(array, dtype)
        return cls.of(Tensor(name="constant", shape=array.shape, dtype=dtype, data=data))

    @property
    def value(self) -> int | None:
        """The one number that it has everywhere, if it is a constant."""
        return self.step.number if self.step.primitive is Primitive.CONSTANT else None

    @property
    def values(self) -> Integers:
        """Those of a term that is computed from constants alone."""
        steps, tensors = flattened(self)
        return evaluate(steps, [tensor.data for tensor in tensors if tensor.data is not None])

    def __add__(self, other: Operand) -> "Term":
        return self._unless(0, other) or apply(Step(Primitive.ADD), self, other)

    def __sub__(self, other: Operand) -> "Term":
        if isinstance(other, int | np.integer) and other > INT32_MIN:
            return self + -int(other)
        return apply(Step(Primitive.SUBTRACT), self, other)

    def __rsub__(self, other: Operand) -> "Term":
        if self.step.primitive in (Primitive.LESS, Primitive.EQUAL):  # So it takes the same pass.
            return self * -1 + other
        return apply(Step(Primitive.SUBTRACT), other, self)

    def __neg__(self) -> "Term":
        return 0 - self

    def __mul__(self, other: Operand) -> "Term":
        return self._unless(1, other) or self.scaled(other, 0)

    def __lshift__(self, bits: Operand) -> "Term":
        return self._unless(0, bits) or apply(Step(Primitive.SHIFT_LEFT), self, bits)

    def __rlshift__(self, other: Operand) -> "Term":
        return Term.constant(other) << self

    def __rshift__(self, bits: Operand) -> "Term":
        return self.shifted(bits, Rounding.DOWN)

    def __and__(self, other: Operand) -> "Term":
        return apply(Step(Primitive.AND), self, other)

    def __or__(self, other: Operand) -> "Term":
        return apply(Step(Primitive.OR), self, other)

    def __xor__(self, other: Operand) -> "Term":
        return apply(Step(Primitive.XOR), self, other)

    def __invert__(self) -> "Term":
        return -1 - self

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__

    def __abs__(self) -> "Term":
        return self.maximum(-self)

    def minimum(self, other: Operand) -> "Term":
        return apply(Step(Primitive.MINIMUM), self, other)

    def maximum(self, other: Operand) -> "Term":
        return apply(Step(Primitive.MAXIMUM), self, other)

    def clip(self, low: int, high: int) -> "Term":
        raised = self.maximum(low) if self.bounds[0] < low else self
        return raised.minimum(high) if raised.bounds[1] > high else raised

    def less(self, other: Operand) -> "Term":
        return apply(Step(Primitive.LESS), self, other)

    def equal(self, other: Operand) -> "Term":
        return apply(Step(Primitive.EQUAL), self, other)

    def leading_zeros(self) -> "Term":
        return apply(Step(Primitive.LEADING_ZEROS), self)

    def scaled(
        self,
        factor: Operand,
        bits: Operand,
        rounding: Rounding = Rounding.TIES_UP,
        *,
        first: int = 0,
    ) -> "Term":
        """``self * factor / 2**(first + bits)``, from the exact product, and saturating.

        The ``first`` bits, 31 at most, are rounded off before the others, and with ties up.
        """
        if not 0 <= first <= 31:
            raise ValueError(f"a formula cannot round off {first} bits first")
        return apply(Step(Primitive.SCALE, number=first, rounding=rounding), self, factor, bits)

    def shifted(self, bits: Operand, rounding: Rounding = Rounding.TIES_AWAY) -> "Term":
        """``self / 2**bits``."""
        if self.step.primitive is Primitive.SCALE and self.bounds != _ANY_WORD:
            a, b, before = self.operands
            if before.value == 0 and isinstance(bits, int) and bits <= 32:  # One step does both.
                return a.scaled(b, bits, rounding, first=self.step.number)
        return self._unless(0, bits) or self.scaled(1, bits, rounding)

    def squared(self, bits: Operand = 0, rounding: Rounding = Rounding.TIES_UP) -> "Term":
        return self.scaled(self, bits, rounding)

    def rescaled(self, multiplier: Operand, exponent: ArrayLike, *, left: int = 0) -> "Term":
        """``fixed_point.rescale`` of ``self << left``: TensorFlow Lite's two roundings."""
        up, down = np.maximum(exponent, 0) + left, np.maximum(np.negative(exponent), 0)
        most = int(up.max())
        if most == up.min() <= 31 and _wrapped(*(n << most for n in self.bounds)) != _ANY_WORD:
            return self.scaled(multiplier, down, Rounding.TIES_AWAY, first=31 - most)
        return (self << up).scaled(multiplier, down, Rounding.TIES_AWAY, first=31)

    def lookup(self, table: ArrayLike, first: int = 0) -> "Term":
        """``table[self - first]``, for up to 256 entries. Each value must have its entry."""
        entries = np.asarray(table, np.int64)
        entries = np.pad(entries, (0, LOOKUP_ENTRIES - len(entries)), mode="edge")
        rolled = np.roll(entries, first).astype(np.int32)
        return apply(Step(Primitive.LOOKUP, table=tuple(rolled.tolist())), self)

    def interpolate(self, knots: ArrayLike, bits: int) -> "Term":
        """The broken line through 513 int16 knots that lie ``2**bits`` apart, times ``2**bits``.

        The middle knot is at 0, and values must lie from the first knot to below the last.
        """
        table = np.asarray(knots, np.int64)
        if (
            table.shape != (KNOTS,)
            or (table != table.astype(np.int16)).any()
            or bits not in range(16)
        ):
            raise ValueError(f"a formula interpolates between {KNOTS} int16, by up to 15 bits")
        return apply(Step(Primitive.INTERPOLATE, number=bits, table=tuple(table.tolist())), self)

    def sum(self) -> "Term":
        """Along the last axis, which keeps a length of 1."""
        return apply(Step(Primitive.SUM), self)

    def max(self) -> "Term":
        return apply(Step(Primitive.LARGEST), self)

    def min(self) -> "Term":
        return ~(~self).max()

    def _unless(self, idle: int, other: Operand) -> "Term | None":
        """This same term, if ``other`` is the number that would leave it as it is."""
        is_number = not isinstance(other, Term) and np.ndim(other) == 0
        return self if is_number and other == idle else None


def select(condition: Term, chosen: Operand, otherwise: Operand) -> Term:
    """``chosen`` where the condition is 1, and ``otherwise`` where it is 0."""
    return (Term.constant(chosen) - otherwise) * condition + otherwise


def narrowest(bounds: Bounds) -> DType:
    """The smallest signed type that holds such values."""
    return next(
        dtype
        for dtype in (DType.INT8, DType.INT16, DType.INT32)
        if dtype.limits[0] <= bounds[0] and bounds[1] <= dtype.limits[1]
    )


def apply(step: Step, *operands: Operand) -> Term:
    """The term for a primitive. One of constants alone is computed at once."""
    terms = tuple(map(Term.constant, operands))
    shape = np.broadcast_shapes(*(term.shape for term in terms))
    if step.primitive.reduces:
        if math.prod(shape[-1:]) == 1:
            return terms[0]
        shape = (*shape[:-1], 1)
    term = Term(dataclasses.replace(step, operands=()), terms, shape, _bounds(step, terms))
    if all(each.value is not None or (each.tensor and each.tensor.is_constant) for each in terms):
        return Term.constant(np.broadcast_to(term.values, shape))
    return term


def in_order(result: Term) -> Iterator[Term]:
    """The result and each term that it needs, once, and after its operands."""
    seen: set[Term] = set()
    stack = [(result, iter(result.operands))]
    while stack:
        term, waiting = stack[-1]
        if (operand := next(waiting, None)) is None:
            stack.pop()
            yield term
        elif operand not in seen:
            seen.add(operand)
            stack.append((operand, iter(operand.operands)))


def flattened(result: Term) -> tuple[tuple[Step, ...], tuple[Tensor, ...]]:
    """The steps that compute a term, and the tensors that they read. Equal steps become one."""
    tensors: dict[Tensor, int] = {}
    steps: dict[Step, int] = {}
    places: dict[Term, int] = {}
    for term in in_order(result):
        step = dataclasses.replace(term.step, operands=tuple(places[x] for x in term.operands))
        if term.tensor:
            step = dataclasses.replace(step, number=tensors.setdefault(term.tensor, len(tensors)))
        elif term.value is not None:
            step = dataclasses.replace(step, strides=Strides(term.shape, (0,) * len(term.shape)))
        places[term] = steps.setdefault(step, len(steps))
    return tuple(steps), tuple(tensors)


def rebuilt(steps: Sequence[Step], inputs: Sequence[Tensor]) -> Term:
    """The reverse of :func:`flattened`."""
    terms: list[Term] = []
    for step in steps:
        if step.strides is None:
            terms.append(apply(step, *(terms[place] for place in step.operands)))
        elif step.primitive is Primitive.INPUT:
            terms.append(Term.viewing(View(inputs[step.number], step.strides)))
        else:
            terms.append(Term.constant(np.broadcast_to(step.number, step.strides.shape)))
    return terms[-1]


def _wrapped(low: int, high: int) -> Bounds:
    return (low, high) if low >= INT32_MIN and high <= INT32_MAX else _ANY_WORD


def _bounds(step: Step, terms: Sequence[Term]) -> Bounds:
    (low, high), (other_low, other_high) = terms[0].bounds, terms[-1].bounds
    match step.primitive:
        case Primitive.ADD:
            return _wrapped(low + other_low, high + other_high)
        case Primitive.SUBTRACT:
            return _wrapped(low - other_high, high - other_low)
        case Primitive.SHIFT_LEFT if other_low >= 0 and other_high <= 31:
            corners = [n << bits for n in (low, high) for bits in (other_low, other_high)]
            return _wrapped(min(corners), max(corners))
        case Primitive.MINIMUM:
            return min(low, other_low), min(high, other_high)
        case Primitive.MAXIMUM:
            return max(low, other_low), max(high, other_high)
        case Primitive.AND if max(low, other_low) >= 0:
            return 0, min(term.bounds[1] for term in terms if term.bounds[0] >= 0)
        case Primitive.AND | Primitive.OR | Primitive.XOR:
            reach = 1 << max(high, other_high, ~low, ~other_low).bit_length()
            return -reach * (min(low, other_low) < 0), reach - 1
        case Primitive.LESS | Primitive.EQUAL:
            return 0, 1
        case Primitive.LEADING_ZEROS:
            return 0, 32
        case Primitive.SCALE:
            products = [a * b for a in (low, high) for b in terms[1].bounds]
            most = 63 - step.number
            shifts = (other_low, other_high) if other_low >= 0 and other_high <= most else (0, most)
            least = min(min(products) >> step.number + bits for bits in shifts)
            largest = max(-(-max(products) >> step.number + bits) for bits in shifts)
            return _wrapped(max(least, 0) if terms[0] is terms[1] else least, largest)
        case Primitive.LOOKUP:
            return min(step.table), max(step.table)
        case Primitive.INTERPOLATE:
            return min(step.table) << step.number, max(step.table) << step.number
        case Primitive.SUM:
            return _wrapped(low * terms[0].shape[-1], high * terms[0].shape[-1])
        case Primitive.LARGEST:
            return low, high
        case _:
            return _ANY_WORD
