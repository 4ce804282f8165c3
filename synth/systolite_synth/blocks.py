"""The blocks that can be exported alone, each sized as it is in a core."""

from collections.abc import Callable

from amaranth.lib import wiring

from systolite_hdl.common.array import SystolicArray, sum_bits
from systolite_hdl.common.dma import LoadDma, StoreDma
from systolite_hdl.common.fifo import Fifo
from systolite_hdl.common.memory_port import MemoryPort
from systolite_hdl.common.multiplier import Multiplier
from systolite_hdl.common.output_stationary import OutputStationaryArray
from systolite_hdl.common.pe import ProcessingElement
from systolite_hdl.common.sram import Sram
from systolite_hdl.common.unified_buffer import UnifiedBuffer
from systolite_hdl.config import Config
from systolite_hdl.inference import core
from systolite_hdl.inference.counters import Counters
from systolite_hdl.inference.data_setup import DataSetup
from systolite_hdl.inference.pooling import Pool
from systolite_hdl.inference.requantizer import Requantizer
from systolite_hdl.inference.sequencer import Sequencer
from systolite_hdl.inference.weight_fetcher import WeightFetcher

_MULTIPLYING: dict[str, Callable[[Config, type[Multiplier]], wiring.Component]] = {
    "pe": lambda c, kind: ProcessingElement(sum_bits=sum_bits(c.rows), multiplier=kind),
    "array": lambda c, kind: SystolicArray(rows=c.rows, cols=c.cols, multiplier=kind),
    "output_stationary": lambda c, kind: OutputStationaryArray(
        rows=c.rows, cols=c.cols, multiplier=kind
    ),
    "matrix_unit": core.matrix_unit_for,
}
_OTHERS: dict[str, Callable[[Config], wiring.Component]] = {
    "fifo": lambda c: Fifo(8 * c.cols, depth=c.weight_fifo_rows),
    "sram": lambda c: Sram(
        width=8 * c.word_bytes, depth=c.buffer_bytes // c.word_bytes, enables=c.word_bytes
    ),
    "unified_buffer": lambda c: UnifiedBuffer(
        c, readers=len(core.BUFFER_READERS), writers=len(core.BUFFER_WRITERS)
    ),
    "weight_fetcher": WeightFetcher,
    "data_setup": DataSetup,
    "accumulators": core.accumulators_for,
    "pooling": lambda c: Pool(new_bits=sum_bits(c.rows), input_cycles=1),
    "activation": core.activation_for,
    "requantizer": lambda _: Requantizer(),
    "load_dma": LoadDma,
    "store_dma": StoreDma,
    "memory_port": lambda c: MemoryPort(c, readers=len(core.MEMORY_READERS)),
    "sequencer": Sequencer,
    "counters": lambda _: Counters(),
}
BLOCKS = (*_MULTIPLYING, *_OTHERS)


def build_block(name: str, config: Config, multiplier: type[Multiplier]) -> wiring.Component:
    return _OTHERS[name](config) if name in _OTHERS else _MULTIPLYING[name](config, multiplier)
