"""The two kinds of part that plug into a board's top: a link to the host, and a memory.

A part is a small frozen description, which the board's entry holds. It has two sides::

    the FPGA's pins ◄─ wire_up ─► ports of the top ◄─► the part's gateware ◄─► bridge or core

The top is what is simulated. Buffers, PLLs and other cells of one chip stay outside it, in
``wire_up``. The bridge and the core see a part in the ``sync`` domain. A part with a clock of its
own, such as ``usb``, crosses over inside its gateware; the top then has the ports ``usb_clk`` and
``usb_rst``, which ``wire_up`` drives.
"""

import importlib.util
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

from amaranth import Const, Module, Signal, Value
from amaranth.build import Platform
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ..bus.axi import Axi4, axi4
from ..errors import SystoliteError
from ..lib.types import Port
from ..spec.bus import Bus
from .clocks import Source
from .links.protocol import BAUD, HEADER, PAGE_BYTES

INSTALL = 'From a clone, run: pip install ".[fpga]"'

BYTE_BUS = wiring.Signature(
    {
        "valid": Out(1),
        "write": Out(1),
        "address": Out(HEADER["address"].width),
        "written": Out(8),
        "last": Out(1),
        "done": In(1),
        "read": In(8),
    }
)
"""The master holds its outputs until ``done`` pulses, and ``read`` counts in that cycle.

Unless ``last`` is high, the same is done at the next address next. So a memory may work in words.
"""


class ByteBus(Port, Protocol):
    valid: Signal
    write: Signal
    address: Signal
    written: Signal
    last: Signal
    done: Signal
    read: Signal


def require_extra(package: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise SystoliteError(f"{package} is missing. {INSTALL}")


class Part:
    """One with no pins, such as on-chip memory, overrides nothing here."""

    MAPPED_ALONE: ClassVar[tuple[str, ...]] = ()
    """Its modules with deep logic. ABC lets all that it maps at once grow as deep as any of it."""

    def pins(self) -> dict[str, wiring.Member]:
        """The ports that it adds to the top."""
        return {}

    def wire_up(self, m: Module, platform: Platform, source: Source) -> dict[str, Value]:
        """Joins those to the board. Gives them as an ``Instance`` takes them, such as ``i_rx``."""
        return {}


class ByteLine(NamedTuple):
    """A link, as the bridge sees it."""

    from_host: stream.Interface
    """A link that cannot hold the host back may drop a byte that is not taken at once."""
    to_host: stream.Interface
    over_usb: Value = Const(0)


@dataclass(frozen=True, kw_only=True)
class Link(Part, ABC):
    """Carries bytes between the host's serial port and the bridge, which makes packets of them."""

    baud: int = BAUD
    """The rate at which the host opens its port."""
    KIND: ClassVar[str]
    """For the list of boards."""
    page_bytes: ClassVar[int] = PAGE_BYTES

    @abstractmethod
    def attach(self, m: Module, pins: Mapping[str, Signal], *, clock_hz: int) -> ByteLine:
        """Adds its gateware to the bridge's module."""


class MemoryBlock(wiring.Component):
    """A memory's gateware: an AXI4 slave for the core's bursts, and a port for the bridge.

    It also has one byte among the board's registers. ``commanded`` is high for a cycle as the host
    writes ``command`` there, and the host reads ``status``.
    """

    axi: Axi4
    host: ByteBus
    command: Signal
    commanded: Signal
    status: Signal

    def __init__(self, bus: Bus, **pins: wiring.Member) -> None:
        own = {"command": In(8), "commanded": In(1), "status": Out(8)}
        super().__init__({"axi": In(axi4(bus)), "host": In(BYTE_BUS), **own, **pins})

    def elaborate(self, platform: object) -> Module:
        raise NotImplementedError


@dataclass(frozen=True)
class Memory(Part, ABC):
    """Holds a program, with its weights and tensors."""

    size: int
    """In bytes."""
    dram: ClassVar[str | None] = None
    """The ``dram`` setting of a core that has this memory."""

    @abstractmethod
    def build(self, bus: Bus, *, clock_hz: int) -> MemoryBlock:
        """Its gateware, which has its ``pins`` too."""

    def foreign_verilog(self, clock_hz: int) -> str:
        """The modules that it has instances of, and that are not written in Amaranth."""
        return ""
