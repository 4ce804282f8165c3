"""The ports that every kind of processing element has, by which the array joins them."""

from amaranth import Module, Signal, Value
from amaranth.hdl import ShapeLike
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..lib.pipeline import delay


class Element(wiring.Component):
    """``a``, ``shift`` and ``swap`` pass to the right, and ``sum`` and ``weight`` pass down."""

    a_in: Signal
    a_out: Signal
    sum_in: Signal
    sum_out: Signal
    weight_in: Signal
    weight_out: Signal
    shift_in: Signal
    shift_out: Signal
    swap_in: Signal
    swap_out: Signal

    def __init__(
        self, *, a: ShapeLike, sum: ShapeLike, weight: ShapeLike, shift: int = 1, swap: int = 1
    ) -> None:
        shapes = {"a": a, "sum": sum, "weight": weight, "shift": shift, "swap": swap}
        super().__init__(
            {f"{name}_in": In(shape) for name, shape in shapes.items()}
            | {f"{name}_out": Out(shape) for name, shape in shapes.items()}
        )

    def elaborate(self, platform: object) -> Module:
        raise NotImplementedError

    def _pass_on(self, m: Module, *, sum: Value, weight: Value) -> None:
        """Sends these down as they are, and what came from the left on, a cycle later."""
        m.d.comb += [
            self.sum_out.eq(sum),
            self.weight_out.eq(weight),
            self.a_out.eq(delay(m, self.a_in, 1, name="a")),
            self.shift_out.eq(delay(m, self.shift_in, 1, name="shift")),
            self.swap_out.eq(delay(m, self.swap_in, 1, name="swap")),
        ]
