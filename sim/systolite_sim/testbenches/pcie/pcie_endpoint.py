"""A small core on a card, in cocotbext-pcie's computer, against the golden model."""

import itertools
import random
from typing import Any

import cocotb
import numpy as np
import pytest
from cocotb.handle import HierarchyObject
from cocotb.triggers import RisingEdge, Timer

from systolite_hdl.pcie.endpoint import PcieEndpoint
from systolite_hdl.spec.assembly import assemble
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.presets import WITHOUT_OPTIONAL_UNITS as PLAIN
from systolite_hdl.spec.registers import IDENTITY, OFFSETS, STATUS, STOP, Fault
from systolite_sim.golden.machine import ModelMachine

from ..kit.pcie import Computer
from ..kit.stimulus import small_config

PATIENCE = 1500
DESIGN = PcieEndpoint
VARIANTS = {
    f"{8 * width}-bits": small_config(
        2, 2, bus_bytes=width, burst_beats=beats, address_bits=64, buffer_bytes=4096, **PLAIN
    )
    | {"patience": PATIENCE}
    for width, beats in ((8, 32), (16, 16), (32, 16))
}
BASE = 0x2_FFFF_F7E0
"""Memory straddles a 4 GiB boundary."""
SOURCE, TARGET, MEMORY_BYTES = 1024, 3072, 5120


