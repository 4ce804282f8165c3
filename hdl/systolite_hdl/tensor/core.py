"""The tensor core: its block diagram, wired up."""

from amaranth import Const, Module
from amaranth.lib.wiring import connect

from ..bus.dma import LoadDma
from ..bus.fetcher import Fetcher
from ..frame.frame import AddUnit, Datapath, MemoryPorts
from ..matrix.choice import matrix_latency, matrix_unit_for
from ..matrix.recirculator import Recirculator
from ..queued.core import QueuedCore, matrix_activity
from ..queued.sequencer import Sequencer
from ..queued.unified_buffer import UnifiedBuffer
from ..queued.weight_fetcher import WeightFetcher
from ..spec import isa
from ..spec.config import Config
from ..spec.operands import Unit
from .data_setup import MatrixSetup
from .sum_writer import SumWriter

ADDEND_ROWS = 16
"""Vectors of addends that are asked for ahead of their FIFO."""


def accumulators_for(config: Config) -> Recirculator:
    return Recirculator(
        bits=8 * config.sums_bytes,
        rows=config.accumulator_rows,
        fifo_rows=config.result_fifo_rows,
        lead=matrix_latency(config),
    )


class TensorCore(QueuedCore):
    """Computes ``D = A·B + C`` in one number format. It has the inference core's ports::

    s_axi, irq ◄─► control ─► sequencer ─► a queue for each unit
                                                                 ┌─────────────┐
    m_axi ◄─► memory ─┬─► weight fetcher and FIFO ────────── B ─►│ matrix unit │
               port   ├─► DMA ─► unified buffer ─► setup ─── A ─►└──▲───────┬──┘
                      ├─► addend fetcher ─────────────────── C ─► accumulators
                      └─◄ sum writer ◄────────────────────── D ─────────────┘
    """

    # The next block of A is wanted last, and would starve the others while it came.
    MEMORY_READERS = (Unit.SEQUENCER, Unit.WEIGHTS, Unit.PARAMETERS, Unit.LOAD)

    def _datapath(
        self, m: Module, unit: AddUnit, sequencer: Sequencer, memory: MemoryPorts
    ) -> Datapath:
        config = self._config
        load = unit("load_dma", LoadDma(config.bus))
        weights = unit("weight_fetcher", WeightFetcher(config))
        addends = unit(
            "parameter_fetcher", Fetcher(config.bus, row_bytes=config.sums_bytes, rows=ADDEND_ROWS)
        )
        buffer = unit("unified_buffer", UnifiedBuffer(config, readers=1, writers=1))
        setup = unit("data_setup", MatrixSetup(config))
        matrix = unit("matrix_unit", matrix_unit_for(config))
        accumulators = unit("accumulators", accumulators_for(config))
        writer = unit("sum_writer", SumWriter(config))
        sequencer.require_logic(
            {
                Unit.LOAD: [isa.ReadHostMemory],
                Unit.WEIGHTS: [isa.ReadWeights],
                Unit.PARAMETERS: [isa.ReadAddends],
                Unit.MATRIX: [isa.Mma],
                Unit.STORE: [isa.WriteSums],
            }
        )

        connect(m, weights.memory, memory[Unit.WEIGHTS])
        connect(m, addends.memory, memory[Unit.PARAMETERS])
        connect(m, load.memory, memory[Unit.LOAD])
        connect(m, writer.memory, memory[Unit.STORE])
        connect(m, load.buffer, buffer.writers[0])
        connect(m, setup.buffer, buffer.readers[0])
        connect(m, sequencer.load, load.i)
        connect(m, sequencer.weights, weights.i)
        connect(m, sequencer.matrix, setup.i)
        connect(m, sequencer.store, writer.i)
        connect(m, weights.o, matrix.weights)
        connect(m, accumulators.o, writer.sums)

        # A vector enters the array only when its weights are loaded and its sums can start.
        m.d.comb += [
            matrix.i.valid.eq(setup.o.valid & accumulators.book.ready),
            matrix.i.p.data.eq(setup.o.p.data),
            matrix.i.p.swap.eq(setup.o.p.swap),
            matrix.i.p.addend.eq(accumulators.start),
            accumulators.book.valid.eq(setup.o.valid & matrix.i.ready),
            accumulators.book.payload.eq(setup.o.p.booking),
            accumulators.sums.eq(matrix.sums),
            setup.o.ready.eq(matrix.i.ready & accumulators.book.ready),
        ]
        m.d.comb += [
            addends.i.valid.eq(sequencer.parameters.valid),
            addends.i.p.address.eq(sequencer.parameters.p.memory),
            addends.i.p.length.eq(sequencer.parameters.p.length),
            sequencer.parameters.ready.eq(addends.i.ready),
            accumulators.addends.valid.eq(addends.o.valid),
            accumulators.addends.payload.eq(addends.o.p.data),
            addends.o.ready.eq(accumulators.addends.ready),
        ]
        never = Const(0)
        return Datapath(
            activity=matrix_activity(setup.o, matrix),
            done=[load.done, weights.done, addends.done, setup.done, never, writer.done],
            activation_moves=never,
            overflow=never,
            out_of_range=list(zip(buffer.out_of_range, (Unit.MATRIX, Unit.LOAD), strict=True)),
        )
