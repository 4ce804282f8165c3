"""``scatter`` among plain writes: their bursts and data, and when each is done."""

import numpy as np

from systolite_hdl.inference.movement.units import StoreUnit
from systolite_hdl.spec import isa, movement
from systolite_hdl.spec.encoding import encode
from systolite_sim.golden import walks
from systolite_sim.golden.movement import table_rows

from ..kit import movements, reference
from ..kit.bench import CROSSED, Agent, Bench, testbench
from ..kit.peers import BufferReads, skew_memory
from ..kit.reference import Item
from ..kit.stimulus import small_config
from ..kit.streams import Sink, Source

DESIGN = StoreUnit
VARIANTS = {"8x2": small_config(8, 2)}


class Memory(Agent):
    """Expects each job's beats, and acknowledges each transfer a while after its last."""

    def __init__(self, bench: Bench) -> None:
        self.beats, self.buffer = Sink[Item](bench, "memory_request"), BufferReads(bench).contents
        self.source, self._skew = Source[bytes](bench, "i"), skew_memory(bench, bench.config.bus)
        self._transfers: list[tuple[int, bool]] = []
        """The count of beats at the end of each, and whether it ends an instruction."""
        self._beats = 0
        super().__init__(bench)

    def run(self, job: isa.WriteHostMemory | movement.Scatter, starts: list[int]) -> None:
        config, scatters = self.bench.config, isinstance(job, movement.Scatter)
        self.source.items.append(encode([job], config))
        for row, start in enumerate(starts):
            target, ends = start + self._skew, row == job.rows - 1
            shift = job.buffer + row * job.buffer_step - target
            for burst in reference.bursts(target, job.length, config.bus, last=ends or scatters):
                beats = list(reference.write_beats(burst, self.buffer, shift, config.bus))
                self.beats.items += beats
                self._beats += len(beats)
            self._transfers += [(self._beats, ends)] * (ends or scatters)

    def drive(self) -> None:
        is_sent = bool(self._transfers) and self._transfers[0][0] <= len(self.beats.cycles)
        lands = is_sent and self.bench.random.chance(0.2)
        self.bench.set(memory_done=lands)
        self.bench.expect_at(self.bench.cycle, done=lands and self._transfers.pop(0)[1])

    def unfinished(self) -> str | None:
        return "transfers have not landed" if self._transfers else None


@testbench(cycles=6000, stalls=CROSSED)
async def writes_the_rows_that_the_indices_name(bench: Bench) -> None:
    random, memory = bench.random, Memory(bench)
    for place in range(1, 400, 99):
        job, listed = movements.indexed(
            random, movement.Scatter, range(1 << 30), range(512, 1024), place
        )
        memory.buffer[place:][: len(listed)] = np.frombuffer(listed, np.uint8)
        memory.run(job, table_rows(job, memory.buffer))
        if random.chance():
            plain = random.transfer(isa.WriteHostMemory, bench.config, 4096)
            plain = isa.WriteHostMemory(**vars(plain) | {"buffer": 512, "buffer_step": 9})
            memory.run(plain, walks.transfer(plain)[0][:, 0].tolist())
    await bench.finish()
    bench.expect(bad_index=0)


@testbench(cycles=600)
async def multiplies_in_full_and_never_wraps(bench: Bench) -> None:
    """An address beyond all memory becomes the highest, which the memory port refuses."""
    memory, top = Memory(bench), (1 << bench.config.memory_bits) - 1
    cases = [(70001, 60001), (60001, 70001), (1 << 16, 1 << 16), (3, 1 << 31), (top - 1, top)]
    for number, (index, step) in enumerate(cases):
        memory.buffer[8 * number :][:8] = np.frombuffer(np.int64(index).tobytes(), np.uint8)
        table = {"memory": 5, "memory_step": step, "count": top, "length": 1}
        job = movement.Scatter(buffer=512, indices=8 * number, wide=1, **table)
        memory.run(job, [min(5 + index * step, top)])
    await bench.finish()


@testbench(cycles=600)
async def stops_at_a_bad_index_once_earlier_work_is_done(bench: Bench) -> None:
    memory = Memory(bench)
    memory.buffer[:8] = np.frombuffer(np.array([6, 7], "<i4").tobytes(), np.uint8)
    table = {"memory": 0, "memory_step": 50, "count": 7, "length": 50}
    memory.run(movement.Scatter(buffer=512, rows=2, indices=0, **table), [300])
    await bench.until(lambda: bench.get("bad_index"))
    bench.check("what is unfinished", memory.unfinished(), None)
