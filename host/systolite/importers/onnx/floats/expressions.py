"""Floats and truth values that are not computed yet. Shapes and axes are the model's own."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import UnionType
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from systolite.ir.tensors import DType

from ..values import Target, Value
from .fixed import Fixed, Reals, Whole

Argument: TypeAlias = "Expression | float | NDArray"

COMPARISONS = ("less", "equal")
LOGIC = ("logical_and", "logical_or", "logical_not")
_KEEP_LINES = ("add", "subtract", "maximum", "minimum", "absolute")
_BEYOND_NUMPY: dict[str, Callable[..., NDArray]] = {
    "erf": lambda x: np.vectorize(math.erf, otypes=[x.dtype])(x),
}


class Expression:
    """Python's arithmetic, ``<`` and ``>`` make larger ones, also with numbers and arrays."""

    __array_ufunc__ = None  # With an array on its left, the expression's own operator is used.

    @property
    def shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    @property
    def parts(self) -> tuple["Expression", ...]:
        """Those that it is made from."""
        return ()

    @property
    def base(self) -> "Expression":
        """The one thing that it is a function of, place by place. That may be itself."""
        return self

    @property
    def is_truth(self) -> bool:
        return False

    @property
    def is_straight(self) -> bool:
        """Whether it takes only sums, constant factors and choices of the larger from its base."""
        return True

    def __add__(self, other: Argument) -> "Expression":
        return apply("add", self, other)

    def __sub__(self, other: Argument) -> "Expression":
        return apply("subtract", self, other)

    def __rsub__(self, other: Argument) -> "Expression":
        return apply("subtract", other, self)

    def __mul__(self, other: Argument) -> "Expression":
        return apply("multiply", self, other)

    def __truediv__(self, other: Argument) -> "Expression":
        return apply("divide", self, other)

    def __rtruediv__(self, other: Argument) -> "Expression":
        return apply("divide", other, self)

    def __neg__(self) -> "Expression":
        return self * -1

    def __abs__(self) -> "Expression":
        return apply("absolute", self)

    def __lt__(self, other: Argument) -> "Expression":
        return apply("less", self, other)

    def __gt__(self, other: Argument) -> "Expression":
        return apply("less", other, self)

    __radd__, __rmul__ = __add__, __mul__

    def maximum(self, other: Argument) -> "Expression":
        return apply("maximum", self, other)

    def minimum(self, other: Argument) -> "Expression":
        return apply("minimum", self, other)

    def clip(self, low: Argument, high: Argument) -> "Expression":
        return self.maximum(low).minimum(high)


@dataclass(frozen=True, eq=False)
class Constant(Expression):
    values: NDArray
    """If there are scales: the model's integers, less their zero point."""
    scales: Reals | None = None
    """They broadcast against the values."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def is_truth(self) -> bool:
        return self.values.dtype == bool

    @property
    def reals(self) -> Reals:
        return np.asarray(self.values * (1.0 if self.scales is None else self.scales), np.float64)


@dataclass(frozen=True, eq=False)
class Leaf(Expression):
    """What a tensor stands for by its scale and zero point. It may also be float32, or bool."""

    value: Value
    bounds: tuple[int, int] | None = None
    """Of its integers, if they are known not to fill their type."""
    error: float = 0
    """The most by which it differs from the model's real values."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def dtype(self) -> DType:
        return self.value.tensor.dtype

    @property
    def is_truth(self) -> bool:
        return self.dtype == DType.BOOL

    @property
    def is_quantised(self) -> bool:
        """Whether it is exact in 8 or 16 bits, so that the array can take it."""
        return self.dtype in (DType.INT8, DType.INT16) and not self.error

    def every_real(self) -> NDArray[np.float32]:
        """What each code stands for, in the order of a table."""
        tensor = self.value.tensor
        return (self.dtype.codes() - tensor.zero_point).astype(np.float32) * np.float32(
            tensor.scale
        )


@dataclass(frozen=True, eq=False)
class Pointwise(Expression):
    """A function, by numpy's name, of operands that broadcast."""

    function: str
    operands: tuple[Expression, ...]

    @property
    def parts(self) -> tuple[Expression, ...]:
        return self.operands

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:  # pyright: ignore[reportIncompatibleMethodOverride]
        return np.broadcast_shapes(*(x.shape for x in self.operands))

    @functools.cached_property
    def base(self) -> Expression:  # pyright: ignore[reportIncompatibleMethodOverride]
        first, *others = (x.base for x in self.operands if number(x) is None)
        return first if all(is_same(first, other) for other in others) else self

    @property
    def is_truth(self) -> bool:
        if self.function == "where":
            return self.operands[1].is_truth
        return self.function in (*COMPARISONS, *LOGIC)

    @functools.cached_property
    def is_straight(self) -> bool:  # pyright: ignore[reportIncompatibleMethodOverride]
        factors = {"multiply": self.operands, "divide": self.operands[1:]}.get(self.function, ())
        keeps_lines = self.function in _KEEP_LINES or any(isinstance(x, Constant) for x in factors)
        return self.base is self or (keeps_lines and all(x.is_straight for x in self.operands))


