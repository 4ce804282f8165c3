"""What the inference core and the tensor core start from."""

import dataclasses

from amaranth import Value
from amaranth.lib import stream

from ..frame.frame import Frame
from ..lib.pipeline import fires
from ..matrix.matrix_unit import MatrixUnit
from ..matrix.multiplier import Multiplier
from ..spec.config import Config
from ..spec.registers import description
from .sequencer import Sequencer


class QueuedCore(Frame[Sequencer]):
    """A frame whose sequencer feeds a queue for each unit. A subclass adds the units.

    ``flash`` and ``far_reads`` are those of a :class:`Bus`. They suit the core to its
    surroundings, and no program depends on them.
    """

    def __init__(
        self,
        config: Config,
        *,
        multiplier: type[Multiplier] = Multiplier,
        flash: bool = True,
        far_reads: int = 0,
    ) -> None:
        self._config = self.config = config
        self._multiplier = multiplier
        bus = dataclasses.replace(config.bus, flash=flash, far_reads=far_reads)
        super().__init__(bus, description(config))

    def _sequencer(self) -> Sequencer:
        return Sequencer(self._config)


def matrix_activity(vectors: stream.Interface, matrix: MatrixUnit) -> list[Value]:
    """The frame's ``activity``, for vectors that are on their way into a matrix unit."""
    return [fires(vectors), vectors.valid & ~matrix.i.ready, matrix.weights.valid]
