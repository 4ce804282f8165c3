"""The sequencer: fetches the program, checks it and deals it out to the units."""

from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ..common.bursts import read_port
from ..common.fetcher import Fetcher
from ..common.pipeline import choose
from ..config import INSTRUCTION_FIFO_WORDS, Config
from ..encoding import WORD_BITS, WORD_BYTES, is_legal, view, word_count
from ..isa import INSTRUCTIONS, Opcode, Sync, Tag
from ..operands import MEMORY_BITS, QUEUED_UNITS, TALLY_BITS, Unit
from .queue import COMPLETED, InstructionQueue, longest_layout


class Sequencer(wiring.Component):
    """Runs the program from ``start`` to ``end``, once, on leaving reset.

    Instructions are dealt in order, each to its unit's queue (``load``, ``weights`` and so on),
    and the sequencer waits only if that queue is full. One of ``n`` words takes ``n + 2``
    cycles, if the bus is a word wide. Each unit pulses its bit of ``retired`` on completing
    an instruction.

    It stops for good at one of three outputs: ``halted``, ``illegal``, or ``overrun`` if the
    program ends without a ``halt``. ``pc`` is then the offset of the instruction at fault.
    """

    DECODE_CYCLES = 2

    start: Signal
    end: Signal
    memory: Any
    retired: Signal
    completed: Any
    pc: Signal
    tag: Signal
    interrupt: Signal
    halted: Signal
    illegal: Signal
    overrun: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        queues = {
            unit.name.lower(): Out(stream.Signature(longest_layout(unit, config)))
            for unit in QUEUED_UNITS
        }
        super().__init__(
            {
                "start": In(MEMORY_BITS),
                "end": In(MEMORY_BITS),
                "memory": Out(read_port(config.bus_bytes)),
                **queues,
                "retired": In(len(QUEUED_UNITS)),
                "completed": Out(COMPLETED),
                "pc": Out(MEMORY_BITS),
                "tag": Out(TALLY_BITS),
                "interrupt": Out(1),
                "halted": Out(1),
                "illegal": Out(1),
                "overrun": Out(1),
            }
        )

    def queue(self, unit: Unit) -> stream.Interface:
        return getattr(self, unit.name.lower())

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        m.submodules.fetcher = fetcher = Fetcher(
            bus_bytes=config.bus_bytes, row_bytes=WORD_BYTES, rows=INSTRUCTION_FIFO_WORDS
        )
        wiring.connect(m, fetcher.memory, wiring.flipped(self.memory))
        m.d.comb += [
            fetcher.i.p.address.eq(self.start),
            fetcher.i.p.length.eq(self.end - self.start),
        ]

        longest = max(word_count(form, config) for form in INSTRUCTIONS)
        words = [Signal(WORD_BITS, name=f"word{n}", reset_less=True) for n in range(longest)]
        bits = Cat(words)
        opcode = Signal(Opcode)
        m.d.comb += opcode.eq(bits[:8])

        queues = [InstructionQueue(config, unit) for unit in QUEUED_UNITS]
        for unit, queue in zip(QUEUED_UNITS, queues, strict=True):
            m.submodules[f"{unit.name.lower()}_queue"] = queue
            wiring.connect(m, queue.o, wiring.flipped(self.queue(unit)))
            m.d.comb += [queue.i.payload.eq(bits), queue.completed.eq(self.completed)]
            with m.If(self.retired[unit.value]):
                m.d.sync += self.completed[unit.value].eq(self.completed[unit.value] + 1)

        dealt = Signal()
        unfinished = Signal(10)  # More than all the queues and pipelines can hold.
        m.d.sync += unfinished.eq(unfinished + dealt - sum(self.retired))

        count = Signal(range(longest + 1))  # Words of this instruction taken so far.
        exhausted = Signal()
        target = Signal(Unit)
        with m.FSM():
            with m.State("START"):
                m.d.comb += fetcher.i.valid.eq(self.start < self.end)
                m.d.sync += [self.pc.eq(self.start), exhausted.eq(self.start >= self.end)]
                m.next = "FETCH"

            with m.State("FETCH"):
                m.d.comb += [fetcher.o.ready.eq(1), self.overrun.eq(exhausted)]
                with m.If(fetcher.o.valid):
                    m.d.sync += [count.eq(count + 1), exhausted.eq(fetcher.o.p.last)]
                    for n, word in enumerate(words):
                        with m.If(count == n):
                            m.d.sync += word.eq(fetcher.o.p.data)
                    with m.If(self._is_last_word(m, count, fetcher.o.p.data[:8])):
                        m.next = "CHECK"

            with m.State("CHECK"):
                m.next = "ILLEGAL"
                for form in INSTRUCTIONS:
                    with m.If((opcode == form.opcode) & is_legal(form, config, bits)):
                        unit = view(Sync, config, bits).unit if form is Sync else form.runs_on
                        m.d.sync += target.eq(unit)
                        m.next = "DEAL"

            with m.State("DEAL"):
                finished = Signal()
                with m.If(target != Unit.SEQUENCER):
                    ready = choose(target.as_value(), [queue.i.ready for queue in queues])
                    m.d.comb += [finished.eq(ready), dealt.eq(ready & (opcode != Opcode.SYNC))]
                    for unit, queue in zip(QUEUED_UNITS, queues, strict=True):
                        m.d.comb += queue.i.valid.eq(target == unit)
                with m.Elif(opcode == Opcode.HALT):
                    m.d.comb += self.halted.eq(unfinished == 0)
                with m.Elif(opcode == Opcode.INTERRUPT):
                    m.d.comb += [finished.eq(unfinished == 0), self.interrupt.eq(finished)]
                with m.Else():
                    m.d.comb += finished.eq(1)
                    with m.If(opcode == Opcode.TAG):
                        m.d.sync += self.tag.eq(view(Tag, config, bits).value)
                with m.If(finished):
                    m.d.sync += [count.eq(0), self.pc.eq(self.pc + count * WORD_BYTES)]
                    m.next = "FETCH"

            with m.State("ILLEGAL"):
                m.d.comb += self.illegal.eq(1)
        return m

    def _is_last_word(self, m: Module, count: Signal, low_byte: Any) -> Any:
        """The first word's opcode gives the length. An unknown one is a word long."""
        length = Signal.like(count, init=1)
        known = Signal.like(count)
        with m.If(count != 0):
            m.d.comb += length.eq(known)
        for form in INSTRUCTIONS:
            with m.If((count == 0) & (low_byte == form.opcode.value)):
                m.d.comb += length.eq(word_count(form, self._config))
        m.d.sync += known.eq(length)
        return count + 1 == length
