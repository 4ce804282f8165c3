"""A register file with many ports, made of memories that have one of each."""

from amaranth import Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..lib.pipeline import choose, delay
from ..lib.sram import Sram
from ..spec.training.isa import REGISTERS

WRITE = data.StructLayout({"enable": 1, "register": range(REGISTERS)})


class RegisterFile(wiring.Component):
    """32 registers. ``values[r]`` follows ``reads[r]`` by a cycle, and shows every earlier write.

    Each write port has a copy of the file for each read port. A small table remembers which port
    wrote each register last, and so which copy is live. No two ports may write one register in the
    same cycle, and a register has no defined value in the cycle in which it is written.
    """

    reads: list[Signal]
    values: list[Signal]
    writes: list[data.View]
    results: list[Signal]

    def __init__(self, *, width: int, reads: int, writes: int) -> None:
        self._width = width
        super().__init__(
            {
                "reads": In(range(REGISTERS)).array(reads),
                "values": Out(width).array(reads),
                "writes": In(WRITE).array(writes),
                "results": In(width).array(writes),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        writers = range(len(self.writes))
        live = [Signal(writers, name=f"live{n}", reset_less=True) for n in range(REGISTERS)]
        for w, write in enumerate(self.writes):
            for n, writer in enumerate(live):
                with m.If(write.enable & (write.register == n)):
                    m.d.sync += writer.eq(w)
        for r, (register, value) in enumerate(zip(self.reads, self.values, strict=True)):
            copies = [Sram(width=self._width, depth=REGISTERS) for _ in writers]
            for w, copy in enumerate(copies):
                m.submodules[f"copy{w}_{r}"] = copy
                m.d.comb += [
                    copy.write.enable.eq(self.writes[w].enable),
                    copy.write.address.eq(self.writes[w].register),
                    copy.write.data.eq(self.results[w]),
                    copy.read.enable.eq(1),
                    copy.read.address.eq(register),
                ]
            writer = delay(m, choose(register, live), 1, name=f"writer{r}")
            m.d.comb += value.eq(choose(writer, [copy.read.data for copy in copies]))
        return m
