"""Operands that reach the corners of a dot-product unit, which uniform bits almost never do."""

import numpy as np

from systolite_hdl.spec.formats import Format, Variant

from .dot_product import Bits, dot, lane_dtype


def corners(format: Format) -> Bits:
    """Zeros, the ends of the subnormal and normal ranges, values beside one, and all above."""
    unit, one = 1 << format.fraction_bits, 1 - format.least_exponent << format.fraction_bits
    top = format.infinity
    sizes = [0, 1, unit - 1, unit, one - 1, one, one + 1, top - 1, top, top + 1, top + unit - 1]
    both = [
        size << format.unused_bits | sign << format.bits - 1 for size in sizes for sign in (0, 1)
    ]
    return np.array(both, lane_dtype(format))


def numbers(
    random: np.random.Generator, format: Format, shape: tuple[int, ...], exponents: np.ndarray
) -> Bits:
    """Near these exponents. Fractions often have runs of zeros or ones, which make ties."""
    bits = format.fraction_bits + format.unused_bits

    def draw(width: int) -> Bits:
        return random.integers(0, 1 << width, shape, np.uint64)

    def run() -> Bits:
        return (np.uint64(1) << random.integers(0, bits + 1, shape, np.uint64)) - np.uint64(1)

    fraction = draw(bits)
    options = [fraction, fraction & ~run(), fraction | run(), fraction & run(), run() ^ run()]
    fraction = np.choose(random.integers(0, len(options), shape), options)
    field = exponents + 1 - format.least_exponent + random.integers(-2, 3, shape)
    field = field.clip(0, (1 << format.exponent_bits) - 1 - format.infinities).astype(np.uint64)
    return (draw(1) << format.bits - 1 | field << bits | fraction).astype(lane_dtype(format))


def cases(random: np.random.Generator, variant: Variant, count: int) -> tuple[Bits, Bits, Bits]:
    """``a`` and ``b``, with a block in each row, and ``c``."""
    operands, sums, shape = variant.operands, variant.sums, (count, variant.block)
    if not operands.is_float:
        a, b = random.integers(0, 256, (2, *shape), np.uint8)
        return a, b, random.integers(0, 1 << 32, count, np.uint32)

    # Products lie anywhere, or near where sums underflow or overflow.
    least, reach = operands.least_exponent, 2 * (sums.fraction_bits + operands.fraction_bits)
    first = random.integers(least - 2, 4 - least, (count, 1))
    edges = [
        0,
        sums.least_exponent,
        sums.least_exponent - sums.fraction_bits,
        1 - sums.least_exponent,
    ]
    target = random.choice(edges, (count, 1)).clip(2 * least - 4, 4 - 2 * least)
    second = np.where(random.random((count, 1)) < 0.5, target - first, random.permutation(first))
    spread = random.integers(0, reach // 2, shape) * (random.random(shape) < 0.3) * (shape[1] > 1)
    a, b = (
        numbers(random, operands, shape, first),
        numbers(random, operands, shape, second - spread),
    )
    apart = random.integers(-reach, reach, count) // random.choice([1, 2, 8], count)
    c = numbers(random, sums, (count,), (first + second)[:, 0] + apart)

    for values, format in ((a, operands), (b, operands), (c, sums)):
        rare = random.random(values.shape) < 0.1 / (values.size // count)
        values[rare] = random.choice(corners(format), rare.sum())
    zero = c.dtype.type(1 << sums.bits - 1)
    c[random.random(count) < 0.05] &= zero
    a[random.random(count) < 0.02] &= a.dtype.type(1 << operands.bits - 1)
    # Some addends cancel the products, but for a few of their last bits.
    near = random.random(count) < 0.2
    c[near] = dot(variant, a[near], b[near], np.zeros_like(c[near])) ^ zero
    c[near] ^= random.choice([0, 0, 1, 2, 7], near.sum()).astype(c.dtype)
    return a, b, c
