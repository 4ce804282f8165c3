"""The units as concurrent processes that step by burst, tile and run of vectors."""

import functools
from collections.abc import Sequence
from typing import assert_never

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.bus.buffer_reader import BufferReader, CompactBufferReader
from systolite_hdl.inference.accumulators import REUSE_CYCLES
from systolite_hdl.inference.activation.residual_add import ResidualAdd
from systolite_hdl.inference.activation.slices import vector_steps
from systolite_hdl.inference.activation.unit import Activation
from systolite_hdl.inference.compact.serial_activation import SerialActivation
from systolite_hdl.inference.core import BUFFER_READERS
from systolite_hdl.inference.data_setup import DataSetup
from systolite_hdl.lib.fifo import Fifo
from systolite_hdl.lib.loops import Loops
from systolite_hdl.matrix.choice import matrix_latency
from systolite_hdl.queued.queue import InstructionQueue, queue_depth
from systolite_hdl.queued.sequencer import Sequencer, piece_bytes
from systolite_hdl.spec import isa
from systolite_hdl.spec.config import QUEUE_DEPTH, Config
from systolite_hdl.spec.encoding import WORD_BYTES, word_count
from systolite_hdl.spec.operands import QUEUED_UNITS, Unit

from ..machine import Hang, Timing
from .memory import BufferReads, Burst, Fetcher, ReadBus, bursts
from .movement import MovementTiming
from .processes import Count, Environment, Level, Process, Queue
from .products import ZERO_POINT_VECTORS, BufferTiles
from .vector import vector_cost

Memory = NDArray[np.uint8]
Queued = isa.Sync | isa.Job

RUN = 16
"""Vectors that move from one unit to the next as one event."""
LONG_RUN = 128
"""Those that do so before a tile's last run."""
AHEAD = 256
"""Cycles that a reader of the buffer runs ahead of loads, which may start a rival for its port."""
WAITING_WRITES = 2
"""Those that the vector unit can leave at the buffer's port, and still go on."""
OPEN_WRITES = 5
"""Bursts that the memory port lets wait for their replies. A compact core is slower than that."""
COUNT_CYCLES = 2
"""From a unit's `done` pulse to the count that `sync` sees."""
HALT_CYCLES = 3
"""From the last count to the `done` bit."""


def _cycle_of(time: float) -> int:
    """Times are sums of fractions, so one may fall just short of a whole number."""
    return int(time + 1e-4)


