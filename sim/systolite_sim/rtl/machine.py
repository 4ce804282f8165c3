"""The compiled inference or tensor core, whose errors name an instruction."""

import contextlib
from typing import Unpack

from systolite_hdl.errors import SystoliteError
from systolite_hdl.matrix.multiplier import Multiplier
from systolite_hdl.spec.assembly import format_instruction
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.encoding import IllegalInstruction, decode
from systolite_hdl.spec.isa import Sync
from systolite_hdl.spec.operands import QUEUED_UNITS, Unit
from systolite_hdl.spec.registers import Fault

from ..machine import CoreFault, Hang, IndexFault, Numbered
from . import build
from .compiled_core import CompiledCore, Options


class RtlMachine(CompiledCore):
    def __init__(
        self,
        config: Config,
        memory_bytes: int,
        *,
        multiplier: type[Multiplier] = Multiplier,
        **options: Unpack[Options],
    ) -> None:
        self.config = config
        design = build.core_design(config, multiplier)
        super().__init__(design, config.bus, memory_bytes, dram=config.dram, **options)

    def _unfinished(self) -> dict[Unit, Numbered]:
        """Each unit's first instruction that did not complete or pass."""
        done = {unit: len(cycles) for unit, cycles in self._retired().items()}
        seen = dict.fromkeys(QUEUED_UNITS, 0)
        stuck: dict[Unit, Numbered] = {}
        start, end = self._span
        with contextlib.suppress(IllegalInstruction):
            for number, job in enumerate(decode(self.read(start, end - start), self.config)):
                if isinstance(job, Sync):
                    if done[job.on] < job.count:
                        stuck.setdefault(job.queue, (number, job))
                elif job.queue in seen:
                    seen[job.queue] += 1
                    if seen[job.queue] > done[job.queue]:
                        stuck.setdefault(job.queue, (number, job))
        return stuck

    def _hang(self) -> SystoliteError:
        return Hang(self._unfinished().values())

    def _fault(self, fault: Fault, culprit: Unit) -> CoreFault:
        if fault is Fault.INDEX_OUT_OF_RANGE:
            completed = self.read_register(f"completed_{culprit.name.lower()}")
            return IndexFault(culprit, completed, self._locate(culprit))
        return CoreFault(fault, culprit, self._locate(culprit))

    def _locate(self, culprit: Unit) -> str:
        if stuck := self._unfinished().get(culprit):
            return f"near instruction {stuck[0]}, `{format_instruction(stuck[1])}`."
        if self.config.compact:
            return "at a place that a compact core does not record."
        return f"with the sequencer at offset {self.read_register('pc'):#x}."
