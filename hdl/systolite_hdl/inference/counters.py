"""Performance counters, which say where every cycle of a run went."""

from amaranth import Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..registers import CYCLE_KINDS

ACTIVITY = data.StructLayout({"vector_enters": 1, "needs_weights": 1, "weights_shift": 1})
COUNTS = data.StructLayout(dict.fromkeys(("cycles", *CYCLE_KINDS), 32))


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
            with m.If(self.activity.vector_enters):
                count("array_active")
            with m.Elif(self.activity.needs_weights & self.activity.weights_shift):
                count("weight_shift")
            with m.Elif(self.activity.needs_weights):
                count("weight_stall")
            with m.Else():
                count("non_matrix")
        return m
