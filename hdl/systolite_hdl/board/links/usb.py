"""LUNA's USB device, which a host sees as a serial port. The UART stays beside it."""

from abc import abstractmethod
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, ClassVar

from amaranth import ClockSignal, Module, Mux, ResetSignal, Signal, Value
from amaranth.build import Platform
from amaranth.hdl import IOBufferInstance
from amaranth.lib import stream, wiring
from amaranth.lib.fifo import AsyncFIFO
from amaranth.lib.wiring import In, Out

from systolite_hdl.lib.pipeline import new_stream, registered

from ..clocks import Source, add_domain, ecp5_pll
from ..parts import ByteLine, require_extra
from .protocol import END, USB_PAGE_BYTES
from .uart import Uart

CROSSING_DEPTH = 16
STARTING_BITS = 16
"""So many count a little more than the millisecond that LUNA gives a PHY to start."""


class Usb(Uart):
    """Replies go to whichever of USB and the UART spoke last."""

    MAPPED_ALONE = ("*.usb",)
    page_bytes = USB_PAGE_BYTES
    PACKET_BYTES: ClassVar[int]
    """The most in one of USB's own packets."""

    @abstractmethod
    def _bus(self, pins: Mapping[str, Signal]) -> SimpleNamespace:
        """Its pins, as LUNA names them."""

    def attach(self, m: Module, pins: Mapping[str, Signal], *, clock_hz: int) -> ByteLine:
        require_extra("luna")
        from .luna_serial import serial_device

        uart = super().attach(m, pins, clock_hz=clock_hz)
        device, received, sent = serial_device(self._bus(pins), self.PACKET_BYTES)
        m.submodules.usb = device
        # Until the pull-up is on, the line looks like a reset. LUNA would answer that with a chirp
        # in the very cycle in which it first writes to its PHY.
        age = Signal(STARTING_BITS + 1)
        m.d.usb += age.eq(age + ~age[-1])
        m.d.comb += device.full_speed_only.eq(~age[-1])
        inward = AsyncFIFO(width=8, depth=CROSSING_DEPTH, w_domain="usb", r_domain="sync")
        outward = AsyncFIFO(width=8, depth=CROSSING_DEPTH, w_domain="sync", r_domain="usb")
        m.submodules.inward, m.submodules.outward = inward, outward
        m.d.comb += [
            device.connect.eq(1),
            inward.w_en.eq(received.valid),
            inward.w_data.eq(received.payload),
            received.ready.eq(inward.w_rdy),
            sent.valid.eq(outward.r_rdy),
            sent.payload.eq(outward.r_data),
            sent.last.eq(outward.r_data == END),  # Or a short reply would wait for more.
            outward.r_en.eq(sent.ready),
        ]

        over_usb = Signal()
        with m.If(uart.from_host.valid | inward.r_rdy):
            m.d.sync += over_usb.eq(inward.r_rdy)
        merged = new_stream(8, name="merged")
        to_host: Any = stream.Signature(8).flip().create()
        m.d.comb += [
            merged.valid.eq(inward.r_rdy | uart.from_host.valid),
            merged.payload.eq(Mux(inward.r_rdy, inward.r_data, uart.from_host.payload)),
            inward.r_en.eq(merged.ready),
            outward.w_en.eq(to_host.valid & over_usb),
            outward.w_data.eq(to_host.payload),
            uart.to_host.valid.eq(to_host.valid & ~over_usb),
            uart.to_host.payload.eq(to_host.payload),
            to_host.ready.eq(Mux(over_usb, outward.w_rdy, uart.to_host.ready)),
        ]
        return ByteLine(registered(m, merged, name="from_host"), to_host, over_usb)


def _domain_ports(*domains: str) -> dict[str, Value]:
    clocks = {f"i_{name}_clk": ClockSignal(name) for name in domains}
    return {**clocks, **{f"i_{name}_rst": ResetSignal(name) for name in domains}}


