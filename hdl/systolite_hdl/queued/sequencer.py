"""The sequencer: fetches the program, checks it and deals it out to the units."""

from collections.abc import Collection, Mapping

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..bus.bursts import ReadPort, read_port
from ..bus.fetcher import Fetcher
from ..frame.control import completed_layout
from ..spec.config import Config
from ..spec.encoding import WORD_BITS, WORD_BYTES, layout, legal_values, view, word_count
from ..spec.isa import (
    Halt,
    Instruction,
    Interrupt,
    Matmul,
    Nop,
    Opcode,
    Stencil,
    Sync,
    Tag,
    instructions_of,
)
from ..spec.operands import Unit, queued_units
from .queue import InstructionQueue, is_met, longest_layout


def piece_bytes(config: Config) -> int:
    """Bytes of the program that are taken in each cycle."""
    return min(WORD_BYTES, config.bus_bytes)


def pieces(form: type[Instruction], config: Config) -> int:
    return word_count(form, config) * WORD_BYTES // piece_bytes(config)


def _is_legal(form: type[Instruction], config: Config, bits: Value) -> Value:
    """The checks of ``decode``, as logic."""
    wrong = [bits[layout(form, config).size : word_count(form, config) * WORD_BITS].any()]
    for name, values in legal_values(form, config).items():
        value = view(form, config, bits)[name]
        if values[0] > 0:
            wrong.append(value == 0)
        if values.step > 1:
            wrong.append(value[: values.step.bit_length() - 1].any())
        if values[0] >= 0 and values.stop < 1 << len(value):
            wrong.append(value >= values.stop)
    if form is Sync and config.vector_unit:
        sync = view(form, config, bits)
        wrong += [unit == Unit.SEQUENCER.value for unit in (sync.unit, sync.on)]
    if form is Stencil:
        stencil = view(form, config, bits)
        wrong += [~stencil.depthwise, stencil.depth > config.depthwise_rows]
    elif issubclass(form, Matmul):
        matmul = view(form, config, bits)
        wrong.append(matmul.depthwise & (matmul.depth > config.taps))
    return ~Cat(wrong).any()