class Trial:
    def __init__(self, dut: HierarchyObject) -> None:
        config = VARIANTS[str(cocotb.plusargs["variant"])]["config"]
        assert isinstance(config, Config)
        self.config, self.random = config, random.Random(int(cocotb.plusargs["stimulus"]))
        self.computer = Computer(dut, MEMORY_BYTES, base=BASE)
        self.host = self.computer.host

    def copies(self, *longest: int) -> str:
        """Runs of bytes at any alignment go into the buffer, and out to other places."""
        lines = []
        for count, most in enumerate(longest, 1):
            length = self.random.randint(most // 2 + 1, most)
            source, target = (at + self.random.randint(0, 2000 - length) for at in (SOURCE, TARGET))
            span = f"buffer={sum(longest[: count - 1])} length={length}"
            lines.append(f"read_host_memory memory={source} {span}")
            lines.append(f"sync unit=store on=load count={count}")
            lines.append(f"write_host_memory memory={target} {span}")
        return "\n".join([*lines, "halt"])

    async def start(self, listing: str) -> ModelMachine:
        code, model = assemble(listing, self.config), ModelMachine(self.config, MEMORY_BYTES)
        model.write(0, self.random.randbytes(MEMORY_BYTES))
        model.write(0, code)
        model.start(0, len(code))
        self.computer.memory.mem[:MEMORY_BYTES] = model.read(0, MEMORY_BYTES)
        await self.computer.start(0, len(code))
        return model

    async def copies_exactly(self, *longest: int) -> None:
        """All that is written must be in memory by the time of the interrupt."""
        model = await self.start(self.copies(*longest))
        assert await self.computer.wait() is Fault.NONE
        model.wait()
        found = np.frombuffer(self.computer.at_interrupt, np.uint8)
        np.testing.assert_array_equal(found[:MEMORY_BYTES], model.memory[:MEMORY_BYTES])


async def boot(dut: HierarchyObject) -> Trial:
    trial = Trial(dut)
    await trial.computer.boot()
    return trial


@cocotb.test(timeout_time=100, timeout_unit="us")
async def has_its_registers_in_the_bar(dut: HierarchyObject) -> None:
    trial = await boot(dut)
    computer, size = trial.computer, OFFSETS["size"]
    computer.stall(trial.random)
    assert await computer.read("identity") == IDENTITY
    assert await computer.read("config_bus_bytes") == trial.config.bus_bytes
    await computer.write(size=0x11223344)
    await computer.bar.write(size + 1, b"\xa5")
    await computer.bar.write(size, bytes(24))  # Too long, so dropped.
    for start, stop in itertools.combinations(range(5), 2):
        assert (
            await computer.bar.read(size + start, stop - start) == b"\x44\xa5\x22\x11"[start:stop]
        )
    with pytest.raises(Exception, match="Unsuccessful completion"):
        await computer.bar.read(0, 8)
    assert await computer.read("identity") == IDENTITY


@cocotb.test(timeout_time=300, timeout_unit="us")
async def keeps_to_each_size_of_payload_and_request(dut: HierarchyObject) -> None:
    trial = await boot(dut)
    host, most = trial.host, 16 * trial.config.bus_bytes
    for payload, request in zip((0, 1, 2, 3, 0, 3), (3, 2, 4, 0, 5, 1), strict=True):
        await trial.computer.set_limits(payload=payload, read_request=request)
        host.asked, host.written = [], []
        await trial.copies_exactly(3, 9, 40, 2000 if trial.config.bus_bytes == 32 else 1000)
        for sent, code in ((host.written, payload), (host.asked, request)):
            assert max(4 * each.length for each in sent) == min(128 << code, most)


@cocotb.test(timeout_time=200, timeout_unit="us")
async def sorts_split_and_reordered_completions(dut: HierarchyObject) -> None:
    trial = await boot(dut)
    host = trial.host
    host.split_on_all_rcb = True
    host.delay_ns, host.gap_ns = (lambda n=n: trial.random.uniform(0, n) for n in (600, 100))
    trial.computer.stall(trial.random)
    host.asked, host.answered = [], []
    for _ in range(2):
        await trial.copies_exactly(1500, 1, 2, 5, 17, 70, 300)
    ends = [each.tag for each in host.answered if each.byte_count <= 4 * each.length]
    assert len(host.answered) > len(ends) == len(host.asked)
    assert ends != [each.tag for each in host.asked]


@cocotb.test(timeout_time=100, timeout_unit="us")
async def an_unsupported_request_is_a_bus_error(dut: HierarchyObject) -> None:
    trial = await boot(dut)
    await trial.computer.write(size=1 << 20)
    await trial.start(f"read_host_memory memory={MEMORY_BYTES + 4096} buffer=0 length=300\nhalt")
    assert await trial.computer.wait() is Fault.BUS_ERROR
    await trial.copies_exactly(600)


@cocotb.test(timeout_time=200, timeout_unit="us")
async def a_completion_that_never_comes_is_a_bus_error(dut: HierarchyObject) -> None:
    trial = await boot(dut)
    host = trial.host
    host.withholds = lambda tlp: tlp.address >= BASE + SOURCE and not host.withheld
    await trial.start(trial.copies(600))
    assert await trial.computer.wait() is Fault.BUS_ERROR
    assert await trial.computer.read("cycles") > PATIENCE

    # The tags go round, and leave that one out. Its answer comes at last, amid another run's.
    for _ in range(4):
        await trial.copies_exactly(2000, 2000)
    host.delay_ns = lambda: 400
    cocotb.start_soon(host.serve(*host.withheld))
    await trial.copies_exactly(600)


@cocotb.test(timeout_time=100, timeout_unit="us")
async def makes_no_request_unless_the_host_allows_it(dut: HierarchyObject) -> None:
    trial = await boot(dut)
    computer = trial.computer
    stores = f"write_host_memory memory={TARGET} buffer=0 length=100 rows=5000\nhalt"
    for listing, after_ns in ((trial.copies(100), 0), (stores, 1500)):
        await computer.device.set_master(bool(after_ns))
        await trial.start(listing)
        await Timer(1 + after_ns, "ns")
        await computer.device.set_master(False)
        await Timer(1500, "ns")
        assert STATUS.from_bits(await computer.read("status")).done
        await computer.device.set_master()
        assert await computer.wait() is Fault.BUS_ERROR
    await trial.copies_exactly(600)


@cocotb.test(timeout_time=200, timeout_unit="us")
async def stops_in_the_middle_of_a_write(dut: HierarchyObject) -> None:
    trial = await boot(dut)
    for _ in range(4):
        model = await trial.start(
            f"write_host_memory memory={TARGET + 3} buffer=0 length=900 rows=5000\nhalt"
        )
        await Timer(trial.random.randint(900, 1200), "ns")
        await trial.computer.write(control=STOP)
        assert await trial.computer.wait() is Fault.STOPPED
        for start, stop in ((0, TARGET + 3), (TARGET + 903, MEMORY_BYTES)):
            assert trial.computer.at_interrupt[start:stop] == model.read(start, stop - start)
    assert any(not each.first_be for each in trial.host.written)
    await trial.copies_exactly(600)


@cocotb.test(timeout_time=100, timeout_unit="us")
async def asks_for_one_message_and_again_if_that_fails(dut: HierarchyObject) -> None:
    """The model of the block never fails to send one, so this test takes those pins from it."""
    trial = await boot(dut)
    computer, card = trial.computer, trial.computer.card
    card.cfg_interrupt_msi_int = card.cfg_interrupt_msi_sent = card.cfg_interrupt_msi_fail = None
    pins: dict[str, Any] = {n: dut[f"cfg_interrupt_msi_{n}"] for n in ("int", "sent", "fail")}
    assert card.user_clk is not None
    edge, asked = RisingEdge(card.user_clk), []

    async def watch() -> None:
        while await edge:
            asked.extend([int(pins["int"].value)] if pins["int"].value != 0 else [])

    async def expect(count: int) -> None:
        await Timer(1200, "ns")
        assert asked == [1] * count
        asked.clear()

    async def answer(pin: str) -> None:
        for level in (1, 0):
            await edge
            pins[pin].value = level

    cocotb.start_soon(watch())
    await computer.device.msi_set_enable(False)
    await trial.start("halt")
    await expect(0)
    await computer.device.msi_set_enable(True)
    await expect(1)
    await answer("fail")
    await expect(1)
    await computer.write(interrupt=1)
    await trial.start("halt")
    await expect(0)  # The last has had no answer yet.
    await answer("sent")
    await expect(1)
    await answer("sent")
    await expect(0)
