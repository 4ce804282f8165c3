"""Lowers an int8 softmax, for a core with a vector unit.

A classifier's has so few values that its cycles go on starting passes and on loading the table of
exponentials. So a few values fetch their own entries, and two classes need no division at all.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from systolite.ir import fixed_point, graph
from systolite.ir.fixed_point import INT32_MIN, Integers, in_fixed_point
from systolite.ir.formula import Rounding, Term, fixed, select
from systolite.ir.graph import Scale, Window
from systolite.ir.tensors import DType, Tensor
from systolite.ir.views import View
from systolite_hdl.spec.config import Config

from ..operations import UNITY, Filter, IndexedCopy, Operation
from .formulas import lower_term

FEW_ENTRIES = 32
"""Up to this many are quicker to fetch one by one than a whole table is to load."""
_FEW_ROWS = 32
"""Up to this many, fewer passes for the reciprocals are worth more reads in each."""
_SUM_BITS = 12
"""Bits before the point in the sum of exponentials."""
_REACH = 255
"""The largest difference of two int8."""


def lower_softmax(number: int, layer: graph.Softmax, config: Config) -> Iterator[Operation]:
    [tensor], length = layer.inputs, layer.inputs[0].shape[-1]
    x = Term.of(tensor, lambda values: values.reshape(-1, length))
    exponentials = _exponentials(layer.scale)
    if length == 2 and (operations := list(_of_pairs(number, layer, exponentials, config))):
        yield from operations
        return
    if config.data_movement and length > 1 and tensor.size <= FEW_ENTRIES:
        fetched = Tensor(name=layer.name, shape=x.shape, dtype=DType.INT32)
        table = exponentials[::-1, None]
        yield from _fetched(number, x.max() - x, table, fetched, config)
        terms = dataclasses.replace(Term.of(fetched), bounds=(0, int(table.max())))
    else:
        terms = (x - x.max()).lookup(exponentials, -_REACH)
    yield from lower_term(number, _shares(terms, exponentials), layer.output, config)


def _exponentials(scale: Scale) -> Integers:
    """For each value less the largest, from the lowest."""
    multiplier, exponent = int(scale.multiplier), int(scale.exponent)
    below, bits = np.arange(-_REACH, 1), graph.Softmax.INPUT_BITS
    in_range = below >= -fixed_point.input_radius(bits, exponent)
    scaled = fixed_point.rescale(below * in_range, multiplier, exponent)
    return fixed_point.exp_of_negative(scaled, bits) * in_range


def _shares(terms: Term, exponentials: Integers) -> Term:
    """Each term's share of its row's sum, as the output has it."""
    total, length = terms.shifted(_SUM_BITS).sum(), terms.shape[-1]
    if length >= 1 << _SUM_BITS:  # The sum could wrap. From 512 on, every share rounds to 0.
        total = select((terms >> 24).sum().less(1024 << 7), total, 1 << 30)
    # The reference's reciprocal of a power of two saturates, which takes one from a large term.
    can_tie = (exponentials[exponentials > 1 << 30] % (1 << 22) == 0).any()
    if terms.shape[0] <= _FEW_ROWS and length < 1 << _SUM_BITS - 3 and not can_tie:
        # With three bits to spare, the shift that ends the division also normalises the sum.
        shift = total.leading_zeros() * -1 + (23 + _SUM_BITS)
        inverse, bits = _half_reciprocal((total << 3).scaled(INT32_MIN, shift)), 30
    else:
        spare = total.leading_zeros() - 1
        shift, inverse, bits = 22 + _SUM_BITS - spare, fixed.reciprocal(total << spare), 31
    in_256ths = terms.scaled(inverse, shift, Rounding.TIES_AWAY, first=bits)
    return (in_256ths + DType.INT8.limits[0]).clip(*DType.INT8.limits)


def _half_reciprocal(negated: Term) -> Term:
    """Half of ``fixed.reciprocal(-negated)`` before that saturates, in two passes a step.

    An estimate is never stored: a pass makes it from the first, and the sum of the corrections.
    """
    first = fixed.multiply(negated, in_fixed_point(32 / 17, 2)) + in_fixed_point(48 / 17, 2)
    estimate, corrections = first, 0
    for _ in range(3):
        error = estimate.scaled(negated, 31, Rounding.TIES_AWAY) + in_fixed_point(1, 2)
        corrections = fixed.multiply(estimate, error) + corrections
        estimate = (corrections << 2) + first
    return estimate


def _of_pairs(
    number: int, layer: graph.Softmax, exponentials: Integers, config: Config
) -> Iterator[Operation]:
    """Each of two classes has a share that their difference decides. No operation, if too slow."""
    [x], y = layer.inputs, layer.output
    leads = np.arange(-_REACH - 1, _REACH + 2).clip(-_REACH, _REACH)
    pairs = exponentials[_REACH - np.stack([-leads, leads], axis=1).clip(0)]
    shares = _shares(Term.constant(pairs), exponentials).values
    knots, middle = shares[:, 0], slice(_REACH + 1 - 128, _REACH + 1 + 128)
    if config.data_movement and x.size <= 2 * FEW_ENTRIES:
        a, b = (Term.of(x, lambda values, n=n: values.reshape(-1, 2)[:, n, None]) for n in range(2))
        yield from _fetched(number, a - b + (_REACH + 1), shares, y, config)
    elif np.array_equal(knots, np.pad(knots[middle], (128, 129), mode="edge")):
        yield dataclasses.replace(_differences(number, x, y), table=knots[middle].astype(np.int8))
    elif config.int16_activations:
        differences = Tensor(name=layer.name, shape=(x.size,), dtype=DType.INT16)
        yield _differences(number, x, differences)
        yield from lower_term(number, Term.of(differences).interpolate(knots, 0), y, config)


def _differences(number: int, pairs: Tensor, target: Tensor) -> Filter:
    """Each value less the other of its pair, as far as the target's type reaches."""
    shape = (pairs.size // 2, 1, 2)
    return Filter(
        layer=number,
        sources=(View.of(pairs, shape),),
        target=View.of(target, shape),
        weights=np.array([[[[1, -1], [-1, 1]]]], np.int8),
        window=Window(),
        rows=range(shape[0]),
        cols=range(1),
        bias=0,
        scale=UNITY,
    )


def _fetched(
    number: int, places: Term, entries: NDArray, target: Tensor, config: Config
) -> Iterator[Operation]:
    """Fills the target with those rows of ``entries``."""
    count, inner = target.size // entries.shape[1], entries.shape[1]
    indices = Tensor(name=target.name, shape=(count, 1, 1), dtype=DType.INT32)
    data = entries.astype(target.dtype).reshape(1, 1, -1, inner)
    table = Tensor(name=target.name, shape=data.shape, dtype=target.dtype, data=data)
    yield from lower_term(number, places, indices, config)
    yield IndexedCopy(
        layer=number,
        sources=(View.of(indices),),
        fetched=(View.of(table),),
        target=View.of(target, (count, 1, inner)),
        from_end=False,
    )
