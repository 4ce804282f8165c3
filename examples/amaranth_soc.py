"""The core in an Amaranth design: it runs one program from on-chip memory at each press of `go`.

``python examples/amaranth_soc.py`` prints the design's Verilog.
"""

from amaranth import Module, Signal
from amaranth.back import verilog
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from systolite_hdl.board.memories.on_chip import OnChipMemory
from systolite_hdl.board.parts import BYTE_BUS, ByteBus
from systolite_hdl.inference.core import Core
from systolite_hdl.spec import registers
from systolite_hdl.spec.config import Config

MEMORY_BYTES = 4096


class Soc(wiring.Component):
    """Fill the memory through ``memory``, pulse ``go``, and wait for ``done``.

    A few register writes stand in for a processor. Any AXI4 slave could replace the memory.
    """

    memory: ByteBus
    go: Signal
    done: Signal

    def __init__(self, config: Config, program: range) -> None:
        self._config, self._program = config, program
        super().__init__({"memory": In(BYTE_BUS), "go": In(1), "done": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.core = core = Core(self._config)
        m.submodules.memory = memory = OnChipMemory(self._config.bus, size=MEMORY_BYTES)
        wiring.connect(m, core.m_axi, memory.axi)
        wiring.connect(m, wiring.flipped(self.memory), memory.host)

        writes = {
            "size": MEMORY_BYTES,
            "program_start": self._program.start,
            "program_end": self._program.stop,
            "interrupt_enable": 1,
            "control": registers.START,
        }
        states, bus = ["idle", *writes, "idle"], core.s_axi
        m.d.comb += [bus.wstrb.eq(0b1111), bus.bready.eq(1), self.done.eq(core.irq)]
        with m.FSM():
            with m.State("idle"), m.If(self.go):
                m.next = states[1]
            for (name, value), following in zip(writes.items(), states[2:], strict=True):
                with m.State(name):
                    m.d.comb += [bus.awvalid.eq(1), bus.awaddr.eq(registers.OFFSETS[name])]
                    m.d.comb += [bus.wvalid.eq(1), bus.wdata.eq(value)]
                    with m.If(bus.awready):  # The core takes address and data together.
                        m.next = following
        return m


if __name__ == "__main__":
    print(verilog.convert(Soc(Config(rows=2, cols=2), range(64)), name="soc", emit_src=False))
