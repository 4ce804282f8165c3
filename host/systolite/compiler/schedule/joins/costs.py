"""Rough cycles for operations, before any tensor has its place. A large one is taken as staged."""

from collections.abc import Iterable

from systolite.ir.tensors import Tensor
from systolite.ir.views import View
from systolite_hdl.spec.config import Config

from ...nests import BURST_CYCLES
from ...operations import Copy, Elementwise, Filter, Operation
from ...plan import Segment
from ..copies import cycles_from_memory
from ..pricing import RUN_CYCLES
from ..strips import elementwise_rate
from ..tiles import cheapest_mapping


def is_large(tensor: Tensor, config: Config) -> bool:
    return 2 * tensor.nbytes > config.buffer_bytes


def rough_cycles(operations: Iterable[Operation], config: Config) -> float:
    """The cycles of some operations, for comparing two ways to do the same work.

    It counts only what depends on their views.
    """
    return sum(_cycles(op, config) for op in operations)


def _cycles(op: Operation, config: Config) -> float:
    staged = [view for view in op.views if is_large(view.tensor, config)]
    match op:
        case Copy():
            run = min(map(run_of, op.views))
            by_runs = op.target.strides.size * (
                op.target.value_bytes / config.memory_rate + RUN_CYCLES / run
            )
            if not config.data_movement:
                return by_runs
            store = _transfer(op.target, config) if op.target in staged else 0
            if op.source.strides.is_dense and len(op.target.strides.loops()) == 2:
                # One of a concatenation's, whose pixels are assembled in the buffer.
                words = op.target.strides.size / min(run, config.cols)
                by_runs = min(by_runs, words + 2 * _transfer(op.source, config))
            return min(by_runs, cycles_from_memory(op, config) + store)
        case Filter():
            residents = frozenset(view.tensor for view in op.views if view not in staged)
            room = config.buffer_bytes // 4
            alone = Segment(operations=(op,), residents=residents, staging_bytes=room)
            return sum(tiling.cycles for _, tiling in cheapest_mapping(op, alone, config))
        case Elementwise():
            values, channels = op.target.strides.size, op.target.shape[2]
            if not all(view.strides.is_dense for view in op.views):  # Each pixel is read alone.
                values *= (channels + -channels % config.cols) / channels * (1 + config.banked)
            transfers = sum(_transfer(view, config) for view in staged)
            return max(values / elementwise_rate(config), transfers)
        case _:
            return 0


def run_of(view: View) -> int:
    """The values that lie side by side."""
    count, step = view.strides.loops()[0]
    return count if step == 1 else 1


def _transfer(view: View, config: Config) -> float:
    run = run_of(view)
    return view.strides.size / run * max(run * view.value_bytes / config.memory_rate, BURST_CYCLES)
