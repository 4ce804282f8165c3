"""The buffer's transposer: elements of every size, ragged edges, and rows that come in pieces."""

from amaranth.utils import exact_log2

from systolite_hdl.queued.transposer import Transposer

from ..kit.bench import CROSSED, Bench, testbench
from ..kit.reference import Item
from ..kit.streams import Sink, Source

DESIGN = Transposer
VARIANTS = {
    "8-bytes": {"word_bytes": 8, "row_words": 1, "tag": 4},
    "4-bytes-long-rows": {"word_bytes": 4, "row_words": 4, "tag": 4},
}


def _matrix(
    bench: Bench, rows: int, cols: int, size: int, *, ragged: bool
) -> tuple[list[Item], list[Item]]:
    """The pieces of a random matrix, and the columns that they must give."""
    random, lanes = bench.random, bench.argument("word_bytes")
    matrix, length = random.octets(rows, cols, 1 << size), cols << size
    pieces: list[Item] = []
    columns: list[Item] = []
    for top in range(0, rows, lanes >> size):
        square, tag = matrix[top : top + (lanes >> size)], random.bits(4)
        for number, row in enumerate(square.reshape(-1, length), start=top + 1):
            done = 0
            while done < length:
                start = random.between(0, lanes - 1) * ragged
                stop = min(
                    random.between(start + 1, lanes) if ragged else lanes, start + length - done
                )
                word = random.octets(lanes)
                word[start:stop] = row[done : done + stop - start]
                place = {"address": done - start, "start": start, "stop": stop}
                shape = {"size": size, "length": length, "last": number == rows, "tag": tag}
                pieces.append({**place, **shape, "data": word.tobytes()})
                done += stop - start
        for col in range(cols):
            word, ends = square[:, col].tobytes(), col == cols - 1
            flags = {"ends_square": ends, "last": ends and top + len(square) == rows}
            columns.append(
                {"data": word.ljust(lanes, b"\0"), "stop": len(word), "tag": tag, **flags}
            )
    return pieces, columns


@testbench(cycles=3000, stalls=CROSSED)
async def turns_rows_into_columns(bench: Bench) -> None:
    random, lanes = bench.random, bench.argument("word_bytes")
    source, sink = Source[Item](bench, "i"), Sink[Item](bench, "o")
    for _ in range(10):
        size = random.between(0, exact_log2(lanes))
        cols = random.between(1, lanes * bench.argument("row_words") >> size)
        rows = random.between(1, 3 * lanes >> size)
        pieces, columns = _matrix(bench, rows, cols, size, ragged=bool(random.chance()))
        source.items += pieces
        sink.items += columns
    await bench.finish()


@testbench(cycles=1000)
async def moves_a_word_a_cycle(bench: Bench) -> None:
    lanes, words = bench.argument("word_bytes"), bench.argument("row_words")
    for size in range(exact_log2(lanes) + 1):
        await bench.reset()
        side = lanes >> size
        pieces, columns = _matrix(bench, 5 * side, words * side, size, ragged=False)
        source, sink = Source(bench, "i", pieces), Sink(bench, "o", columns)
        await bench.finish()
        source.check_gaps(1)
        sink.check_gaps(1)
        latency = sink.cycles[0] - source.cycles[words * side - 1]
        bench.check("the latency", latency, Transposer.LATENCY)
