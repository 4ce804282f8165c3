"""Turns Python values into a port's bits and back, and finds where the two differ.

A struct is a dict, an array is a list, and any run of bits can be given as a number or as
``bytes``. In an expected value, ``None`` and whatever is left out mean "don't care".
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from amaranth import Shape
from amaranth.hdl import ShapeLike
from amaranth.lib import data

Parts: TypeAlias = "np.ndarray | Sequence[Payload] | Mapping[str, Payload] | Mapping[int, Payload]"
Payload: TypeAlias = "int | np.integer | np.bool_ | Parts | None"
"""What a port can be set to, or be expected to show."""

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

    def __init__(self, shape: ShapeLike) -> None:
        self.width, self._signed = Shape.cast(shape).width, Shape.cast(shape).signed
        self._is_array = isinstance(shape, data.ArrayLayout)
        fields = shape if isinstance(shape, data.Layout) else ()
        self._fields = {key: (field.offset, Codec(field.shape)) for key, field in fields}

    def pack(self, value: Payload) -> int:
        assert value is not None, "an input must have a value"
        if isinstance(value, bytes):
            value = int.from_bytes(value, "little")
        elif isinstance(value, Sequence | Mapping | np.ndarray):
            value = sum(codec.pack(part) << offset for _, offset, codec, part in self._split(value))
        return int(value) & (1 << self.width) - 1

    def number(self, sample: Sample) -> int:
        negative = self._signed and sample.bits >> self.width - 1
        return sample.bits - (1 << self.width) if negative else sample.bits

    def fields(self, sample: Sample) -> dict[str, int]:
        """Each field of a struct as one number, but for those that have an X or a Z."""
        return {
            str(key): codec.number(part)
            for key, (offset, codec) in self._fields.items()
            if not (part := sample.part(offset, codec.width)).unknown
        }

    def unpack(self, sample: Sample) -> object:
        """The whole value, in lists and dicts, with ``X`` where unknown."""
        if self._fields:
            parts = {
                key: codec.unpack(sample.part(offset, codec.width))
                for key, (offset, codec) in self._fields.items()
            }
            return list(parts.values()) if self._is_array else parts
        return "X" if sample.unknown else self.number(sample)

    def differences(self, signal: str, sample: Sample, expected: Payload) -> Iterator[Difference]:
        if isinstance(expected, Sequence | Mapping | np.ndarray):
            for label, offset, codec, part in self._split(expected):
                yield from codec.differences(signal + label, sample.part(offset, codec.width), part)
        elif expected is not None and (actual := self.unpack(sample)) != expected:
            yield Difference(signal, actual, int(expected))

    def _split(self, value: Parts) -> Iterator[tuple[str, int, "Codec", Payload]]:
        """Each part's label, offset, codec and value. A plain port splits into bytes."""
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            if isinstance(value, bytes) or not self._fields:
                yield f"[byte {key}]", 8 * int(key), _BYTE, part
            else:
                yield (f"[{key}]" if self._is_array else f".{key}"), *self._fields[key], part


_BYTE = Codec(8)
