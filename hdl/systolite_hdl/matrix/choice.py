"""The cell and the matrix unit that a configuration asks for."""

from ..spec.config import Config
from .cells import Cell
from .matrix_unit import MatrixUnit
from .multiplier import Multiplier
from .variants.dot_element import DotCell
from .variants.int4_weights import Int4Cell, Int4MatrixUnit
from .variants.tree_unit import TreeUnit


def cell_for(config: Config, multiplier: type[Multiplier] = Multiplier) -> Cell:
    if config.format:
        return DotCell.of(config.variant)
    kind = Int4Cell if config.int4_weights else Cell
    return kind(product_cycles=config.product_cycles, multiplier=multiplier)


def _kind(config: Config) -> type[MatrixUnit]:
    return TreeUnit if config.adder_tree else Int4MatrixUnit if config.int4_weights else MatrixUnit


def matrix_unit_for(config: Config, multiplier: type[Multiplier] = Multiplier) -> MatrixUnit:
    cell = cell_for(config, multiplier)
    return _kind(config)(rows=config.rows, cols=config.cols, taps=config.tapped_rows, cell=cell)


def matrix_latency(config: Config) -> int:
    return _kind(config).latency_at(config.rows, config.cols, cell_for(config))
