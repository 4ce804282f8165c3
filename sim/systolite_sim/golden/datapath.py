"""The effect of each instruction on memory, the buffer, the accumulators and the FIFOs."""

from collections import deque
from typing import assert_never

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec import isa
from systolite_hdl.spec.config import Config

from . import arithmetic, matrix, walks
from .arithmetic import Integers
from .races import RaceDetector


class OutOfRange(Exception):
    """The instruction being run reaches outside memory, the buffer or the accumulators."""


class RowQueue:
    """A FIFO of array rows with no limit on its length."""

    def __init__(self) -> None:
        self._blocks: deque[NDArray] = deque()
        self.rows = 0

    def push(self, block: NDArray) -> None:
        self._blocks.append(block)
        self.rows += len(block)

    def pop(self, rows: int) -> NDArray:
        self.rows -= rows
        taken = []
        while rows:
            block = self._blocks.popleft()
            if len(block) > rows:
                self._blocks.appendleft(block[rows:])
            taken.append(block[:rows])
            rows -= len(taken[-1])
        return np.concatenate(taken)


class Datapath:
    """Runs one instruction at a time, each in an instant.

    It works out each address for itself, and never asks an instruction for its ``accesses``, so it
    can catch a mistake in those. Every address passes through ``_at`` or ``_fetch``.
    """

    def __init__(self, config: Config, memory: NDArray[np.uint8]) -> None:
        self.config = config
        self.memory = memory
        self.buffer = np.zeros(config.buffer_bytes, np.uint8)
        self.accumulators = np.zeros((config.accumulator_rows, config.cols), np.int64)
        self.table = np.zeros(isa.TABLE_BYTES, np.int8)
        self.reset(None)

    def reset(self, races: RaceDetector | None) -> None:
        """Starts a run: the FIFOs empty, and the memories keep what they hold."""
        self._races = races
        self.weights, self.depths = RowQueue(), RowQueue()
        self.parameters, self.results = RowQueue(), RowQueue()

    def can_run(self, job: isa.Job) -> bool:
        """Whether the FIFOs hold all that ``job`` takes from them."""
        assert isinstance(job, isa.InferenceJob)
        match job:
            case isa.Matmul():
                return self.weights.rows >= job.groups * job.tiles * job.depth
            case isa.Activate():
                groups = -(-job.channels // self.config.cols)
                results = groups * job.outer * job.inner
                rows = isa.CHANNEL_ROWS * (results if job.each_vector else groups)
                return self.results.rows >= results and self.parameters.rows >= rows
            case isa.Add():
                return self.parameters.rows >= isa.CHANNEL_ROWS
            case isa.LoadTable():
                return self.parameters.rows >= isa.TABLE_BYTES // self.config.cols
            case isa.ReadHostMemory() | isa.WriteHostMemory():
                return True
            case isa.ReadWeights() | isa.ReadParameters():
                return True
            case _:
                assert_never(job)

    def run(self, job: isa.Job) -> None:
        self._unit = job.runs_on
        if self._races:
            self._races.begin(job.runs_on)
        self._execute(job)

    def _execute(self, job: isa.Job) -> None:
        assert isinstance(job, isa.InferenceJob)
        match job:
            case isa.ReadHostMemory():
                self._load(job)
            case isa.WriteHostMemory():
                self._store(job)
            case isa.ReadWeights():
                self._read_weights(job)
            case isa.ReadParameters():
                self.parameters.push(self._fetch(job, self.config.cols))
            case isa.Matmul():
                self._matmul(job)
            case isa.Activate():
                self._activate(job)
            case isa.Add():
                self._add(job)
            case isa.LoadTable():
                rows = self.parameters.pop(isa.TABLE_BYTES // self.config.cols)
                self.table = rows.view(np.int8).ravel()
            case _:
                assert_never(job)

    def _at(self, space: str, addresses: Integers, writes: bool = False) -> Integers:
        """Checks an access for range and races, and gives its addresses back."""
        if addresses.size and addresses.max() >= len(getattr(self, space)):
            raise OutOfRange
        if self._races:
            self._races.access(self._unit, space, addresses, writes=writes)
        return addresses

    def _transfer(self, job: isa.Transfer) -> tuple[Integers, Integers]:
        if job.buffer + (job.rows - 1) * job.buffer_step + job.length > len(self.buffer):
            raise OutOfRange  # Before making an index for every byte.
        return walks.transfer(job)

    def _load(self, job: isa.ReadHostMemory) -> None:
        memory, buffer = self._transfer(job)
        self.buffer[self._at("buffer", buffer, True)] = self.memory[self._at("memory", memory)]

    def _store(self, job: isa.WriteHostMemory) -> None:
        memory, buffer = self._transfer(job)
        self.memory[self._at("memory", memory, True)] = self.buffer[self._at("buffer", buffer)]

    def _fetch(self, job: isa.Fetch, row_bytes: int) -> NDArray[np.uint8]:
        run = slice(job.memory, job.memory + job.length)
        if run.stop > len(self.memory):
            raise OutOfRange
        if self._races:
            self._races.access(self._unit, "memory", run, writes=False)
        return self.memory[run].reshape(-1, row_bytes).copy()

    def _read_weights(self, job: isa.ReadWeights) -> None:
        rows = self._fetch(job, self.config.cols).view(np.int8)
        depth = job.depth * (len(rows) % job.depth == 0)  # A `matmul` refuses parts of tiles.
        if job.packed:
            tiles = rows.reshape(-1, depth or 1, self.config.cols)
            rows = np.stack([tiles << 4, tiles], axis=1).reshape(-1, self.config.cols) >> 4
        self.weights.push(rows)
        self.depths.push(np.full(len(rows), depth))

    def _read(self, walk: walks.Walk, filler: int = 0) -> NDArray[np.int8]:
        values = np.full(walk.used.shape, filler, np.int8)
        values[walk.used] = self.buffer.view(np.int8)[self._at("buffer", walk.addresses[walk.used])]
        return values

    def _matmul(self, job: isa.Matmul) -> None:
        rows = job.groups * job.tiles * job.depth
        if (self.depths.pop(rows) != job.depth).any():
            raise SystoliteError(f"its weights were not read as whole tiles of depth {job.depth}.")
        tiles = self.weights.pop(rows).reshape(job.groups, -1, job.depth, self.config.cols)
        totals = matrix.totals(job, self._read(walks.matmul(job, self.config), job.pad), tiles)

        shared = job.resume or job.hold
        used = totals.reshape(-1, self.config.cols) if shared else totals[-1]
        if len(used) > len(self.accumulators):
            raise OutOfRange
        if job.resume:
            used = totals = matrix.join(
                self.accumulators[: len(used)], used, maximum=bool(job.maximum)
            )
        self.accumulators[: len(used)] = used
        if not job.hold:
            self.results.push(totals.reshape(-1, self.config.cols))

    def _records(self, *shape: int) -> arithmetic.Channels:
        rows = self.parameters.pop(isa.CHANNEL_ROWS * int(np.prod(shape)))
        return arithmetic.read_records(rows.reshape(*shape, isa.CHANNEL_ROWS, self.config.cols))

    def _target(self, job: isa.Requantize, size: int) -> tuple[Integers, NDArray[np.bool_]]:
        steps = (job.outer_step, job.inner_step)
        walk = walks.tensor(job, self.config, job.address, steps, size=size)
        addresses = walk.addresses[walk.used][:, None] + np.arange(size)
        return self._at("buffer", addresses.ravel(), True), walk.used

    def _finish(self, job: isa.Requantize, scaled: Integers) -> NDArray[np.uint8]:
        table = self.table if job.table else None
        return arithmetic.finish(
            scaled, zero_point=job.zero_point, low=job.low, high=job.high, table=table
        ).view(np.uint8)

    def _activate(self, job: isa.Activate) -> None:
        addresses, used = self._target(job, 4 if job.wide else 1)
        totals = self.results.pop(used.size // self.config.cols).reshape(used.shape)
        records = (
            self._records(*used.shape[:3]) if job.each_vector else self._records(len(used), 1, 1)
        )
        scaled = arithmetic.scale(totals, records, round_once=bool(job.round_once))[used]
        wide = scaled.astype("<i4").view(np.uint8)
        self.buffer[addresses] = wide if job.wide else self._finish(job, scaled)

    def _add(self, job: isa.Add) -> None:
        addresses, used = self._target(job, 1)
        a = self._read(walks.tensor(job, self.config, job.a, (job.a_outer_step, job.a_inner_step)))
        b = self._read(walks.tensor(job, self.config, job.b, (job.b_outer_step, job.b_inner_step)))
        totals = arithmetic.add(
            a, b, zero_point=job.b_zero_point, multiplier=job.b_multiplier, shift=job.b_shift
        )
        self.buffer[addresses] = self._finish(job, arithmetic.scale(totals, self._records())[used])
