"""Models of a block's neighbours: the unified buffer and the memory port."""

from collections.abc import Iterable

import numpy as np

from systolite_hdl.bus.buffer_port import read_latency
from systolite_hdl.spec.bus import Bus

from . import reference
from .bench import Bench
from .reference import Bytes, Fields, Item
from .streams import Pulse, Sink, Source


class BufferReads(Sink[Fields]):
    """Answers on a block's ``buffer`` read port, with junk wherever the real one may give junk."""

    def __init__(self, bench: Bench, name: str = "buffer") -> None:
        super().__init__(bench, f"{name}_request")
        self._data = f"{name}_data"
        self.contents = bench.random.octets(bench.config.buffer_bytes)
        self.pause(bench.idle)

    def drive(self) -> None:
        super().drive()
        self.bench.scramble(self._data)

    def take(self) -> Fields:
        bench, span = self.bench, self.bench.fields(self.payload)
        word = bench.random.octets(bench.codecs[self._data].width // 8)
        for lane, address in reference.lanes(span).items():
            if not 0 <= address < len(self.contents):
                bench.fail(f"{self.payload} is {span}, expected a span inside the buffer")
            word[lane] = self.contents[address]
        bench.set_at(bench.cycle + read_latency(bench.config.bus), **{self._data: word.tobytes()})
        return span


class BufferWrites(Sink[Fields]):
    """Checks the bytes on a buffer write port, in order, however they are grouped into words.

    The block's ``done`` must pulse with each instruction's last byte.
    """

    def __init__(self, bench: Bench, name: str) -> None:
        super().__init__(bench, name)
        self.done = Pulse(bench, "done")

    def expect_instruction(self, addresses: Iterable[int], values: Iterable[int]) -> None:
        written = list(zip(addresses, values, strict=True))
        for n, (address, value) in enumerate(written, start=1):
            self.items.append({"address": address, "value": value, "last": n == len(written)})

    def take(self) -> Fields:
        bench = self.bench
        span = bench.codecs[self.payload].fields(bench.sample(self.payload))
        for lane in reference.lanes(span):
            byte = self.next_expected()
            word = {"address": byte["address"] - lane, "data": {lane: byte["value"]}}
            bench.expect(**{self.payload: word})
            if byte["last"]:
                self.done.now()
        return span


def skew_memory(bench: Bench, bus: Bus) -> int:
    """Starts the memory at random within a burst. Gives the address that offset 0 then has."""
    skew = bench.random.choice(range(0, bus.burst_bytes, bus.alignment))
    bench.set(memory_skew=skew)
    return skew


class MemoryReads(Sink[Fields]):
    """Answers on a block's ``memory`` read port. ``beats`` is the stream that carries the data."""

    def __init__(self, bench: Bench, contents: Bytes) -> None:
        super().__init__(bench, "memory_request")
        self._contents = np.pad(contents, (skew_memory(bench, bench.config.bus), 0))
        self.beats = Source[Item](bench, "memory_response")

    def take(self) -> Fields:
        burst = self.bench.fields(self.payload)
        run = reference.extent(burst, self.bench.config.bus)
        if not run or run.stop > len(self._contents):
            self.bench.fail(f"{self.payload} is {burst}, expected a burst inside memory")
        self.beats.items += reference.read_beats(burst, self._contents, self.bench.config.bus)
        return burst


class FetchedMemory(MemoryReads):
    """Memory for a fetcher, which must never refuse a beat, and pulses ``done`` with a last one."""

    def sample(self) -> None:
        bench = self.bench
        arriving = bench.get(self.beats.valid)
        bench.expect(done=arriving and self.beats.items[0]["last"])
        if arriving:
            bench.expect(**{self.beats.ready: 1})
        super().sample()
