"""The training core's bundle-level model: the same bits as the RTL, much sooner."""

from functools import partial

import numpy as np

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.training.config import TrainingConfig

from ..machine import Machine, Timing
from ..timing.training.bus import BusTiming
from .core import BUNDLE_LIMIT, Core, decoder
from .datapath import Datapath
from .dma import Dma


class TrainingModel(Machine):
    """Runs programs in numpy. Its cycles are estimates.

    Registers and the memories on the core last from run to run, but flags and FIFOs do not.
    Every run is checked for races.
    """

    bundle_limit = BUNDLE_LIMIT

    def __init__(self, config: TrainingConfig, memory_bytes: int) -> None:
        super().__init__(config.bus, memory_bytes)
        self._config = config
        self.datapath = Datapath(config, Dma(config, self.memory.view(np.uint32)))
        self._core = Core(config, self.datapath, decoder(config))
        self._timings: dict[object, Timing] = {}

    def start(self, start: int, end: int) -> None:
        self._core.code = self.read(start, max(end - start, 0))

    def wait(self) -> Timing:
        core = self._core
        core.reset()
        if stuck := core.run(self.bundle_limit):
            raise SystoliteError(f"the program hangs at {core.place(core.pc)}: {stuck}.")
        return core.timing(self._timings, partial(BusTiming, self._config))
