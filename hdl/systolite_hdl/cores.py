"""The core that a configuration describes."""

from pathlib import Path

from .frame.frame import Frame
from .inference.core import Core
from .matrix.multiplier import Multiplier
from .queued.core import QueuedCore
from .spec.config import Config
from .spec.training.config import TrainingConfig
from .tensor.core import TensorCore
from .training.core import TrainingCore

AnyConfig = Config | TrainingConfig


def parse_any(text: str | Path | AnyConfig) -> AnyConfig:
    """A training core is one of its presets, or has a setting which only it has."""
    if isinstance(text, AnyConfig):
        return text
    return (
        TrainingConfig if TrainingConfig.is_meant_by(text, rather_than=Config) else Config
    ).parse(text)


def kind_of(config: Config) -> type[QueuedCore]:
    return TensorCore if config.format else Core


def core_for(
    config: AnyConfig,
    *,
    multiplier: type[Multiplier] = Multiplier,
    flash: bool = True,
    far_reads: int = 0,
) -> Frame:
    """A training core has none of the choices."""
    if isinstance(config, TrainingConfig):
        return TrainingCore(config)
    return kind_of(config)(config, multiplier=multiplier, flash=flash, far_reads=far_reads)
