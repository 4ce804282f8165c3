"""The description of a core that gateware, compiler and models all work from."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

from ..errors import SystoliteError
from .bus import Bus
from .drams import DRAMS
from .formats import VARIANTS, Variant, find_variant
from .presets import NAMED_CORES, WITHOUT_OPTIONAL_UNITS
from .settings import DERIVED, Settings

AXI_PAGE_BYTES = 4096
"""No AXI burst may cross a multiple of this."""
QUEUE_DEPTH = 16
"""Instructions that each unit's queue holds."""
SWITCHES = ("compact", "weight_port", "adder_tree", "int4_weights")
SWITCHES += ("int16_activations", "data_movement")
TAPS = 3
"""Rows of the array that a depthwise ``matmul`` can use."""
DEPTHWISE_ROWS = (6, 9, 12, 15)
"""Those that a core with a banked buffer can have."""
RATES = ("lanes", "result_fifo_rows")
"""The settings whose usual values follow from ``depthwise_rows``."""
NAMES = ("format", "arithmetic", "sums")
"""The settings that choose a tensor core's variant."""


@dataclass(frozen=True, kw_only=True)
class Config(Settings):
    """One core. A program runs on the one that it was compiled for, or on that with more units."""

    SIZE = ("rows", "cols")

    rows: int = 8
    """Array rows: the products summed into each result, each cycle."""
    cols: int = 8
    """Array columns: the output channels computed at once."""
    lanes: int = DERIVED
    """Requantisers in the activation unit. Unless given, ``cols`` if ``depthwise_rows`` is over 3,
    one if compact, and otherwise half of ``cols``."""
    bus_bytes: int = DERIVED
    """Width of the AXI master. Unless given, a word of the ``dram``, or else a row of weights held
    within 4 to 128."""
    buffer_bytes: int = 65536
    """Size of the unified buffer."""
    accumulator_rows: int = 256
    """Vectors that can be summed at once, and so the most that share one load of a tile."""
    result_fifo_rows: int = DERIVED
    """Unless given, 256, or 128 if ``depthwise_rows`` is over 3."""
    weight_fifo_rows: int = 512
    burst_beats: int = 16
    """The longest AXI burst."""
    address_bits: int = 32
    """Width of the AXI master's addresses."""
    memory_bits: int = DERIVED
    """Width of an offset into a program's memory. ``address_bits``, 32 at most, unless given."""
    count_bits: int = 16
    """Width of a loop's count in an instruction."""
    compact: bool = False
    """Gives up speed to fit a tiny FPGA: no queues, one value at a time, one counter."""
    weight_port: bool = False
    """Gives the weights a second AXI master, which only reads."""
    adder_tree: bool = False
    """Makes each column multipliers and a tree of adders, in place of a chain of cells."""
    int4_weights: bool = False
    """Lets the array also take int4 weights, packed two to a byte."""
    int16_activations: bool = DERIVED
    """Lets the array take int16 values, in two passes. On unless compact."""
    vector_lanes: int = DERIVED
    """Lanes of the vector unit, or 0 for none. Half of ``cols``, and 2 or more, unless compact."""
    data_movement: bool = DERIVED
    """Adds copies and transposes in the buffer, weights from it, and indexed transfers. On unless
    compact."""
    depthwise_rows: int = DERIVED
    """The most rows of the array that a depthwise layer can use: 3, 6, 9, 12 or 15. Over 3, the
    buffer has four banks. Unless given, 15 in an array of 16 rows or more that is not compact."""
    dram: str | None = None
    """The memory behind the bus: ``sdram`` or ``ddr3``. It changes no gateware in the core, but the
    compiler plans for it and the simulators have it. Otherwise the memory gives a word a cycle."""
    format: str | None = None
    """Makes a tensor core, which multiplies matrices of this format and runs no models."""
    arithmetic: str | None = None
    """How a tensor core sums its products. If that is in blocks, ``rows`` is raised to one."""
    sums: str | None = None
    """The format of a tensor core's sums."""

    def __post_init__(self) -> None:
        self._require_power_of_two("rows", 2, 256)
        self._require_power_of_two("cols", 2, 256)
        if any(getattr(self, name) is not None for name in NAMES):
            variant = find_variant(self.format, self.arithmetic, self.sums)
            for name, value in zip(NAMES, variant.names, strict=True):
                object.__setattr__(self, name, value)
            object.__setattr__(self, "rows", max(self.rows, variant.block))
        self._derive_rates()
        self._fit_the_dram()
        if self.bus_bytes is None:
            object.__setattr__(self, "bus_bytes", min(max(self.row_bytes, 4), 128))
        self._derive_optional_units()
        for name in SWITCHES:
            if type(value := getattr(self, name)) is not bool:
                raise SystoliteError(f"{name} is {value!r}, but must be true or false.")
            if value and self.format and name != "weight_port":
                raise SystoliteError(f"a core for {self.format} cannot have {name}.")
        if self.int4_weights and self.adder_tree:
            raise SystoliteError("a core cannot have both int4_weights and adder_tree.")
        self._require_power_of_two("lanes", 1, 1 if self.compact else self.cols)
        self._require_power_of_two(
            "bus_bytes", 2, min(self.sums_bytes, 128) if self.format else 128
        )
        self._check_optional_units()
        self._require_power_of_two("burst_beats", 1, min(256, AXI_PAGE_BYTES // self.bus_bytes))
        self._require_within("address_bits", 16, 64)
        if self.memory_bits is None:
            object.__setattr__(self, "memory_bits", min(self.address_bits, 32))
        self._require_within("memory_bits", 16, min(self.address_bits, 32))
        self._require_within("count_bits", 6, 16)
        self._require_power_of_two("accumulator_rows", 2, 8192)
        self._require_power_of_two("result_fifo_rows", 2, 8192)
        self._require_power_of_two("weight_fifo_rows", 2, 8192)
        size, step = self.buffer_bytes, 2 * self.word_bytes
        if type(size) is not int or size % step or not 16 * step <= size <= 2**25:
            raise SystoliteError(
                f"buffer_bytes is {size!r}, but must be a multiple of {step} "
                f"from {16 * step} to {2**25}."
            )

    def _derive_rates(self) -> None:
        """A banked core finishes a depthwise vector every cycle, so it requantises one too.

        Results then seldom wait, and half the result FIFO pays for the rest.
        """
        can_bank = not (self.compact or self.format)
        legal = [TAPS, *(n for n in DEPTHWISE_ROWS if n <= self.rows and can_bank)]
        if self.depthwise_rows is None:
            object.__setattr__(self, "depthwise_rows", legal[-1] if self.rows >= 16 else TAPS)
        if type(self.depthwise_rows) is not int or self.depthwise_rows not in legal:
            raise SystoliteError(
                f"depthwise_rows is {self.depthwise_rows!r}, but on this core must be "
                f"{' or '.join(map(str, legal))}."
            )
        usual = {
            "lanes": 1 if self.compact else self.cols if self.banked else self.cols // 2,
            "result_fifo_rows": 128 if self.banked else 256,
        }
        for name, value in usual.items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, value)

    def _fit_the_dram(self) -> None:
        if self.dram is None:
            return
        if not isinstance(self.dram, str) or self.dram not in DRAMS:
            raise SystoliteError(f"dram is {self.dram!r}, but must be {' or '.join(DRAMS)}.")
        if self.format or self.weight_port:
            kind = f"a core for {self.format}" if self.format else "a core with weight_port"
            raise SystoliteError(f"{kind} cannot have dram. Leave that setting out.")
        word_bytes = DRAMS[self.dram].word_bytes
        if self.bus_bytes not in (None, word_bytes):
            raise SystoliteError(
                f"bus_bytes is {self.bus_bytes!r}, but with {self.dram} must be {word_bytes}."
            )
        object.__setattr__(self, "bus_bytes", word_bytes)

    def _derive_optional_units(self) -> None:
        can_have = not (self.compact or self.format)
        is_narrow = max(self.rows, self.cols) < 4 and self.bus_bytes == 2  # No word holds an int32.
        usual = {
            "int16_activations": can_have,
            "vector_lanes": max(self.cols // 2, 2) if can_have and not is_narrow else 0,
            "data_movement": can_have,
        }
        for name, value in usual.items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, value)

    def _check_optional_units(self) -> None:
        for name in WITHOUT_OPTIONAL_UNITS:
            if getattr(self, name) and (self.compact or self.format):
                kind = f"a core for {self.format}" if self.format else "a compact core"
                raise SystoliteError(f"{kind} cannot have {name}. Leave that setting out.")
        if type(self.vector_lanes) is not int or self.vector_lanes:
            if self.word_bytes < 4:
                raise SystoliteError("vector_lanes must be 0, unless bus_bytes is 4 or more.")
            self._require_power_of_two("vector_lanes", 2, self.word_bytes // 2)

    @classmethod
    def presets(cls) -> "dict[str, Config]":
        return PRESETS

    @classmethod
    def size_settings(cls, rows: int, cols: int) -> dict[str, int]:
        return {"rows": rows, "cols": cols}

    def with_format(self, format: str | None, arithmetic: str | None, sums: str | None) -> "Config":
        """This core in another variant. A bus of the usual width stays a row of weights wide."""
        if format is None:
            format, arithmetic, sums = self.format, arithmetic or self.arithmetic, sums or self.sums
        usual = self.bus_bytes == dataclasses.replace(self, bus_bytes=DERIVED).bus_bytes
        bus_bytes = DERIVED if usual else self.bus_bytes
        units = WITHOUT_OPTIONAL_UNITS | self._rates_for(DERIVED) if format else {}
        names = {"format": format, "arithmetic": arithmetic, "sums": sums}
        return dataclasses.replace(self, **names, **units, bus_bytes=bus_bytes)

    def with_depthwise_rows(self, rows: int) -> "Config":
        """Lanes and a result FIFO of the usual size follow."""
        return dataclasses.replace(self, **self._rates_for(rows))

    def _rates_for(self, depthwise_rows: int) -> dict[str, int]:
        usual = dataclasses.replace(self, **dict.fromkeys(RATES, DERIVED))
        following = [name for name in RATES if getattr(self, name) == getattr(usual, name)]
        derived: dict[str, Any] = dict.fromkeys(following)
        return derived | {"depthwise_rows": depthwise_rows}

    def __str__(self) -> str:
        name = next((name for name, preset in self.presets().items() if preset == self), None)
        usual = self == Config(rows=self.rows, cols=self.cols)
        return f"{self.rows}x{self.cols} ({name})" if name and not usual else self.spelled_out()

    def spelled_out(self) -> str:
        """The size, and each setting that differs from that size's usual one."""
        other = self._unusual()
        return f"{self.rows}x{self.cols}" + (f" ({', '.join(other)})" if other else "")

    def inline(self) -> str:
        """What ``--config`` takes for exactly this core. A shell needs no quotes around it.

        It is never a bare size, which a model or a board may fill in with settings of its own.
        """
        if other := self._unusual():
            return ",".join([f"{self.rows}x{self.cols}", *other])
        return f"rows={self.rows},cols={self.cols}"

    def _unusual(self) -> list[str]:
        given = {name: getattr(self, name) for name in (*self.SIZE, *NAMES)}
        usual = dataclasses.asdict(Config(**given, depthwise_rows=self.depthwise_rows))
        usual["depthwise_rows"] = Config(**given, compact=self.compact).depthwise_rows
        usual["bus_bytes"] = self.bus_bytes if self.dram else usual["bus_bytes"]
        usual |= dict.fromkeys(NAMES) | (WITHOUT_OPTIONAL_UNITS if self.compact else {})
        return [f"{k}={v}".lower() for k, v in dataclasses.asdict(self).items() if v != usual[k]]

    @property
    def variant(self) -> Variant:
        """The arithmetic of the array."""
        return find_variant(self.format, self.arithmetic, self.sums) if self.format else VARIANTS[0]

    @property
    def bus(self) -> Bus:
        """What the bus blocks and the frame are built from."""
        return _bus_of(self)

    @property
    def peak_rate(self) -> float:
        """The most bytes that the memory gives in a cycle."""
        return DRAMS[self.dram].peak_bytes if self.dram else self.bus_bytes

    @property
    def memory_rate(self) -> float:
        """Those that it gives over a long run of addresses."""
        return DRAMS[self.dram].streaming_bytes if self.dram else self.bus_bytes

    @property
    def vector_unit(self) -> bool:
        return self.vector_lanes > 0

    @property
    def products(self) -> int:
        """Those that the array forms each cycle."""
        return self.rows * self.cols * self.variant.operands.packing

    @property
    def row_bytes(self) -> int:
        """Bytes in a row of weights."""
        return self.cols * self.variant.operands.lane_bytes

    @property
    def sums_bytes(self) -> int:
        """Bytes in a vector of sums."""
        return self.cols * self.variant.sums.bits // 8

    @property
    def vector_bytes(self) -> int:
        """Bytes that enter the array each cycle: one a row, or in depthwise mode one a column."""
        if self.format:
            return self.rows * self.variant.operands.lane_bytes
        return max(self.rows, self.cols)

    @property
    def word_bytes(self) -> int:
        """Bytes in one access to the unified buffer."""
        return max(self.vector_bytes, self.bus_bytes)

    @property
    def taps(self) -> int:
        """Taps that each column applies at once in a depthwise ``matmul``."""
        return 0 if self.format else min(TAPS, self.rows)

    @property
    def banked(self) -> bool:
        """Whether the buffer reads neighbouring words at once, and so the core has ``stencil``."""
        return self.depthwise_rows > TAPS

    @property
    def tapped_rows(self) -> int:
        """Rows of the array whose cells have a tap."""
        return self.depthwise_rows if self.banked else self.taps

    @property
    def neighbours(self) -> int:
        """Vectors side by side that a depthwise layer can read at once."""
        return min(self.depthwise_rows // TAPS, 3)

    @property
    def read_bytes(self) -> int:
        """Bytes in the widest read of the unified buffer."""
        return max(self.word_bytes, self.neighbours * self.cols)

    @property
    def full_rate(self) -> bool:
        """Whether a whole vector is requantised each cycle. Parameters must then load faster."""
        return self.lanes == self.cols

    @property
    def product_cycles(self) -> int:
        """Registers around each cell's multiplier: one on each side, as DSPs lie far apart."""
        return 0 if self.compact else 2

    @property
    def size_bits(self) -> int:
        return self.bus.size_bits

    @property
    def offset_bits(self) -> int:
        return self.bus.offset_bits

    @property
    def burst_bytes(self) -> int:
        return self.bus.burst_bytes

    @property
    def alignment(self) -> int:
        """A program's memory starts at a multiple of this, and so does everything in it."""
        return max(self.sums_bytes if self.format else self.cols, self.bus_bytes, 8)

    @property
    def most_turns(self) -> int:
        """The largest count that a loop can have."""
        return (1 << self.count_bits) - 1

    @property
    def tally_bits(self) -> int:
        return self.bus.tally_bits

    @property
    def prefetch_rows(self) -> int:
        """Depth of the parameter FIFO and of the instruction FIFO."""
        return 16 if self.compact else 64


@functools.cache
def _bus_of(config: Config) -> Bus:
    names = {field.name for field in dataclasses.fields(Bus)} - {"flash", "far_reads"}
    return Bus(**{name: getattr(config, name) for name in names})


PRESETS = {name: Config.from_dict(settings) for name, settings in NAMED_CORES.items()}
