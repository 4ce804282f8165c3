"""The activation unit, against the golden model's datapath."""

import functools

import numpy as np

from systolite_hdl.inference.activation.unit import Activation
from systolite_hdl.spec import isa
from systolite_hdl.spec.encoding import encode
from systolite_hdl.spec.presets import WITHOUT_OPTIONAL_UNITS
from systolite_sim.golden import arithmetic, walks
from systolite_sim.golden.datapath import Datapath

from ..kit.bench import CROSSED, CROSSED_BRIEFLY, Agent, Bench, testbench
from ..kit.peers import BufferReads, BufferWrites
from ..kit.reference import Bytes
from ..kit.stimulus import small_config
from ..kit.streams import Pulse, Source

DESIGN = Activation
VARIANTS = {
    "2-of-4": small_config(2, 4),
    "2-of-2": small_config(4, 2, lanes=2),
    "1-of-8": small_config(2, 8, lanes=1),
    "int8-only": small_config(2, 4, **WITHOUT_OPTIONAL_UNITS),
    "banked": small_config(8, 2, depthwise_rows=6, **WITHOUT_OPTIONAL_UNITS),
}
PLAIN = {"wide": 0, "each_vector": 0, "table": 0}


class Tables(Agent):
    """Expects ``done`` as a table's last row is taken, or as that leaves a record chain."""

    def __init__(self, bench: Bench, parameters: Source[Bytes]) -> None:
        super().__init__(bench)
        self._parameters = parameters
        self.pulse: Pulse | None = None
        self.ends: list[tuple[int, int]] = []
        """For each: the rows up to its last, and the instructions before it."""
        self._done = 0

    def sample(self) -> None:
        bench = self.bench
        if self.ends and self.pulse:
            rows, before = self.ends[0]
            is_due = len(self._parameters.cycles) >= rows and self._done == before
            if is_due and (bench.get("done") or not bench.config.full_rate):
                self.pulse.now()
                del self.ends[0]
        self._done += bench.get("done")

    def unfinished(self) -> str | None:
        return "a table is not done" if self.ends else None


