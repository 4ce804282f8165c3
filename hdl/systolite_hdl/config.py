"""The description of a core that gateware, compiler and models all work from."""

import dataclasses
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from amaranth.utils import ceil_log2

from .errors import SystoliteError

BURST_BEATS = 16
"""The longest AXI burst. Bursts are aligned to this, so none crosses a 4 KiB boundary."""
PARAMETER_FIFO_ROWS = 64
INSTRUCTION_FIFO_WORDS = 64
QUEUE_DEPTH = 16
"""Instructions that each unit's queue holds."""

_FOLLOWS_COLS: Any = None


@dataclass(frozen=True, kw_only=True)
class Config:
    """One core. A program runs on the configuration that it was compiled for, and no other."""

    rows: int = 8
    """Array rows: the products summed into each result, each cycle."""
    cols: int = 8
    """Array columns: the output channels computed at once."""
    lanes: int = _FOLLOWS_COLS
    """Requantisers in the activation unit. Half of ``cols`` unless given."""
    bus_bytes: int = _FOLLOWS_COLS
    """Width of the AXI master. ``cols``, held within 4 to 128, unless given."""
    buffer_bytes: int = 65536
    """Size of the unified buffer."""
    accumulator_rows: int = 256
    """Vectors that can be summed at once, and so the most that share one load of a tile."""
    result_fifo_rows: int = 256
    weight_fifo_rows: int = 512

    def __post_init__(self) -> None:
        self._require_power_of_two("rows", 2, 256)
        self._require_power_of_two("cols", 2, 256)
        if self.lanes is None:
            object.__setattr__(self, "lanes", self.cols // 2)
        if self.bus_bytes is None:
            object.__setattr__(self, "bus_bytes", min(max(self.cols, 4), 128))
        self._require_power_of_two("lanes", 1, self.cols)
        self._require_power_of_two("bus_bytes", 4, 128)
        self._require_power_of_two("accumulator_rows", 2, 8192)
        self._require_power_of_two("result_fifo_rows", 2, 8192)
        self._require_power_of_two("weight_fifo_rows", 2, 8192)
        size, step = self.buffer_bytes, 2 * self.word_bytes
        if type(size) is not int or size % step or not 16 * step <= size <= 2**25:
            raise SystoliteError(
                f"buffer_bytes is {size!r}, but must be a multiple of {step} "
                f"from {16 * step} to {2**25}."
            )

    def _require_power_of_two(self, name: str, low: int, high: int) -> None:
        value = getattr(self, name)
        if type(value) is not int or value & (value - 1) or not low <= value <= high:
            raise SystoliteError(
                f"{name} is {value!r}, but must be a power of two from {low} to {high}."
            )

    @classmethod
    def parse(cls, text: "str | Path | Config") -> "Config":
        """Reads a size such as ``16x16``, a preset's name, or a TOML file of the fields above."""
        if isinstance(text, Config):
            return text
        name = str(text).strip().lower()
        try:
            if name in PRESETS:
                return PRESETS[name]
            if size := re.fullmatch(r"(\d{1,9}) *[x×] *(\d{1,9})", name):
                return cls(rows=int(size[1]), cols=int(size[2]))
            if not Path(text).is_file():
                raise SystoliteError(
                    "this is no size (such as 16x16), no preset "
                    f"({', '.join(PRESETS)}) and no TOML file."
                )
            return cls.from_dict(tomllib.loads(Path(text).read_text(encoding="utf-8-sig")))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise SystoliteError(f"configuration {text}: not TOML in UTF-8: {error}.") from None
        except SystoliteError as error:
            raise SystoliteError(f"configuration {text}: {error}") from None

    @classmethod
    def from_dict(cls, settings: dict[str, Any]) -> "Config":
        known = [field.name for field in dataclasses.fields(cls)]
        if unknown := [name for name in settings if name not in known]:
            raise SystoliteError(
                f"unknown setting {', '.join(unknown)}. The settings are {', '.join(known)}."
            )
        return cls(**settings)

    def __str__(self) -> str:
        """The size, and each setting that differs from that size's usual one."""
        usual = dataclasses.asdict(Config(rows=self.rows, cols=self.cols))
        other = [f"{k}={v}" for k, v in dataclasses.asdict(self).items() if v != usual[k]]
        return f"{self.rows}x{self.cols}" + (f" ({', '.join(other)})" if other else "")

    @property
    def vector_bytes(self) -> int:
        """Bytes that enter the array each cycle: one a row, or in depthwise mode one a column."""
        return max(self.rows, self.cols)

    @property
    def word_bytes(self) -> int:
        """Bytes in one access to the unified buffer."""
        return max(self.vector_bytes, self.bus_bytes)

    @property
    def taps(self) -> int:
        """Depthwise taps that each column applies at once."""
        return min(3, self.rows)

    @property
    def size_bits(self) -> int:
        """Bits that hold any address or length in the unified buffer."""
        return ceil_log2(self.buffer_bytes) + 1

    @property
    def offset_bits(self) -> int:
        """Bits of a signed buffer offset, which reaches well outside, where padding lies."""
        return self.size_bits + 3

    @property
    def burst_bytes(self) -> int:
        return BURST_BEATS * self.bus_bytes


PRESETS = {
    "tpuv1": Config(
        rows=256,
        cols=256,
        buffer_bytes=24 << 20,
        accumulator_rows=4096,
        result_fifo_rows=4096,
        weight_fifo_rows=1024,
    ),
}
