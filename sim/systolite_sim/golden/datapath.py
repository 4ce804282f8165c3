"""The effect of each instruction on memory, the buffer, the accumulators and the FIFOs."""

import functools
import math
from collections import deque
from typing import assert_never

import numpy as np
from numpy.typing import ArrayLike, NDArray

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec import isa
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.operands import TABLE_WORDS, Reduce, Stored

from . import arithmetic, int16, matrix, movement, products, vector, walks
from .arithmetic import Integers
from .movement import OutOfRange
from .races import RaceDetector, Region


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
        return taken[0] if len(taken) == 1 else np.concatenate(taken)


class Datapath:
    """Runs one instruction at a time, each in an instant.

    It works out each address for itself, and never asks an instruction for its ``accesses``, so it
    can catch a mistake in those. Every address passes through ``_at`` or ``_touch``.
    """

    def __init__(self, config: Config, memory: NDArray[np.uint8]) -> None:
        self.config = config
        self.memory = memory
        self.buffer = np.zeros(config.buffer_bytes, np.uint8)
        self.accumulators = np.zeros((config.accumulator_rows, config.cols), np.int64)
        self.table = np.zeros(isa.TABLE_BYTES, np.int8)
        self.vector_table = np.zeros(TABLE_WORDS, "<i4")
        self.reset(None)

    def reset(self, races: RaceDetector | None) -> None:
        """Starts a run: the FIFOs empty, and the memories keep what they hold."""
        self._races = races
        self.weights, self.depths = RowQueue(), RowQueue()
        self.origins = RowQueue()  # The input's zero points, for each row of weights.
        self.parameters, self.results = RowQueue(), RowQueue()

    def can_run(self, job: isa.Job) -> bool:
        """Whether the FIFOs hold all that ``job`` takes from them."""
        assert isinstance(job, isa.InferenceJob)
        if isinstance(job, isa.Movement):
            return True
        match job:
            case isa.Matmul():
                return self.weights.rows >= job.groups * job.tiles * job.depth
            case isa.Activate():
                groups = -(-job.channels // self.config.cols)
                results = groups * job.outer * job.inner
                rows = isa.CHANNEL_ROWS * (results if job.each_vector else groups)
                return self.results.rows >= results and self.parameters.rows >= rows
            case isa.Activate16():
                groups = -(-job.channels // job.group(self.config))
                positions = groups * job.outer * job.inner
                rows = isa.CHANNEL_ROWS_16 * (positions if job.each_vector else groups)
                results = positions << job.join_vectors
                return self.results.rows >= results and self.parameters.rows >= rows
            case isa.Add() | isa.Multiply():
                return self.parameters.rows >= isa.CHANNEL_ROWS
            case isa.LoadTable():
                return self.parameters.rows >= isa.TABLE_BYTES // self.config.cols
            case isa.ReadHostMemory() | isa.WriteHostMemory():
                return True
            case isa.ReadWeights() | isa.ReadMatrix() | isa.ReadParameters():
                return True
            case isa.Vector() | isa.LoadVectorTable():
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
        if isinstance(job, isa.Movement):
            movement.run(job, {"memory": self.memory, "buffer": self.buffer}, self._note)
            return
        match job:
            case isa.ReadHostMemory():
                self._load(job)
            case isa.WriteHostMemory():
                self._store(job)
            case isa.ReadWeights():
                self._read_weights(job)
            case isa.ReadMatrix():
                self._read_matrix(job)
            case isa.ReadParameters():
                self.parameters.push(self._fetch(job, self.config.cols))
            case isa.Matmul():
                self._matmul(job)
            case isa.Activate():
                self._activate(job)
            case isa.Activate16():
                self._activate16(job)
            case isa.Add() | isa.Multiply():
                self._add(job)
            case isa.LoadTable():
                rows = self.parameters.pop(isa.TABLE_BYTES // self.config.cols)
                self.table = rows.view(np.int8).ravel()
            case isa.Vector():
                self._vector(job)
            case isa.LoadVectorTable():
                words = self._get("buffer", job.address, (4 * job.words, 1)).view("<i4")
                places = self.vector_table[job.first : job.first + job.words]
                places[:] = words[: len(places)]
            case _:
                assert_never(job)

    def _note(self, space: str, addresses: Integers | slice, writes: bool) -> None:
        if self._races:
            self._races.access(self._unit, space, addresses, writes=writes)

    def _at(self, space: str, addresses: Integers, writes: bool = False) -> Integers:
        """Checks an access for range and races, and gives its addresses back."""
        if addresses.size and addresses.max() >= len(getattr(self, space)):
            raise OutOfRange
        if self._races:
            self._races.access(self._unit, space, addresses, writes=writes)
        return addresses

    def _touch(self, space: str, start: int, *loops: walks.Loop, writes: bool = False) -> None:
        """Checks an access to the addresses of :func:`walks.nest`, without listing them."""
        stop = walks.last(start, *loops) + 1
        if stop > len(getattr(self, space)):
            raise OutOfRange
        if self._races:
            region = Region(start, stop, functools.partial(walks.nest, start, *loops))
            self._races.access(self._unit, space, region, writes=writes)

    def _get(self, space: str, start: int, *loops: walks.Loop) -> NDArray[np.uint8]:
        """Checks a read, and gives a view of its bytes, with an axis for each loop."""
        self._touch(space, start, *loops)
        return walks.strided(getattr(self, space), start, *loops)

    def _put(self, space: str, values: NDArray[np.uint8], start: int, *loops: walks.Loop) -> None:
        """Checks a write, and makes it. Where the loops come to a byte again, the later stays."""
        self._touch(space, start, *loops, writes=True)
        if walks.may_overlap(*loops):
            getattr(self, space)[walks.nest(start, *loops)] = values
        else:
            walks.strided(getattr(self, space), start, *loops)[...] = values

    def _load(self, job: isa.ReadHostMemory) -> None:
        rows = self._get("memory", job.memory, (job.rows, job.memory_step), (job.length, 1))
        self._put("buffer", rows, job.buffer, (job.rows, job.buffer_step), (job.length, 1))

    def _store(self, job: isa.WriteHostMemory) -> None:
        rows = self._get("buffer", job.buffer, (job.rows, job.buffer_step), (job.length, 1))
        self._put("memory", rows, job.memory, (job.rows, job.memory_step), (job.length, 1))

    def _fetch(self, job: isa.Fetch, row_bytes: int) -> NDArray[np.uint8]:
        self._touch("memory", job.memory, (job.length, 1))
        return self.memory[job.memory : job.memory + job.length].reshape(-1, row_bytes).copy()

    def _read_weights(self, job: isa.ReadWeights) -> None:
        rows = self._fetch(job, self.config.cols).view(np.int8)
        depth = job.depth * (len(rows) % job.depth == 0)  # A `matmul` refuses parts of tiles.
        if job.packed:
            tiles = rows.reshape(-1, depth or 1, self.config.cols)
            rows = np.stack([tiles << 4, tiles], axis=1).reshape(-1, self.config.cols) >> 4
        self.weights.push(rows)
        self.depths.push(np.full(len(rows), depth, np.int16))
        self.origins.push(np.full((len(rows), 2), products.NO_ORIGIN, np.int16))

    def _read_matrix(self, job: isa.ReadMatrix) -> None:
        stored = self._get("buffer", job.address, *products.loops(job))
        rows = products.tiles(job, self.config, stored).reshape(-1, self.config.cols)
        zeros = products.as_bytes(job.input_zero_point, is_int16=job.int16_input)
        self.weights.push(rows)
        self.depths.push(np.full(len(rows), self.config.rows, np.int16))
        self.origins.push(np.full((len(rows), 2), zeros, np.int16))

    def _read(self, walk: walks.Walk, filler: ArrayLike = 0) -> NDArray[np.int8]:
        values = np.full(walk.used.shape, filler, np.int8)
        values[walk.used] = self.buffer.view(np.int8)[self._at("buffer", walk.visited)]
        return values

    def _vectors(self, job: isa.Matmul) -> NDArray[np.int8]:
        """What data setup reads, with the axes of :func:`walks.matmul`."""
        found = walks.matmul_vectors(job, config := self.config, self.buffer)
        if found is None:
            walk = walks.matmul(job, config)
            return self._read(walk, walks.padding(job, walk.used.shape[-1]))
        vectors, bounds = found
        if self._races:
            region = Region(bounds.start, bounds.stop, lambda: walks.matmul(job, config).visited)
            self._races.access(self._unit, "buffer", region, writes=False)
        return vectors

    def _matmul(self, job: isa.Matmul) -> None:
        rows = job.groups * job.tiles * job.depth
        if np.count_nonzero(self.depths.pop(rows) != job.depth):
            raise SystoliteError(f"its weights were not read as whole tiles of depth {job.depth}.")
        tiles = self.weights.pop(rows).reshape(job.groups, -1, job.depth, self.config.cols)
        if isinstance(job, isa.Matmul16):
            totals = int16.totals(job, self._vectors(job), tiles)
        else:
            totals = matrix.totals(job, self._vectors(job), tiles)
        if (origins := self.origins.pop(rows)).max() != products.NO_ORIGIN:
            totals = arithmetic.wrap(totals - products.input_terms(job, tiles, origins))

        shared = job.resume or job.hold
        used = totals.reshape(-1, self.config.cols) if shared else totals[-1]
        if len(used) > len(self.accumulators):
            raise OutOfRange
        if job.resume and job.maximum and isinstance(job, isa.Matmul16):
            used = totals = int16.larger_pairs(self.accumulators[: len(used)], used)
        elif job.resume:
            used = totals = matrix.join(
                self.accumulators[: len(used)], used, maximum=bool(job.maximum)
            )
        self.accumulators[: len(used)] = used
        if not job.hold:
            self.results.push(totals.reshape(-1, self.config.cols))

    def _records(self) -> arithmetic.Channels:
        return arithmetic.read_records(self.parameters.pop(isa.CHANNEL_ROWS))

    def _write(self, job: isa.MakesTensor, values: NDArray[np.uint8], size: int) -> None:
        """Stores the bytes of (outer, inner, channel), once that access has been checked."""
        loops = _tensor_loops(job, job.outer_step, job.inner_step, size)
        if not walks.may_overlap(*loops):
            walks.strided(self.buffer, job.address, *loops)[...] = values
            return
        addresses, group = walks.nest(job.address, *loops), size * job.group(self.config)
        for first in range(0, size * job.channels, group):
            self.buffer[addresses[..., first : first + group]] = values[..., first : first + group]

    def _claim(self, job: isa.MakesTensor, size: int) -> None:
        """Checks the write of values of ``size`` bytes."""
        loops = _tensor_loops(job, job.outer_step, job.inner_step, size)
        self._touch("buffer", job.address, *loops, writes=True)

    def _finish(self, job: isa.Requantize, scaled: Integers) -> NDArray[np.uint8]:
        table = self.table if job.table else None
        return arithmetic.finish(
            scaled, zero_point=job.zero_point, low=job.low, high=job.high, table=table
        ).view(np.uint8)

    def _activate(self, job: isa.Activate) -> None:
        size, cols = 4 if job.wide else 1, self.config.cols
        self._claim(job, size)
        shape = (-(-job.channels // cols), job.outer, job.inner)
        totals = self.results.pop(math.prod(shape)).reshape(*shape, cols)
        each = shape if job.each_vector else (shape[0], 1, 1)
        rows = self.parameters.pop(isa.CHANNEL_ROWS * math.prod(each))
        records = _records_by_channel(rows.tobytes(), each, job.channels)
        totals = _by_channel(totals, job.channels)
        scaled = arithmetic.scale(totals, records, round_once=bool(job.round_once))
        values = scaled.astype("<i4", order="C") if job.wide else self._finish(job, scaled)
        self._write(job, values.view(np.uint8), size)

    def _activate16(self, job: isa.Activate16) -> None:
        self._claim(job, job.value_bytes)
        width = job.group(self.config)
        shape = (-(-job.channels // width), job.outer, job.inner)
        sums = int16.joined(job, self.results.pop(math.prod(shape) << job.join_vectors))
        each = shape if job.each_vector else (shape[0], 1, 1)
        rows = self.parameters.pop(isa.CHANNEL_ROWS_16 * math.prod(each))
        records = int16.read_records(rows.reshape(*each, isa.CHANNEL_ROWS_16, -1)[..., :width])
        sums, *fields = (_by_channel(x, job.channels) for x in (sums.reshape(*shape, -1), *records))
        self._write(job, int16.outputs(job, sums, arithmetic.Channels(*fields)), job.value_bytes)

    def _operand(self, job: isa.Pairwise, start: int, *steps: int, repeats: int) -> NDArray:
        *loops, channels = _tensor_loops(job, *steps)
        groups = -(-job.channels // self.config.cols)
        values = self._get("buffer", start, *loops, (groups, 0) if repeats else channels)
        values = values.view(np.int8)
        return values[..., :1].repeat(job.channels, axis=-1) if repeats else values

    def _add(self, job: isa.Add | isa.Multiply) -> None:
        self._claim(job, 1)
        a = self._operand(job, job.a, job.a_outer_step, job.a_inner_step, repeats=job.repeats[0])
        b = self._operand(job, job.b, job.b_outer_step, job.b_inner_step, repeats=job.repeats[1])
        if isinstance(job, isa.Multiply):
            totals = arithmetic.multiply(a, b, zero_points=(job.a_zero_point, job.b_zero_point))
        else:
            totals = arithmetic.add(
                a, b, zero_point=job.b_zero_point, multiplier=job.b_multiplier, shift=job.b_shift
            )
        columns = np.arange(job.channels) % self.config.cols
        records = arithmetic.Channels(*(np.asarray(each)[columns] for each in self._records()))
        round_once = isinstance(job, isa.Multiply) and bool(job.round_once)
        scaled = arithmetic.scale(totals, records, round_once=round_once)
        self._write(job, self._finish(job, scaled), 1)

    def _vector(self, job: isa.Vector) -> None:
        results = job.length if job.reduce is Reduce.NONE else 1
        target = job.address, (job.rows, job.step), (results * job.stored.nbytes, 1)
        self._touch("buffer", *target, writes=True)
        sources = []
        for value, stored, step, repeats in job.sources:
            if stored is Stored.NUMBER:
                sources.append(np.array([[value]]))
                continue
            row = (1 if repeats else job.length) * stored.nbytes, 1
            data = self._get("buffer", value % 2**self.config.size_bits, (job.rows, step), row)
            sources.append(data.view(f"<i{stored.nbytes}").astype(np.int64))
        values = vector.results(job, self.vector_table, *sources)
        self.buffer[walks.nest(*target)] = values.astype(f"<i{job.stored.nbytes}", "C").view(
            np.uint8
        )


def _tensor_loops(
    job: isa.MakesTensor, outer_step: int, inner_step: int, size: int = 1
) -> tuple[walks.Loop, ...]:
    return (job.outer, outer_step), (job.inner, inner_step), (size * job.channels, 1)


@functools.lru_cache(256)  # A layer's blocks share their records, and a cascade's take turns.
def _records_by_channel(rows: bytes, shape: tuple[int, ...], channels: int) -> arithmetic.Channels:
    fields = np.frombuffer(rows, np.uint8).reshape(*shape, isa.CHANNEL_ROWS, -1)
    return arithmetic.Channels(*(_by_channel(x, channels) for x in arithmetic.read_records(fields)))


def _by_channel(values: ArrayLike, channels: int) -> Integers:
    """From (group, outer, inner, column) to (outer, inner, channel)."""
    values = np.asarray(values).transpose(1, 2, 0, 3)
    return values.reshape(*values.shape[:2], -1)[..., :channels]
