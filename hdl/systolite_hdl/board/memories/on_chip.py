"""On-chip memory, for a board with no DRAM."""

from amaranth import Const, Module, Mux, Signal, Value
from amaranth.lib import data, memory, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from systolite_hdl.lib.fifo import Fifo, has_room
from systolite_hdl.lib.pipeline import choose, delay
from systolite_hdl.lib.sram import NO_CONTENTS
from systolite_hdl.spec.bus import Bus

from ..parts import Memory, MemoryBlock

BANK_WORDS = 16384
"""As deep as one block RAM or SPRAM can be. Banks are powers of two, so none needs a mux."""


class OnChip(Memory):
    """The memory that is made of the FPGA's own RAM blocks."""

    def build(self, bus: Bus, *, clock_hz: int) -> MemoryBlock:
        return OnChipMemory(bus, size=self.size)


class Bank(wiring.Component):
    """A single-port memory. ``read`` follows ``address`` by a cycle, if ``write`` was zero.

    With ``rests``, it does not read during a write, which is how an iCE40's SPRAM works.
    """

    address: Signal
    write: Signal
    written: Signal
    read: Signal

    def __init__(self, *, lanes: int, depth: int, rests: bool) -> None:
        self._depth, self._rests = depth, rests
        inputs = {"address": In(range(depth)), "write": In(lanes), "written": In(8 * lanes)}
        super().__init__(inputs | {"read": Out(8 * lanes)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.words = words = memory.Memory(
            shape=len(self.read), depth=self._depth, init=[], attrs={NO_CONTENTS: "1"}
        )
        read, write = words.read_port(), words.write_port(granularity=8)
        m.d.comb += [
            read.addr.eq(self.address),
            read.en.eq(self.write == 0 if self._rests else 1),
            self.read.eq(read.data),
            write.addr.eq(self.address),
            write.en.eq(self.write),
            write.data.eq(self.written),
        ]
        return m


class OnChipMemory(MemoryBlock):
    """An AXI4 slave for the core's bursts, with a second port for the bridge.

    It serves one burst at a time, a beat a cycle, and the bridge between bursts. It always answers
    with ID 0 and no error: the core's ``size`` register keeps a program inside. Unless the core is
    compact, registers on both sides of the banks leave a whole cycle for crossing the chip.
    """

    def __init__(self, bus: Bus, *, size: int) -> None:
        self._bus, self._words = bus, size // bus.bus_bytes
        super().__init__(bus)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        axi, host, lanes = self.axi, self.host, self._bus.bus_bytes
        lane_bits = exact_log2(lanes)
        stages, depth = (0, 1) if self._bus.compact else (1, 8)
        beat = data.StructLayout({"data": 8 * lanes, "last": 1})
        m.submodules.beats = beats = Fifo(beat, depth=depth)

        word = Signal(range(self._words), reset_less=True)
        left = Signal(range(self._bus.burst_beats), reset_less=True)
        write = Signal(lanes)
        written = Signal(8 * lanes)
        fetching = Signal()
        serving_host = Signal()
        room = has_room(m, beats, depth=depth, reserve=fetching)
        m.d.comb += written.eq(Mux(serving_host, host.written.replicate(lanes), axi.wdata))

        def begin_read() -> None:
            m.d.comb += axi.arready.eq(1)
            m.d.sync += [word.eq(axi.araddr[lane_bits:]), left.eq(axi.arlen)]
            m.next = "READ"

        with m.FSM():
            with m.State("IDLE"):
                with m.If(host.valid):
                    m.d.sync += word.eq(host.address[lane_bits:])
                    m.next = "HOST"
                with m.Elif(axi.awvalid):
                    m.d.comb += axi.awready.eq(1)
                    m.d.sync += word.eq(axi.awaddr[lane_bits:])
                    m.next = "WRITE"
                with m.Elif(axi.arvalid):
                    begin_read()

            with m.State("READ"), m.If(room):
                m.d.comb += fetching.eq(1)
                with m.If(left != 0):
                    m.d.sync += [word.eq(word + 1), left.eq(left - 1)]
                with m.Elif(axi.arvalid & ~axi.awvalid & ~host.valid):
                    begin_read()
                with m.Else():
                    m.next = "IDLE"

            with m.State("WRITE"):
                m.d.comb += axi.wready.eq(1)
                with m.If(axi.wvalid):
                    m.d.comb += write.eq(axi.wstrb)
                    with m.If(axi.wlast | (self._bus.burst_beats == 1)):
                        m.next = "REPLY"
                    with m.Else():
                        m.d.sync += word.eq(word + 1)

            with m.State("REPLY"):
                m.d.comb += axi.bvalid.eq(1)
                with m.If(axi.bready):
                    m.next = "IDLE"

            with m.State("HOST"):
                m.d.comb += [serving_host.eq(1), write.eq(host.write << host.address[:lane_bits])]
                m.next = "HOST_WAIT"

            with m.State("HOST_WAIT"), m.If(host.done):
                m.next = "IDLE"

        read = self._banks(m, word, write, written, stages)
        byte = choose(host.address, [read[8 * n : 8 * n + 8] for n in range(lanes)])
        latency = 1 + 3 * stages
        m.d.comb += [
            beats.i.valid.eq(delay(m, fetching, latency, name="fetched", reset=True)),
            beats.i.p.last.eq(delay(m, left == 0, latency, name="last")),
            beats.i.p.data.eq(read),
            axi.rvalid.eq(beats.o.valid),
            axi.rdata.eq(beats.o.p.data),
            axi.rlast.eq(beats.o.p.last),
            beats.o.ready.eq(axi.rready),
            host.done.eq(delay(m, serving_host, latency + stages, name="served", reset=True)),
            host.read.eq(delay(m, byte, stages, name="byte")),
        ]
        return m

    def _banks(self, m: Module, word: Signal, write: Signal, written: Signal, stages: int) -> Value:
        """Gives the word that was read ``1 + 3 * stages`` cycles ago."""
        address = delay(m, word[: exact_log2(BANK_WORDS)], stages, name="address")
        data_in = delay(m, written, stages, name="written")
        outputs, start, chosen = [], 0, Const(0, 1)
        while start < self._words:
            bits = min(BANK_WORDS, self._words - start).bit_length() - 1
            bank = Bank(lanes=len(write), depth=1 << bits, rests=self._bus.compact)
            number = len(outputs)
            m.submodules[f"bank{number}"] = bank
            mine = word[bits:] == start >> bits
            m.d.comb += [
                bank.address.eq(address),
                bank.write.eq(
                    delay(m, Mux(mine, write, 0), stages, name=f"write{number}", reset=True)
                ),
                bank.written.eq(data_in),
            ]
            outputs.append(delay(m, bank.read, stages, name=f"read{number}"))
            start, chosen = start + (1 << bits), Mux(mine, number, chosen)
        chosen = delay(m, chosen, 1 + 2 * stages, name="bank")
        return delay(m, choose(chosen, outputs), stages, name="read")
