"""The bridge: sound packets reach the bus once each and in order, and damaged ones do nothing."""

from systolite_hdl.board.links.bridge import Bridge
from systolite_hdl.board.links.protocol import BAUD, END, ESCAPE, ESCAPED, PAGE_BYTES, header
from systolite_hdl.board.links.uart import Uart

from ..kit.bench import CROSSED_BRIEFLY, Agent, Bench, testbench
from ..kit.serial_line import Line, on_the_line, with_crc

DIVISOR = 4
DESIGN = Bridge
VARIANTS = {"4-cycles": {"link": Uart(), "clock_hz": DIVISOR * BAUD}}


class Bus(Agent):
    """Answers after a random wait. ``contents`` holds each (space, address) that was written."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self.contents: dict[tuple[int, int], int] = {}
        self.writes = 0
        self.lasts: list[int] = []
        self._pauses = bench.random.pauses(bench.backpressure)

    def sample(self) -> None:
        bench = self.bench
        if bench.get("bus_valid") and not bench.get("bus_done") and not next(self._pauses):
            place = bench.get("registers"), bench.get("bus_address")
            self.lasts += [place[1]] * bench.get("bus_last")
            if bench.get("bus_write"):
                self.contents[place] = bench.get("bus_written")
                self.writes += 1
            bench.set_at(bench.cycle + 1, bus_done=1, bus_read=self.contents[place])
            bench.set_at(bench.cycle + 2, bus_done=0, bus_read=bench.random.bits(8))


@testbench(cycles=40_000, stalls=CROSSED_BRIEFLY[::3])
async def writes_and_reads_back(bench: Bench) -> None:
    await bench.reset(rx=1)
    random, line, bus = bench.random, Line(bench, DIVISOR), Bus(bench)
    awkward = bytes(random.shuffled([END, ESCAPE, *ESCAPED.values()] * 2))
    expected, lasts = {}, []
    for registers, data in ((0, random.octets(PAGE_BYTES).tobytes()), (1, awkward), (0, b"\0")):
        address = random.bits(22) * PAGE_BYTES + random.between(0, PAGE_BYTES - len(data))
        await line.write(address, data, registers=registers)
        await line.expect(address, data, registers=registers)
        expected |= {(registers, address + n): byte for n, byte in enumerate(data)}
        lasts += [address + len(data) - 1] * 2
    bench.check("what the bus was given", bus.contents, expected)
    bench.check("the addresses with bus_last", bus.lasts, lasts)


@testbench(cycles=10_000, stalls=CROSSED_BRIEFLY[::3])
async def of_requests_in_flight_only_the_one_that_is_due_acts(bench: Bench) -> None:
    await bench.reset(rx=1)
    line, bus, due, replies = Line(bench, DIVISOR), Bus(bench), 0, []
    for number in (0, 1, 1, 3, 0, 2, 3):
        start = header(100 + number, 1, number=number, write=1)
        line.driver.queue += on_the_line(start + bytes([due]))
        replies += on_the_line(start + bytes([due]))
        due += number == due
    line.driver.queue += on_the_line(refused := header(100, 4, number=9))
    replies += on_the_line(refused + bytes([due]))
    await bench.until(lambda: len(line.monitor.received) == len(replies))
    bench.check("the replies on tx", line.monitor.received, replies)
    bench.check("what the bus was given", bus.contents, {(0, 100 + n): n for n in range(4)})
    bench.check("its writes", bus.writes, 4)


@testbench(cycles=50_000)
async def a_damaged_packet_does_nothing(bench: Bench) -> None:
    await bench.reset(rx=1)
    line, bus = Line(bench, DIVISOR), Bus(bench)
    sound = on_the_line(header(0x1234, 2, number=0, write=1) + b"hi")
    for n in range(len(sound) - 1):
        flipped = sound[n] ^ 1 << bench.random.between(0, 7)
        for stand_in in ([], [flipped], [sound[n], END], [ESCAPE])[: 4 - (n == len(sound) - 2) * 2]:
            line.driver.queue += [*sound[:n], *stand_in, *sound[n + 1 :]]
    line.driver.queue += [0xFF, 0xFF, END]
    await bench.finish()
    bench.check("what the bus was given", bus.contents, {})
    await line.write(0x1234, b"hi")


@testbench(cycles=6000)
async def a_sound_packet_that_is_cut_short_leaves_the_next_in_step(bench: Bench) -> None:
    await bench.reset(rx=1)
    line, bus = Line(bench, DIVISOR), Bus(bench)
    await line.exchange(b"")
    await line.exchange(header(0x1200, 99, number=0, write=1) + b"a")
    line.due, writes = 1, bus.writes
    await line.write(0x1234, b"hi")
    bench.check("the bus's writes", bus.writes, writes + 2)


@testbench(cycles=4000)
async def data_that_looks_like_a_crc_ends_nothing(bench: Bench) -> None:
    await bench.reset(rx=1)
    line, _ = Line(bench, DIVISOR), Bus(bench)
    start = header(0x1234, 6, number=0, write=1)
    data = (with_crc(start + b"hi") + b"ho")[len(start) :]
    await line.write(0x1234, data)
    await line.expect(0x1234, data)
