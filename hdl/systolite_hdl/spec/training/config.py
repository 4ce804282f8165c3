"""The description of a training core that gateware, compiler and model all work from."""

import dataclasses
import functools
from dataclasses import dataclass

from systolite_hdl.errors import SystoliteError

from ..bus import Bus
from ..settings import DERIVED, Settings


@dataclass(frozen=True, kw_only=True)
class TrainingConfig(Settings):
    """One training core. Its array is ``lanes`` × ``lanes``, and a word has 32 bits."""

    SIZE = ("lanes", "lanes")

    lanes: int = 8
    sublanes: int = DERIVED
    """Rows of a vector register. Half of ``lanes``, and 8 at most, unless given."""
    vector_memory_bytes: int = 1 << 20
    scalar_memory_words: int = 1024
    instruction_bundles: int = 4096
    """The instruction memory's size. A longer program passes through it."""
    bus_bytes: int = DERIVED
    """Width of the AXI master. Two rows of a vector register, 128 at most, unless given."""

    def __post_init__(self) -> None:
        self._require_power_of_two("lanes", 2, 128)
        if self.sublanes is None:
            object.__setattr__(self, "sublanes", min(self.lanes // 2, 8))
        self._require_power_of_two("sublanes", 1, min(self.lanes, 8))
        if self.bus_bytes is None:
            object.__setattr__(self, "bus_bytes", min(4 * self.lanes * min(self.sublanes, 2), 128))
        self._require_power_of_two("bus_bytes", 4, min(4 * self.words, 128))
        self._require_power_of_two("vector_memory_bytes", max(256 * self.lanes**2, 8192), 1 << 24)
        self._require_power_of_two("scalar_memory_words", 16, 65536)
        self._require_power_of_two("instruction_bundles", 16, 65536)

    @classmethod
    def presets(cls) -> "dict[str, TrainingConfig]":
        return PRESETS

    @classmethod
    def size_settings(cls, rows: int, cols: int) -> dict[str, int]:
        if rows != cols:
            raise SystoliteError("a training core's array is square.")
        return {"lanes": rows, "vector_memory_bytes": max(1 << 20, 1024 * min(rows, 128) ** 2)}

    def __str__(self) -> str:
        name = next((name for name, preset in PRESETS.items() if preset == self), None)
        return f"{self.lanes}x{self.lanes} ({name})" if name else self.spelled_out()

    def spelled_out(self) -> str:
        settings = ", ".join(f"{k}={v}" for k, v in dataclasses.asdict(self).items())
        return f"{self.lanes}x{self.lanes} ({settings})"

    @property
    def words(self) -> int:
        """In a vector register."""
        return self.lanes * self.sublanes

    @property
    def vector_memory_words(self) -> int:
        return self.vector_memory_bytes // 4

    @property
    def products(self) -> int:
        """Those that the array forms each cycle."""
        return self.lanes**2

    @property
    def accumulator_rows(self) -> int:
        """Vectors of sums that can be unfinished: enough to fill one lap of the array."""
        return 8 * self.lanes

    @property
    def block_registers(self) -> int:
        """The vector registers that hold so many vectors."""
        return self.accumulator_rows // self.sublanes

    @functools.cached_property
    def bus(self) -> Bus:
        """What the bus blocks and the frame are built from. DMA fills the vector memory."""
        return Bus(
            bus_bytes=self.bus_bytes,
            burst_beats=16,
            address_bits=32,
            memory_bits=32,
            alignment=max(self.bus_bytes, 8),
            buffer_bytes=self.vector_memory_bytes,
            word_bytes=self.bus_bytes,
            count_bits=16,
        )


PRESETS = {
    "train": TrainingConfig(),
    "train-4x4": TrainingConfig(
        lanes=4, sublanes=1, vector_memory_bytes=1 << 16, instruction_bundles=512, bus_bytes=8
    ),
    "tpuv2": TrainingConfig(lanes=128, vector_memory_bytes=1 << 24, instruction_bundles=16384),
}
