"""What the inference core and the tensor core start from."""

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
    """A frame whose sequencer feeds a queue for each unit. A subclass adds the units."""

    def __init__(self, config: Config, *, multiplier: type[Multiplier] = Multiplier) -> None:
        self._config = self.config = config
        self._multiplier = multiplier
        super().__init__(config.bus, description(config))

    def _sequencer(self) -> Sequencer:
        return Sequencer(self._config)


def matrix_activity(vectors: stream.Interface, matrix: MatrixUnit) -> list[Value]:
    """The frame's ``activity``, for vectors that are on their way into a matrix unit."""
    return [fires(vectors), vectors.valid & ~matrix.i.ready, matrix.weights.valid]
