"""The register map, for gateware, drivers and the manual alike.

Every offset is written out, as firmware and drivers rely on it. A released one never moves.
"""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass

from amaranth.lib import data, enum

from ..errors import SystoliteError
from .config import NAMES, SWITCHES, TAPS, Config
from .formats import VARIANTS
from .operands import Unit
from .settings import Settings

ADDRESS_BITS = 8
IDENTITY = int.from_bytes(b"SYST", "big")


class Fault(enum.Enum, shape=3):
    """Why a run ended."""

    NONE = 0
    ILLEGAL_INSTRUCTION = 1
    ADDRESS_OUT_OF_RANGE = 2
    BUS_ERROR = 3
    STOPPED = 4
    INDEX_OUT_OF_RANGE = 5


START, STOP = 1, 2
"""The bits of ``control``."""
STATUS = data.StructLayout({"busy": 1, "done": 1, "fault": Fault, "unit": Unit})
CYCLE_KINDS = ("array_active", "weight_stall", "weight_shift", "non_matrix")
"""Each cycle of a run is counted as exactly one of these."""


@dataclass(frozen=True)
class Register:
    offset: int
    name: str
    access: str
    meaning: str


_COMPLETED = "Instructions that this unit completed."
REGISTERS = (
    Register(0x00, "identity", "r", f"{IDENTITY:#010x}, which spells SYST."),
    Register(0x04, "control", "w", "Bit 0 starts a run, if none is going. Bit 1 stops one."),
    Register(0x08, "status", "r", "Bit 0 busy, bit 1 done, bits 2-4 the fault, bits 5-7 its unit."),
    Register(0x0C, "interrupt_enable", "rw", "Bit 0 lets a pending interrupt drive `irq`."),
    Register(
        0x10, "interrupt", "rw", "Bit 0 is set by `interrupt` and at a run's end. 1 clears it."
    ),
    Register(0x14, "base", "rw", "Bus address of memory offset 0, a multiple of the alignment."),
    Register(0x18, "base_high", "rw", "Its upper half, if `address_bits` is over 32."),
    Register(0x1C, "size", "rw", "Bytes from `base` that a program may touch."),
    Register(0x20, "program_start", "rw", "Offset of the first instruction, a multiple of 8."),
    Register(0x24, "program_end", "rw", "Offset just past the last instruction, a multiple of 8."),
    Register(0x28, "pc", "r", "Offset of the instruction that the sequencer is at."),
    Register(0x2C, "tag", "r", "The value of the last `tag` instruction."),
    Register(0x30, "cycles", "r", "Cycles from start to done."),
    Register(0x34, "array_active", "r", "Cycles in which a vector entered the array."),
    Register(0x38, "weight_stall", "r", "Cycles in which a vector waited for weights from memory."),
    Register(
        0x3C, "weight_shift", "r", "Cycles in which a vector waited while weights shifted in."
    ),
    Register(0x40, "non_matrix", "r", "All other cycles."),
    Register(0x44, "completed_load", "r", _COMPLETED),
    Register(0x48, "completed_weights", "r", _COMPLETED),
    Register(0x4C, "completed_parameters", "r", _COMPLETED),
    Register(0x50, "completed_matrix", "r", _COMPLETED),
    Register(0x54, "completed_activation", "r", _COMPLETED),
    Register(0x58, "completed_store", "r", _COMPLETED),
    Register(0x5C, "completed_vector", "r", _COMPLETED),
    Register(0x60, "flash_start", "rw", "Unless 0, memory from this offset up is in flash."),
    Register(
        0x64, "flash_base", "rw", "As `base`, for those offsets, and equal to it within a burst."
    ),
    Register(0x68, "flash_base_high", "rw", "Its upper half."),
)
SETTING_OFFSETS = {
    "rows": 0x80,
    "cols": 0x84,
    "lanes": 0x88,
    "bus_bytes": 0x8C,
    "buffer_bytes": 0x90,
    "accumulator_rows": 0x94,
    "result_fifo_rows": 0x98,
    "weight_fifo_rows": 0x9C,
    "burst_beats": 0xA0,
    "address_bits": 0xA4,
    "memory_bits": 0xA8,
    "count_bits": 0xAC,
    "compact": 0xB0,
    "weight_port": 0xB4,
    "adder_tree": 0xB8,
    "int4_weights": 0xBC,
    "variant": 0xC0,
    "int16_activations": 0xC4,
    "vector_lanes": 0xC8,
    "data_movement": 0xCC,
    "depthwise_rows": 0xD0,
}
"""Where a core reports each setting. A new one takes the next offset, so that there is no gap.

``variant`` stands for ``format``, ``arithmetic`` and ``sums``.
"""
_CODED = {
    "variant": "A tensor core's variant, counted from 1. Otherwise 0.",
    "depthwise_rows": "The configuration's `depthwise_rows` if that is over 3. Otherwise 0.",
}
SETTINGS = tuple(
    Register(at, f"config_{name}", "r", _CODED.get(name, f"The configuration's `{name}`."))
    for name, at in SETTING_OFFSETS.items()
)
"""The core describes itself, so that a driver can compile for it or check a program."""
OFFSETS = {register.name: register.offset for register in (*REGISTERS, *SETTINGS)}


def require_offsets(config: Settings, placed: Collection[str], *, table: str) -> None:
    """A driver could not tell apart two cores that differ in a setting with no register."""
    if missing := [field.name for field in dataclasses.fields(config) if field.name not in placed]:
        raise SystoliteError(
            f"the setting {missing[0]} has no register, so a core could not report it. "
            f"Give it the next free offset, at the end of SETTING_OFFSETS in {table}."
        )


def setting_values(config: Config) -> dict[str, int]:
    """What each register of ``SETTINGS`` reads, in their order. ``dram`` is a board's to tell."""
    require_offsets(config, (*SETTING_OFFSETS, *NAMES, "dram"), table="spec/registers.py")
    variant = VARIANTS.index(config.variant) + 1 if config.format else 0
    coded = {"variant": variant, "depthwise_rows": config.depthwise_rows * config.banked}
    values = dataclasses.asdict(config) | coded
    return {f"config_{name}": int(values[name]) for name in SETTING_OFFSETS}


def description(config: Config) -> dict[int, int]:
    """The constant registers, by offset."""
    values = {"identity": IDENTITY} | setting_values(config)
    return {OFFSETS[name]: value for name, value in values.items()}


def config_from(values: dict[str, int]) -> Config:
    numbers = {name: values[f"config_{name}"] for name in SETTING_OFFSETS}
    variant = numbers.pop("variant")
    names = dict(zip(NAMES, VARIANTS[variant - 1].names, strict=True)) if variant else {}
    numbers["depthwise_rows"] = numbers["depthwise_rows"] or TAPS
    return Config.from_dict(numbers | names | {name: bool(numbers[name]) for name in SWITCHES})
