"""The ports of a core's buffer, on which DMA and the units read and write it."""

from typing import Protocol

from amaranth import Module, Signal, signed
from amaranth.hdl import ShapeLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..lib.types import Port
from ..spec.bus import Bus

READ_LATENCY, COMPACT_READ_LATENCY = 5, 3
"""Unless the clock is low, there are registers on both sides of the block RAMs."""


def read_latency(bus: Bus) -> int:
    return COMPACT_READ_LATENCY if bus.compact else READ_LATENCY


def span(bus: Bus, lanes: int = 0) -> dict[str, ShapeLike]:
    """Lane ``k`` of an access is the byte at ``address + k``, from ``start`` to below ``stop``.

    An access has a word's lanes, unless ``lanes`` is more.
    """
    edge = range(max(lanes, bus.word_bytes) + 1)
    return {"address": signed(bus.offset_bits), "start": edge, "stop": edge}


class BufferReadPort(Port, Protocol):
    request: stream.Interface
    data: Signal


def buffer_read_port(bus: Bus, lanes: int = 0) -> wiring.Signature:
    """``data`` comes ``read_latency`` cycles after a request. Lanes outside its span are junk."""
    requests = stream.Signature(data.StructLayout(span(bus, lanes)))
    return wiring.Signature({"request": Out(requests), "data": In(8 * max(lanes, bus.word_bytes))})


def connect_reader(m: Module, client: BufferReadPort, buffer: BufferReadPort) -> None:
    """Joins a client to one of the buffer's read ports, which may have more lanes."""
    if len(client.data) == len(buffer.data):
        wiring.connect(m, client, buffer)
        return
    wanted, request = client.request, buffer.request
    m.d.comb += [
        request.valid.eq(wanted.valid),
        *(request.p[name].eq(wanted.p[name]) for name in ("address", "start", "stop")),
        wanted.ready.eq(request.ready),
        client.data.eq(buffer.data),
    ]


def buffer_write_port(bus: Bus) -> stream.Signature:
    return stream.Signature(data.StructLayout(span(bus) | {"data": 8 * bus.word_bytes}))
