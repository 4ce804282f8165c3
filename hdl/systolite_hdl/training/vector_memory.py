"""The vector memory, which reads one register's worth of words a cycle and writes another."""

from functools import reduce
from operator import or_

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..bus.buffer_port import BufferReadPort, buffer_read_port, buffer_write_port, read_latency
from ..bus.bursts import lane_mask
from ..lib.pipeline import choose, delay, named
from ..lib.sram import Sram
from ..queued.unified_buffer import rotate
from ..spec.training.config import TrainingConfig

READ_CYCLES = 4


def access(config: TrainingConfig) -> data.StructLayout:
    """Lane ``l`` of sublane ``s`` is at ``address + s * stride * lanes + l``, if ``used`` has it.

    ``stride`` must be odd, unless all the sublanes that are used lie in one row.
    """
    stride = signed(exact_log2(config.vector_memory_words // config.lanes) + 1)
    return data.StructLayout({"address": 32, "stride": stride, "used": config.words, "valid": 1})


class MemoryLane(wiring.Component):
    """One lane's word of every row. Row ``r`` is in bank ``r`` modulo the number of sublanes.

    Each sublane asks for a row, and different rows must be in different banks. ``o`` comes two
    cycles after ``reads``, with 0 for each sublane that did not ask.
    """

    reads: list[data.View]
    writes: list[data.View]
    i: list[Signal]
    o: list[Signal]

    def __init__(self, *, rows: int, sublanes: int) -> None:
        self._rows, self._sublanes = rows, sublanes
        asked = data.StructLayout({"row": range(rows), "used": 1})
        members = {"reads": In(asked), "writes": In(asked), "i": In(32), "o": Out(32)}
        super().__init__({name: member.array(sublanes) for name, member in members.items()})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bits = exact_log2(self._sublanes)
        banks = [Sram(width=32, depth=self._rows >> bits) for _ in range(self._sublanes)]

        def chosen(hits: Signal, values: list[Value]) -> Value:
            return reduce(or_, (Mux(hit, v, 0) for hit, v in zip(hits, values, strict=True)))

        for n, bank in enumerate(banks):
            m.submodules[f"bank{n}"] = bank
            for port, asked in ((bank.read, self.reads), (bank.write, self.writes)):
                hits = named(m, Cat(s.used & (s.row[:bits] == n) for s in asked), f"hits{n}")
                m.d.comb += [
                    port.enable.eq(hits.any()),
                    port.address.eq(chosen(hits, [s.row[bits:] for s in asked])),
                ]
                if port is bank.write:
                    m.d.comb += port.data.eq(chosen(hits, list(self.i)))
        for n, asked in enumerate(self.reads):
            earlier = delay(m, Cat(asked.row[:bits], asked.used), 1, name=f"asked{n}")
            word = Mux(earlier[-1], choose(earlier[:-1], [bank.read.data for bank in banks]), 0)
            m.d.comb += self.o[n].eq(delay(m, word, 1, name=f"word{n}"))
        return m


class VectorMemory(wiring.Component):
    """Rows of ``lanes`` words, which an access can start anywhere in. Each lane has its own banks::

        row r      │ .  .  a0 a1│      A sublane that starts in lane 2 takes its first words from
        row r + 1  │ a2 a3 .  . │      one row and the rest from the next, and is then rotated.

    ``read`` and ``write`` never wait, and ``o`` comes ``READ_CYCLES`` after ``read``. A read sees
    every write of an earlier cycle. DMA, which addresses bytes, has each port when they leave it
    free. ``out_of_range`` has a bit for each of ``read``, ``dma_read``, ``write`` and
    ``dma_write``.
    """

    read: data.View
    o: Signal
    write: data.View
    i: Signal
    dma_read: BufferReadPort
    dma_write: stream.Interface
    out_of_range: Signal

    def __init__(self, config: TrainingConfig) -> None:
        self._config = config
        super().__init__(
            {
                "read": In(access(config)),
                "o": Out(32 * config.words),
                "write": In(access(config)),
                "i": In(32 * config.words),
                "dma_read": In(buffer_read_port(config.bus)),
                "dma_write": In(buffer_write_port(config.bus)),
                "out_of_range": Out(4),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, row_bits = self._config, 32 * self._config.lanes
        rows = config.vector_memory_words // config.lanes
        lanes = [MemoryLane(rows=rows, sublanes=config.sublanes) for _ in range(config.lanes)]
        for n, lane in enumerate(lanes):
            m.submodules[f"lane{n}"] = lane
        down, read_faults = self._port(m, "read", self.dma_read.request, [x.reads for x in lanes])
        up, write_faults = self._port(m, "write", self.dma_write, [x.writes for x in lanes])
        m.d.sync += self.out_of_range.eq(Cat(read_faults, write_faults))

        given = named(m, Mux(self.write.valid, self.i, self.dma_write.p.data), "given")
        down, loaded = delay(m, down, READ_CYCLES - 1, name="down"), []
        for n in range(config.sublanes):
            row = rotate(m, given.word_select(n, row_bits), up, step=32, name=f"given{n}_")
            m.d.comb += Cat(x.i[n] for x in lanes).eq(delay(m, row, 1, name=f"written{n}"))
            row = rotate(m, Cat(x.o[n] for x in lanes), down, step=-32, name=f"found{n}_")
            loaded.append(delay(m, row, 1, name=f"loaded{n}"))
        word = Cat(loaded)[: len(self.dma_read.data)]
        m.d.comb += [
            self.o.eq(Cat(loaded)),
            self.dma_read.data.eq(
                delay(m, word, read_latency(config.bus) - READ_CYCLES, name="dma")
            ),
        ]
        return m

    def _port(
        self, m: Module, name: str, dma: stream.Interface, lanes: list[list[data.View]]
    ) -> tuple[Value, Value]:
        """Gives the access's first lane, and a cycle later whose it is if out of range."""
        config, own = self._config, getattr(self, name)
        wanted = Signal(access(config), name=f"{name}_wanted")
        m.d.comb += [wanted.eq(own), dma.ready.eq(~own.valid)]
        with m.If(~own.valid):
            used = lane_mask(dma.p.start[2:], dma.p.stop[2:], config.bus_bytes // 4)
            m.d.comb += [
                wanted.address.eq(dma.p.address >> 2),
                wanted.stride.eq(1),
                wanted.used.eq(Mux(dma.valid, used, 0)),
            ]
        bits, count = exact_log2(config.lanes), config.lanes
        start = wanted.address[:bits]
        wrapped = delay(m, ~(Const(-1, count) << start)[:count], 1, name=f"{name}_wrapped")
        row_bits, outside = len(lanes[0][0].row), []
        for n in range(config.sublanes):
            row = (wanted.address[bits:] + n * wanted.stride)[: 32 - bits]
            row = delay(m, row, 1, name=f"{name}_row{n}")
            after = named(m, (row + 1)[: len(row)], f"{name}_next_row{n}")
            used = rotate(
                m, wanted.used.word_select(n, count), start, step=1, name=f"{name}_lanes{n}_"
            )
            used = delay(m, used, 1, name=f"{name}_used{n}", reset=True)
            outside += [(used & ~wrapped).any() & row[row_bits:].any()]
            outside += [(used & wrapped).any() & after[row_bits:].any()]
            for lane, ports in enumerate(lanes):
                asked = Mux(wrapped[lane], after[:row_bits], row[:row_bits])
                m.d.comb += ports[n].eq(Cat(asked, used[lane]))
        is_own = delay(m, own.valid, 1, name=f"{name}_is_own")
        return start, Mux(Cat(outside).any(), Cat(is_own, ~is_own), 0)
