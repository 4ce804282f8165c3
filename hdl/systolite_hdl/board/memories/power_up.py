"""Takes a DRAM through its power-up sequence, which LiteDRAM leaves to a processor."""

from collections.abc import Sequence
from typing import NamedTuple

from amaranth import Array, Const, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import Out

COMMAND = data.StructLayout(
    {"cke": 1, "reset_n": 1, "ras_n": 1, "cas_n": 1, "we_n": 1, "bank": 3, "address": 15}
)
NO_OPERATION = {"ras_n": 1, "cas_n": 1, "we_n": 1}


class Step(NamedTuple):
    pins: dict[str, int]
    """Each field of ``COMMAND``."""
    cycles: int
    """From this step to the next."""


class PowerUp(wiring.Component):
    """Gives each step's command for one cycle, and its other pins until the next step.

    ``done`` rises when the last step's time is over.
    """

    command: data.View
    done: Signal

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps
        super().__init__({"command": Out(COMMAND, init={**NO_OPERATION}), "done": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        steps = self._steps
        pins = Array(COMMAND.const({**each.pins}).as_value() for each in steps)
        waits = Array(Const(each.cycles - 2) for each in steps)
        number = Signal(range(len(steps) + 1))
        timer = Signal(range(-1, max(each.cycles for each in steps)), init=-1)
        m.d.sync += [self.command[name].eq(level) for name, level in NO_OPERATION.items()]
        with m.If(~timer[-1]):
            m.d.sync += timer.eq(timer - 1)
        with m.Elif(number == len(steps)):
            m.d.sync += self.done.eq(1)
        with m.Else():
            m.d.sync += [self.command.eq(pins[number]), timer.eq(waits[number])]
            m.d.sync += number.eq(number + 1)
        return m
