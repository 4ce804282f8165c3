"""The UART's receiver, with senders that are a little fast or slow, and with noise."""

from systolite_hdl.board.links.uart import UartReceiver

from ..kit.bench import Agent, Bench, testbench
from ..kit.serial_line import LineDriver

DESIGN = UartReceiver
VARIANTS = {"12-cycles": {"divisor": 12}}


class Bytes(Agent):
    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self.seen: list[int] = []

    def sample(self) -> None:
        if self.bench.get("valid"):
            self.seen.append(self.bench.get("data"))


@testbench(cycles=6000, stalls=[("never", "never"), ("bursty", "never")])
async def tolerates_a_clock_that_is_3_percent_out(bench: Bench) -> None:
    for error in (0.97, 1, 1.03):
        await bench.reset(rx=1)
        line, got = LineDriver(bench, error * bench.argument("divisor")), Bytes(bench)
        line.queue += (sent := [0, 255, *bench.random.octets(10).tolist()])
        await bench.finish()
        bench.check("the series on data", got.seen, sent)


@testbench(cycles=1000)
async def ignores_a_glitch_and_a_break(bench: Bench) -> None:
    await bench.reset(rx=1)
    line, got = LineDriver(bench, bench.argument("divisor")), Bytes(bench)
    line.levels += [1] * 5 + [0] * 2 + [1] * 20 + [0] * 300 + [1] * 20
    line.queue.append(0x5A)
    await bench.finish()
    bench.check("the series on data", got.seen, [0x5A])
