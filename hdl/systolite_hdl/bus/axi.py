"""AXI4 and AXI4-Lite, as seen from the master, with the specification's signal names."""

from typing import Protocol

from amaranth import Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Member, Out

from ..lib.types import Port
from ..spec.bus import Bus

INCREMENTING = 0b01
SLAVE_ERROR = 0b10
NON_BUFFERABLE = 0b0010
"""Normal memory, not cached. Only then does a write's reply mean that it has landed for all."""


class Axi4Lite(Port, Protocol):
    awaddr: Signal
    awvalid: Signal
    awready: Signal
    wdata: Signal
    wstrb: Signal
    wvalid: Signal
    wready: Signal
    bresp: Signal
    bvalid: Signal
    bready: Signal
    araddr: Signal
    arvalid: Signal
    arready: Signal
    rdata: Signal
    rresp: Signal
    rvalid: Signal
    rready: Signal


class Axi4(Axi4Lite, Protocol):
    """The signals that AXI4 adds, as far as a block here reads them by name."""

    awlen: Signal
    wlast: Signal
    arlen: Signal
    rlast: Signal


def _channels(**channels: dict[str, int]) -> wiring.Signature:
    members: dict[str, Member] = {}
    for channel, widths in channels.items():
        forward, back = (In, Out) if channel in ("b", "r") else (Out, In)
        for name, width in (widths | {"valid": 1}).items():
            members[channel + name] = forward(width)
        members[channel + "ready"] = back(1)
    return wiring.Signature(members)


def axi4(bus: Bus, *, channels: str = "aw w b ar r") -> wiring.Signature:
    request = {"id": 1, "addr": bus.address_bits, "len": 8, "size": 3, "burst": 2}
    request |= {"cache": 4, "prot": 3}
    widths = {
        "aw": request,
        "w": {"data": 8 * bus.bus_bytes, "strb": bus.bus_bytes, "last": 1},
        "b": {"id": 1, "resp": 2},
        "ar": request,
        "r": {"id": 1, "data": 8 * bus.bus_bytes, "resp": 2, "last": 1},
    }
    return _channels(**{name: widths[name] for name in channels.split()})


def axi4_lite(*, address_bits: int) -> wiring.Signature:
    return _channels(
        aw={"addr": address_bits},
        w={"data": 32, "strb": 4},
        b={"resp": 2},
        ar={"addr": address_bits},
        r={"data": 32, "resp": 2},
    )
