"""One block's causal attention as layers, over a cache of keys and values in the core's memory.

The new keys and values are scattered into the cache, at their positions. The queries then meet its
first ``span`` places, and a mask hides those that lie after each query's own. So the same layers
serve every position below the span, and stale places do no harm.

The softmax's division comes last, as the product with the values leaves far fewer to divide.
"""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..importers.onnx.ends import needed
from ..ir import graph as ir
from ..ir.formula import Term, fixed
from ..ir.formula.steps import KNOTS
from ..ir.tensors import DType, Tensor
from ..ir.views import Piece

_ONE = 2**15 - 1
"""The share of a row's highest score, before the division."""
_REACH_BITS = 4
"""A score that is 2**4 below the highest has no share."""
_SCORE_BITS = 12
"""Those after the point, unless the scores could then overflow."""
_MASK = -(2**30)
_INVERSE_BITS = 44
"""A row's sum of shares has 15 bits or more, so its inverse has up to 29."""


@dataclass(frozen=True, kw_only=True)
class Attention:
    name: str
    keys: Tensor
    values: Tensor
    """The cache: context × heads × a head's size."""
    score_scale: float
    """From the product of a query's and a key's codes to their score."""
    gains: NDArray[np.floating]
    """From a value's code to the result's: one for all, or one for each channel."""

    @classmethod
    def cache(cls, name: str, context: int, heads: int, size: int) -> Tensor:
        zeros = np.broadcast_to(np.int16(0), (context, heads, size))
        return Tensor(name=name, shape=zeros.shape, dtype=DType.INT16, initial=zeros)

    def layers(
        self,
        before: list[ir.Layer],
        new: dict[str, Tensor],
        positions: Tensor,
        span: int,
        result: Tensor,
    ) -> list[ir.Layer]:
        """Those ``before``, and its own. They make ``new``: tokens × heads × a head's size."""
        made = _Layers(self.name)
        made.layers += needed(before, [new[role] for role in ("next_residual", "queries", "keys")])
        made.add(ir.Scatter, "key_cache", self.keys, self.keys, positions, new["keys"])
        # The queries that share a head of keys are the rows of one matrix.
        (tokens, heads, size), groups = new["queries"].shape, self.keys.shape[1]
        rows = tokens * heads // groups
        queries = made.heads_first("queries", made.reshaped(new["queries"], tokens, groups, -1))
        queries = made.reshaped(queries, groups, rows, size)

        reach = 2**30 * size * self.score_scale
        bits = max(min(_SCORE_BITS, 28 - math.frexp(reach)[1]), 5)
        scale = ir.Scale.of(self.score_scale * 2**bits, round_once=True)
        scores = made.tensor("scores", DType.INT32, groups, rows, span)
        keys = made.heads_first("keys", self.keys, span)
        made.add(ir.MatrixProduct, "scores", scores, queries, keys, scale=scale, transposed=True)

        shares = made.tensor("shares", DType.INT16, *scores.shape)
        made.formula("softmax", _shares(scores, positions, bits), shares)
        # The array makes the new values while the vector unit is busy with the softmax.
        made.layers += [layer for layer in before if layer not in made.layers]
        made.add(ir.Scatter, "value_cache", self.values, self.values, positions, new["values"])
        inverses = made.tensor("inverses", DType.INT32, groups, rows, 1)
        made.formula("softmax", _inverse(Term.of(shares).sum()), inverses)

        dropped = span.bit_length()
        sums = made.tensor("sums", DType.INT32, groups, rows, size)
        values, scale = made.heads_first("values", self.values, span), 2.0**-dropped
        made.add(
            ir.MatrixProduct,
            "sums",
            sums,
            shares,
            values,
            scale=ir.Scale.of(scale, round_once=True),
        )
        attended = made.tensor("attended", DType.INT16, groups, tokens, heads // groups * size)
        made.formula("attended", self._divided(sums, inverses, tokens, dropped), attended)
        made.add(ir.Reshape, "attended", result, made.heads_first("attended", attended))
        return made.layers

    def _divided(self, sums: Tensor, inverses: Tensor, tokens: int, dropped: int) -> Term:
        groups, _, size = sums.shape
        total, inverse = (
            Term.of(each, lambda x: x.reshape(groups, tokens, -1, x.shape[-1]))
            for each in (sums, inverses)
        )
        gains = self.gains.reshape(groups, 1, -1, size) if self.gains.size > 1 else self.gains
        bits = 30 - math.frexp(gains.max())[1]
        factors = np.rint(gains * 2.0**bits).astype(np.int64)
        mean = total.scaled(
            inverse, _INVERSE_BITS - dropped - 8
        )  # It keeps 8 bits after the point.
        return mean.scaled(factors, bits + 8).clip(*DType.INT16.limits)


def _shares(scores: Tensor, positions: Tensor, bits: int) -> Term:
    """``exp(score - the row's highest)``, by a broken line, and 0 after the query's position."""
    groups, _, span = scores.shape
    own = Term.of(positions, lambda x: x.reshape(-1, 1, 1))
    x = Term.of(scores, lambda x: x.reshape(groups, positions.size, -1, span))
    x = own.less(np.arange(span)) * _MASK + x
    half = 1 << bits + _REACH_BITS - 1
    knots = np.rint(_ONE * np.exp(np.linspace(-(2**_REACH_BITS), 0, KNOTS)))
    places = (x - (x.max() + 1 - half)).maximum(-half)
    between = bits + _REACH_BITS - 9
    return places.interpolate(knots, between).shifted(between)


def _inverse(total: Term) -> Term:
    spare = total.leading_zeros() - 1
    return fixed.reciprocal(total << spare).shifted(61 - _INVERSE_BITS - spare)


class _Layers:
    """Collects layers, each named after its step."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.layers: list[ir.Layer] = []

    def tensor(self, step: str, dtype: DType, *shape: int) -> Tensor:
        return Tensor(name=f"{self._name}.{step}", shape=shape, dtype=dtype)

    def add(
        self, kind: type[ir.Layer], step: str, output: Tensor, *inputs: Tensor, **fields: object
    ) -> Tensor:
        op = _OPERATORS.get(kind, kind.__name__)
        name = f"{self._name}.{step}"
        self.layers.append(kind(name=name, op=op, inputs=inputs, output=output, **fields))  # pyright: ignore[reportArgumentType]
        return output

    def formula(self, step: str, term: Term, output: Tensor) -> None:
        op = "Softmax" if step == "softmax" else "Div"
        self.layers.append(ir.Formula.of(term, name=f"{self._name}.{step}", op=op, output=output))

    def reshaped(self, x: Tensor, *shape: int) -> Tensor:
        y = dataclasses.replace(x, shape=np.empty(x.shape, np.byte).reshape(shape).shape)
        return self.add(ir.Reshape, "heads", y, x)

    def heads_first(self, step: str, x: Tensor, rows: int | None = None) -> Tensor:
        """Its first so many rows, with the first two axes in each other's place."""
        y = self.tensor(step, x.dtype, x.shape[1], rows or x.shape[0], x.shape[2])
        piece = Piece.between(x, y, lambda values: values[:rows].swapaxes(0, 1))
        return self.add(ir.Rearrange, step, y, x, pieces=(piece,))


_OPERATORS: dict[type[ir.Layer], str] = {ir.MatrixProduct: "MatMul", ir.Rearrange: "Transpose"}
