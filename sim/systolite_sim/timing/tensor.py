"""The timing of the units in which a tensor core differs."""

import sys
from typing import assert_never

from systolite_hdl.lib.fifo import Fifo
from systolite_hdl.matrix.choice import matrix_latency
from systolite_hdl.spec import isa
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.operands import Unit
from systolite_hdl.tensor.core import ADDEND_ROWS
from systolite_hdl.tensor.data_setup import MatrixSetup

from .inference import RUN, CoreTiming
from .memory import Fetcher
from .processes import Level, Process, Queue


class TensorCoreTiming(CoreTiming):
    def __init__(self, config: Config, latency: int, weight_bandwidth: float) -> None:
        super().__init__(config, latency, weight_bandwidth, None)
        env = self.env
        self.parameters = Fetcher(
            env, self.bus, config, Unit.PARAMETERS, config.sums_bytes, ADDEND_ROWS
        )
        self.addend_runs = Queue[int](env, sys.maxsize)
        self.addends, self.addend_room = Level(env), Level(env, config.accumulator_rows)
        self.run_rows = max(1, min(RUN, config.result_fifo_rows // 8, config.accumulator_rows // 8))
        env.process(self.addend_mover())

    def addend_mover(self) -> Process[None]:
        while True:
            for count in self.runs((yield from self.addend_runs.get())):
                yield from self.parameters.take(count * self.config.sums_bytes)
                yield self.addend_room.get(count)
                self.addends.put(count)

    def runs(self, rows: int) -> list[int]:
        return [min(self.run_rows, rows - start) for start in range(0, rows, self.run_rows)]

    def issue(self, number: int, job: isa.Job) -> Process[float | None]:
        assert isinstance(job, isa.TensorJob)
        match job:
            case isa.ReadHostMemory():
                return (yield from self.transfer(job))
            case isa.ReadWeights():
                return (yield from self.read_weights(job))
            case isa.ReadAddends():
                yield from self.addend_runs.put(job.length // self.config.sums_bytes)
                return (yield from self.parameters.fetch(job.memory, job.length))
            case isa.Mma():
                yield from self.matmuls.put((number, job, self.env.now + MatrixSetup.LATENCY))
                return None
            case isa.WriteSums():
                return (yield from self.write_sums(job))
            case _:
                assert_never(job)

    def write_sums(self, job: isa.WriteSums) -> Process[float]:
        size = self.config.sums_bytes
        beats = size // self.config.bus_bytes
        for count in self.runs(job.length // size):
            yield self.results.get(count)
            # Each burst's address takes a cycle of its own.
            self.env.now += count * beats * (1 + 1 / self.config.burst_beats)
            self.result_room.put(count)
        return self.latency + 2

    def array(self) -> Process[None]:
        env, config = self.env, self.config
        lap = matrix_latency(config) + Fifo.latency_at(config.accumulator_rows)
        while True:
            number, job, back_at = yield from self.matmuls.get()
            assert isinstance(job, isa.Mma)
            for tile in range(job.groups * job.chunks):
                first, last = tile % job.chunks == 0, (tile + 1) % job.chunks == 0
                env.now = max(back_at, env.now)
                yield self.loaded.get(1)
                self.swapped.put(1)
                back_at = 0 if last else env.now + lap
                for count in self.runs(job.rows) if last or (first and job.add) else [job.rows]:
                    if first and job.add:
                        yield self.addends.get(count)
                        self.addend_room.put(count)
                    if last:
                        yield self.result_room.get(count)
                        self.results.put(count, lap)
                    env.now += count
            self.retire(Unit.MATRIX, -1)
            del self.unfinished[number]
