"""The far side of the AXI ports, built on cocotbext-axi: a memory and a host."""

import logging

import numpy as np
from cocotbext.axi import AxiBus, AxiLiteBus, AxiLiteMaster, AxiMaster, AxiResp, AxiSlave
from cocotbext.axi.axi_master import AxiReadResp
from cocotbext.axi.axil_master import AxiLiteReadResp, AxiLiteWriteResp

from systolite_hdl.spec.operands import Unit
from systolite_hdl.spec.registers import OFFSETS, STATUS, Fault

from .bench import Agent, Bench
from .reference import Bytes
from .streams import Held


def stall(
    bench: Bench, model: AxiSlave | AxiMaster | AxiLiteMaster, *, sends: tuple[str, ...]
) -> None:
    """Gives the channels that a model sends on the idle pattern, and the others back-pressure."""
    for name in ("aw", "w", "b", "ar", "r"):
        side = model.read_if if name in ("ar", "r") else model.write_if
        pattern = bench.idle if name in sends else bench.backpressure
        if pattern != "never":
            getattr(side, f"{name}_channel").set_pause_generator(bench.random.pauses(pattern))


def quieten(bench: Bench) -> None:
    logging.getLogger(f"cocotb.{bench.dut._name}").setLevel(logging.WARNING)


def data_of(reply: object) -> bytes:
    """What a master's ``read`` came back with."""
    assert isinstance(reply, AxiReadResp | AxiLiteReadResp)
    return reply.data


def _held(bench: Bench, channel: str, *fields: str) -> Held:
    return Held(bench, f"{channel}valid", f"{channel}ready", [channel + name for name in fields])


class AxiMemory(Agent):
    """A slave that holds ``contents`` at ``base``, and checks that the master keeps the rules.

    cocotbext-axi checks ``wlast`` and the 4 KiB rule. Offsets in ``broken`` answer with an error.
    ``open_bursts`` counts those not yet answered.
    """

    def __init__(self, bench: Bench, prefix: str, contents: Bytes, base: int) -> None:
        super().__init__(bench)
        self.contents, self.base = contents, base
        self.broken = range(0)
        self.open_bursts = 0
        self._prefix = prefix
        quieten(bench)
        slave = AxiSlave(AxiBus.from_prefix(bench.dut, prefix), bench.dut.clk, target=self)
        assert slave.read_if and slave.write_if
        # Deep queues leave it to the master to limit the bursts in flight.
        for channel in (slave.read_if.ar_channel, slave.write_if.b_channel):
            channel.queue_occupancy_limit = 16
        stall(bench, slave, sends=("b", "r"))
        self.write_replies = slave.write_if.b_channel
        self._requests = {
            f"{prefix}_{name}addr": _held(bench, f"{prefix}_{name}", "addr", "len")
            for name in ("ar", "aw")
        }
        self._data = _held(bench, f"{prefix}_w", "data", "strb", "last")
        self._b, self._r = _held(bench, f"{prefix}_b"), _held(bench, f"{prefix}_r")

    def sample(self) -> None:
        bench = self.bench
        for port, channel in self._requests.items():
            if channel.fires():
                self.open_bursts += 1
                if not 0 <= bench.get(port) - self.base < len(self.contents):
                    bench.fail(f"{port} is {bench.get(port):#x}, expected an address in memory")
                # Modifiable, and not bufferable: a reply to a write must come from the memory.
                bench.expect(**{port.replace("addr", "cache"): 0b0010})
                length = port.replace("addr", "len")
                if bench.get(length) >= bench.config.burst_beats:
                    bench.fail(f"{length} is {bench.get(length)}, expected a shorter burst")
        self._data.fires()
        self.open_bursts -= self._b.fires()
        self.open_bursts -= self._r.fires() and bench.get(f"{self._prefix}_rlast")

    def check_contents(self, expected: Bytes) -> None:
        for offset in np.flatnonzero(self.contents != expected):
            self.bench.check(f"memory[{offset:#x}]", self.contents[offset], expected[offset])

    async def read(self, address: int, length: int) -> bytes:
        return self.contents[self._offsets(address, length)].tobytes()

    async def write(self, address: int, data: bytes) -> None:
        self.contents[self._offsets(address, len(data))] = list(data)

    def _offsets(self, address: int, length: int) -> slice:
        start = address - self.base
        if max(start, self.broken.start) < min(start + length, self.broken.stop):
            raise OSError("the slave turns any exception into an error response")
        return slice(start, start + length)


class Host(Agent):
    """Reads and writes the registers by name."""

    def __init__(self, bench: Bench, prefix: str) -> None:
        super().__init__(bench)
        quieten(bench)
        self.master = AxiLiteMaster(AxiLiteBus.from_prefix(bench.dut, prefix), bench.dut.clk)
        stall(bench, self.master, sends=("aw", "w", "ar"))
        self._replies = [_held(bench, f"{prefix}_b"), _held(bench, f"{prefix}_r", "data")]

    def sample(self) -> None:
        for channel in self._replies:
            channel.fires()

    async def write(self, **registers: int) -> None:
        for name, value in registers.items():
            reply = await self.bench.during(
                self.master.write(OFFSETS[name], value.to_bytes(4, "little"))
            )
            assert isinstance(reply, AxiLiteWriteResp)
            self.bench.check(f"bresp for {name}", reply.resp, AxiResp.OKAY)

    async def read(self, name: str) -> int:
        reply = await self.bench.during(self.master.read(OFFSETS[name], 4))
        assert isinstance(reply, AxiLiteReadResp)
        self.bench.check(f"rresp for {name}", reply.resp, AxiResp.OKAY)
        return int.from_bytes(reply.data, "little")

    async def expect(self, **registers: int) -> None:
        for name, value in registers.items():
            self.bench.check(f"register {name}", await self.read(name), value)

    async def expect_status(self, **fields: int | Fault | Unit) -> None:
        status = STATUS.from_bits(await self.read("status"))
        for name, value in fields.items():
            self.bench.check(f"register status.{name}", status[name], value)
