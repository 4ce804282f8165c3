"""The memory that every buffer, FIFO and register file is made of."""

from typing import Protocol

from amaranth import Module, Signal
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from .types import Port


class SramPort(Port, Protocol):
    """Either port of a memory."""

    enable: Signal
    address: Signal
    data: Signal


NO_CONTENTS = "no_contents"
"""An attribute for a memory that may power up holding anything. Synthesis gets no contents."""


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
        address = range(max(depth, 2))
        read = {"enable": Out(1), "address": Out(address), "data": In(width)}
        write = {"enable": Out(enables), "address": Out(address), "data": Out(width)}
        super().__init__({"read": In(wiring.Signature(read)), "write": In(wiring.Signature(write))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.words = words = memory.Memory(
            shape=self._width,
            depth=self._depth,
            init=[],
            attrs={"no_rw_check": "1", NO_CONTENTS: "1"},
        )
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