@dataclass(frozen=True, eq=False)
class Rowwise(Expression):
    """A function of all the values along ``axes``, such as a softmax or a sum."""

    operand: Expression
    axes: tuple[int, ...]
    in_integers: Callable[[Whole, Target | None], Fixed]
    """Takes a row on each line. Given a target, it may round to that and saturate."""
    in_floats: Callable[[Value], Expression]
    """The same on the host. Those axes are stored last."""
    reduces: bool = False
    """The result has a length of 1 along them."""
    takes_masks: bool = False
    """A value far below the row's largest has no effect, however far."""

    @property
    def parts(self) -> tuple[Expression, ...]:
        return (self.operand,)

    @property
    def shape(self) -> tuple[int, ...]:
        lengths = enumerate(self.operand.shape)
        return tuple(1 if self.reduces and axis in self.axes else n for axis, n in lengths)


@dataclass(frozen=True, eq=False)
class Moved(Expression):
    """Values of its operands in other places, so that it makes no odds when they are rounded."""

    operands: tuple[Expression, ...]
    move: Callable[[Sequence[Value]], Value]
    """Takes them in any one type and scale."""
    lengths: tuple[int, ...]

    @property
    def parts(self) -> tuple[Expression, ...]:
        return self.operands

    @property
    def shape(self) -> tuple[int, ...]:
        return self.lengths


@dataclass(frozen=True, eq=False)
class Affine:
    """``gain * x + offset``, with one of each for all channels or for each."""

    gain: Reals
    offset: Reals


@dataclass(frozen=True, eq=False)
class Layered(Expression):
    """The result of one of the array's layers, which can round it at no further cost."""

    lengths: tuple[int, ...]
    rounded: Callable[[Target, Affine], Value | None]
    """Emits that layer, unless it cannot give such a result."""
    spelt_out: Callable[[], Expression]
    """The same values, unrounded."""
    channel_axis: int | None = None
    """If it has none, the affine function that it is given does nothing."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.lengths

    @functools.cached_property
    def unrounded(self) -> Expression:
        return self.spelt_out()


def expression(x: Argument) -> Expression:
    return x if isinstance(x, Expression) else Constant(np.asarray(x))


def number(x: Expression) -> float | None:
    """Its value, if it is a constant with only one."""
    return x.reals.item() if isinstance(x, Constant) and x.values.size == 1 else None


def peeled(x: Expression) -> tuple[Expression, Affine]:
    """What lies before the constant factors and offsets at its end, and those."""
    gain, offset = np.ones(()), np.zeros(())
    while isinstance(x, Pointwise):
        match x.function, *x.operands:
            case ("add", inner, Constant() as c) | ("add", Constant() as c, inner):
                offset = offset + gain * c.reals
            case "subtract", inner, Constant() as c:
                offset = offset - gain * c.reals
            case "subtract", Constant() as c, inner:
                gain, offset = -gain, offset + gain * c.reals
            case ("multiply", inner, Constant() as c) | ("multiply", Constant() as c, inner):
                gain = gain * c.reals
            case "divide", inner, Constant() as c:
                gain = gain / c.reals
            case _:
                break
        x = inner
    return x, Affine(np.asarray(gain), np.asarray(offset))


def within(x: Expression, kinds: UnionType) -> Iterator[Expression]:
    """It and its parts, once each, looking inside only those of some kinds."""
    seen, waiting = {x}, [x]
    while waiting:
        yield (part := waiting.pop())
        new = [each for each in part.parts if each not in seen] if isinstance(part, kinds) else []
        seen.update(new)
        waiting += new


def is_same(a: Expression, b: Expression) -> bool:
    if isinstance(a, Leaf) and isinstance(b, Leaf):
        return (a.value.tensor, a.value.axes) == (b.value.tensor, b.value.axes)
    return a is b


def apply(function: str, *arguments: Argument) -> Expression:
    """A function of constants alone is computed at once."""
    operands = tuple(map(expression, arguments))
    constants = [x for x in operands if isinstance(x, Constant)]
    if len(constants) == len(operands):
        values = (x.values if x.is_truth else x.reals.astype(np.float32) for x in constants)
        return Constant(np.asarray(_numpy(function)(*values)))
    if function == "where" and isinstance(condition := operands[0], Constant):
        taken = operands[1] if condition.values.all() else operands[2]
        is_uniform = condition.values.all() or not condition.values.any()
        if is_uniform and taken.shape == np.broadcast_shapes(*(x.shape for x in operands)):
            return taken
    made = Pointwise(function, operands)
    _ = made.shape, made.is_straight  # Found now, these never recurse down a long chain.
    return made


def where(condition: Argument, chosen: Argument, otherwise: Argument) -> Expression:
    return apply("where", condition, chosen, otherwise)


def evaluated(x: Expression, values: NDArray) -> NDArray:
    """What ``x`` is where its base has those values, computed in their type."""

    @functools.cache
    def result(part: Expression) -> NDArray:
        if is_same(part, x.base):
            return values
        if isinstance(part, Pointwise):
            return _numpy(part.function)(*map(result, part.operands))
        return np.asarray(number(part), values.dtype)

    return result(x)


def _numpy(function: str) -> Callable[..., NDArray]:
    return _BEYOND_NUMPY.get(function) or getattr(np, function)
