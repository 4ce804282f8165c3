"""The inference core: the block diagram, wired up."""

from typing import Any

from amaranth import Cat, Module, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out, connect

from ..common.array import sum_bits
from ..common.axi import axi4, axi4_lite
from ..common.dma import LoadDma, StoreDma
from ..common.fetcher import Fetcher
from ..common.held_in_reset import HeldInReset
from ..common.matrix_unit import MatrixUnit
from ..common.memory_port import MemoryPort
from ..common.multiplier import Multiplier
from ..common.pipeline import fires
from ..common.tree_unit import TreeUnit
from ..common.unified_buffer import UnifiedBuffer
from ..config import Config
from ..operands import QUEUED_UNITS, Unit
from ..registers import ADDRESS_BITS, Fault
from .accumulators import Accumulators
from .activation import Activation
from .control import Control
from .counters import cycle_kind
from .data_setup import DataSetup
from .sequencer import Sequencer
from .serial_activation import SerialActivation
from .weight_fetcher import WeightFetcher

# Who shares each port, most urgent first. Data setup yields, as gaps cost it nothing but time.
MEMORY_READERS = (Unit.SEQUENCER, Unit.PARAMETERS, Unit.LOAD, Unit.WEIGHTS)
BUFFER_READERS = (Unit.STORE, Unit.ACTIVATION, Unit.MATRIX)
BUFFER_WRITERS = (Unit.ACTIVATION, Unit.LOAD)

TRACE = data.StructLayout(
    {"running": 1, "kind": 2, "moving": len(Unit), "retired": len(QUEUED_UNITS)}
)


def matrix_unit_for(config: Config, multiplier: type[Multiplier] = Multiplier) -> MatrixUnit:
    return (TreeUnit if config.adder_tree else MatrixUnit)(
        rows=config.rows,
        cols=config.cols,
        taps=config.taps,
        product_cycles=config.product_cycles,
        multiplier=multiplier,
    )


def matrix_latency(config: Config) -> int:
    kind = TreeUnit if config.adder_tree else MatrixUnit
    return kind.latency_at(config.rows, config.cols, config.product_cycles)


def accumulators_for(config: Config) -> Accumulators:
    return Accumulators(
        cols=config.cols,
        rows=config.accumulator_rows,
        fifo_rows=config.result_fifo_rows,
        sum_bits=sum_bits(config.rows),
        lead=matrix_latency(config),
        read_cycles=1 if config.compact else 2,
    )


def activation_for(config: Config) -> Activation:
    return SerialActivation(config) if config.compact else Activation(config)


