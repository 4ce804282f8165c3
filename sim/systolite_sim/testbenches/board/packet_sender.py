"""The packet sender, against Python's own CRC."""

from systolite_hdl.board.links.packets import PacketSender
from systolite_hdl.board.links.protocol import END, ESCAPE

from ..kit.bench import CROSSED_BRIEFLY, Bench, testbench
from ..kit.serial_line import on_the_line, with_crc
from ..kit.streams import Sink, Source

DESIGN = PacketSender
VARIANTS = {"plain": {}}


@testbench(cycles=10_000, stalls=CROSSED_BRIEFLY)
async def frames_each_packet(bench: Bench) -> None:
    random = bench.random
    bodies = [random.octets(random.between(0, 12)).tobytes() for _ in range(20)]
    singles = (bytes([byte]) for byte in range(256))  # Some have a reserved byte in their CRC.
    bodies += [body for body in singles if {END, ESCAPE} & set(with_crc(body))]
    pieces = []
    for body in bodies:
        pieces += [*({"byte": byte, "end": 0} for byte in body), {"byte": random.bits(8), "end": 1}]
    Source(bench, "i", pieces)
    Sink(bench, "o", [byte for body in bodies for byte in on_the_line(body)])
    await bench.finish()
