"""The code of a map that runs inside an all-reduce, on each group of sums as it is finished."""

import itertools
from dataclasses import replace

from systolite.training.kernels import Index, Map, View, targets, views_read

from ..axes import with_views
from ..code import Code
from ..staging import emit_kernel
from .transfers import Transfers, from_word, in_vector_memory

OPERAND_FLAG = 8


class Update:
    """It reads the sums through the view ``sums``.

    Its other operands and its results lie in memory. Each has two places in the ``free`` words of
    the vector memory, which groups use in turn. A place has ``most`` words, a multiple of ``unit``.
    """

    def __init__(
        self, code: Code, transfers: Transfers, kernel: Map, sums: View, free: range, unit: int
    ) -> None:
        self._code, self._transfers, self._kernel, self._sums = code, transfers, kernel, sums
        self._operands = [view for view in views_read(kernel) if view != sums]
        self._results, self._start = targets(kernel), free.start
        self.most = len(free) // (2 * (len(self._operands) + len(self._results))) // unit * unit
        self._prepared = self._used = 0
        self._unstored: list[tuple[View, View, int]] = []

    def _places(self, turn: int) -> list[dict[View, View]]:
        """Those of the operands, and those of the results."""
        starts = itertools.count(self._start + turn % 2 * self.most, 2 * self.most)
        return [
            {view: in_vector_memory(Index((1,), next(starts))) for view in views}
            for views in (self._operands, self._results)
        ]

    def prepare(self, words: range) -> None:
        """Starts to fetch a group's operands, at most two groups ahead of ``run``."""
        for view, near in self._places(self._prepared)[0].items():
            self._transfers.load(from_word(view, words), near, len(words), OPERAND_FLAG)
        self._prepared += 1

    def run(self, words: range, sums: View) -> None:
        operands, results = self._places(self._used)
        self._used += 1
        self._code.wait(OPERAND_FLAG, len(operands))
        self._transfers.await_stores(but_for=len(results))
        reads = operands | {self._sums: sums}
        inside = with_views(self._kernel, lambda view: reads[view], lambda view: results[view])
        emit_kernel(self._code, replace(inside, shape=(len(words),)))
        self._unstored += [(from_word(v, words), near, len(words)) for v, near in results.items()]

    def store_results(self, most: int | None = None) -> None:
        """They share a DMA queue with messages, so they go while the links are full."""
        for each in self._unstored[:most]:
            self._transfers.store(*each)
        del self._unstored[:most]
