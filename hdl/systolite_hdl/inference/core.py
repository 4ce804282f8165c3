"""The inference core: the block diagram, wired up."""

from amaranth import Module, Value
from amaranth.lib.wiring import connect

from ..bus.buffer_port import connect_reader
from ..bus.dma import LoadDma, StoreDma
from ..bus.fetcher import Fetcher
from ..frame.frame import AddUnit, Datapath, MemoryPorts
from ..lib.pipeline import fires
from ..matrix.cells import sum_bits
from ..matrix.choice import matrix_latency, matrix_unit_for
from ..matrix.matrix_unit import MatrixUnit
from ..queued.core import QueuedCore, matrix_activity
from ..queued.sequencer import Sequencer
from ..queued.unified_buffer import UnifiedBuffer
from ..queued.weight_fetcher import WeightFetcher
from ..spec import isa
from ..spec.config import Config
from ..spec.operands import Unit, queued_units
from .accumulators import Accumulators
from .activation.unit import Activation
from .compact.serial_activation import SerialActivation
from .data_setup import DataSetup
from .matrix_reader import MatrixReader
from .movement.units import LoadUnit, StoreUnit
from .vector.unit import VectorUnit
from .zero_points import ZeroPoints, centred_bits

# Who shares the buffer's ports, most urgent first. Data setup yields: gaps only cost it time.
BUFFER_READERS = (Unit.STORE, Unit.ACTIVATION, Unit.LOAD, Unit.VECTOR, Unit.WEIGHTS, Unit.MATRIX)
BUFFER_WRITERS = (Unit.ACTIVATION, Unit.LOAD, Unit.VECTOR)


def buffer_readers(config: Config) -> list[Unit]:
    """Those of ``BUFFER_READERS`` that this core has."""
    absent = () if config.data_movement else (Unit.LOAD, Unit.WEIGHTS)
    return [each for each in BUFFER_READERS if each in queued_units(config) and each not in absent]


def accumulators_for(config: Config) -> Accumulators:
    return Accumulators(
        cols=config.cols,
        rows=config.accumulator_rows,
        fifo_rows=config.result_fifo_rows,
        sum_bits=(centred_bits if config.data_movement else sum_bits)(config.rows),
        lead=matrix_latency(config),
        read_cycles=1 if config.compact else 2,
        pairs=config.int16_activations,
    )


def activation_for(config: Config) -> Activation:
    return SerialActivation(config) if config.compact else Activation(config)


