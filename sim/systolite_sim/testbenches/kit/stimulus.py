"""Random data, stall patterns and instructions."""

import dataclasses
from collections.abc import Iterator, Sequence
from enum import Enum
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.spec import isa
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.operands import Unit

PATTERNS = ("never", "random", "bursty")
"""When a stream pauses: not at all, in half of the cycles, or for long stretches."""

COMPACT = {"compact": True, "bus_bytes": 2, "burst_beats": 1, "address_bits": 17}
"""The settings of the smallest kind of core."""

T = TypeVar("T")
Form = TypeVar("Form", bound=isa.Instruction)


def small_config(rows: int, cols: int, **settings: int | str) -> dict[str, Config]:
    """Arguments for a block of a core whose memories are small enough to fill quickly."""
    small: dict[str, Any] = {"buffer_bytes": 1024, "accumulator_rows": 16}
    small.update({"result_fifo_rows": 4, "weight_fifo_rows": 8} | settings)
    return {"config": Config(rows=rows, cols=cols, **small)}


class Random:
    """One test's source of chance."""

    def __init__(self, generator: np.random.Generator) -> None:
        self.generator = generator

    def between(self, low: int, high: int) -> int:
        """Both ends are included."""
        return int(self.generator.integers(low, high + 1))

    def chance(self, probability: float = 0.5) -> int:
        return int(self.generator.random() < probability)

    def choice(self, options: Sequence[T]) -> T:
        return options[self.between(0, len(options) - 1)]

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return [items[index] for index in self.generator.permutation(len(items))]

    def bits(self, width: int) -> int:
        return int.from_bytes(self.generator.bytes(width // 8 + 1)) & (1 << width) - 1

    def octets(self, *shape: int) -> NDArray[np.uint8]:
        return self.generator.integers(0, 256, shape, np.uint8)

    def integer(self, width: int) -> int:
        """One number of :meth:`signed`."""
        return int(self.signed(width))

    def signed(self, width: int, *shape: int) -> NDArray[np.int64]:
        """Two's-complement numbers, a quarter of them at the ends of the range or next to zero."""
        half = 1 << width - 1
        corners = self.generator.choice([-half, -1, 0, 1, half - 1], shape)
        others = self.generator.integers(-half, half, shape)
        return np.where(self.generator.random(shape) < 0.25, corners, others)

    def pauses(self, pattern: str) -> Iterator[bool]:
        """For each cycle in turn, whether to pause. ``always`` is a pattern too."""
        while True:
            if pattern == "bursty":
                yield from [False] * self.between(1, 24) + [True] * self.between(1, 16)
            else:
                yield bool(self.chance()) if pattern == "random" else pattern == "always"

    def instruction(self, form: type[Form], config: Config, **fixed: int | Enum) -> Form:
        """Any legal value for each operand that is not ``fixed``, often its first or last."""
        operands: dict[str, Any] = {}
        for field in dataclasses.fields(form):
            values = field.metadata["kind"].legal(config)
            picks = [values[0], values[-1], self.choice(values), self.choice(values)]
            operands[field.name] = self.choice(picks)
        operands |= {"depthwise": 1} if form is isa.Stencil else {}
        operands.update(fixed)
        if issubclass(form, isa.Matmul) and operands["depthwise"] and "depth" not in fixed:
            operands["depth"] = self.between(
                1, config.depthwise_rows if form is isa.Stencil else config.taps
            )
        return form(**operands)

    def transfer(self, form: type[Form], config: Config, memory_bytes: int) -> Form:
        """A DMA instruction at any alignment, whose rows may be a byte long or several bursts."""
        length = self.between(1, self.choice([config.bus_bytes, 2 * config.burst_bytes]))
        rows, operands = self.between(1, 3), {}
        for space, size in (("memory", memory_bytes), ("buffer", config.buffer_bytes)):
            step = operands[f"{space}_step"] = self.between(0, length + 9)
            operands[space] = self.between(0, size - length - (rows - 1) * step)
        return self.instruction(form, config, length=length, rows=rows, **operands)

    def requantize(self, form: type[Form], config: Config, **fixed: int | Unit) -> Form:
        """A small ``activate`` or its kin: it reads below the buffer's middle and writes above."""
        channels = self.between(1, 2 * config.cols + 1)
        step = 4 * channels + self.between(0, 3)
        middle = config.buffer_bytes // 2
        operands = {
            "address": self.between(middle, 2 * middle - 6 * step),
            "channels": channels,
            "outer": self.between(1, 2),
            "outer_step": 3 * step,
            "inner": self.between(1, 3),
            "inner_step": step,
            "zero_point": self.between(-40, 40),
            "low": self.between(-128, -80),
            "high": self.between(80, 127),
        }
        if form is isa.Activate16 and fixed.get("size") != 0:
            for name in ("zero_point", "low", "high"):
                operands[name] = operands[name] << 8 | self.bits(8)
        if issubclass(form, isa.Pairwise):
            operands |= {name: self.between(0, middle // 2) for name in "ab"}
            for name in ("a_outer_step", "a_inner_step", "b_outer_step", "b_inner_step"):
                operands[name] = self.between(0, 20)
            if config.banked:  # Most are paired, and some just fail to be.
                for name in ("a_inner_step", "b_inner_step"):
                    operands[name] = config.cols if self.chance(0.8) else operands[name]
        if issubclass(form, isa.Add):
            operands["b_shift"] = self.choice([0, 1, 2, self.between(0, 31)])
        return self.instruction(form, config, **operands | fixed)

    def records(self, count: int, cols: int, *, value_bits: int) -> NDArray[np.uint8]:
        """Parameter rows that scale values of ``value_bits`` to about the range of a byte."""
        bias = self.signed(value_bits - 1, count, cols)
        multiplier = self.generator.integers(1 << 30, 1 << 31, (count, cols))
        exponent = 7 - value_bits + self.generator.integers(0, 3, (count, cols))
        rows = [word >> 8 * byte for word in (bias, multiplier) for byte in range(4)]
        return np.stack([*rows, exponent], axis=1).astype(np.uint8).reshape(-1, cols)
