"""What surrounds a datapath: registers, memory port, sequencer, faults and trace."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import ClassVar, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out, connect

from ..bus.axi import Axi4, Axi4Lite, axi4, axi4_lite
from ..bus.bursts import ReadPort, WritePort
from ..bus.memory_port import MemoryPort
from ..lib.held_in_reset import HeldInReset
from ..lib.pipeline import fires
from ..lib.types import Port
from ..spec.bus import Bus
from ..spec.operands import Unit, queued_units
from ..spec.registers import ADDRESS_BITS, Fault
from .control import Control
from .counters import ACTIVITY, cycle_kind


def trace_signature(bus: Bus) -> wiring.Signature:
    """``moving`` has a bit for each unit's number, and ``retired`` one for each queue."""
    queues = len(queued_units(bus))
    widths = {"running": 1, "kind": 2, "moving": queues + 1, "retired": queues}
    return wiring.Signature({name: Out(width) for name, width in widths.items()})


class Trace(Port, Protocol):
    running: Signal
    kind: Signal
    moving: Signal
    retired: Signal


class Sequencing(Protocol):
    """What the frame needs of a core's sequencer."""

    memory: ReadPort
    start: Signal
    end: Signal
    retired: Signal
    pc: Signal
    tag: Signal
    completed: data.View
    halted: Signal
    interrupt: Signal
    illegal: Signal
    overrun: Signal

    def elaborate(self, platform: object) -> Module: ...


S = TypeVar("S", bound=Sequencing)
Block = TypeVar("Block")


class AddUnit(Protocol):
    """Adds a block that is held in reset between runs, and gives it back."""

    def __call__(self, name: str, component: Block) -> Block: ...


MemoryPorts: TypeAlias = Mapping[Unit, ReadPort | WritePort]
"""Each unit's way to memory. ``Unit.STORE`` writes, and the others read."""


class Datapath(NamedTuple):
    """What the frame watches."""

    activity: Sequence[Value]
    """The fields of ``ACTIVITY``, in order."""
    done: Sequence[Value]
    """A pulse for each unit with a queue."""
    activation_moves: Value
    overflow: Value
    """Of the accumulators."""
    out_of_range: Sequence[tuple[Value, Unit]]
    """For each client of the unified buffer."""
    also_moving: Mapping[Unit, Value] = MappingProxyType({})
    """Work that moves nothing through memory, the array or the activation unit."""
    bad_index: Sequence[tuple[Value, Unit]] = ()
    """For each unit that has indexed transfers."""


