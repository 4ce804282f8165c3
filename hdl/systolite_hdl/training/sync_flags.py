"""The queues in front of the DMA engines, and the sync flags that they raise."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..lib.fifo import Fifo, has_room
from ..lib.pipeline import choose, delay
from ..spec.encoding import layout
from ..spec.isa import Transfer
from ..spec.training.config import TrainingConfig
from ..spec.training.isa import FLAG_BITS, FLAGS
from ..spec.training.timing import DMA_QUEUE
from .slots import IssuePort, Slot, issue_port

DIRECTIONS = ("dma_in", "dma_out")


class SyncFlags(wiring.Component):
    """Runs ``dma_in``, ``dma_out`` and ``wait``. Everything with two parts has them in that order.

    ``memory`` and ``vector`` are a DMA's registers, in the cycle after its bundle issues. Each
    engine pulses ``done`` for its ``transfers`` in turn. ``idle`` says that all have landed.
    A pod's core has more of this, in a subclass.
    """

    SLOTS = ("misc",)

    i: IssuePort
    memory: Signal
    vector: Signal
    transfers: list[stream.Interface]
    done: Signal
    idle: Signal
    out_of_range: Signal

    def __init__(self, config: TrainingConfig, **more: wiring.Member) -> None:
        self._config = config
        super().__init__(
            {
                "i": In(issue_port(config, "misc")),
                "memory": In(32),
                "vector": In(32),
                "transfers": Out(stream.Signature(layout(Transfer, config.bus))).array(2),
                "done": In(2),
                "idle": Out(1),
                "out_of_range": Out(2),
                **more,
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        coming = Slot("misc", self.i.misc, config)
        slot = coming.issued(m, self.i.issues)
        dma, wait = slot.numbers("dma_in"), coming.numbers("wait")
        held, raised = [], self._other_raises()
        for n, name in enumerate(DIRECTIONS):
            m.submodules[f"{name}_queue"] = queue = Fifo(
                self.transfers[n].p.shape(), depth=DMA_QUEUE
            )
            m.submodules[f"{name}_flags"] = owed = Fifo(range(FLAGS), depth=DMA_QUEUE)
            wiring.connect(m, queue.o, wiring.flipped(self.transfers[n]))
            memory, flag = self._aim(m, name, slot)
            beyond = Cat(memory[30:], self.vector[exact_log2(config.vector_memory_words) :]).any()
            # The engines count bytes.
            words = {"memory": memory, "buffer": self.vector, "length": dma.length}
            words |= {"memory_step": dma.memory_step, "buffer_step": dma.vector_step}
            m.d.comb += [
                *(queue.i.p[field].eq(value << 2) for field, value in words.items()),
                queue.i.p.rows.eq(dma.rows),
                queue.i.valid.eq(slot.is_a(name) & ~beyond),
                owed.i.valid.eq(slot.is_a(name)),
                owed.i.payload.eq(flag),
                owed.o.ready.eq(self.done[n]),
            ]
            m.d.sync += self.out_of_range[n].eq(slot.is_a(name) & beyond)
            starts = self.i.issues & coming.is_a(name)
            held.append(coming.is_a(name) & ~has_room(m, owed, depth=DMA_QUEUE, reserve=starts))
            raised.append((self.done[n], owed.o.payload))

        flags = [Signal(FLAG_BITS, name=f"flag{n}") for n in range(FLAGS)]
        left = Signal(FLAG_BITS + 1)  # Its top bit is a borrow.
        m.d.comb += left.eq(choose(wait.flag, flags) - wait.count)
        # A wait is weighed a cycle before it issues, as the whole core hangs on the answer.
        takes = self.i.issues & coming.is_a("wait")
        met = coming.is_a("wait") & ~left[-1] & ~self.i.issues
        was_met = delay(m, met, 1, name="was_met", reset=True)
        weighed = delay(m, wait.as_value(), 1, name="weighed")
        held.append(coming.is_a("wait") & ~(was_met & (weighed == wait.as_value())))
        for n, flag in enumerate(flags):
            taken = takes & (wait.flag == n)
            landed = sum(done & (which == n) for done, which in raised)
            m.d.sync += flag.eq(Mux(taken, left, flag) + landed)

        moving = Signal(range(2 * DMA_QUEUE + 1))
        m.d.sync += moving.eq(moving + slot.is_a(*DIRECTIONS) - self.done[0] - self.done[1])
        m.d.comb += [self.i.ready.eq(~Cat(held).any()), self.idle.eq(moving == 0)]
        return m

    def _aim(self, m: Module, direction: str, slot: Slot) -> tuple[Value, Value]:
        """The address that the engine gets, and the flag that it raises here."""
        return self.memory, slot.numbers(direction).flag

    def _other_raises(self) -> list[tuple[Value, Value]]:
        """Each as a pulse and a flag."""
        return []