class FullSpeedUsb(Usb):
    """12 Mbit/s, straight on the pins of the ``usb`` resource.

    The domain ``usb`` has 12 MHz, and ``usb_io`` has 48 MHz in phase with that.
    """

    KIND = "Full-speed USB, and UART"
    PACKET_BYTES = 64

    def pins(self) -> dict[str, wiring.Member]:
        pins = {f"usb_{line}_i": In(1) for line in ("dp", "dn")}
        pins |= {f"usb_{line}_{end}": Out(1) for line in ("dp", "dn") for end in ("o", "oe")}
        return super().pins() | pins | {"usb_pullup": Out(1)}

    def _bus(self, pins: Mapping[str, Signal]) -> SimpleNamespace:
        d_p, d_n = (
            SimpleNamespace(**{end: pins[f"usb_{line}_{end}"] for end in ("i", "o", "oe")})
            for line in ("dp", "dn")
        )
        return SimpleNamespace(d_p=d_p, d_n=d_n, pullup=SimpleNamespace(o=pins["usb_pullup"]))

    def wire_up(self, m: Module, platform: Platform, source: Source) -> dict[str, Value]:
        # No one PLL makes 48 MHz from 25 within its limits.
        [between], first = ecp5_pll(m, "usb_first_pll", source, 60)
        clocks, second = ecp5_pll(m, "usb_pll", source._replace(clock=between, mhz=60), 12, 48)
        for name, clock in zip(("usb", "usb_io"), clocks, strict=True):
            add_domain(m, name, clock, reset=~first | ~second)

        usb: Any = platform.request("usb", dir="-")
        ports = super().wire_up(m, platform, source) | _domain_ports("usb", "usb_io")
        for line, pad in (("dp", usb.d_p), ("dn", usb.d_n)):
            i, o, oe = (Signal(name=f"usb_{line}_{end}") for end in ("i", "o", "oe"))
            m.submodules[f"usb_{line}"] = IOBufferInstance(pad.io, i=i, o=o, oe=oe)
            ports |= {f"i_{i.name}": i, f"o_{o.name}": o, f"o_{oe.name}": oe}
        m.submodules.usb_pullup = IOBufferInstance(usb.pullup.io, o=(pullup := Signal()))
        return ports | {"o_usb_pullup": pullup}


class HighSpeedUsb(Usb):
    """480 Mbit/s, through the PHY on the ``ulpi`` resource, which gives ``usb`` its 60 MHz."""

    KIND = "High-speed USB, and UART"
    PACKET_BYTES = 512

    def pins(self) -> dict[str, wiring.Member]:
        data = {"ulpi_data_i": In(8), "ulpi_data_o": Out(8), "ulpi_data_oe": Out(1)}
        return super().pins() | data | {"ulpi_dir": In(1), "ulpi_nxt": In(1), "ulpi_stp": Out(1)}

    def _bus(self, pins: Mapping[str, Signal]) -> SimpleNamespace:
        return SimpleNamespace(
            data=SimpleNamespace(**{end: pins[f"ulpi_data_{end}"] for end in ("i", "o", "oe")}),
            dir=SimpleNamespace(i=pins["ulpi_dir"]),
            nxt=SimpleNamespace(i=pins["ulpi_nxt"]),
            stp=SimpleNamespace(o=pins["ulpi_stp"]),
            rst=SimpleNamespace(o=Signal()),  # With one, LUNA gives the PHY 1 ms to start.
        )

    def wire_up(self, m: Module, platform: Platform, source: Source) -> dict[str, Value]:
        ulpi: Any = platform.request("ulpi", dir="-")
        platform.add_clock_constraint(ulpi.clk.io, 60e6)
        clock, direction, nxt, stp, oe = (Signal(name=f"ulpi_{n}") for n in "clk d n s oe".split())
        given, driven = Signal(8), Signal(8)
        m.submodules += [
            IOBufferInstance(ulpi.clk.io, i=clock),
            IOBufferInstance(ulpi.dir.io, i=direction),
            IOBufferInstance(ulpi.nxt.io, i=nxt),
            IOBufferInstance(ulpi.stp.io, o=stp),
            IOBufferInstance(ulpi.data.io, i=given, o=driven, oe=oe),
            # The PHY may stop its clock in reset, so that must not wait for the clock to end.
            IOBufferInstance(ulpi.rst.io, o=ResetSignal()),
        ]
        add_domain(m, "usb", clock, reset=ResetSignal())
        ports = {"i_ulpi_data_i": given, "o_ulpi_data_o": driven, "o_ulpi_data_oe": oe}
        ports |= {"i_ulpi_dir": direction, "i_ulpi_nxt": nxt, "o_ulpi_stp": stp}
        return super().wire_up(m, platform, source) | _domain_ports("usb") | ports
