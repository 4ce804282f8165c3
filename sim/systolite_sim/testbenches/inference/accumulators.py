"""The accumulators: their totals, the interlock on a row in flight, and a full result FIFO."""

from systolite_hdl.inference.accumulators import REUSE_CYCLES, Accumulators
from systolite_sim.golden.arithmetic import Integers
from systolite_sim.golden.int16 import larger_pairs
from systolite_sim.golden.matrix import join

from ..kit.bench import CROSSED, Agent, Bench, testbench
from ..kit.reference import Fields
from ..kit.streams import Sink, Source

DESIGN = Accumulators
VARIANTS = {
    f"lead-{lead}": {"cols": 2, "rows": 8, "fifo_rows": fifo_rows, "sum_bits": bits, "lead": lead}
    | {"read_cycles": read_cycles, "pairs": lead != 2}
    # Sums of 32 bits make the totals wrap.
    for lead, fifo_rows, bits, read_cycles in ((2, 32, 32, 2), (7, 4, 18, 2), (5, 16, 17, 1))
}


class Array(Agent):
    """Books rows, delivers random sums ``lead`` cycles later, and expects the finished totals."""

    def __init__(self, bench: Bench, bookings: list[Fields]) -> None:
        super().__init__(bench)
        self._totals: dict[int, Integers] = {}
        self.bookings = Source(bench, "book", bookings, then=self._booked)
        self.results = Sink[Integers](bench, "o")

    def drive(self) -> None:
        self.bench.scramble("sums")

    def _booked(self, booking: Fields) -> None:
        bench, row = self.bench, booking["row"]
        total = bench.random.signed(bench.argument("sum_bits"), bench.argument("cols"))
        bench.set_at(bench.cycle + bench.argument("lead"), sums=total)
        if booking.get("pairs") and booking.get("maximum") and not booking.get("first"):
            total = larger_pairs(self._totals[row], total)
        elif not booking.get("first"):
            total = join(self._totals[row], total, maximum=bool(booking.get("maximum")))
        self._totals[row] = total
        if booking.get("last"):
            self.results.items.append(total)


@testbench(cycles=2000, stalls=CROSSED)
async def totals_each_row(bench: Bench) -> None:
    random, rows = bench.random, bench.argument("rows")
    bookings: list[Fields] = [{"row": row, "first": 1} for row in range(rows)]
    for _ in range(120):
        row = random.choice([bookings[-random.between(1, 4)]["row"], random.between(0, rows - 1)])
        recent = [booking["row"] for booking in bookings[1 - REUSE_CYCLES :]]
        bookings.append(
            {"row": row, "waits": row in recent}
            | {f: random.chance(0.3) for f in ("first", "last", "maximum")}
            | ({"pairs": random.chance()} if bench.argument("pairs") else {})
        )
    Array(bench, bookings)
    await bench.finish()


@testbench(cycles=400)
async def waits_only_when_told_and_until_no_row_is_in_flight(bench: Bench) -> None:
    for rows in range(1, REUSE_CYCLES + 2):
        await bench.reset()
        passes = ({"first": 1}, {}, {"last": 1})
        short = rows < REUSE_CYCLES
        bookings = [{"row": r, "waits": short and not r} | f for f in passes for r in range(rows)]
        array = Array(bench, bookings)
        array.bookings.items[-rows]["last"] = rows <= bench.argument("fifo_rows")
        await bench.finish()
        each_pass = [1] * (rows - 1) + [REUSE_CYCLES if short else 1]
        array.bookings.check_gaps((each_pass * len(passes))[:-1])


@testbench(cycles=400)
async def books_no_result_without_room(bench: Bench) -> None:
    room = bench.argument("fifo_rows")
    result, partial = {"row": 0, "first": 1, "last": 1}, {"row": 1, "first": 1}
    array = Array(bench, [result] * room + [partial] + [result] * room)
    array.results.pause("always")
    await bench.tick(room + 30)
    bench.check("the number of bookings taken", len(array.bookings.cycles), room + 1)
    array.results.pause("random")
    await bench.finish()
