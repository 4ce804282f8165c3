"""A first-in, first-out queue, and the counter that reserves room in one."""

from amaranth import Module, Mux, Shape, Signal, Value
from amaranth.hdl import ShapeLike
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from .pipeline import delay, fires
from .sram import Sram


class Fifo(wiring.Component):
    """Holds at least ``depth`` items, a power of two, and moves one a cycle at each end.

    An item written to an empty FIFO can be read ``latency`` cycles later. A deep FIFO lands in
    block RAM, whose output is slow, so it gets one more register. ``i.ready`` and ``o.valid``
    are registers.
    """

    i: stream.Interface
    o: stream.Interface

    def __init__(self, shape: ShapeLike, *, depth: int) -> None:
        self._width, self._depth = Shape.cast(shape).width, depth
        self.latency = self.latency_at(depth)
        super().__init__({"i": In(stream.Signature(shape)), "o": Out(stream.Signature(shape))})

    @staticmethod
    def latency_at(depth: int) -> int:
        return 2 if depth <= 16 else 3

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.sram = sram = Sram(width=self._width, depth=self._depth)

        # The pointers have one bit more than an address: it tells full from empty.
        head = Signal(exact_log2(self._depth) + 1)
        tail = Signal.like(head)
        full = Signal()
        empty = Signal(init=1)
        pushes, pops = fires(self.i), sram.read.enable
        next_head, next_tail = (head + 1)[:-1], (tail + 1)[:-1]
        with m.If(pushes != pops):
            m.d.sync += full.eq(pushes & ((next_tail ^ head) == self._depth))
            m.d.sync += empty.eq(pops & (next_head == tail))
        m.d.comb += [
            self.i.ready.eq(~full),
            sram.write.enable.eq(fires(self.i)),
            sram.write.address.eq(tail),
            sram.write.data.eq(self.i.payload),
        ]
        with m.If(fires(self.i)):
            m.d.sync += tail.eq(next_tail)

        fetched = Signal()  # The memory's output holds an item.
        taken = Signal()
        m.d.comb += [
            sram.read.enable.eq(~empty & (~fetched | taken)),
            sram.read.address.eq(head),
        ]
        with m.If(sram.read.enable):
            m.d.sync += [head.eq(next_head), fetched.eq(1)]
        with m.Elif(taken):
            m.d.sync += fetched.eq(0)

        item = sram.read.data
        if self.latency == 2:
            m.d.comb += [taken.eq(self.o.ready), self.o.valid.eq(fetched)]
        else:
            item = Signal(self._width, reset_less=True)
            m.d.comb += taken.eq(~self.o.valid | self.o.ready)
            with m.If(taken):
                m.d.sync += [self.o.valid.eq(fetched), item.eq(sram.read.data)]
        m.d.comb += Value.cast(self.o.payload).eq(item)
        return m


def has_room(
    m: Module, fifo: Fifo, *, depth: int, reserve: Value, needs: int = 1, late: int = 0
) -> Value:
    """Whether ``fifo`` has ``needs`` places that nobody has yet been promised.

    A source that cannot be stalled reserves places before it starts work, and each is given
    back ``late`` cycles after its item is read out. The answer is the count's sign bit, and so
    takes no logic.
    """
    spare = Signal(range(-needs, depth - needs + 1), init=depth - needs)
    freed = delay(m, fires(fifo.o), late, name="freed", reset=True)
    if len(reserve) == 1:
        m.d.sync += spare.eq(spare + Mux(freed, ~reserve, reserve.as_signed()))
    else:
        m.d.sync += spare.eq(spare - reserve + freed)
    return ~spare[-1]
