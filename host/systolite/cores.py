"""What the public API takes from the gateware's package: configurations and the assemblers."""

from pathlib import Path

from systolite_hdl.cores import AnyConfig, parse_any
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec import assembly
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.training import assembly as bundles
from systolite_hdl.spec.training.config import TrainingConfig

__all__ = ["Config", "SystoliteError", "TrainingConfig", "assemble"]


def assemble(text: str, config: str | Path | AnyConfig) -> bytes:
    """Machine code for a listing: of bundles for a training core, and else of instructions."""
    config = parse_any(config)
    if isinstance(config, TrainingConfig):
        return bundles.assemble(text, config)
    return assembly.assemble(text, config)
