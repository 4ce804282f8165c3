"""Keeps a norm's variance exact where a few rows hold huge values, as a transformer's do.

Variances span more than 16 bits there, so an ordinary row's would round to 0. That coarse variance
is right for the huge rows, though. Each row is scaled by it, and the rows are then all alike::

    f = 1 / √(mean(x²) + ε + usual)        1 / √(mean(x²) + ε) = f / √(mean((f x)²) + ε f²)
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from .net import Net, Op, Value
from .plain import add, multiply, number, reshape
from .running import Values

_WIDEST = 2000
"""A square may be this many times the usual mean before 16 bits bend that mean."""


@dataclass
class _Norm:
    """A root of ``gain * mean(x²) + epsilon``, and what the samples show of it."""

    square: Op
    mean: Op
    between: list[Op]
    """The operators from the mean to the root."""
    gain: float
    epsilon: float
    largest_square: float = 0
    usual_mean: float = math.inf


class Squares:
    def __init__(self, net: Net) -> None:
        makers = net.makers()
        roots = (op for op in net.ops if op.kind in ("RSQRT", "SQRT"))
        self._norms = {op: norm for op in roots if (norm := _norm_of(op.inputs[0], makers))}
        self.leaders: dict[Op, Op] = {}
        """Operators that take another's bits. Alone in 8 they lose nothing, as the fine variance
        makes good the coarse one's errors, but they would push it out of its range."""

    def add(self, values: Values) -> None:
        for norm in self._norms.values():
            norm.largest_square = max(norm.largest_square, float(values[norm.square.y].max()))
            if (means := values[norm.mean.y][values[norm.mean.y] > 0]).size:
                norm.usual_mean = min(norm.usual_mean, float(np.median(means)))

    def refined(self, root: Op) -> Iterator[Op]:
        """The operators that take the place of one, if any must."""
        norm = self._norms.get(root)
        if not norm or norm.largest_square <= _WIDEST * norm.usual_mean:
            return
        [rough], y, x, axes = root.inputs, root.y, norm.square.inputs[0], norm.mean.inputs[1]
        reduced = np.ravel(np.asarray(axes.data)) % len(x.shape)
        kept = [1 if axis in reduced else length for axis, length in enumerate(x.shape)]
        leader = add(rough, number(y, norm.gain * norm.usual_mean), coarse := y.like("coarse"))
        first_root = Op("RSQRT", [coarse], [factor := y.like("factor")])
        self.leaders |= dict.fromkeys([norm.square, norm.mean, *norm.between, first_root], leader)
        yield from (leader, first_root)
        yield reshape(factor, factors := y.like("factors", kept))
        yield multiply(x, factors, scaled := y.like("scaled", x.shape))
        yield multiply(scaled, scaled, squares := y.like("squares", x.shape))
        mean = y.like("mean", norm.mean.y.shape)
        yield Op("MEAN", [squares, axes], [mean], norm.mean.options)
        yield reshape(mean, variance := y.like("variance"))
        if norm.gain != 1:
            yield multiply(variance, number(y, norm.gain), variance := y.like("total"))
        yield multiply(factor, factor, inverse := y.like("inverse"))
        yield multiply(inverse, number(y, norm.epsilon), epsilon := y.like("epsilon"))
        yield add(variance, epsilon, safe := y.like("safe"))
        yield Op(root.kind, [safe], [fine := y.like("fine")])
        if root.kind == "SQRT":
            yield Op("SQRT", [coarse], [factor := y.like("size")])
        yield multiply(fine, factor, y)


def _norm_of(value: Value, makers: Mapping[Value, Op]) -> _Norm | None:
    """Walks back from a root's input, through reshapes and arithmetic with single numbers."""
    gain, epsilon, between = 1.0, 0.0, []
    while (op := makers.get(value)) and not op.activation:
        if op.kind == "MEAN":
            square = makers.get(op.inputs[0])
            if square and square.kind == "MUL" and square.inputs[0] is square.inputs[1]:
                return _Norm(square, op, between, gain, epsilon)
            break
        between.append(op)
        computed = [x for x in op.floats if x.data is None]
        numbers = [x.data.flat[0] for x in op.floats if x.data is not None and not np.ptp(x.data)]
        match op.kind, computed, numbers:
            case "RESHAPE", [value], []:
                pass
            case "ADD", [value], [term] if value.size == op.y.size:
                epsilon += gain * float(term)
            case "MUL", [value], [times] if value.size == op.y.size:
                gain *= float(times)
            case _:
                break
    return None
