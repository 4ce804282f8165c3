"""The number formats, and the ways in which a matrix unit can sum their products."""

import itertools
from dataclasses import dataclass

from ..errors import SystoliteError


@dataclass(frozen=True)
class Format:
    """An integer, or a sign, exponent and fraction that start at the top of ``bits``."""

    name: str
    bits: int
    exponent_bits: int = 0
    fraction_bits: int = 0
    infinities: bool = True
    """Without them, the top exponent holds numbers too, and only all ones is NaN."""

    @property
    def is_float(self) -> bool:
        return self.exponent_bits > 0

    @property
    def lane_bytes(self) -> int:
        """What one row of the array takes. Narrower values are packed, the first lowest."""
        return max(self.bits // 8, 1)

    @property
    def packing(self) -> int:
        """Values in a lane."""
        return 8 * self.lane_bytes // self.bits

    @property
    def unused_bits(self) -> int:
        """Low bits that are ignored: tf32 travels as a float32."""
        return self.bits - 1 - self.exponent_bits - self.fraction_bits

    @property
    def least_exponent(self) -> int:
        """That of the smallest normal number, and of the subnormal ones."""
        return 2 - (1 << self.exponent_bits - 1)

    @property
    def infinity(self) -> int:
        return (1 << self.exponent_bits) - 1 << self.fraction_bits

    @property
    def nan(self) -> int:
        """The one NaN that a sum can be: positive and quiet, with no payload."""
        return self.infinity | 1 << self.fraction_bits - 1


INT1, INT4, INT8, INT32 = (Format(f"int{bits}", bits) for bits in (1, 4, 8, 32))
E4M3, E5M2 = Format("e4m3", 8, 4, 3, infinities=False), Format("e5m2", 8, 5, 2)
BF16, FP16, TF32 = Format("bf16", 16, 8, 7), Format("fp16", 16, 5, 10), Format("tf32", 32, 8, 10)
FP32, FP64 = Format("fp32", 32, 8, 23), Format("fp64", 64, 11, 52)


@dataclass(frozen=True)
class Variant:
    """One way to compute ``d = c + a·b`` over a ``block`` of lanes.

    ``ieee`` rounds the exact result to nearest even. A GPU aligns the unnormalised products and
    ``c`` to the largest exponent among those that are not zero, truncates each at ``aligned_bits``
    fraction bits, and sums them exactly. It truncates the sum too, unless that is fp16.
    """

    operands: Format
    arithmetic: str
    sums: Format
    block: int = 1
    aligned_bits: int | None = None
    dropped_bits: int = 0
    """Low fraction bits of a sum that are always zero."""

    @property
    def rounds_to_nearest(self) -> bool:
        return self.aligned_bits is None or self.sums == FP16

    @property
    def names(self) -> tuple[str, str, str]:
        return self.operands.name, self.arithmetic, self.sums.name

    def __str__(self) -> str:
        return "-".join(self.names)


def _gpu(name: str, block: int, bits: int, *, ampere: bool = True, fp8: int = 0) -> list[Variant]:
    """The figures are those measured for north-numerical-computing/MATLAB-tensor-core."""
    variants = [Variant(FP16, name, sums, block, bits) for sums in (FP32, FP16)]
    if ampere:
        variants += [Variant(BF16, name, FP32, block, bits)]
        variants += [Variant(TF32, name, FP32, block // 2, bits)]
    return variants + [Variant(each, name, FP32, fp8, 13, 10) for each in (E4M3, E5M2) if fp8]


VARIANTS = (
    Variant(INT8, "exact", INT32),
    Variant(INT4, "exact", INT32),
    Variant(INT1, "and", INT32),
    Variant(INT1, "xor", INT32),
    *(Variant(each, "ieee", FP32) for each in (E4M3, E5M2, BF16, FP16, TF32, FP32)),
    Variant(FP64, "ieee", FP64),
    *_gpu("v100", 4, 23, ampere=False),
    *_gpu("a100", 8, 24),
    *_gpu("ada", 8, 24, fp8=16),
    *_gpu("h100", 16, 25, fp8=32),
    *_gpu("b200", 16, 25),
)
"""A format's first is its default. Registers give places in this list, so add only at its end."""


def find_variant(format: object, arithmetic: object = None, sums: object = None) -> Variant:
    """The first variant with the names that are given, in any case."""
    asked = {"format": format, "arithmetic": arithmetic, "sums": sums}
    for variant in VARIANTS:
        pairs = zip(asked.values(), variant.names, strict=True)
        if format is not None and all(a is None or str(a).strip().lower() == n for a, n in pairs):
            return variant
    given = ", ".join(f"{key} {name}" for key, name in asked.items() if name is not None)
    raise SystoliteError(
        f"there is no core with {given}{' and no format' * (format is None)}. These exist:\n"
        + "\n".join(
            f"  {a:8}{b:7}{c}" for a, b, c in [("format", "sums", "arithmetic"), *choices()]
        )
    )


def choices() -> list[tuple[str, str, str]]:
    """Each pair of operands and sums, with its kinds of arithmetic."""
    formats = list(dict.fromkeys(variant.operands for variant in VARIANTS))
    ordered = sorted(VARIANTS, key=lambda v: (formats.index(v.operands), -v.sums.bits))
    return [
        (*pair, ", ".join(variant.arithmetic for variant in group))
        for pair, group in itertools.groupby(ordered, lambda v: (v.operands.name, v.sums.name))
    ]
