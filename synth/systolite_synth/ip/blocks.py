"""The blocks that can be exported alone, each sized as it is in a core."""

import dataclasses
from collections.abc import Callable

from amaranth.lib import wiring

from systolite_hdl.bus.dma import LoadDma, StoreDma
from systolite_hdl.bus.memory_port import MemoryPort
from systolite_hdl.cores import AnyConfig
from systolite_hdl.frame.counters import Counters
from systolite_hdl.inference import core
from systolite_hdl.inference.activation.requantizer import Requantizer
from systolite_hdl.inference.data_setup import DataSetup
from systolite_hdl.inference.pooling import Pool
from systolite_hdl.inference.vector.unit import VectorUnit as IntegerVectorUnit
from systolite_hdl.lib.fifo import Fifo
from systolite_hdl.lib.sram import Sram
from systolite_hdl.matrix.cells import Cell, sum_bits
from systolite_hdl.matrix.choice import cell_for, matrix_unit_for
from systolite_hdl.matrix.multiplier import Multiplier
from systolite_hdl.matrix.tiles import array_for
from systolite_hdl.matrix.variants.dot_product import dot_product_for
from systolite_hdl.matrix.variants.output_stationary import OutputStationaryArray
from systolite_hdl.pod.chip import Chip
from systolite_hdl.pod.router import Router
from systolite_hdl.queued.sequencer import Sequencer
from systolite_hdl.queued.unified_buffer import UnifiedBuffer
from systolite_hdl.queued.weight_fetcher import WeightFetcher
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.pod.config import PodConfig
from systolite_hdl.spec.training.config import TrainingConfig
from systolite_hdl.spec.training.isa import SLOTS
from systolite_hdl.tensor import core as tensor
from systolite_hdl.tensor.data_setup import MatrixSetup
from systolite_hdl.tensor.sum_writer import SumWriter
from systolite_hdl.training.alu import Alu
from systolite_hdl.training.function_unit import FunctionLane
from systolite_hdl.training.matrix_port import MatrixPort
from systolite_hdl.training.misc_unit import MiscUnit
from systolite_hdl.training.scalar_unit import ScalarUnit
from systolite_hdl.training.sequencer import BundleSequencer
from systolite_hdl.training.vector_memory import VectorMemory
from systolite_hdl.training.vector_unit import VectorUnit


def _pe(config: Config, kind: type[Multiplier]) -> wiring.Component:
    return _bare_cell(config, kind).build(sum_bits(config.rows))


def _bare_cell(config: Config, kind: type[Multiplier]) -> Cell:
    cell = cell_for(config, kind)
    return cell if config.format else dataclasses.replace(cell, product_cycles=0)


_Builder = Callable[[Config], wiring.Component]
_MULTIPLYING: dict[str, Callable[[Config, type[Multiplier]], wiring.Component]] = {
    "pe": _pe,
    "array": lambda c, kind: array_for(rows=c.rows, cols=c.cols, cell=_bare_cell(c, kind)),
    "output_stationary": lambda c, kind: OutputStationaryArray(
        rows=c.rows, cols=c.cols, multiplier=kind
    ),
    "matrix_unit": matrix_unit_for,
}
_OTHERS: dict[str, _Builder] = {
    "dot_product": lambda c: dot_product_for(c.variant)(c.variant),
    "fifo": lambda c: Fifo(8 * c.row_bytes, depth=c.weight_fifo_rows),
    "sram": lambda c: Sram(
        width=8 * c.word_bytes, depth=c.buffer_bytes // c.word_bytes, enables=c.word_bytes
    ),
    "unified_buffer": lambda c: UnifiedBuffer(
        c, readers=len(core.buffer_readers(c)), writers=len(core.BUFFER_WRITERS)
    ),
    "weight_fetcher": WeightFetcher,
    "data_setup": DataSetup,
    "accumulators": core.accumulators_for,
    "pooling": lambda c: Pool(new_bits=sum_bits(c.rows), input_cycles=1),
    "activation": core.activation_for,
    "requantizer": lambda _: Requantizer(),
    "load_dma": lambda c: LoadDma(c.bus),
    "store_dma": lambda c: StoreDma(c.bus),
    "memory_port": lambda c: MemoryPort(c.bus, readers=len(core.Core.MEMORY_READERS)),
    "sequencer": Sequencer,
    "counters": lambda _: Counters(),
}
_OPTIONAL: dict[str, _Builder] = {"vector_unit": IntegerVectorUnit}
_TENSOR: dict[str, _Builder] = {
    "data_setup": MatrixSetup,
    "accumulators": tensor.accumulators_for,
    "unified_buffer": lambda c: UnifiedBuffer(c, readers=1, writers=1),
    "sum_writer": SumWriter,
}
_NOT_TENSOR = ("output_stationary", "pooling", "activation", "requantizer", "store_dma")


_TRAINING: dict[str, Callable[[TrainingConfig], wiring.Component]] = {
    "alu": lambda _: Alu([form.name for form in SLOTS["alu0"]]),
    "function_lane": lambda _: FunctionLane(),
    "scalar_unit": ScalarUnit,
    "vector_unit": VectorUnit,
    "vector_memory": VectorMemory,
    "matrix_port": MatrixPort,
    "misc_unit": MiscUnit,
    "sequencer": BundleSequencer,
    "router": lambda c: Router(PodConfig(core=c).network),
    "chip": lambda c: Chip(PodConfig(core=c)),
}


def blocks_of(config: AnyConfig) -> list[str]:
    if isinstance(config, TrainingConfig):
        return list(_TRAINING)
    if config.format:
        return [name for name in _MULTIPLYING | _OTHERS | _TENSOR if name not in _NOT_TENSOR]
    return [*_MULTIPLYING, *_OTHERS, *(_OPTIONAL if config.vector_unit else ())]


def build_block(name: str, config: AnyConfig, multiplier: type[Multiplier]) -> wiring.Component:
    if isinstance(config, TrainingConfig):
        return _TRAINING[name](config)
    builders = _OTHERS | (_TENSOR if config.format else _OPTIONAL)
    return builders[name](config) if name in builders else _MULTIPLYING[name](config, multiplier)
