"""Where a training core's registers differ from an inference core's."""

import dataclasses

from ..registers import OFFSETS, SETTINGS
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
    field.name: OFFSETS[SETTINGS[0].name] + 4 * place
    for place, field in enumerate(dataclasses.fields(TrainingConfig))
}


def description(config: TrainingConfig) -> dict[int, int]:
    """The constant registers, by offset."""
    settings = {offset: getattr(config, name) for name, offset in SETTING_OFFSETS.items()}
    return {OFFSETS["identity"]: IDENTITY} | settings
