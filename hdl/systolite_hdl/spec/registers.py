"""The register map, for gateware, drivers and the manual alike."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from amaranth.lib import data, enum

from .config import NAMES, SWITCHES, Config
from .formats import VARIANTS
from .operands import QUEUED_UNITS, Unit

ADDRESS_BITS = 8
IDENTITY = int.from_bytes(b"SYST", "big")


class Fault(enum.Enum, shape=3):
    """Why a run ended."""

    NONE = 0
    ILLEGAL_INSTRUCTION = 1
    ADDRESS_OUT_OF_RANGE = 2
    BUS_ERROR = 3
    STOPPED = 4


START, STOP = 1, 2
"""The bits of ``control``."""
STATUS = data.StructLayout({"busy": 1, "done": 1, "fault": Fault, "unit": Unit})
CYCLE_KINDS = ("array_active", "weight_stall", "weight_shift", "non_matrix")
"""Each cycle of a run is counted as exactly one of these."""


@dataclass(frozen=True)
class Register:
    name: str
    access: str
    meaning: str


REGISTERS = (
    Register("identity", "r", f"{IDENTITY:#010x}, which spells SYST."),
    Register("control", "w", "Bit 0 starts a run, if none is going. Bit 1 stops one."),
    Register("status", "r", "Bit 0 busy, bit 1 done, bits 2-4 the fault, bits 5-7 its unit."),
    Register("interrupt_enable", "rw", "Bit 0 lets a pending interrupt drive `irq`."),
    Register("interrupt", "rw", "Bit 0 is set by `interrupt` and at a run's end. 1 clears it."),
    Register("base", "rw", "Bus address of memory offset 0, a multiple of the alignment."),
    Register("base_high", "rw", "Its upper half, if `address_bits` is over 32."),
    Register("size", "rw", "Bytes from `base` that a program may touch."),
    Register("program_start", "rw", "Offset of the first instruction, a multiple of 8."),
    Register("program_end", "rw", "Offset just past the last instruction, a multiple of 8."),
    Register("pc", "r", "Offset of the instruction that the sequencer is at."),
    Register("tag", "r", "The value of the last `tag` instruction."),
    Register("cycles", "r", "Cycles from start to done."),
    Register("array_active", "r", "Cycles in which a vector entered the array."),
    Register("weight_stall", "r", "Cycles in which a vector waited for weights from memory."),
    Register("weight_shift", "r", "Cycles in which a vector waited while weights shifted in."),
    Register("non_matrix", "r", "All other cycles."),
    *(
        Register(f"completed_{unit.name.lower()}", "r", "Instructions that this unit completed.")
        for unit in QUEUED_UNITS
    ),
)
_NUMBERS = [field.name for field in dataclasses.fields(Config) if field.name not in NAMES]
SETTINGS = (
    *(Register(f"config_{name}", "r", f"The configuration's `{name}`.") for name in _NUMBERS),
    Register("config_variant", "r", "A tensor core's variant, counted from 1. Otherwise 0."),
)
"""The core describes itself, so that a driver can compile for it or check a program."""
OFFSETS = {
    register.name: start + 4 * index
    for start, block in ((0x00, REGISTERS), (0x80, SETTINGS))
    for index, register in enumerate(block)
}


def setting_values(config: Config) -> dict[str, int]:
    variant = VARIANTS.index(config.variant) + 1 if config.format else 0
    values = {f"config_{name}": int(getattr(config, name)) for name in _NUMBERS}
    return values | {"config_variant": variant}


def config_from(values: dict[str, int]) -> Config:
    settings: dict[str, Any] = {name: values[f"config_{name}"] for name in _NUMBERS}
    if number := values["config_variant"]:
        settings |= dict(zip(NAMES, VARIANTS[number - 1].names, strict=True))
    return Config.from_dict(settings | {name: bool(settings[name]) for name in SWITCHES})
