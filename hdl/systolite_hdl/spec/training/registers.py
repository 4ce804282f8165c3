"""Where a training core's registers differ from an inference core's."""

from ..registers import OFFSETS, require_offsets
from .config import TrainingConfig

IDENTITY = int.from_bytes(b"SYS2", "big")
COUNTERS = {
    "bundles": "completed_parameters",
    "vector_alu_bundles": "completed_activation",
    "tags": "completed_matrix",
    "dma_in": "completed_load",
    "dma_out": "completed_store",
}
"""What it counts as they issue or land, and in which register. Each count has 24 bits."""
SETTING_OFFSETS = {
    "lanes": 0x80,
    "sublanes": 0x84,
    "vector_memory_bytes": 0x88,
    "scalar_memory_words": 0x8C,
    "instruction_bundles": 0x90,
    "bus_bytes": 0x94,
}
"""Where it reports each setting. A new one takes the next offset."""


def description(config: TrainingConfig) -> dict[int, int]:
    """The constant registers, by offset."""
    require_offsets(config, SETTING_OFFSETS, table="spec/training/registers.py")
    settings = {offset: getattr(config, name) for name, offset in SETTING_OFFSETS.items()}
    return {OFFSETS["identity"]: IDENTITY} | settings