class Jobs:
    """Gives each instruction and its inputs to both the unit and the golden model."""

    def __init__(self, bench: Bench) -> None:
        self._bench, self._config = bench, bench.config
        self._model = Datapath(bench.config, np.zeros(0, np.uint8))
        self._model.buffer[:] = BufferReads(bench).contents
        self._instructions = Source[bytes](bench, "i")
        self._parameters = Source[Bytes](bench, "parameters")
        self._tables = Tables(bench, self._parameters)
        self.results = Source[np.ndarray](bench, "results")
        self.writes = BufferWrites(bench, "o")
        self._tables.pulse = self.writes.done

    def activate(self, **operands: int) -> None:
        random, cols = self._bench.random, self._config.cols
        job = random.requantize(isa.Activate, self._config, **PLAIN | operands)
        groups = -(-job.channels // cols)
        bits = random.choice([8, 20, 31])
        totals = random.signed(bits, groups * job.outer * job.inner, cols)
        self._model.results.push(totals)
        self.results.items.extend(totals)
        records = random.records(len(totals) if job.each_vector else groups, cols, value_bits=bits)
        self._run(job, records)
        self._expect(job, size=4 if job.wide else 1)

    def activate16(self, **operands: int) -> None:
        random, cols = self._bench.random, self._config.cols
        fixed = {"each_vector": random.chance(0.2), "size": random.between(0, 2)} | operands
        job = random.requantize(isa.Activate16, self._config, **fixed)
        groups = -(-job.channels // job.group(self._config))
        positions, bits = groups * job.outer * job.inner, random.choice([8, 20, 32])
        totals = random.signed(bits, positions << job.join_vectors, cols)
        self._model.results.push(totals)
        self.results.items.extend(totals)
        count = positions if job.each_vector else groups
        bits = min(bits + 8 * (job.join_vectors + job.join_columns), 48 if job.round_once else 32)
        bias = random.signed(bits - 1, count, cols)
        rows = random.records(count, cols, value_bits=8).reshape(count, -1, cols)
        exponents = (8 * job.value_bytes - 1 - bits + rows[:, -1].view(np.int8)).clip(-32, 31)
        bias_rows = [bias >> 8 * byte for byte in range(6)]
        planes = [*bias_rows[:4], *rows[:, 4:8].swapaxes(0, 1), exponents, *bias_rows[4:]]
        self._run(job, np.stack(planes, axis=1).astype(np.uint8).reshape(-1, cols))
        self._expect(job, size=job.value_bytes)

    def add(self, form: type[isa.Add | isa.Multiply] = isa.Add, **operands: int) -> None:
        random = self._bench.random
        job = random.requantize(form, self._config, **{"table": 0} | operands)
        bits = 15 if form is isa.Multiply else 28
        self._run(job, random.records(1, self._config.cols, value_bits=bits))
        self._expect(job, size=1)

    def add_to_the_last_bit(self) -> None:
        """The bias takes away nearly all of each sum, so its lowest bits and roundings show."""
        random, cols = self._bench.random, self._config.cols
        job = random.requantize(isa.Add, self._config, table=0, channels=cols, outer=1, inner=1)
        a, b = (self._model.buffer[at : at + cols].view(np.int8) for at in (job.a, job.b))
        sums = arithmetic.add(
            a, b, zero_point=job.b_zero_point, multiplier=job.b_multiplier, shift=job.b_shift
        )
        record = random.records(1, cols, value_bits=random.choice([5, 9, 10]))
        bias = random.signed(5, cols) - sums
        record[:4] = [bias >> 8 * byte & 0xFF for byte in range(4)]
        self._run(job, record)
        self._expect(job, size=1)

    def load_table(self) -> None:
        table = self._bench.random.octets(isa.TABLE_BYTES)
        self._run(isa.LoadTable(), table.reshape(-1, self._config.cols))
        rows, jobs = (len(s.cycles) + len(s.items) for s in (self._parameters, self._instructions))
        self._tables.ends.append((rows, jobs - 1))

    def _run(self, job: isa.Job, parameters: Bytes) -> None:
        # Above a short instruction, the sequencer leaves the words of an earlier one.
        leftovers = self._bench.random.octets(32).tobytes()
        self._instructions.items.append(encode([job], self._config) + leftovers)
        self._parameters.items.extend(parameters)
        self._model.parameters.push(parameters)
        self._model.run(job)

    def _expect(self, job: isa.MakesTensor, *, size: int) -> None:
        steps = (job.outer_step, job.inner_step)
        walk = walks.tensor(job, self._config, job.address, steps, size=size)
        addresses = (walk.addresses[walk.used][:, None] + np.arange(size)).ravel()
        self.writes.expect_instruction(addresses, self._model.buffer[addresses])


@testbench(cycles=5000, stalls=CROSSED)
async def activates_and_adds(bench: Bench) -> None:
    jobs = Jobs(bench)
    kinds = [{}, {}, {"wide": 1}, {"each_vector": 1, "wide": bench.random.chance()}, None, None]
    for operands in bench.random.shuffled(kinds):
        if operands is None:
            jobs.add()
        else:
            jobs.activate(**operands)
    await bench.finish()


@testbench(cycles=8000, stalls=CROSSED)
async def joins_multiplies_and_repeats_among_the_rest(bench: Bench) -> None:
    jobs, forms = Jobs(bench), isa.instructions_of(bench.config)
    kinds = [jobs.activate, jobs.add]
    if isa.Activate16 in forms:
        kinds += [
            functools.partial(jobs.activate16, join_vectors=vectors, join_columns=columns)
            for vectors in (0, 1)
            for columns in (0, 1)
        ]
    kinds += [
        functools.partial(jobs.add, f) for f in (isa.AddRepeating, isa.Multiply) if f in forms
    ]
    for kind in bench.random.shuffled(kinds):
        kind()
    await bench.finish()


@testbench(cycles=400)
async def joins_pairs_at_the_lanes_full_rate(bench: Bench) -> None:
    config, jobs = bench.config, Jobs(bench)
    if config.int16_activations:
        flags = {"join_vectors": 1, "join_columns": 0, "each_vector": 0, "size": 0}
        jobs.activate16(channels=config.cols, outer=2, inner=3, **flags)
        await bench.finish()
        gaps = set(np.diff(jobs.writes.cycles[1:]).tolist())
        bench.check("the gaps", sorted(gaps), [max(config.cols // config.lanes, 2)])


@testbench(cycles=1000)
async def adds_to_the_last_bit(bench: Bench) -> None:
    jobs = Jobs(bench)
    for _ in range(16):
        jobs.add_to_the_last_bit()
    await bench.finish()


@testbench(cycles=4000, stalls=CROSSED_BRIEFLY[::3])
async def a_table_serves_only_later_instructions(bench: Bench) -> None:
    jobs = Jobs(bench)
    for _ in range(2):
        jobs.load_table()
        jobs.add(table=1)
        jobs.activate(table=1)
    await bench.finish()


@testbench(cycles=1500)
async def loses_nothing_while_its_output_is_stalled(bench: Bench) -> None:
    jobs = Jobs(bench)
    jobs.writes.pause("always")
    for _ in range(4):
        jobs.activate(channels=1, outer=1, inner=1)
    jobs.load_table()
    jobs.activate(table=1)
    await bench.tick(300)
    bench.expect(o_valid=1, results_ready=0)
    jobs.writes.pause("never")
    await bench.finish()


@testbench(cycles=400)
async def a_record_costs_nothing_at_full_rate(bench: Bench) -> None:
    config, jobs = bench.config, Jobs(bench)
    if config.full_rate:
        for groups in (1, 2, 1):
            jobs.activate(
                channels=groups * config.cols, outer=1, inner=10, inner_step=2 * config.cols
            )
        await bench.finish()
        jobs.writes.check_gaps(1)


@testbench(cycles=400)
async def a_table_takes_a_cycle_for_each_byte_or_row(bench: Bench) -> None:
    Jobs(bench).load_table()
    await bench.until(lambda: bench.get("done"))
    rows = isa.TABLE_BYTES // bench.config.cols
    expected = isa.CHANNEL_ROWS + rows if bench.config.full_rate else 1 + isa.TABLE_BYTES
    bench.check("the cycle", bench.cycle, expected)


@testbench(cycles=100)
async def takes_a_slice_a_cycle(bench: Bench) -> None:
    config, jobs = bench.config, Jobs(bench)
    jobs.activate(channels=config.cols, outer=2, inner=3)
    await bench.finish()
    jobs.writes.check_gaps(config.cols // config.lanes)
    bench.check("the latency", jobs.writes.cycles[0] - jobs.results.cycles[0], Activation.LATENCY)
