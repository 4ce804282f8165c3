"""``d = c + a·b`` for every variant, in exact integers. Numbers are arrays of their bits."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.spec.formats import Format, Variant

Bits = NDArray[np.unsignedinteger]
_NOWHERE = -(1 << 20)
"""Below any exponent."""


def lane_dtype(format: Format) -> np.dtype:
    return np.dtype(f"<u{format.lane_bytes}")


def dot(variant: Variant, a: Bits, b: Bits, c: Bits) -> Bits:
    """Takes the last axis of ``a`` and ``b`` a block at a time, in order. The others broadcast."""
    if not variant.operands.is_float:
        return (_integer_products(variant, a, b).sum(-1) + c).astype(np.uint32)
    x, y = _decode(a, variant.operands), _decode(b, variant.operands)
    for start in range(0, a.shape[-1], variant.block):
        lanes = slice(start, start + variant.block)
        c = _block(variant, x.part(lanes), y.part(lanes), c)
    return c


def _integer_products(variant: Variant, a: Bits, b: Bits) -> NDArray[np.int64]:
    """Each lane's sum."""
    if variant.operands.bits == 1:
        return np.bitwise_count(a ^ b if variant.arithmetic == "xor" else a & b).astype(np.int64)
    bits = variant.operands.bits

    def part(lanes: Bits, low: int) -> NDArray[np.int64]:
        return lanes.astype(np.int64) << 64 - bits - low >> 64 - bits

    return np.sum([part(a, low) * part(b, low) for low in range(0, 8, bits)], axis=0)


class _Number(NamedTuple):
    """If it is finite, its size is ``digits * 2**(exponent - fraction_bits)``."""

    negative: NDArray[np.bool_]
    digits: NDArray[np.int64]
    exponent: NDArray[np.int64]
    infinite: NDArray[np.bool_]
    nan: NDArray[np.bool_]

    def part(self, lanes: slice) -> "_Number":
        return self._make(field[..., lanes] for field in self)


def _decode(bits: Bits, format: Format) -> _Number:
    wide, unit = bits.astype(np.uint64) >> format.unused_bits, 1 << format.fraction_bits
    fraction = (wide & unit - 1).astype(np.int64)
    field = (wide >> format.fraction_bits & (1 << format.exponent_bits) - 1).astype(np.int64)
    top = field == (1 << format.exponent_bits) - 1
    return _Number(
        negative=bits >> format.bits - 1 == 1,
        digits=fraction + unit * (field > 0),
        exponent=np.maximum(field - 1, 0) + format.least_exponent,
        infinite=top & (fraction == 0) & format.infinities,
        nan=top & (fraction > 0 if format.infinities else fraction == unit - 1),
    )


def _block(variant: Variant, a: _Number, b: _Number, addend: Bits) -> Bits:
    sums, point = variant.sums, 2 * variant.operands.fraction_bits
    longest = max(point + 2, sums.fraction_bits + 1)
    integer = np.int64 if longest <= 24 else object  # Python's integers have no limit.
    c = _decode(addend, sums)
    shape = np.broadcast_shapes(a.digits.shape[:-1], b.digits.shape[:-1], addend.shape)

    def terms(products: NDArray, last: NDArray) -> NDArray:
        """The products and then ``c``, along a new first axis."""
        lanes = np.moveaxis(np.broadcast_to(products, (*shape, products.shape[-1])), -1, 0)
        return np.concatenate([lanes, np.broadcast_to(last, (1, *shape))]).reshape(
            len(lanes) + 1, -1
        )

    negative = terms(a.negative ^ b.negative, c.negative)
    digits = terms(a.digits.astype(integer) * b.digits.astype(integer), c.digits.astype(integer))
    low = terms(a.exponent + b.exponent - point, c.exponent - sums.fraction_bits)
    if variant.aligned_bits is None:
        # A term that lies wholly below the other and its rounding counts only by its sign, so it
        # can move up until it is just below them. That bounds the integers, and loses nothing.
        high = np.where(digits > 0, low + _length(digits), _NOWHERE)
        low = low + np.maximum(high.max(0) - longest - 3 - high, 0)
        unit = np.where(digits > 0, low, -_NOWHERE).min(0)
    else:
        exponents = np.where(digits > 0, terms(a.exponent + b.exponent, c.exponent), _NOWHERE)
        unit = exponents.max(0) - variant.aligned_bits
    aligned = _scaled(digits, low - unit)
    total = np.where(negative, -aligned, aligned).sum(0)

    infinite = terms(a.infinite | b.infinite, c.infinite)
    plus, minus = (infinite & ~negative).any(0), (infinite & negative).any(0)
    nan = (terms(a.nan | b.nan, c.nan) | infinite & (digits == 0)).any(0) | plus & minus
    size = np.where(plus | minus, sums.infinity, _rounded(variant, abs(total), unit))
    sign = np.where(plus | minus, minus, (total < 0) | negative.all(0))
    bits = size.astype(np.uint64) | sign.astype(np.uint64) << sums.bits - 1
    return np.where(nan, sums.nan, bits).astype(lane_dtype(sums)).reshape(shape)


def _rounded(variant: Variant, size: NDArray, unit: NDArray) -> NDArray:
    """The bits of ``size * 2**unit``."""
    sums = variant.sums
    exponent = np.where(size > 0, unit + _length(size) - 1, _NOWHERE).clip(sums.least_exponent)
    places = unit - (exponent - sums.fraction_bits + variant.dropped_bits)
    digits = _scaled(size, places)
    if variant.rounds_to_nearest:
        halves = _scaled(size, places + 1)
        tie = _scaled(halves, -places - 1) == size
        digits = digits + ((halves & 1 == 1) & (~tie | (digits & 1 == 1)))
    field = (exponent - sums.least_exponent).astype(size.dtype) << sums.fraction_bits
    return np.minimum(field + (digits << variant.dropped_bits), sums.infinity)


def _scaled(values: NDArray, places: NDArray) -> NDArray:
    """``floor(values * 2**places)``. No value has 256 bits, and only zeros move that far up."""
    up, down = (each.clip(0, 256).astype(values.dtype) for each in (places, -places))
    return values << up >> down


def _length(values: NDArray) -> NDArray[np.int64]:
    if values.dtype == object:
        return np.asarray(np.frompyfunc(int.bit_length, 1, 1)(values), np.int64)
    return np.frexp(values)[1].astype(np.int64)  # Exact, as none reaches 2**53.
