"""Turns Python values into a port's bits and back, and finds where the two differ.

A struct is a dict, an array is a list, and any run of bits can be given as a number or as
``bytes``. In an expected value, ``None`` and whatever is left out mean "don't care".
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from amaranth import Shape
from amaranth.lib import data

_KNOWN = str.maketrans("xXzZ", "0000")
_UNKNOWN = str.maketrans("1xXzZ", "01111")


class Mismatch(AssertionError):
    """The gateware did something other than what the reference model says."""


class Difference(NamedTuple):
    signal: str
    actual: object
    expected: object


class Sample(NamedTuple):
    """A port's bits at one moment, and a mask of those that are X or Z."""

    bits: int
    unknown: int = 0

    @classmethod
    def parse(cls, binary: str) -> "Sample":
        return cls(int(binary.translate(_KNOWN), 2), int(binary.translate(_UNKNOWN), 2))

    def part(self, offset: int, width: int) -> "Sample":
        mask = (1 << width) - 1
        return Sample(self.bits >> offset & mask, self.unknown >> offset & mask)


class Codec:
    """An Amaranth shape, measured once so that it is cheap to use in every cycle."""

    def __init__(self, shape: Any) -> None:
        self.width, self._signed = Shape.cast(shape).width, Shape.cast(shape).signed
        self._is_array = isinstance(shape, data.ArrayLayout)
        fields = shape if isinstance(shape, data.Layout) else ()
        self._fields = {key: (field.offset, Codec(field.shape)) for key, field in fields}

    def pack(self, value: Any) -> int:
        if isinstance(value, bytes):
            value = int.from_bytes(value, "little")
        elif hasattr(value, "__len__"):
            value = sum(codec.pack(part) << offset for _, offset, codec, part in self._split(value))
        return int(value) & (1 << self.width) - 1

    def unpack(self, sample: Sample) -> Any:
        if self._fields:
            parts = {
                key: codec.unpack(sample.part(offset, codec.width))
                for key, (offset, codec) in self._fields.items()
            }
            return list(parts.values()) if self._is_array else parts
        if sample.unknown:
            return "X"
        negative = self._signed and sample.bits >> self.width - 1
        return sample.bits - (1 << self.width) if negative else sample.bits

    def differences(self, signal: str, sample: Sample, expected: Any) -> Iterator[Difference]:
        if hasattr(expected, "__len__"):
            for label, offset, codec, part in self._split(expected):
                yield from codec.differences(signal + label, sample.part(offset, codec.width), part)
        elif expected is not None and (actual := self.unpack(sample)) != expected:
            yield Difference(signal, actual, int(expected))

    def _split(self, value: Any) -> Iterator[tuple[str, int, "Codec", Any]]:
        """Each part's label, offset, codec and value. A plain port splits into bytes."""
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(value, bytes) or not self._fields:
                yield f"[byte {key}]", 8 * key, _BYTE, part
            else:
                yield (f"[{key}]" if self._is_array else f".{key}"), *self._fields[key], part


_BYTE = Codec(8)
