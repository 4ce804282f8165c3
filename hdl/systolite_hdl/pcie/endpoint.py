"""A core with the ports of the hard block that it joins."""

from amaranth import ClockDomain, ClockSignal, Module, Mux, ResetSignal, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..cores import AnyConfig, core_for
from ..errors import SystoliteError
from ..lib.pipeline import new_stream, piped
from ..matrix.multiplier import Multiplier
from .reads import TAGS, Reads
from .registers import Completer
from .streams import BUS_BYTES, HEAD, PIECE_WORDS, Axis, RequestSender, axis
from .writes import Writes

PATIENCE = 1 << 24
"""Cycles, or 67 ms at 250 MHz. A host's own limit, which the block applies, is 50 ms by default."""


def check_bus(config: AnyConfig) -> None:
    bus = config.bus
    if bus.bus_bytes not in BUS_BYTES:
        nearest = min(max(bus.bus_bytes, BUS_BYTES[0]), BUS_BYTES[-1])
        raise SystoliteError(
            f"the core's bus has {bus.bus_bytes} bytes, and PCIe's streams have 8, 16 or 32. Add "
            f"bus_bytes={nearest} to the configuration, here and when you compile."
        )
    if bus.weight_port:
        raise SystoliteError("PCIe is one way to memory, so its core cannot have weight_port.")


class PcieEndpoint(wiring.Component):
    """A core as the TPU was: registers in a BAR, the host's memory by bus mastering, and an MSI.

    ::

        cq, cc ◄─► completer ◄─► s_axi ┌──────┐ m_axi ◄─┬─► reads ◄── rc
        cfg_interrupt_msi ◄─────── irq │ core │         │     └─────┬─► rq
                                       └──────┘         └─► writes ─┘

    Each port joins the one of the same name on AMD's UltraScale+ block for PCI Express.
    Everything is clocked by ``user_clk``, and ``user_reset`` is synchronous and active high.
    """

    user_clk: Signal
    user_reset: Signal
    m_axis_cq: Axis
    s_axis_cc: Axis
    s_axis_rq: Axis
    m_axis_rc: Axis
    pcie_cq_np_req: Signal
    pcie_rq_seq_num0: Signal
    pcie_rq_seq_num_vld0: Signal
    cfg_max_payload: Signal
    cfg_max_read_req: Signal
    cfg_function_status: Signal
    cfg_interrupt_msi_enable: Signal
    cfg_interrupt_msi_int: Signal
    cfg_interrupt_msi_sent: Signal
    cfg_interrupt_msi_fail: Signal

    def __init__(
        self,
        config: AnyConfig,
        *,
        multiplier: type[Multiplier] = Multiplier,
        patience: int = PATIENCE,
    ) -> None:
        check_bus(config)
        self._config, self._multiplier, self._patience = config, multiplier, patience
        width = config.bus.bus_bytes
        super().__init__(
            {
                "user_clk": In(1),
                "user_reset": In(1),
                "m_axis_cq": In(axis("cq", width)),
                "s_axis_cc": Out(axis("cc", width)),
                "s_axis_rq": Out(axis("rq", width)),
                "m_axis_rc": In(axis("rc", width)),
                "pcie_cq_np_req": Out(2),
                "pcie_rq_seq_num0": In(6),
                "pcie_rq_seq_num_vld0": In(1),
                "cfg_max_payload": In(2),
                "cfg_max_read_req": In(3),
                "cfg_function_status": In(16),
                "cfg_interrupt_msi_enable": In(4),
                "cfg_interrupt_msi_int": Out(32),
                "cfg_interrupt_msi_sent": In(1),
                "cfg_interrupt_msi_fail": In(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.domains.sync = ClockDomain(local=True)
        bus = self._config.bus
        # Enough open bursts to fill every tag's slot, and so to hide a round trip to the host.
        far_reads = max(
            TAGS * PIECE_WORDS // max(bus.burst_beats, PIECE_WORDS), bus.bursts_in_flight
        )
        m.submodules.core = core = core_for(
            self._config, multiplier=self._multiplier, far_reads=far_reads
        )
        m.submodules.completer = completer = Completer(bus.bus_bytes)
        m.submodules.reads = reads = Reads(bus, patience=self._patience)
        m.submodules.writes = writes = Writes(bus)
        m.submodules.sender = sender = RequestSender(bus.bus_bytes)
        wiring.connect(m, wiring.flipped(self.m_axis_cq), completer.cq)
        wiring.connect(m, wiring.flipped(self.s_axis_cc), completer.cc)
        wiring.connect(m, wiring.flipped(self.s_axis_rq), sender.rq)
        wiring.connect(m, wiring.flipped(self.m_axis_rc), reads.rc)
        wiring.connect(m, completer.axi, core.s_axi)
        wiring.connect(m, writes.words, sender.words)
        for half in (reads, writes):
            for name, member in half.axi.signature.members.items():
                ours, cores = getattr(half.axi, name), getattr(core.m_axi, name)
                m.d.comb += cores.eq(ours) if member.flow == Out else ours.eq(cores)

        heads = new_stream(HEAD, name="chosen")
        wiring.connect(m, piped(m, heads, name="head"), sender.heads)
        is_master = self.cfg_function_status[2]
        m.d.comb += [
            ClockSignal().eq(self.user_clk),
            ResetSignal().eq(self.user_reset),
            heads.valid.eq(writes.heads.valid | reads.heads.valid),
            heads.payload.eq(Mux(writes.heads.valid, writes.heads.payload, reads.heads.payload)),
            writes.heads.ready.eq(heads.ready),
            reads.heads.ready.eq(heads.ready & ~writes.heads.valid),
            self.pcie_cq_np_req.eq(1),
            writes.sent.eq(self.pcie_rq_seq_num_vld0 & self.pcie_rq_seq_num0[0]),
            writes.size_code.eq(self.cfg_max_payload),
            reads.size_code.eq(self.cfg_max_read_req),
            writes.enabled.eq(is_master),
            reads.enabled.eq(is_master),
        ]
        self._interrupt(m, core.irq, may=self.cfg_interrupt_msi_enable[0] & is_master)
        return m

    def _interrupt(self, m: Module, irq: Value, *, may: Value) -> None:
        """One message for each time that ``irq`` rises. One that fails is asked for again."""
        told = Signal()
        waiting = Signal()
        asks = irq & may & ~told & ~waiting
        answered = self.cfg_interrupt_msi_sent | self.cfg_interrupt_msi_fail
        m.d.sync += [
            self.cfg_interrupt_msi_int.eq(asks),
            waiting.eq(asks | waiting & ~answered),
            told.eq(asks | told & irq & ~self.cfg_interrupt_msi_fail),
        ]
