"""The effect of each instruction of a tensor core."""

from typing import assert_never

import numpy as np

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec import isa

from . import walks
from .datapath import Datapath, OutOfRange
from .dot_product import dot, lane_dtype

_AT_ONCE = 1 << 12
"""Sums that are worked on together: few enough to stay in the processor's cache."""


class TensorDatapath(Datapath):
    """Its FIFOs hold rows of bytes, and ``parameters`` holds the addends."""

    def can_run(self, job: isa.Job) -> bool:
        assert isinstance(job, isa.TensorJob)
        match job:
            case isa.Mma():
                weights = job.groups * job.chunks * self.config.rows
                addends = job.groups * job.rows * job.add
                return self.weights.rows >= weights and self.parameters.rows >= addends
            case isa.WriteSums():
                return self.results.rows >= job.length // self.config.sums_bytes
            case isa.ReadHostMemory() | isa.ReadWeights() | isa.ReadAddends():
                return True
            case _:
                assert_never(job)

    def _execute(self, job: isa.Job) -> None:
        assert isinstance(job, isa.TensorJob)
        config = self.config
        match job:
            case isa.ReadHostMemory():
                self._load(job)
            case isa.ReadWeights():
                rows = self._fetch(job, config.row_bytes)
                self.weights.push(rows)
                self.depths.push(np.full(len(rows), len(rows) % config.rows == 0))
            case isa.ReadAddends():
                self.parameters.push(self._fetch(job, config.sums_bytes))
            case isa.Mma():
                self._mma(job)
            case isa.WriteSums():
                sums = self.results.pop(job.length // config.sums_bytes).ravel()
                self._put("memory", sums, job.memory, (job.length, 1))
            case _:
                assert_never(job)

    def _mma(self, job: isa.Mma) -> None:
        config, variant = self.config, self.config.variant
        operand, total = lane_dtype(variant.operands), lane_dtype(variant.sums)
        length, depth = job.chunks * config.vector_bytes, job.chunks * config.rows
        if job.address + (job.rows - 1) * job.row_step + length > len(self.buffer):
            raise OutOfRange
        if not self.depths.pop(job.groups * depth).all():
            raise SystoliteError("its weights were not read as whole tiles.")
        places = walks.nest(job.address, (job.rows, job.row_step), (length, 1))
        a = self.buffer[self._at("buffer", places)].view(operand)[:, None]
        tiles = self.weights.pop(job.groups * depth).view(operand)
        tiles = tiles.reshape(job.groups, job.chunks, config.rows, config.cols)[:, :, ::-1]
        b = tiles.reshape(job.groups, 1, depth, config.cols).swapaxes(2, 3)
        sums = np.zeros((job.groups, job.rows, config.cols), total)
        if job.add:
            sums = self.parameters.pop(job.groups * job.rows).view(total).reshape(sums.shape)
        step = max(_AT_ONCE // sums[0].size, 1)
        for first in range(0, job.groups, step):
            some = slice(first, first + step)
            sums[some] = dot(variant, a, b[some], sums[some])
        self.results.push(sums.reshape(-1, config.cols).view(np.uint8))
