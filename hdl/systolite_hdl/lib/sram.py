"""The memories that every buffer, FIFO, register file and table is made of."""

from collections.abc import Sequence
from typing import Protocol

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from .types import Port


class SramPort(Port, Protocol):
    """Either port of a memory."""

    enable: Signal
    address: Signal
    data: Signal


NO_CONTENTS = "no_contents"
"""An attribute for a memory that may power up holding anything. Synthesis gets no contents."""


def read_port(*, width: int, depth: int) -> wiring.Signature:
    address = range(max(depth, 2))
    return wiring.Signature({"enable": Out(1), "address": Out(address), "data": In(width)})


def _write_port(*, width: int, depth: int, enables: int = 1) -> wiring.Signature:
    address = range(max(depth, 2))
    return wiring.Signature({"enable": Out(enables), "address": Out(address), "data": Out(width)})


def _words(*, width: int, depth: int) -> memory.Memory:
    attributes = {"no_rw_check": "1", NO_CONTENTS: "1"}
    return memory.Memory(shape=width, depth=depth, init=[], attrs=attributes)


class Sram(wiring.Component):
    """A memory with one synchronous read port and one write port: any FPGA's block RAM.

    ``read.data`` follows ``read.address`` by one cycle, and holds while ``read.enable`` is low.
    Each bit of ``write.enable`` covers an equal share of the word. A bit that is read in the
    cycle in which it is written has no defined value, so no bypass logic is built.
    """

    read: SramPort
    write: SramPort

    def __init__(self, *, width: int, depth: int, enables: int = 1) -> None:
        self._width, self._depth, self._enables = width, depth, enables
        read = read_port(width=width, depth=depth)
        write = _write_port(width=width, depth=depth, enables=enables)
        super().__init__({"read": In(read), "write": In(write)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.words = words = _words(width=self._width, depth=self._depth)
        read = words.read_port()
        write = words.write_port(granularity=self._width // self._enables)
        m.d.comb += [
            read.en.eq(self.read.enable),
            read.addr.eq(self.read.address),
            self.read.data.eq(read.data),
            write.en.eq(self.write.enable),
            write.addr.eq(self.write.address),
            write.data.eq(self.write.data),
        ]
        return m


class SharedTable(wiring.Component):
    """A table that two lanes read, through the two ports of one block RAM.

    Reads are an :class:`Sram`'s. A write borrows the first port, so nothing may read meanwhile.
    """

    reads: Sequence[SramPort]
    write: SramPort

    def __init__(self, *, width: int, depth: int) -> None:
        self._size = {"width": width, "depth": depth}
        ports = {"reads": In(read_port(**self._size)).array(2)}
        super().__init__(ports | {"write": In(_write_port(**self._size))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.words = words = _words(**self._size)
        write = words.write_port()
        m.d.comb += [
            write.en.eq(self.write.enable),
            write.addr.eq(Mux(self.write.enable, self.write.address, self.reads[0].address)),
            write.data.eq(self.write.data),
        ]
        for own, address in zip(self.reads, (write.addr, self.reads[1].address), strict=True):
            read = words.read_port()
            m.d.comb += [read.en.eq(own.enable), read.addr.eq(address), own.data.eq(read.data)]
        return m


class RowTable(wiring.Component):
    """A table of bytes that is written a row at a time, and read a byte at a time.

    Reads are an :class:`Sram`'s. It is shallow and wide, which suits an FPGA's LUT RAM.
    """

    read: SramPort
    write: SramPort

    def __init__(self, *, entries: int, row_bytes: int) -> None:
        self._rows = {"width": 8 * row_bytes, "depth": entries // row_bytes}
        read, write = read_port(width=8, depth=entries), _write_port(**self._rows)
        super().__init__({"read": In(read), "write": In(write)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.rows = rows = Sram(**self._rows)
        wiring.connect(m, wiring.flipped(self.write), rows.write)
        column = Signal(exact_log2(len(rows.read.data) // 8), reset_less=True)
        with m.If(self.read.enable):
            m.d.sync += column.eq(self.read.address)
        m.d.comb += [
            rows.read.enable.eq(self.read.enable),
            rows.read.address.eq(self.read.address >> len(column)),
            self.read.data.eq(rows.read.data.word_select(column, 8)),
        ]
        return m


def share_tables(
    m: Module, name: str, readers: Sequence[SramPort], *, depth: int, write: Sequence[Value]
) -> None:
    """Gives each two readers a copy of a table. ``write`` is its enable, address and data."""
    for first in range(0, len(readers), 2):
        table = SharedTable(width=len(readers[0].data), depth=depth)
        m.submodules[f"{name}{first // 2}"] = table
        written = table.write.enable, table.write.address, table.write.data
        m.d.comb += [port.eq(value) for port, value in zip(written, write, strict=True)]
        for reader, port in zip(readers[first : first + 2], table.reads, strict=False):
            wiring.connect(m, reader, port)
