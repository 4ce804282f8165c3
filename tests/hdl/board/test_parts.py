"""A link and a memory that no board has plug into the top, with pins and a clock of their own."""

import dataclasses

from amaranth import ClockDomain, Module
from amaranth.lib import wiring
from amaranth.lib.fifo import AsyncFIFO
from amaranth.lib.wiring import In, Out
from amaranth.sim import Simulator

from systolite_hdl.board.boards import BOARDS
from systolite_hdl.board.links.protocol import END, FACTS_AT, header
from systolite_hdl.board.memories.on_chip import OnChipMemory
from systolite_hdl.board.parts import ByteLine, Link, Memory, MemoryBlock
from systolite_hdl.board.top import BoardTop
from systolite_sim.testbenches.kit.serial_line import on_the_line


class Parallel(Link):
    """A byte at a time, on the clock of the domain ``line``."""

    def pins(self):
        return {"given": In(8), "giving": In(1), "shown": Out(8), "showing": Out(1)}

    def attach(self, m, pins, *, clock_hz):
        m.submodules.inward = inward = AsyncFIFO(width=8, depth=4, w_domain="line", r_domain="sync")
        m.submodules.outward = outward = AsyncFIFO(
            width=8, depth=4, w_domain="sync", r_domain="line"
        )
        m.d.comb += [inward.w_data.eq(pins["given"]), inward.w_en.eq(pins["giving"])]
        m.d.comb += [pins["shown"].eq(outward.r_data), pins["showing"].eq(outward.r_rdy)]
        m.d.comb += outward.r_en.eq(1)
        return ByteLine(inward.r_stream, outward.w_stream)


class Lamped(Memory):
    """Lights a pin from the host's first access on."""

    def pins(self):
        return {"lamp": Out(1)}

    def build(self, bus, *, clock_hz):
        inner = OnChipMemory(bus, size=self.size)

        class Block(MemoryBlock):
            def elaborate(self, platform):
                m = Module()
                m.submodules.inner = inner
                wiring.connect(m, wiring.flipped(self.axi), inner.axi)
                wiring.connect(m, wiring.flipped(self.host), inner.host)
                m.d.sync += self.lamp.eq(self.lamp | self.host.valid)
                return m

        return Block(bus, **self.pins())


BOARD = dataclasses.replace(BOARDS["icebreaker"], link=Parallel(), memory=Lamped(1024))


def test_the_host_reaches_another_memory_over_another_link():
    m = Module()
    m.domains.line = ClockDomain()
    m.submodules.top = top = BoardTop.of(BOARD)
    assert list(top.signature.members) == ["given", "giving", "shown", "showing", "lamp", "busy"]

    async def exchange(sim, request, answer):
        for byte in on_the_line(request):
            sim.set(top.given, byte)
            sim.set(top.giving, 1)
            await sim.tick("line")
        sim.set(top.giving, 0)
        reply = []
        for _ in range(100):
            *_, showing, shown = await sim.tick("line").sample(top.showing, top.shown)
            reply += [shown] * showing
            if END in reply:
                break
        assert bytes(reply) == bytes(on_the_line(answer))

    async def host(sim):
        asked = header(FACTS_AT, 4, number=0, registers=1)
        await exchange(sim, asked, asked + b"\0" + (1024).to_bytes(4, "little"))
        assert not sim.get(top.lamp)
        writing, reading = header(300, 2, number=1, write=1), header(300, 2, number=2)
        await exchange(sim, writing + b"hi", writing + b"\1")
        await exchange(sim, reading, reading + b"\2hi")
        assert sim.get(top.lamp)

    simulator = Simulator(m)
    simulator.add_clock(10e-9)
    simulator.add_clock(47e-9, domain="line")
    simulator.add_testbench(host)
    simulator.run()
