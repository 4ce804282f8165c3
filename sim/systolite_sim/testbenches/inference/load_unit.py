"""The load unit's five instructions in any order, against the golden model."""

from collections import deque

import numpy as np

from systolite_hdl.inference.movement.units import LoadUnit
from systolite_hdl.spec import isa, movement
from systolite_hdl.spec.encoding import encode
from systolite_sim.golden.datapath import Datapath

from ..kit import movements, reference
from ..kit.bench import CROSSED, CROSSED_BRIEFLY, Bench, testbench
from ..kit.peers import BufferReads, MemoryReads
from ..kit.reference import Bytes, Fields
from ..kit.stimulus import small_config
from ..kit.streams import Pulse, Recorder, Sink, Source

DESIGN = LoadUnit
VARIANTS = {
    "8x2": small_config(8, 2, buffer_bytes=2048),  # The buffer's word is wider than the bus.
    "2x2": small_config(2, 2, buffer_bytes=2048, bus_bytes=2, address_bits=17, count_bits=6),
}
SOURCES, INDICES, TARGETS = range(512), 512, range(1024, 2048)
MEMORY = range(4096)


class Writes(Sink[Fields]):
    """Each write must be one that the oldest instruction still owes, and ``done`` its last."""

    def __init__(self, bench: Bench, memory: Bytes, buffer: Bytes) -> None:
        super().__init__(bench, "buffer")
        self._done, self._memory, self._buffer = Pulse(bench, "done"), memory, buffer
        self._owed: deque[dict[int, int]] = deque()

    def expect(self, job: isa.Job) -> None:
        """It runs the job on two backgrounds, to find which bytes are written."""
        models = [Datapath(self.bench.config, self._memory) for _ in range(2)]
        for model, background in zip(models, (0, 255), strict=True):
            model.buffer[:] = self._buffer
            model.buffer[TARGETS] = background
            model.run(job)
        written = TARGETS.start + np.flatnonzero(np.equal(*(m.buffer[TARGETS] for m in models)))
        self._owed.append({at: int(models[0].buffer[at]) for at in written.tolist()})

    def unfinished(self) -> str | None:
        return f"{len(self._owed)} instructions have bytes to write" if self._owed else None

    def take(self) -> Fields:
        bench = self.bench
        span = bench.codecs[self.payload].fields(bench.sample(self.payload))
        for lane, address in reference.lanes(span).items():
            if not self._owed or address not in self._owed[0]:
                bench.fail(f"{self.payload} has address {address}, which is not due")
            bench.expect(**{self.payload: {"data": {lane: self._owed[0].pop(address)}}})
        if not self._owed[0]:
            self._owed.popleft()
            self._done.now()
        return span


class Surroundings:
    def __init__(self, bench: Bench) -> None:
        self._bench, memory = bench, bench.random.octets(len(MEMORY))
        self.source = Source[bytes](bench, "i")
        self.memory = MemoryReads(bench, memory)
        self._contents = BufferReads(bench, "reads").contents
        self.writes = Writes(bench, memory, self._contents)

    def run(self, job: isa.Job, indices: bytes = b"", *, completes: bool = True) -> None:
        if isinstance(job, movement.Gather):
            self._contents[job.indices :][: len(indices)] = np.frombuffer(indices, np.uint8)
        self.source.items.append(encode([job], self._bench.config))
        if completes:
            self.writes.expect(job)


def _gather(bench: Bench, indices: int) -> tuple[movement.Gather, bytes]:
    """One whose rows lie apart in the buffer."""
    while True:
        job, listed = movements.indexed(bench.random, movement.Gather, MEMORY, TARGETS, indices)
        if job.buffer_step >= job.length:
            return job, listed


@testbench(cycles=12000, stalls=CROSSED)
async def completes_each_instruction_in_order(bench: Bench) -> None:
    random, config, unit = bench.random, bench.config, Surroundings(bench)
    faults, gathers = Recorder(bench, "bad_index"), 0
    for kind in random.shuffled(["load", "narrow", "gather"] * 2 + ["copy"] * 5):
        if kind == "gather":
            gathers += 1
            unit.run(*_gather(bench, INDICES + 99 * gathers))
        elif kind == "copy":
            unit.run(movements.buffer_copy(random, config, SOURCES, TARGETS))
        elif kind == "narrow":
            unit.run(movements.read_transposed(random, config, MEMORY, TARGETS))
        else:
            length, steps = random.between(1, 30), {"memory_step": 50, "buffer_step": 31}
            unit.run(isa.ReadHostMemory(memory=3, buffer=1025, length=length, rows=3, **steps))
    await bench.finish()
    bench.check("the cycles with a bad index", faults.seen, {})


@testbench(cycles=500)
async def copies_a_word_a_cycle(bench: Bench) -> None:
    side = 2 * bench.config.word_bytes
    shape = {"length": side, "rows": side, "source_step": side, "target_step": side}
    for form in (movement.Move, movement.Transpose):
        await bench.reset()
        unit = Surroundings(bench)
        unit.run(form(source=1, target=1027, **shape))
        await bench.finish()
        unit.writes.check_gaps(1)


@testbench(cycles=6000, stalls=CROSSED_BRIEFLY[-1:])
async def stops_at_a_bad_index_once_earlier_work_is_done(bench: Bench) -> None:
    cases = [(7, 0, 0), (-1, 0, 0), (-8, 0, 1), (7, 1, 1), (1 << 32, 1, 0), (-1 << 63, 1, 1)]
    for index, wide, from_end in cases:
        await bench.reset()
        unit = Surroundings(bench)
        unit.run(isa.ReadHostMemory(memory=0, buffer=1024, length=150))
        table = {"memory": 0, "memory_step": 1, "count": 7, "length": 1}
        job = movement.Gather(buffer=1024, indices=5, wide=wide, from_end=from_end, **table)
        unit.run(job, np.array(index, f"<i{job.index_bytes}").tobytes(), completes=False)
        await bench.until(lambda: bench.get("bad_index"))
        bench.check("what is unfinished", unit.writes.unfinished(), None)
        await bench.tick(30)


@testbench(cycles=8000)
async def a_copy_waits_for_a_place_in_the_order(bench: Bench) -> None:
    """It takes a mixture to fill the order, as each kind of work also has a queue of its own."""
    for loads in range(2, LoadUnit.ORDER_DEPTH + 4, 2):
        await bench.reset()
        unit = Surroundings(bench)
        unit.writes.pause("always")
        for number in range(loads):
            unit.run(isa.ReadHostMemory(memory=number, buffer=1024 + number, length=1))
        for number in range(LoadUnit.ORDER_DEPTH):
            unit.run(movement.Move(source=number, target=1100 + number, length=1))
        await bench.tick(150)
        unit.writes.pause("never")
        await bench.finish()