class Frame(wiring.Component, Generic[S]):
    """The ports of a core, and all of it but the units that a subclass adds.

    ``description`` has the constant registers, by offset, and ``more`` any further ports.
    """

    MEMORY_READERS: ClassVar[tuple[Unit, ...]]
    """Who shares the memory port, most urgent first."""

    s_axi: Axi4Lite
    m_axi: Axi4
    m_axi_weights: Port
    irq: Signal
    trace: Trace

    def __init__(
        self,
        bus: Bus,
        description: Mapping[int, int],
        *,
        more: dict[str, wiring.Member] | None = None,
    ) -> None:
        self._bus, self._description = bus, description
        own = {"m_axi_weights": Out(axi4(bus, channels="ar r"))} if bus.weight_port else {}
        super().__init__(
            {
                "s_axi": In(axi4_lite(address_bits=ADDRESS_BITS)),
                "m_axi": Out(axi4(bus)),
                **own,
                **(more or {}),
                "irq": Out(1),
                "trace": Out(trace_signature(bus)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus = self._bus
        m.submodules.control = control = Control(bus, self._description)
        shared = [u for u in self.MEMORY_READERS if u is not Unit.WEIGHTS or not bus.weight_port]
        m.submodules.memory_port = port = MemoryPort(bus, readers=len(shared))
        ports = {port: (*shared, Unit.STORE)}
        if bus.weight_port:
            m.submodules.weight_port = second = MemoryPort(bus, readers=1)
            ports[second] = (Unit.WEIGHTS,)
            for name, member in self.m_axi_weights.signature.members.items():
                outer, inner = getattr(self.m_axi_weights, name), getattr(second.axi, name)
                m.d.comb += outer.eq(inner) if member.flow == Out else inner.eq(outer)
        readers = {
            client: reader
            for each, clients in ports.items()
            for client, reader in zip(clients, each.readers, strict=False)
        }

        def unit(name: str, component: Block) -> Block:
            assert isinstance(component, wiring.Component)
            m.submodules[name] = HeldInReset(component, when=~control.running)
            return component

        sequencer = unit("sequencer", self._sequencer())
        connect(m, wiring.flipped(self.s_axi), control.axi)
        connect(m, wiring.flipped(self.m_axi), port.axi)
        connect(m, sequencer.memory, readers[Unit.SEQUENCER])
        path = self._datapath(m, unit, sequencer, readers | {Unit.STORE: port.writer})

        m.d.comb += [
            self.irq.eq(control.irq),
            *(each.base.eq(control.setup.base) for each in ports),
            *(each.size.eq(control.setup.size) for each in ports),
            *(each.abort.eq(~control.running) for each in ports),
            sequencer.start.eq(control.setup.program_start),
            sequencer.end.eq(control.setup.program_end),
            sequencer.retired.eq(self.trace.retired),
            control.bus_idle.eq(Cat(each.idle for each in ports).all()),
            control.progress.eq(Cat(sequencer.pc, sequencer.tag, sequencer.completed)),
            self.trace.running.eq(control.running),
            self.trace.kind.eq(cycle_kind(control.activity)),
        ]
        for each in ports if bus.flash else ():
            m.d.comb += each.flash_start.eq(control.setup.flash_start)
            m.d.comb += each.flash_base.eq(control.setup.flash_base)
        done = Cat(path.done)
        moving = {client: fires(reader.response) for client, reader in readers.items()}
        moving |= {
            Unit.MATRIX: path.activity[0],
            Unit.ACTIVATION: path.activation_moves,
            Unit.STORE: fires(port.writer.request),
        }
        for each, moves in path.also_moving.items():
            moving[each] = moving[each] | moves if each in moving else moves
        numbered = list(Unit)[: len(self.trace.moving)]
        m.d.sync += [
            self.trace.retired.eq(done & control.running.replicate(len(done))),
            self.trace.moving.eq(Cat(moving.get(each, 0) for each in numbered)),
            *(
                control.activity[f].eq(v)
                for f, v in zip(ACTIVITY.members, path.activity, strict=True)
            ),
        ]

        faults: list[tuple[Value, Fault, Unit]] = [
            (sequencer.illegal, Fault.ILLEGAL_INSTRUCTION, Unit.SEQUENCER),
            (sequencer.overrun, Fault.ADDRESS_OUT_OF_RANGE, Unit.SEQUENCER),
            (path.overflow, Fault.ADDRESS_OUT_OF_RANGE, Unit.MATRIX),
        ]
        for each, clients in ports.items():
            for n, client in enumerate(clients):
                faults.append((each.out_of_range[n], Fault.ADDRESS_OUT_OF_RANGE, client))
                faults.append((each.bus_error[n], Fault.BUS_ERROR, client))
        faults += [(wrong, Fault.ADDRESS_OUT_OF_RANGE, who) for wrong, who in path.out_of_range]
        faults += [(wrong, Fault.INDEX_OUT_OF_RANGE, who) for wrong, who in path.bad_index]
        events = control.events
        m.d.sync += events.eq(0)
        with m.If(control.running):
            m.d.sync += [
                events.halted.eq(sequencer.halted),
                events.interrupt.eq(sequencer.interrupt),
            ]
            for happened, fault, culprit in faults:
                with m.If(happened):
                    m.d.sync += [events.fault.eq(fault), events.unit.eq(culprit)]
        return m

    def _sequencer(self) -> S:
        raise NotImplementedError

    def _datapath(self, m: Module, unit: AddUnit, sequencer: S, memory: MemoryPorts) -> Datapath:
        raise NotImplementedError
