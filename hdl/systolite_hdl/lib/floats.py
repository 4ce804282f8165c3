"""The pieces of a float datapath: taking a number apart, aligning it, and rounding a sum."""

from typing import NamedTuple

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.utils import ceil_log2

from ..spec.formats import Format
from .pipeline import delay, named


class Unpacked(NamedTuple):
    negative: Value
    exponent: Value
    """Biased, so the least is 1. Subnormal numbers share that."""
    significand: Value
    """With its leading bit. Subnormal numbers are not normalised."""
    special: Value
    """Infinite or NaN."""
    nan: Value


def unpack(m: Module, bits: Value, format: Format, name: str) -> Unpacked:
    fraction = bits[format.unused_bits :][: format.fraction_bits]
    field = bits[-1 - format.exponent_bits : -1]
    normal = named(m, field.any(), f"{name}_normal")
    nan = named(
        m, field.all() & (fraction.any() if format.infinities else fraction.all()), f"{name}_nan"
    )
    exponent = named(m, field | ~normal, f"{name}_exponent")
    special = field.all() if format.infinities else nan
    return Unpacked(bits[-1], exponent, Cat(fraction, normal), special, nan)


def shift_right(m: Module, value: Value, places: Value, *, sticky: bool, name: str) -> Signal:
    """If ``sticky``, the lowest bit is set when any that is shifted out was."""
    bits = ceil_log2(len(value) + 1)
    places = named(m, places.as_unsigned(), f"{name}_distance")
    places = named(m, Mux(places[bits:].any(), (1 << bits) - 1, places[:bits]), f"{name}_places")
    lost = (value & ~(Const(-1, len(value)) << places)[: len(value)]).any() if sticky else 0
    return named(m, value >> places | lost, name)


def leading_zeros(m: Module, value: Value) -> Value:
    """Counted in a tree. The count for zero means nothing."""
    padded = Cat(Const(0, (1 << ceil_log2(len(value))) - len(value)), value)
    nodes: list[tuple[Value, Value]] = [(bit, Const(0, 0)) for bit in padded]
    while len(nodes) > 1:
        nodes = [
            (
                named(m, high | low, "occupied"),
                named(m, Cat(Mux(high, high_zeros, low_zeros), ~high), "zeros"),
            )
            for (low, low_zeros), (high, high_zeros) in zip(nodes[::2], nodes[1::2], strict=True)
        ]
    return nodes[0][1]


ROUNDING_CYCLES = 2


def round_and_pack(
    m: Module,
    magnitude: Value,
    room: Value,
    format: Format,
    *,
    nearest: bool,
    dropped_bits: int = 0,
) -> Value:
    """A positive number's bits, ``ROUNDING_CYCLES`` later. One that is too large is infinite.

    ``room`` is how far the exponent of ``magnitude``'s top bit lies above the format's least.
    """
    kept = format.fraction_bits - dropped_bits + 1
    magnitude = Cat(Const(0, max(kept + 2 - len(magnitude), 0)), magnitude)
    width = len(magnitude)
    # A one where the least exponent lies stops the count, which leaves a subnormal result.
    floor = Const(1 << width - 1, width) >> room
    places = delay(m, leading_zeros(m, named(m, magnitude | floor, "counted")), 1, name="places")
    magnitude, room = delay(m, magnitude, 1, name="unnormalised"), delay(m, room, 1, name="room")

    normal = named(m, (magnitude << places)[:width], "normalised")
    exponent = delay(m, Mux(magnitude.any(), (room - places)[: len(room)], 0), 1, name="exponent")
    significand = delay(m, normal[-kept:], 1, name="significand")
    half, rest = normal[-kept - 1], normal[: -kept - 1].any()
    up = delay(m, half & (rest | normal[-kept]), 1, name="up") if nearest else 0

    # The leading bit, and a carry out of the rounding, each add one to the exponent.
    packed = named(m, (exponent << kept - 1) + significand + up << dropped_bits, "packed")
    overflows = packed[format.fraction_bits :] >= (1 << format.exponent_bits) - 1
    return Mux(overflows, format.infinity, packed[: format.bits - 1])
