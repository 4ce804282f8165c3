"""The packet receiver: only sound packets come out, whole, however full its ring gets."""

from systolite_hdl.board.links.packets import PacketReceiver
from systolite_hdl.board.links.protocol import END, ESCAPE

from ..kit.bench import CROSSED_BRIEFLY, Bench, testbench
from ..kit.serial_line import on_the_line, with_crc
from ..kit.streams import Sink, Source

DEPTH = 32
DESIGN = PacketReceiver
VARIANTS = {"32": {"depth": DEPTH}}


def pieces(body: bytes) -> list[dict[str, int]]:
    return [*({"byte": byte, "end": 0} for byte in with_crc(body)), {"end": 1}]


@testbench(cycles=20_000, stalls=CROSSED_BRIEFLY)
async def damaged_and_overlong_packets_are_dropped(bench: Bench) -> None:
    random, line, expected = bench.random, [], []
    for turn in range(30):
        body = random.octets(random.between(1, DEPTH - 6)).tobytes() + bytes([END, ESCAPE])
        if turn % 3 == 0:
            damaged = on_the_line(body)
            del damaged[random.between(0, len(damaged) - 2)]
            line += damaged
        if turn % 7 == 0:
            line += on_the_line(random.octets(DEPTH + turn).tobytes())
        line += [END] * (turn % 2) + on_the_line(body)
        expected += pieces(body)
    Source(bench, "i", line)
    Sink(bench, "o", expected)
    await bench.finish()


@testbench(cycles=200)
async def a_byte_every_second_cycle(bench: Bench) -> None:
    source, sink = Source(bench, "i", on_the_line(bytes(20))), Sink(bench, "o", pieces(bytes(20)))
    await bench.finish()
    source.check_gaps(2)
    sink.check_gaps(2)