class Sequencer(wiring.Component):
    """Runs the program from ``start`` to ``end``, once, on leaving reset.

    Instructions are dealt in order, each to its unit's queue (``load``, ``weights`` and so on),
    and the sequencer waits only if that queue is full. One of ``n`` pieces takes ``n + 3``
    cycles. Each unit pulses its bit of ``retired`` on completing an instruction.

    A compact core has no queues: the sequencer waits until the unit takes the instruction, and
    itself waits at each ``sync``.

    It stops for good at one of three outputs: ``halted``, ``illegal``, or ``overrun`` if the
    program ends without a ``halt``. ``pc`` is then the offset of the instruction at fault.
    """

    DECODE_CYCLES = 3
    RUNS = (Sync, Tag, Interrupt, Nop, Halt)

    start: Signal
    end: Signal
    memory: ReadPort
    load: stream.Interface
    weights: stream.Interface
    parameters: stream.Interface
    matrix: stream.Interface
    activation: stream.Interface
    store: stream.Interface
    vector: stream.Interface
    retired: Signal
    completed: data.View
    pc: Signal
    tag: Signal
    interrupt: Signal
    halted: Signal
    illegal: Signal
    overrun: Signal

    def __init__(self, config: Config) -> None:
        self._config, self._forms = config, instructions_of(config)
        self._units = queued_units(config)
        queues = {
            unit.name.lower(): Out(stream.Signature(longest_layout(unit, config)))
            for unit in self._units
        }
        super().__init__(
            {
                "start": In(config.memory_bits),
                "end": In(config.memory_bits),
                "memory": Out(read_port(config.bus)),
                **queues,
                "retired": In(len(self._units)),
                "completed": Out(completed_layout(config.bus)),
                "pc": Out(config.memory_bits),
                "tag": Out(config.tally_bits),
                "interrupt": Out(1),
                "halted": Out(1),
                "illegal": Out(1),
                "overrun": Out(1),
            }
        )

    def queue(self, unit: Unit) -> stream.Interface:
        return getattr(self, unit.name.lower())

    def require_logic(self, units: Mapping[Unit, Collection[type[Instruction]]]) -> None:
        """Refuses to build a core in which an instruction goes to a unit with no logic for it.

        A unit decodes only enough to tell its own instructions apart, so it would take a stranger
        for one of those.
        """
        for form in self._forms:
            if form not in {Unit.SEQUENCER: self.RUNS, **units}.get(form.runs_on, ()):
                raise NotImplementedError(
                    f"The {form.runs_on.name.lower()} unit of {self._config} has no logic for "
                    f"{form.__name__}"
                )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        m.submodules.fetcher = fetcher = Fetcher(
            config.bus, row_bytes=piece_bytes(config), rows=config.prefetch_rows
        )
        wiring.connect(m, fetcher.memory, wiring.flipped(self.memory))
        m.d.comb += [
            fetcher.i.p.address.eq(self.start),
            fetcher.i.p.length.eq(self.end - self.start),
        ]

        longest = max(pieces(form, config) for form in self._forms)
        taken = [
            Signal(8 * piece_bytes(config), name=f"piece{n}", reset_less=True)
            for n in range(longest)
        ]
        bits = Cat(taken)
        opcode = Signal(Opcode)
        m.d.comb += opcode.eq(bits[:8])

        legal = Signal(len(self._forms), reset_less=True)  # At most one bit is set.
        offers = Signal(self._units[-1].value + 1)  # The same, by a unit's number.
        deal = self._deal_directly if config.compact else self._deal_to_queues
        offered = [offers[unit.value] for unit in self._units]
        ready = deal(m, bits, offered)
        for place, retired in enumerate(self.retired):
            with m.If(retired):
                m.d.sync += self.completed[place].eq(self.completed[place] + 1)

        dealt = Signal()
        m.d.sync += dealt.eq(0)
        unfinished = Signal(4 if config.compact else 10)  # More than all the units can hold.
        m.d.sync += unfinished.eq(unfinished + dealt - sum(self.retired))

        m.d.sync += legal.eq(
            Cat((opcode == form.opcode) & _is_legal(form, config, bits) for form in self._forms)
        )

        def is_a(form: type[Instruction]) -> Value:
            return legal[self._forms.index(form)]

        count = Signal(range(longest + 1))  # Pieces of this instruction taken so far.
        exhausted = Signal()
        with m.FSM():
            with m.State("START"):
                m.d.comb += fetcher.i.valid.eq(self.start < self.end)
                m.d.sync += [self.pc.eq(self.start), exhausted.eq(self.start >= self.end)]
                m.next = "FETCH"

            with m.State("FETCH"):
                m.d.comb += [fetcher.o.ready.eq(1), self.overrun.eq(exhausted)]
                with m.If(fetcher.o.valid):
                    m.d.sync += [count.eq(count + 1), exhausted.eq(fetcher.o.p.last)]
                    for n, piece in enumerate(taken):
                        with m.If(count == n):
                            m.d.sync += piece.eq(fetcher.o.p.data)
                    with m.If(self._is_last_piece(m, count, fetcher.o.p.data[:8])):
                        m.next = "CHECK"

            with m.State("CHECK"):
                m.next = "DECIDE"

            with m.State("DECIDE"):
                for is_form, form in zip(legal, self._forms, strict=True):
                    unit = view(Sync, config, bits).unit if form is Sync else form.runs_on.value
                    if form is Sync or form.runs_on is not Unit.SEQUENCER:
                        with m.If(is_form):
                            m.d.sync += offers.eq(1 << unit)
                m.next = "ILLEGAL"
                with m.If(legal.any()):
                    m.next = "DEAL"

            with m.State("DEAL"):
                finished = Signal()
                with m.If(offers.any()):
                    m.d.comb += finished.eq((Cat(offered) & Cat(ready)).any())
                    with m.If(finished):
                        m.d.sync += [offers.eq(0), dealt.eq(~is_a(Sync))]
                with m.Elif(is_a(Halt)):
                    m.d.comb += self.halted.eq(unfinished == 0)
                with m.Elif(is_a(Interrupt)):
                    m.d.comb += [finished.eq(unfinished == 0), self.interrupt.eq(finished)]
                with m.Else():
                    m.d.comb += finished.eq(1)
                    with m.If(is_a(Tag)):
                        m.d.sync += self.tag.eq(view(Tag, config, bits).value)
                with m.If(finished):
                    m.d.sync += [count.eq(0), self.pc.eq(self.pc + count * piece_bytes(config))]
                    m.next = "FETCH"

            with m.State("ILLEGAL"):
                m.d.comb += self.illegal.eq(1)
        return m

    def _deal_to_queues(self, m: Module, bits: Value, offers: list[Value]) -> list[Value]:
        """Offers ``bits`` to the units, and gives for each whether it takes them."""
        ready = []
        for unit, offer in zip(self._units, offers, strict=True):
            queue = InstructionQueue(self._config, unit)
            m.submodules[f"{unit.name.lower()}_queue"] = queue
            wiring.connect(m, queue.o, wiring.flipped(self.queue(unit)))
            m.d.comb += [
                queue.i.valid.eq(offer),
                queue.i.payload.eq(bits),
                queue.completed.eq(self.completed),
            ]
            ready.append(queue.i.ready)
        return ready

    def _deal_directly(self, m: Module, bits: Value, offers: list[Value]) -> list[Value]:
        sync = view(Sync, self._config, bits)
        waiting = sync.opcode == Opcode.SYNC
        met = is_met(sync, self.completed)
        ports = [self.queue(unit) for unit in self._units]
        for port, offer in zip(ports, offers, strict=True):
            m.d.comb += [port.valid.eq(offer & ~waiting), port.payload.eq(bits)]
        return [Mux(waiting, met, port.ready) for port in ports]

    def _is_last_piece(self, m: Module, count: Signal, low_byte: Value) -> Value:
        """The opcode gives the length. An unknown one is a piece long."""
        length = Signal.like(count, init=1)
        known = Signal.like(count)
        with m.If(count != 0):
            m.d.comb += length.eq(known)
        for form in self._forms:
            with m.If((count == 0) & (low_byte == form.opcode.value)):
                m.d.comb += length.eq(pieces(form, self._config))
        m.d.sync += known.eq(length)
        return count + 1 == length
