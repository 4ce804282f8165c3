"""Performance counters, which say where every cycle of a run went."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..spec.registers import CYCLE_KINDS

ACTIVITY = data.StructLayout({"vector_enters": 1, "needs_weights": 1, "weights_shift": 1})
COUNTS = data.StructLayout(dict.fromkeys(("cycles", *CYCLE_KINDS), 32))


def cycle_kind(activity: data.View) -> Value:
    """The place in ``CYCLE_KINDS`` of the counter that a cycle goes to."""
    active, stall, shift, other = range(len(CYCLE_KINDS))
    waiting = Mux(activity.weights_shift, shift, stall)
    return Mux(activity.vector_enters, active, Mux(activity.needs_weights, waiting, other))


class Counters(wiring.Component):
    """Counts the cycles in which ``running`` is high, and splits them four ways.

    The four are those of the TPU paper's Table 3, and always add up to ``cycles``: the array
    took a vector; a vector waited for weights that were still in memory; it waited while they
    shifted into the array; or none of these. Counters wrap at 32 bits.
    """

    clear: Signal
    running: Signal
    activity: data.View
    counts: data.View

    def __init__(self) -> None:
        ports = {"clear": In(1), "running": In(1), "activity": In(ACTIVITY)}
        super().__init__(ports | {"counts": Out(COUNTS)})

    def elaborate(self, platform: object) -> Module:
        m = Module()

        def count(name: str) -> None:
            m.d.sync += self.counts[name].eq(self.counts[name] + 1)

        with m.If(self.clear):
            m.d.sync += self.counts.eq(0)
        with m.Elif(self.running):
            count("cycles")
            for kind, name in enumerate(CYCLE_KINDS):
                with m.If(cycle_kind(self.activity) == kind):
                    count(name)
        return m
