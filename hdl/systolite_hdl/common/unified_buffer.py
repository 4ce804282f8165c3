"""The unified buffer, which holds activations."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..config import Config
from .bursts import lane_mask
from .pipeline import delay, fires
from .sram import Sram

READ_LATENCY = 4


def span(config: Config) -> dict[str, Any]:
    """Lane ``k`` of an access is the byte at ``address + k``, from ``start`` to below ``stop``."""
    lanes = range(config.word_bytes + 1)
    return {"address": signed(config.offset_bits), "start": lanes, "stop": lanes}


def buffer_read_port(config: Config) -> wiring.Signature:
    """``data`` comes ``READ_LATENCY`` cycles after a request. Lanes outside its span are junk."""
    requests = stream.Signature(data.StructLayout(span(config)))
    return wiring.Signature({"request": Out(requests), "data": In(8 * config.word_bytes)})


def buffer_write_port(config: Config) -> stream.Signature:
    return stream.Signature(data.StructLayout(span(config) | {"data": 8 * config.word_bytes}))


def _rotate_down(m: Module, value: Value, lanes: Value, *, name: str) -> Value:
    """A barrel rotator, which moves lane ``k`` to lane ``k - lanes``."""
    lane_bits = len(value) >> len(lanes)
    for bit in range(len(lanes)):
        stage = Signal(len(value), name=f"{name}{bit}")
        m.d.comb += stage.eq(value)
        value = Mux(lanes[bit], stage.rotate_right(lane_bits << bit), stage)
    return value


class UnifiedBuffer(wiring.Component):
    """A byte-addressed memory that reads one word and writes one a cycle, at any alignment.

    An unaligned word straddles an even and an odd stored word, so those live in two memories
    and are reached together::

        even  │ 0  1  2  3│ 8  9 10 11│      address 6 reads 8 9 from even and 6 7 from
        odd   │ 4  5  6  7│12 13 14 15│      odd, giving 8 9 6 7, which rotates to 6 7 8 9

    Clients with lower numbers go first. A read sees every write accepted in an earlier cycle.
    An access with a byte outside the buffer pulses its client's bit of ``out_of_range``, two
    cycles later; readers have the low bits.
    """

    readers: Any
    writers: Any
    out_of_range: Signal

    def __init__(self, config: Config, *, readers: int, writers: int) -> None:
        self._config = config
        super().__init__(
            {
                "readers": In(buffer_read_port(config)).array(readers),
                "writers": In(buffer_write_port(config)).array(writers),
                "out_of_range": Out(readers + writers),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        lanes = self._config.word_bytes
        lane_bits = exact_log2(lanes)
        depth = self._config.buffer_bytes // (2 * lanes)
        m.submodules.even = even = Sram(width=8 * lanes, depth=depth, enables=lanes)
        m.submodules.odd = odd = Sram(width=8 * lanes, depth=depth, enables=lanes)

        def in_odd(address: Value) -> Value:
            """Which stored lanes of an access lie in the odd memory."""
            in_first_word = (Const((1 << lanes) - 1, lanes) << address[:lane_bits])[:lanes]
            return Mux(address[lane_bits], in_first_word, ~in_first_word)

        read, reading = self._arbitrate(m, "read", [port.request for port in self.readers])
        write, writing = self._arbitrate(m, "write", list(self.writers))
        m.d.sync += self.out_of_range.eq(
            Cat(Mux(self._outside(read), reading, 0), Mux(self._outside(write), writing, 0))
        )
        for access, even_port, odd_port in (
            (read, even.read, odd.read),
            (write, even.write, odd.write),
        ):
            word = access.address[lane_bits:]
            m.d.comb += [even_port.address.eq(word + 1 >> 1), odd_port.address.eq(word >> 1)]

        up = Signal(lane_bits)
        enables = Signal(lanes)
        rotated = Signal(8 * lanes)
        to_odd = Signal(lanes)
        mask = Mux(writing.any(), lane_mask(write.start, write.stop, lanes), 0)
        m.d.comb += [
            up.eq(-write.address),
            enables.eq(_rotate_down(m, mask, up, name="mask")),
            rotated.eq(_rotate_down(m, write.data, up, name="written")),
            to_odd.eq(in_odd(write.address)),
            even.write.enable.eq(enables & ~to_odd),
            odd.write.enable.eq(enables & to_odd),
            even.write.data.eq(rotated),
            odd.write.data.eq(rotated),
            even.read.enable.eq(reading.any()),
            odd.read.enable.eq(reading.any()),
        ]

        # Block RAM is slow to answer, so its word is registered first, unless the clock is low.
        early = 0 if self._config.compact else 1
        from_odd = delay(m, in_odd(read.address), 1 + early, name="from_odd")
        down = delay(m, read.address[:lane_bits], 1 + early, name="down")
        even_word = delay(m, even.read.data, early, name="even_word")
        odd_word = delay(m, odd.read.data, early, name="odd_word")
        merged = Cat(
            Mux(from_odd[lane], odd_word.word_select(lane, 8), even_word.word_select(lane, 8))
            for lane in range(lanes)
        )
        result = delay(m, _rotate_down(m, merged, down, name="merged"), 2 - early, name="result")
        m.d.comb += [port.data.eq(result) for port in self.readers]
        return m

    @staticmethod
    def _arbitrate(m: Module, name: str, ports: list[Any]) -> tuple[Any, Signal]:
        """Registers the winning request, and a bit that says whose it is."""
        access = Signal(ports[0].payload.shape(), name=name, reset_less=True)
        granted = Signal(len(ports), name=f"{name}_granted")
        m.d.sync += [granted.eq(Cat(fires(port) for port in ports)), access.eq(ports[-1].payload)]
        for number, port in reversed(list(enumerate(ports))):
            m.d.comb += port.ready.eq(~Cat(other.valid for other in ports[:number]).any())
            with m.If(port.valid):
                m.d.sync += access.eq(port.payload)
        return access, granted

    def _outside(self, access: Any) -> Value:
        below = access.address + access.start < 0
        above = access.address + access.stop > self._config.buffer_bytes
        return (access.start < access.stop) & (below | above)
