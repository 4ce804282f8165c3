"""Drives the compiled training core, which has the inference core's ports and registers."""

import dataclasses
from typing import Unpack

from numpy.typing import NDArray

from systolite_hdl.emit.verilog import TOP, emit
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.encoding import IllegalInstruction
from systolite_hdl.spec.operands import Unit
from systolite_hdl.spec.registers import Fault
from systolite_hdl.spec.training.assembly import format_bundle
from systolite_hdl.spec.training.config import TrainingConfig
from systolite_hdl.spec.training.encoding import BUNDLE_BYTES, decode
from systolite_hdl.spec.training.registers import COUNTERS
from systolite_hdl.training.core import TrainingCore

from ..machine import Timing, TrainingFault
from . import build
from .compiled_core import CompiledCore, Options

MOST_LANES = 16


def check_size(config: TrainingConfig) -> None:
    if config.lanes > MOST_LANES:
        raise SystoliteError(
            f"the {config} core is too large to simulate as RTL: the limit is {MOST_LANES} "
            "lanes. The `model` backend runs any size."
        )


def describe_place(memory: NDArray, start: int, pc: int, config: TrainingConfig) -> str:
    place = f"with the sequencer at bundle {(pc - start) // BUNDLE_BYTES}"
    try:
        bundle = decode(memory[pc : pc + BUNDLE_BYTES].tobytes(), config)
    except IllegalInstruction as error:
        return f"{place}: {error}"
    return f"{place}, `{format_bundle(tuple(bundle.values()), config)}`."


class TrainingRtl(CompiledCore):
    def __init__(
        self, config: TrainingConfig, memory_bytes: int, **options: Unpack[Options]
    ) -> None:
        check_size(config)
        self._training = config
        design = build.Design(
            f"{config.lanes}x{config.lanes}-training",
            config,
            lambda: emit(TrainingCore(config), name=TOP),
            "harness.cc",
            unused=("pod",),
        )
        super().__init__(design, config.bus, memory_bytes, **options)

    def wait(self) -> Timing:
        timing = super().wait()
        counts = {name: self.read_register(register) for name, register in COUNTERS.items()}
        return dataclasses.replace(timing, counters=timing.counters | counts)

    def _hang(self) -> SystoliteError:
        return SystoliteError(f"the program hangs {self._place()}")

    def _fault(self, fault: Fault, culprit: Unit) -> TrainingFault:
        return TrainingFault(fault, culprit, self._place())

    def _place(self) -> str:
        return describe_place(self.memory, self._span[0], self.read_register("pc"), self._training)