class CoreTiming:
    def __init__(
        self, config: Config, latency: int, weight_bandwidth: float, memory: Memory | None
    ) -> None:
        self.config, self.latency, self.memory = config, latency, memory
        self.parameter_bytes = bytearray()
        """Those that a compact core has asked for, and not used yet."""
        self.matmul_spans: list[range] = []
        self.record_used_at = 0.0
        self.env = env = Environment()
        self.bus = bus = ReadBus(env, config, latency)
        self.code = Fetcher(
            env, bus, config, Unit.SEQUENCER, piece_bytes(config), config.prefetch_rows
        )
        own = ReadBus(env, config, latency, weight_bandwidth) if config.weight_port else bus
        self.weights = Fetcher(
            env, own, config, Unit.WEIGHTS, config.row_bytes, config.weight_fifo_rows
        )
        self.parameters = Fetcher(
            env, bus, config, Unit.PARAMETERS, config.cols, config.prefetch_rows
        )
        self.queues = {
            unit: Queue[tuple[int, Queued, float]](env, queue_depth(unit)) for unit in QUEUED_UNITS
        }
        self.retired = {unit: Count(env) for unit in QUEUED_UNITS}
        self.unfinished: dict[int, isa.Instruction] = {}
        self.halted_at: float | None = None
        self.tile_runs = Queue[isa.ReadWeights | isa.ReadMatrix](env, QUEUE_DEPTH)
        self.buffer_tiles = BufferTiles(env, config, self.retire_read_matrix)
        self.matmuls = Queue[tuple[int, isa.Job, float]](env, 1 if config.compact else 2)
        self.unloaded = self.plain_tile = 0
        """The bytes of a `read_weights` still to shift in, and of each tile, unless packed."""
        self.loaded, self.swapped = Level(env), Level(env)
        self.results, self.result_room = Level(env), Level(env, config.result_fifo_rows)
        lead = matrix_latency(config) + (1 if config.compact else 2)
        self.to_results = lead + Fifo.latency_at(config.result_fifo_rows)
        self.short_run = max(1, min(RUN, config.result_fifo_rows // 8))
        self.long_run = min(LONG_RUN, config.result_fifo_rows // 2)
        self.read_cycles = CompactBufferReader.CYCLES if config.compact else 1
        self.buffer_reads = {unit: BufferReads(env) for unit in BUFFER_READERS}
        self.more_urgent = {
            unit: list(self.buffer_reads.values())[:rank]
            for rank, unit in enumerate(BUFFER_READERS)
        }
        self.movement = MovementTiming(
            env,
            config,
            bus,
            self.buffer_reads[Unit.LOAD],
            stream=self.stream,
            store=self.store,
            written_at=lambda: self.retired[Unit.LOAD].times[-1] - COUNT_CYCLES,
        )

    def run(self, program: Sequence[isa.Instruction]) -> Timing:
        units = map(self.unit, QUEUED_UNITS)
        for process in (self.sequencer(program), *units, self.weight_loader(), self.array()):
            self.env.process(process)
        self.env.run()
        if self.halted_at is None:
            raise Hang(self.unfinished.items())
        return Timing(
            cycles=round(self.halted_at),
            retired={
                unit: [round(time) - 1 for time in count.times[1:]]
                for unit, count in self.retired.items()
            },
            counters={},
            matmuls=self.matmul_spans,
        )

    def sequencer(self, program: Sequence[isa.Instruction]) -> Process[None]:
        env = self.env
        size = {form: WORD_BYTES * word_count(form, self.config) for form in {*map(type, program)}}
        env.process(self.code.fetch(0, sum(size[type(job)] for job in program)))
        dealt = dict.fromkeys(QUEUED_UNITS, 0)
        for number, job in enumerate(program):
            yield from self.code.take(size[type(job)])
            env.now += Sequencer.DECODE_CYCLES
            if isinstance(job, Queued):
                yield from self.queues[job.queue].put((number, job, env.now + 2))
                if self.config.compact:
                    yield from self.until_taken(job, dealt)
                if not isinstance(job, isa.Sync):
                    dealt[job.queue] += 1
            elif isinstance(job, isa.Halt | isa.Interrupt):
                for unit, count in dealt.items():
                    yield from self.until(unit, count)
            elif not isinstance(job, isa.Tag | isa.Nop):
                assert_never(job)
        self.halted_at = env.now + HALT_CYCLES

    def until_taken(self, job: isa.Job | isa.Sync, dealt: dict[Unit, int]) -> Process[None]:
        """With no queues, an instruction stays in the sequencer while its unit needs it."""
        if isinstance(job, isa.Sync):
            yield from self.until(job.on, job.count)
        else:
            copied = isinstance(job, isa.Matmul | isa.Fetch)
            yield from self.until(job.queue, dealt[job.queue] + (not copied))

    def until(self, unit: Unit, count: int) -> Process[None]:
        yield self.retired[unit].reach(count)

    def retire(self, unit: Unit, cycles: float) -> None:
        self.retired[unit].step(cycles + COUNT_CYCLES)

    def unit(self, unit: Unit) -> Process[None]:
        env, queue, cleared_at = self.env, self.queues[unit], 0
        while True:
            number, job, visible_at = yield from queue.get()
            self.unfinished[number] = job
            if isinstance(job, isa.Transfer):  # Its loops start while the last one's bursts go out.
                start = env.now if self.config.compact else cleared_at
                visible_at = max(visible_at, start) + Loops.LATENCY + 1
            if visible_at > env.now:
                env.now = visible_at
            if isinstance(job, isa.Sync):
                yield self.retired[job.on].reach(job.count)
                env.now = cleared_at = env.now + InstructionQueue.SYNC_CYCLES + 1
                del self.unfinished[number]
            elif (cycles := (yield from self.issue(number, job))) is not None:
                self.retire(unit, cycles)
                del self.unfinished[number]

    def issue(self, number: int, job: isa.Job) -> Process[float | None]:
        """Lasts until the unit is free, and returns the cycles from then until ``job`` is done.

        It returns ``None`` for one that goes on to the array, which retires it.
        """
        assert isinstance(job, isa.InferenceJob)
        if isinstance(job, isa.Movement):
            return (yield from self.movement.issue(job))
        match job:
            case isa.ReadHostMemory() | isa.WriteHostMemory():
                return (yield from self.transfer(job))
            case isa.ReadWeights():
                return (yield from self.read_weights(job))
            case isa.ReadMatrix():
                yield self.buffer_tiles.until_free()
                self.buffer_tiles.issue(number)
                return (yield from self.tile_runs.put(job))
            case isa.ReadParameters():
                if self.config.compact and self.memory is not None:
                    self.parameter_bytes += bytes(self.memory[job.memory : job.memory + job.length])
                return (yield from self.parameters.fetch(job.memory, job.length))
            case isa.Matmul():
                yield from self.matmuls.put((number, job, self.env.now + DataSetup.LATENCY))
                return None
            case isa.Activate() | isa.Add() if self.config.compact:
                yield from self.requantize_serially(job)
                return 0
            case isa.Activate() | isa.Activate16():
                yield from self.activate(job)
                return Activation.LATENCY - isinstance(job, isa.Activate)  # The joiner takes one.
            case isa.Add() | isa.Multiply():
                yield from self.add(job)
                return Activation.LATENCY - 1
            case isa.LoadTable():
                yield from self.load_table()
                return 0
            case isa.Vector() | isa.LoadVectorTable():
                yield from self.vector(job)
                return -1
            case _:
                assert_never(job)

    def read_weights(self, job: isa.ReadWeights) -> Process[float]:
        yield self.buffer_tiles.until_free()
        yield from self.tile_runs.put(job)
        return (yield from self.weights.fetch(job.memory, job.length))

    def retire_read_matrix(self, number: int) -> None:
        self.retire(Unit.WEIGHTS, -1)
        del self.unfinished[number]

    def load_table(self) -> Process[None]:
        self.env.now += Activation.LATENCY
        for _ in range(isa.TABLE_BYTES // self.config.cols):
            yield from self.parameters.take(self.config.cols)
            self.env.now += 0 if self.config.full_rate else self.config.cols - 1
        del self.parameter_bytes[: isa.TABLE_BYTES]

    def vector(self, job: isa.Vector | isa.LoadVectorTable) -> Process[None]:
        """The unit is free only once an instruction is done."""
        cost = vector_cost(job, self.config)
        runs = -(-cost.cycles // (2 * RUN))
        waiting = 0.0
        for left in reversed(range(runs)):
            began = self.env.now
            self.buffer_reads[Unit.VECTOR].add(cost.reads / runs)
            spare = (cost.cycles - cost.reads) / runs
            yield from self.stream(Unit.VECTOR, cost.cycles / runs, spare=spare)
            waiting += cost.writes / runs
            waiting = yield from self.write_last(waiting, began, most=WAITING_WRITES * (left > 0))
        self.env.now += cost.drain + 1

    def write_last(self, writes: float, since: float, *, most: int) -> Process[float]:
        """The vector unit's writes, in the cycles that others have left free ``since`` then.

        It lasts until no more than ``most`` are still waiting, and says how many are.
        """
        env, port, stalled = self.env, self.bus.write_port, False
        while True:
            if env.now > env.horizon:
                yield env.timeout(0)
            writes -= port.free(since, env.now)
            if writes < most + 0.01:
                env.now += min(writes, 0) * stalled
                return max(writes, 0)
            since, stalled = env.now, True
            env.now += max(writes, RUN)

    def transfer(self, job: isa.Transfer) -> Process[float]:
        wanted = bursts(self.config.bus, job.memory, job.length, job.rows, job.memory_step)
        self.bus.open_rows(job.rows, job.memory_step)
        if job.runs_on is Unit.LOAD:
            return (yield from self.bus.read(Unit.LOAD, wanted))
        return self.store(wanted)

    def store(self, wanted: list[Burst]) -> float:
        """Short bursts wait for earlier ones' replies, as only a few can be open at once."""
        reads, each = [beats for _, beats in wanted], self.read_cycles
        if self.bus.dram:  # It answers a write at once.
            slower = max(self.bus.write(sum(reads)) / sum(reads), each)
            self.buffer_reads[Unit.STORE].add_runs(reads, [max(n * slower, n + 2) for n in reads])
            return BufferReader.LATENCY + 2
        reply = self.latency + 2
        cycles = {
            beats: max(beats * each + 1, (reply + beats) / OPEN_WRITES) for beats in set(reads)
        }
        self.buffer_reads[Unit.STORE].add_runs(reads, [cycles[beats] for beats in reads])
        unhindered = reads[-1 - (len(reads) - 1) % OPEN_WRITES :]  # They go in groups of so many.
        return BufferReader.LATENCY + reply - sum(cycles[n] - n * each - 1 for n in unhindered)

    def weight_loader(self) -> Process[None]:
        """A packed tile is two, and frees the shadow registers when its first goes to work."""
        set_aside = tiles = 0

        def hand_over(packed: int = 0) -> bool:
            nonlocal set_aside, tiles
            self.loaded.put(1 + packed)
            swaps, set_aside, tiles = set_aside + 1, packed, tiles + 1 + packed
            return self.swapped.get(swaps)

        while True:
            job = yield from self.tile_runs.get()
            if isinstance(job, isa.ReadMatrix):
                read = functools.partial(self.stream, Unit.WEIGHTS)
                yield from self.buffer_tiles.load(job, tiles, read, hand_over)
                continue
            tile = job.depth * self.config.row_bytes
            self.unloaded, self.plain_tile = job.length, 0 if job.packed else tile
            while self.unloaded:
                size = tile if tile < self.unloaded else self.unloaded
                self.unloaded -= size
                yield from self.weights.take(size)
                yield hand_over(job.packed)

    def array(self) -> Process[None]:
        env = self.env
        landed_at = 0.0  # After a short tile: when its rows can be read again.
        while True:
            idle_since = env.now
            number, job, first_at = yield from self.matmuls.get()
            assert isinstance(job, isa.Matmul)
            yield env.timeout(max(first_at - env.now, 0))
            reads, sums = job.rows * job.cols * job.passes * self.read_cycles, job.sums
            entered_at = 0.0
            warm_up = job.span - 1
            reuse = reads + REUSE_CYCLES - 1 if sums < REUSE_CYCLES else 0
            tiles, tile, every = job.tiles, 0, job.groups * job.tiles
            while tile < every:
                if landed_at > env.now and (job.resume or tile % tiles):
                    env.now = max(landed_at - warm_up, env.now)
                idle_since = env.now if tile else idle_since
                yield self.loaded.get(1)
                entered_at = entered_at if tile else env.now
                if (before_last := tiles - 1 - tile % tiles) and self.unloaded:
                    tile += yield from self.hurry(before_last, reads, reuse - warm_up)
                self.swapped.put(1)
                landed_at = env.now + reuse if reuse else 0
                if extra := self.buffer_tiles.extra_cycles(idle_since):
                    landed_at += ZERO_POINT_VECTORS
                    yield from self.stream(Unit.MATRIX, extra)
                tile += 1
                if job.hold or tile % tiles or not sums:
                    yield from self.stream(Unit.MATRIX, reads)
                else:
                    yield from self.send_results(sums, reads / sums)
            self.matmul_spans.append(range(_cycle_of(entered_at), _cycle_of(env.now)))
            self.retire(Unit.MATRIX, -1)
            del self.unfinished[number]

    def hurry(self, most: int, reads: int, least: int) -> Process[int]:
        """Works through several tiles in one step, and says how many. Each takes ``least`` or more.

        The loader is waiting for the first to go to work, so this shifts in their successors
        for it. It takes only those whose time of arrival is known.
        """
        env, weights, size = self.env, self.weights, self.plain_tile
        count = size and min(most, min(self.unloaded, weights.held.known) // size)
        if not count:
            return 0
        self.unloaded -= count * size
        shift, start = size / weights.bytes_a_cycle, env.now
        each = max(reads, least, shift)
        soonest = weights.held.get_batches(count, size, apart=each, rate=weights.bytes_a_cycle)
        loaded_at = max(start + (count - 1) * each + shift, soonest)
        apart = (loaded_at - start - shift) / max(count - 1, 1) / size
        weights.room.put(count * size, loaded_at - start, apart)
        yield from self.stream(Unit.MATRIX, count * each, spare=count * (each - reads))
        env.now = max(env.now, loaded_at)
        return count

    def send_results(self, sums: int, apart: float) -> Process[None]:
        """The last tile of a group, whose sums go to the result FIFO ``apart`` cycles apart.

        They go in long runs, of which only the start and the end can wait for room or hold up the
        activation unit. A short run comes last, which says when that unit can finish.
        """
        env, short = self.env, self.short_run
        while sums:
            count = sums if sums <= short else min((sums - 1) // short * short, self.long_run)
            end = count if count < short else short
            yield self.result_room.get(end)
            first_at = env.now + end * apart
            yield from self.stream(Unit.MATRIX, count * apart)
            if count > end:
                env.now -= end * apart
                yield self.result_room.get(count - end)
                env.now += end * apart
            else:
                first_at = env.now
            # As if a short run had come at full rate, to end when it really did.
            self.results.put(count, first_at - env.now + max(self.to_results - end, 0))
            sums -= count

    def stream(self, unit: Unit, cycles: float, spare: float = 0) -> Process[None]:
        """A unit's reads of the buffer, and then those it lost to more urgent units meanwhile.

        It does not need the port in ``spare`` of the cycles.
        """
        env, urgent = self.env, self.more_urgent[unit]
        while cycles > 0:
            start = env.now
            env.now = now = start + cycles
            if now > env.sleepers[0][0] or now > env.settled + AHEAD:
                yield env.timeout(0)
            cycles, spare = -spare, 0
            for other in urgent:
                if other.latest > start:
                    cycles += other.between(start, now)

    def activate(self, job: isa.Activate | isa.Activate16) -> Process[None]:
        config, is_16 = self.config, isinstance(job, isa.Activate16)
        record = config.cols * (isa.CHANNEL_ROWS_16 if is_16 else isa.CHANNEL_ROWS)
        vectors = 1 + job.join_vectors if isinstance(job, isa.Activate16) else 1
        positions, group = job.outer * job.inner, job.group(config)
        records, each = (positions, vectors) if job.each_vector else (1, positions * vectors)
        for first in range(0, job.channels, group):
            steps = vector_steps(config, min(group, job.channels - first), job.value_bytes)
            apart = max(steps / vectors, 1)
            writes = (steps if job.value_bytes > 1 else 1) / vectors
            for _ in range(records):
                yield from self.take_record(record)
                left = each
                while left:
                    while not (count := self.results.get_some(left)):
                        yield self.results.wait()
                    if left == each:
                        self.record_used_at = self.env.now
                    self.bus.write_port.activations.add(count * writes, apart / writes)
                    self.env.now += count * apart
                    self.result_room.put(count, apart=apart)
                    left -= count

    def take_record(self, size: int) -> Process[None]:
        """At full rate, its rows have been shifting in since the last record was first used."""
        env = self.env
        if self.config.full_rate:
            env.now -= min(max(env.now - self.record_used_at - 1, 0), isa.CHANNEL_ROWS)
        yield from self.parameters.take(size)

    def add(self, job: isa.Add | isa.Multiply) -> Process[None]:
        config = self.config
        reads = 1 if job.is_paired(config) else 2
        yield from self.take_record(isa.CHANNEL_ROWS * config.cols)
        self.env.now = self.record_used_at = self.env.now + ResidualAdd.LATENCY + 1
        for first in range(0, job.channels, config.cols):
            steps = vector_steps(config, min(config.cols, job.channels - first), 1)
            for left in range(job.outer * job.inner, 0, -RUN):
                count = min(left, RUN)
                self.buffer_reads[Unit.ACTIVATION].add(reads * count)
                cycles = count * max(steps, reads)
                self.bus.write_port.activations.add(count, cycles / count)
                yield from self.stream(Unit.ACTIVATION, cycles, spare=cycles - reads * count)

    def requantize_serially(self, job: isa.Activate | isa.Add) -> Process[None]:
        cols, positions = self.config.cols, job.outer * job.inner
        activate = job if isinstance(job, isa.Activate) else None
        cycles, shifts = SerialActivation.VALUE_CYCLES, [0] * cols
        if isinstance(job, isa.Add):
            cycles += SerialActivation.ADD_CYCLES + job.b_shift
        elif activate:
            cycles += 3 * activate.wide
        for first in range(0, job.channels, cols):
            channels = min(cols, job.channels - first)
            for position in range(positions):
                if (activate and (activate.each_vector or not position)) or not first + position:
                    shifts = yield from self.load_record()
                if activate:
                    yield self.results.get(1)
                self.env.now += cycles * channels + sum(shifts[:channels])
                if activate:
                    self.result_room.put(1)

    def load_record(self) -> Process[list[int]]:
        """Returns the cycles that a compact core shifts each column for: one a bit of exponent."""
        cols = self.config.cols
        size = isa.CHANNEL_ROWS * cols
        yield from self.parameters.take(size)
        self.env.now += size - isa.CHANNEL_ROWS
        exponents = np.frombuffer(self.parameter_bytes[size - cols : size], np.int8)
        del self.parameter_bytes[:size]
        return [abs(exponent) for exponent in exponents.tolist()]
