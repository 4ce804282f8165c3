"""A computer with the core on a card: cocotbext-pcie's root complex and UltraScale+ block."""

import logging
import random
from collections.abc import Callable
from typing import Any

import cocotb
from cocotb.handle import HierarchyObject
from cocotb.triggers import FallingEdge, RisingEdge, Timer
from cocotbext.axi import AxiStreamBus, MemoryRegion
from cocotbext.pcie.core import RootComplex
from cocotbext.pcie.core.tlp import Tlp
from cocotbext.pcie.xilinx.us import UltraScalePlusPcieDevice

from systolite_hdl.spec.registers import OFFSETS, START, STATUS, Fault

STREAMS = {"rq": "s_axis_rq", "rc": "m_axis_rc", "cq": "m_axis_cq", "cc": "s_axis_cc"}
SIDEBANDS = (
    *("user_clk", "user_reset", "pcie_cq_np_req", "pcie_rq_seq_num0", "pcie_rq_seq_num_vld0"),
    *("cfg_max_payload", "cfg_max_read_req", "cfg_function_status", "cfg_interrupt_msi_enable"),
    *("cfg_interrupt_msi_int", "cfg_interrupt_msi_sent", "cfg_interrupt_msi_fail"),
)


class Host(RootComplex):
    """Checks each request against the limits that it set, and answers reads as a test says.

    ``delay_ns`` is asked before each read is served, and ``gap_ns`` between its parts. A read for
    which ``withholds`` is true is kept in ``withheld``.
    """

    def __init__(self) -> None:
        super().__init__()
        self.delay_ns: Callable[[], float] = lambda: 0
        self.gap_ns: Callable[[], float] = lambda: 0
        self.withholds: Callable[[Tlp], bool] = lambda _: False
        self.withheld: list[Tlp] = []
        self.asked: list[Tlp] = []
        self.answered: list[Tlp] = []
        self.written: list[Tlp] = []

    async def handle_mem_read_tlp(self, tlp: Tlp) -> None:
        assert 4 * tlp.length <= 128 << self.max_read_request_size, f"too long: {tlp}"
        self.asked.append(tlp)
        if self.withholds(tlp):
            self.withheld.append(tlp)
        else:
            cocotb.start_soon(self.serve(tlp))

    async def serve(self, tlp: Tlp) -> None:
        await Timer(1 + round(self.delay_ns()), "ns")
        await super().handle_mem_read_tlp(tlp)

    async def send(self, tlp: Tlp) -> None:
        if tlp.is_completion():
            if gap := round(self.gap_ns()):
                await Timer(gap, "ns")
            self.answered.append(tlp)
        await super().send(tlp)

    async def handle_mem_write_tlp(self, tlp: Tlp) -> None:
        assert 4 * tlp.length <= 128 << self.max_payload_size, f"too long: {tlp}"
        assert tlp.address // 4096 == (tlp.address + 4 * tlp.length - 1) // 4096, f"crosses: {tlp}"
        assert (tlp.first_be and tlp.last_be) if tlp.length > 1 else not tlp.last_be, f"{tlp}"
        self.written.append(tlp)
        await super().handle_mem_write_tlp(tlp)


class Computer:
    """The link is Gen3, with as many lanes as fill the streams at 250 MHz."""

    def __init__(self, dut: HierarchyObject, memory_bytes: int, *, base: int) -> None:
        logging.getLogger("cocotb.pcie").setLevel(logging.ERROR)
        logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.WARNING)
        self.base, self.host = base, Host()
        ports: dict[str, Any] = {name: dut[name] for name in SIDEBANDS}
        ports |= {f"{key}_bus": AxiStreamBus.from_prefix(dut, at) for key, at in STREAMS.items()}
        self._reset = ports["user_reset"]
        self.card = UltraScalePlusPcieDevice(
            pcie_generation=3,
            pcie_link_width=len(ports["rq_bus"].tdata) // 32,
            user_clk_frequency=250e6,
            max_payload_size=1024,
            pf0_msi_enable=True,
            **ports,
        )
        self.card.functions[0].configure_bar(0, 4096)
        self.host.make_port().connect(self.card)
        self.memory = MemoryRegion(memory_bytes + -(base + memory_bytes) % 32)
        self.host.mem_address_space.register_region(self.memory, base)
        self._size = memory_bytes

    async def boot(self) -> None:
        """Enumerates the card, and does what a driver does when it finds one."""
        await RisingEdge(self._reset)
        await FallingEdge(self._reset)
        self.host.max_payload_size = 1
        await self.host.enumerate()
        found = self.host.find_device(self.card.functions[0].pcie_id)
        assert found, "the card was not enumerated"
        self.device = found
        await self.device.enable_device()
        await self.device.set_master()
        await self.device.alloc_irq_vectors(1, 1)
        self.bar, self._interrupt = self.device.bar_window[0], self.device.msi_vectors[0].event
        await self.write(base=self.base % 2**32, base_high=self.base >> 32)
        await self.write(size=self._size, interrupt_enable=1)

    async def set_limits(self, *, payload: int, read_request: int) -> None:
        """Each is 128 bytes, doubled so many times."""
        self.host.max_payload_size, self.host.max_read_request_size = payload, read_request
        await self.device.set_mps(payload)
        await self.device.set_readrq(read_request)

    def stall(self, rng: random.Random) -> None:
        """Makes each stream pause at random."""
        card = self.card
        for end in (card.rq_sink, card.rc_source, card.cq_source, card.cc_sink):
            assert end
            end.set_pause_generator(iter(lambda: rng.random() < 0.3, None))

    async def write(self, **registers: int) -> None:
        for name, value in registers.items():
            await self.bar.write_dword(OFFSETS[name], value)

    async def read(self, name: str) -> int:
        return await self.bar.read_dword(OFFSETS[name])

    async def start(self, start: int, end: int) -> None:
        self._interrupt.clear()
        await self.write(program_start=start, program_end=end, control=START)

    async def wait(self) -> Fault:
        """Sleeps until the run's last interrupt. ``at_interrupt`` is memory as it was then."""
        while True:
            await self._interrupt.wait()
            self._interrupt.clear()
            self.at_interrupt = bytes(self.memory.mem)
            await self.write(interrupt=1)
            if (status := STATUS.from_bits(await self.read("status"))).done:
                return status.fault
