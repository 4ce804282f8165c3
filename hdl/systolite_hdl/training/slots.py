"""A bundle's slots, as the units see them."""

from collections.abc import Callable
from typing import Protocol

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..lib.types import Port
from ..spec.training.config import TrainingConfig
from ..spec.training.encoding import SOURCES, numbers_layout, slot_layout
from ..spec.training.isa import SLOTS, Form


class IssuePort(Port, Protocol):
    issues: Signal
    ready: Signal

    def __getattr__(self, slot: str) -> data.View: ...


def issue_port(config: TrainingConfig, *slots: str) -> wiring.Signature:
    """A unit's slots of the bundle that is next. It issues once every unit is ``ready`` for it."""
    members = {slot: Out(slot_layout(slot, config)) for slot in slots}
    return wiring.Signature(members | {"issues": Out(1), "ready": In(1)})


class Slot:
    """Decodes one slot. ``d``, ``a`` and ``b`` are its fields."""

    def __init__(self, name: str, bits: data.View, config: TrainingConfig) -> None:
        self.name, self.bits, self.forms, self._config = name, bits, SLOTS[name], config

    def __getattr__(self, field: str) -> Value:
        return self.bits[field]

    def where(self, wanted: Callable[[Form], object]) -> Value:
        codes = [code for code, form in enumerate(self.forms, start=1) if wanted(form)]
        return self.bits.code.matches(*codes)

    def is_a(self, *names: str) -> Value:
        return self.where(lambda form: form.name in names)

    def takes_b_from(self, file: str) -> Value:
        used = self.where(lambda form: file in form.b)
        has_choice = "source" in self.bits.shape().members
        return used & (self.bits.source == SOURCES.index(file)) if has_choice else used

    def numbers(self, name: str) -> data.View:
        """The constant operands, as the form with this name has them."""
        layout = numbers_layout(next(f for f in self.forms if f.name == name), self._config)
        return data.View(layout, self.bits.numbers[: layout.size])

    def issued(self, m: Module, issues: Value | int) -> "Slot":
        """The slot a cycle later, when its registers are read. It is empty unless it issued."""
        code = Signal.like(self.bits.code, name=f"{self.name}_code")
        operands = Signal(self.bits.shape().size - len(code), name=self.name, reset_less=True)
        m.d.sync += [
            code.eq(Mux(issues, self.bits.code, 0)),
            operands.eq(self.bits.as_value()[len(code) :]),
        ]
        return Slot(self.name, self.bits.shape()(Cat(code, operands)), self._config)

    def is_slow(self) -> Value:
        """As :func:`timing.is_slow`, for a load or a store."""
        place, lanes = self.numbers(self.forms[0].name), self._config.lanes
        together = place.stride[: lanes.bit_length()] == lanes
        if self.name == "load":
            together |= place.stride == 0
        return self.bits.code.any() & (place.sublanes > 1) & ~together & (self._config.sublanes > 1)