class Core(wiring.Component):
    """A tensor processing unit::

        s_axi, irq ◄─► control ─► sequencer ─► a queue for each unit
                                                                       ┌─────────────┐
        m_axi ◄─► memory ─┬─► weight fetcher and FIFO ───────────────► │ matrix unit │
                   port   ├◄► DMA ◄► unified buffer ─► data setup ───► └──────┬──────┘
                          │               ▲                                   ▼
                          └─► parameters ─► activation ◄─ result FIFO ◄─ accumulators

    With ``weight_port``, the weight fetcher reads through ``m_axi_weights`` instead.

    ``trace`` is for simulators and logic analysers, and can be left open: it shows that a run is
    on, which counter has this cycle, and which units just moved data or completed an instruction.
    """

    s_axi: Any
    m_axi: Any
    m_axi_weights: Any
    irq: Signal
    trace: Any

    def __init__(self, config: Config, *, multiplier: type[Multiplier] = Multiplier) -> None:
        self._config, self._multiplier = config, multiplier
        own = {"m_axi_weights": Out(axi4(config, channels="ar r"))} if config.weight_port else {}
        super().__init__(
            {
                "s_axi": In(axi4_lite(address_bits=ADDRESS_BITS)),
                "m_axi": Out(axi4(config)),
                **own,
                "irq": Out(1),
                "trace": Out(wiring.Signature({k: Out(v) for k, v in TRACE.members.items()})),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        m.submodules.control = control = Control(config)
        shared = len(MEMORY_READERS) - config.weight_port
        m.submodules.memory_port = port = MemoryPort(config, readers=shared)
        ports = {port: (*MEMORY_READERS[:shared], Unit.STORE)}
        if config.weight_port:
            m.submodules.weight_port = second = MemoryPort(config, readers=1)
            ports[second] = (Unit.WEIGHTS,)
            for name, member in self.m_axi_weights.signature.members.items():
                outer, inner = getattr(self.m_axi_weights, name), getattr(second.axi, name)
                m.d.comb += outer.eq(inner) if member.flow == Out else inner.eq(outer)
        readers = [reader for each in ports for reader in each.readers]

        def unit(name: str, component: Any) -> Any:
            m.submodules[name] = HeldInReset(component, when=~control.running)
            return component

        sequencer = unit("sequencer", Sequencer(config))
        load = unit("load_dma", LoadDma(config))
        store = unit("store_dma", StoreDma(config))
        weights = unit("weight_fetcher", WeightFetcher(config))
        parameters = unit(
            "parameter_fetcher",
            Fetcher(
                config, row_bytes=config.cols, rows=config.prefetch_rows, far=not config.compact
            ),
        )
        buffer = unit(
            "unified_buffer",
            UnifiedBuffer(config, readers=len(BUFFER_READERS), writers=len(BUFFER_WRITERS)),
        )
        setup = unit("data_setup", DataSetup(config))
        matrix = unit("matrix_unit", matrix_unit_for(config, self._multiplier))
        accumulators = unit("accumulators", accumulators_for(config))
        activation = unit("activation", activation_for(config))

        connect(m, wiring.flipped(self.s_axi), control.axi)
        connect(m, wiring.flipped(self.m_axi), port.axi)
        for client, reader in zip((sequencer, parameters, load, weights), readers, strict=True):
            connect(m, client.memory, reader)
        connect(m, store.memory, port.writer)
        for client, reader in zip((store, activation, setup), buffer.readers, strict=True):
            connect(m, client.buffer, reader)
        connect(m, activation.o, buffer.writers[0])
        connect(m, load.buffer, buffer.writers[1])
        connect(m, sequencer.load, load.i)
        connect(m, sequencer.weights, weights.i)
        connect(m, sequencer.matrix, setup.i)
        connect(m, sequencer.activation, activation.i)
        connect(m, sequencer.store, store.i)
        connect(m, weights.o, matrix.weights)
        connect(m, accumulators.o, activation.results)

        # A vector enters the array only when its weights are loaded and its sums have a place.
        bookable = accumulators.book.ready | ~setup.o.p.emit
        m.d.comb += [
            matrix.i.valid.eq(setup.o.valid & bookable),
            matrix.i.payload.eq(setup.o.p.vector),
            accumulators.book.valid.eq(setup.o.valid & setup.o.p.emit & matrix.i.ready),
            accumulators.book.payload.eq(setup.o.p.booking),
            accumulators.sums.eq(matrix.sums),
            setup.o.ready.eq(matrix.i.ready & bookable),
        ]
        m.d.comb += [
            parameters.i.valid.eq(sequencer.parameters.valid),
            parameters.i.p.address.eq(sequencer.parameters.p.memory),
            parameters.i.p.length.eq(sequencer.parameters.p.length),
            sequencer.parameters.ready.eq(parameters.i.ready),
            activation.parameters.valid.eq(parameters.o.valid),
            activation.parameters.payload.eq(parameters.o.p.data),
            parameters.o.ready.eq(activation.parameters.ready),
        ]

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
        done = Cat(part.done for part in (load, weights, parameters, setup, activation, store))
        moving = {who: fires(r.response) for who, r in zip(MEMORY_READERS, readers, strict=True)}
        moving |= {
            Unit.MATRIX: fires(setup.o),
            Unit.ACTIVATION: fires(activation.o) | fires(activation.parameters),
            Unit.STORE: fires(port.writer.request),
        }
        m.d.sync += [
            self.trace.retired.eq(done & control.running.replicate(len(done))),
            self.trace.moving.eq(Cat(moving[each] for each in Unit)),
            control.activity.vector_enters.eq(fires(setup.o)),
            control.activity.needs_weights.eq(setup.o.valid & ~matrix.i.ready),
            control.activity.weights_shift.eq(matrix.weights.valid),
        ]

        faults: list[tuple[Value, Fault, Unit]] = [
            (sequencer.illegal, Fault.ILLEGAL_INSTRUCTION, Unit.SEQUENCER),
            (sequencer.overrun, Fault.ADDRESS_OUT_OF_RANGE, Unit.SEQUENCER),
            (setup.overflow, Fault.ADDRESS_OUT_OF_RANGE, Unit.MATRIX),
        ]
        for each, clients in ports.items():
            for n, client in enumerate(clients):
                faults.append((each.out_of_range[n], Fault.ADDRESS_OUT_OF_RANGE, client))
                faults.append((each.bus_error[n], Fault.BUS_ERROR, client))
        for n, client in enumerate((*BUFFER_READERS, *BUFFER_WRITERS)):
            faults.append((buffer.out_of_range[n], Fault.ADDRESS_OUT_OF_RANGE, client))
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
