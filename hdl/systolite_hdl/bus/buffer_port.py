"""The ports of a core's buffer, on which DMA and the units read and write it."""

from typing import Protocol

from amaranth import Signal, signed
from amaranth.hdl import ShapeLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..lib.types import Port
from ..spec.config import Config


def read_latency(config: Config) -> int:
    """Unless the clock is low, there are registers on both sides of the block RAMs."""
    return 3 if config.compact else 5


def span(config: Config) -> dict[str, ShapeLike]:
    """Lane ``k`` of an access is the byte at ``address + k``, from ``start`` to below ``stop``."""
    lanes = range(config.word_bytes + 1)
    return {"address": signed(config.offset_bits), "start": lanes, "stop": lanes}


class BufferReadPort(Port, Protocol):
    request: stream.Interface
    data: Signal


def buffer_read_port(config: Config) -> wiring.Signature:
    """``data`` comes ``read_latency`` cycles after a request. Lanes outside its span are junk."""
    requests = stream.Signature(data.StructLayout(span(config)))
    return wiring.Signature({"request": Out(requests), "data": In(8 * config.word_bytes)})


def buffer_write_port(config: Config) -> stream.Signature:
    return stream.Signature(data.StructLayout(span(config) | {"data": 8 * config.word_bytes}))