class Core(QueuedCore):
    """A tensor processing unit::

        s_axi, irq ◄─► control ─► sequencer ─► a queue for each unit
                                                                       ┌─────────────┐
        m_axi ◄─► memory ─┬─► weight fetcher and FIFO ───────────────► │ matrix unit │
                   port   ├◄► DMA ◄► unified buffer ─► data setup ───► └──────┬──────┘
                          │               ▲                                   ▼
                          └─► parameters ─► activation ◄─ result FIFO ◄─ accumulators

    The vector unit, if there is one, reads the unified buffer and writes back to it.

    With ``weight_port``, the weight fetcher reads through ``m_axi_weights`` instead.

    ``trace`` is for simulators and logic analysers, and can be left open: it shows that a run is
    on, which counter has this cycle, and which units just moved data or completed an instruction.
    """

    MEMORY_READERS = (Unit.SEQUENCER, Unit.PARAMETERS, Unit.LOAD, Unit.WEIGHTS)

    def _datapath(
        self, m: Module, unit: AddUnit, sequencer: Sequencer, memory: MemoryPorts
    ) -> Datapath:
        config = self._config
        moves = config.data_movement
        load = unit("load_dma", LoadUnit(config) if moves else LoadDma(config.bus))
        store = unit("store_dma", StoreUnit(config) if moves else StoreDma(config.bus))
        weights = unit("weight_fetcher", WeightFetcher(config))
        reader = unit("matrix_reader", MatrixReader(config)) if moves else None
        parameters = unit(
            "parameter_fetcher",
            Fetcher(
                config.bus, row_bytes=config.cols, rows=config.prefetch_rows, far=not config.compact
            ),
        )
        readers = buffer_readers(config)
        writers = [each for each in BUFFER_WRITERS if each in queued_units(config)]
        buffer = unit(
            "unified_buffer", UnifiedBuffer(config, readers=len(readers), writers=len(writers))
        )
        reads = dict(zip(readers, buffer.readers, strict=True))
        writes = dict(zip(writers, buffer.writers, strict=True))
        setup = unit("data_setup", DataSetup(config))
        matrix = unit("matrix_unit", matrix_unit_for(config, self._multiplier))
        accumulators = unit("accumulators", accumulators_for(config))
        activation = unit("activation", activation_for(config))
        sequencer.require_logic(
            {
                Unit.LOAD: load.RUNS,
                Unit.WEIGHTS: [isa.ReadWeights, isa.ReadMatrix],
                Unit.PARAMETERS: [isa.ReadParameters],
                Unit.MATRIX: [isa.Matmul, isa.Matmul16, isa.Stencil],
                Unit.ACTIVATION: activation.RUNS,
                Unit.STORE: store.RUNS,
                Unit.VECTOR: VectorUnit.RUNS,
            }
        )

        connect(m, parameters.memory, memory[Unit.PARAMETERS])
        connect(m, load.memory, memory[Unit.LOAD])
        connect(m, weights.memory, memory[Unit.WEIGHTS])
        connect(m, store.memory, memory[Unit.STORE])
        connect_reader(m, store.buffer, reads[Unit.STORE])
        connect_reader(m, activation.buffer, reads[Unit.ACTIVATION])
        connect_reader(m, setup.buffer, reads[Unit.MATRIX])
        connect(m, activation.o, writes[Unit.ACTIVATION])
        connect(m, load.buffer, writes[Unit.LOAD])
        connect(m, sequencer.load, load.i)
        connect(m, sequencer.weights, (reader or weights).i)
        connect(m, sequencer.matrix, setup.i)
        connect(m, sequencer.activation, activation.i)
        connect(m, sequencer.store, store.i)
        done: list[Value] = [
            part.done for part in (load, weights, parameters, setup, activation, store)
        ]
        moving = {}
        if config.vector_unit:
            vector = unit("vector_unit", VectorUnit(config))
            connect(m, sequencer.vector, vector.i)
            connect_reader(m, vector.buffer, reads[Unit.VECTOR])
            connect(m, vector.o, writes[Unit.VECTOR])
            done.append(vector.done)
            moving[Unit.VECTOR] = vector.moving
        array: MatrixUnit | ZeroPoints = matrix
        if reader:
            connect(m, reader.fetches, weights.i)
            connect_reader(m, reader.buffer, reads[Unit.WEIGHTS])
            connect(m, reader.o, weights.computed)
            done[Unit.WEIGHTS.value] = weights.done | reader.done
            array = unit("zero_points", ZeroPoints(config, latency=matrix.latency))
            array.surround(m, matrix, weights.o)
        else:
            connect(m, weights.o, matrix.weights)
        connect(m, accumulators.o, activation.results)
        bad_index = []
        if isinstance(load, LoadUnit) and isinstance(store, StoreUnit):
            connect_reader(m, load.reads, reads[Unit.LOAD])
            bad_index = [(load.bad_index, Unit.LOAD), (store.bad_index, Unit.STORE)]
            moving[Unit.LOAD] = fires(load.reads.request)

        # A vector enters the array only when its weights are loaded and its sums have a place.
        bookable = accumulators.book.ready | ~setup.o.p.emit
        m.d.comb += [
            array.i.valid.eq(setup.o.valid & bookable),
            array.i.payload.eq(setup.o.p.vector),
            accumulators.book.valid.eq(setup.o.valid & setup.o.p.emit & array.i.ready),
            accumulators.book.payload.eq(setup.o.p.booking),
            accumulators.sums.eq(array.sums),
            setup.o.ready.eq(array.i.ready & bookable),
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
        return Datapath(
            activity=matrix_activity(setup.o, matrix),
            done=done,
            activation_moves=fires(activation.o) | fires(activation.parameters),
            overflow=setup.overflow,
            out_of_range=list(zip(buffer.out_of_range, readers + writers, strict=True)),
            also_moving=moving,
            bad_index=bad_index,
        )
