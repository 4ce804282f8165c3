"""The tensor core's accumulators: each vector starts from the right sums, and none is lost."""

from collections import deque

from systolite_hdl.matrix.recirculator import Recirculator

from ..kit.bench import CROSSED, Agent, Bench, testbench
from ..kit.reference import Fields
from ..kit.streams import Sink, Source

DESIGN = Recirculator
VARIANTS = {
    "short-lap": {"bits": 16, "rows": 32, "fifo_rows": 32, "lead": 3},
    "long-lap": {"bits": 16, "rows": 4, "fifo_rows": 2, "lead": 9},
}


class Array(Agent):
    """Books each (rows, chunks, add), checks the starts, and returns random sums."""

    def __init__(self, bench: Bench, groups: list[tuple[int, int, int]]) -> None:
        super().__init__(bench)
        bookings = [
            {"first": chunk == 0, "add": add, "last": chunk == chunks - 1}
            for rows, chunks, add in groups
            for chunk in range(chunks)
            for _ in range(rows)
        ]
        self._addends = deque(bench.random.bits(16) for b in bookings if b["first"] and b["add"])
        self._partial: deque[int] = deque()
        Source(bench, "addends", self._addends)
        self.bookings = Source(bench, "book", bookings, then=self._booked)
        self.results = Sink[int](bench, "o")

    def drive(self) -> None:
        self.bench.scramble("sums")

    def _booked(self, booking: Fields) -> None:
        bench, sums = self.bench, self.bench.random.bits(16)
        if booking["first"]:
            bench.expect(start=self._addends.popleft() if booking["add"] else 0)
        else:
            bench.expect(start=self._partial.popleft())
        bench.set_at(bench.cycle + bench.argument("lead"), sums=sums)
        (self.results.items if booking["last"] else self._partial).append(sums)


@testbench(cycles=3000, stalls=CROSSED)
async def brings_sums_round(bench: Bench) -> None:
    random, rows = bench.random, bench.argument("rows")
    sizes = [rows, 1, *(random.between(1, rows) for _ in range(4))]
    Array(
        bench,
        [(size, random.between(1, 3), n % 2) for n, size in enumerate(sizes)] + [(rows, 3, 1)],
    )
    await bench.finish()


@testbench(cycles=400)
async def books_at_full_rate_until_results_have_no_room(bench: Bench) -> None:
    room = bench.argument("fifo_rows")
    array = Array(bench, [(2, 1, 0)] * room)
    array.results.pause("always")
    await bench.tick(room + 30)
    bench.check("the number of bookings taken", len(array.bookings.cycles), room)
    array.bookings.check_gaps(1)
    array.results.pause("random")
    await bench.finish()
