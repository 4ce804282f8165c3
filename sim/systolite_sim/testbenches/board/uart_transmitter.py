"""The UART's transmitter."""

from systolite_hdl.board.links.uart import UartTransmitter

from ..kit.bench import Bench, testbench
from ..kit.serial_line import LineMonitor
from ..kit.streams import Source

DESIGN = UartTransmitter
VARIANTS = {"5-cycles": {"divisor": 5}}


@testbench(cycles=2500, stalls=[("never", "never"), ("bursty", "never")])
async def sends_every_byte(bench: Bench) -> None:
    sent = [0, 255, *bench.random.octets(20).tolist()]
    Source(bench, "i", sent)
    line = LineMonitor(bench, bench.argument("divisor"))
    await bench.until(lambda: len(line.received) == len(sent))
    bench.check("the series on tx", line.received, sent)
