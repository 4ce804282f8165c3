"""The unified buffer, which holds activations."""

from collections.abc import Sequence

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..bus.buffer_port import BufferReadPort, buffer_read_port, buffer_write_port, read_latency
from ..bus.bursts import lane_mask
from ..lib.pipeline import delay, fires
from ..lib.sram import Sram
from ..spec.config import Config


def rotate(m: Module, value: Value, lanes: Value, *, step: int, name: str) -> Value:
    """A barrel rotator, which moves every bit up by ``step * lanes``."""
    for bit in range(len(lanes)):
        stage = Signal(len(value), name=f"{name}{bit}")
        m.d.comb += stage.eq(value)
        value = Mux(lanes[bit], stage.rotate_left(step << bit), stage)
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

    readers: Sequence[BufferReadPort]
    writers: Sequence[stream.Interface]
    out_of_range: Signal

    def __init__(self, config: Config, *, readers: int, writers: int) -> None:
        self._config = config
        super().__init__(
            {
                "readers": In(buffer_read_port(config.bus)).array(readers),
                "writers": In(buffer_write_port(config.bus)).array(writers),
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

        def across(value: Value, name: str) -> Value:
            return delay(m, value, 0 if self._config.compact else 1, name=name)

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
            m.d.comb += [
                even_port.address.eq(across(word + 1 >> 1, "even_address")),
                odd_port.address.eq(across(word >> 1, "odd_address")),
            ]

        # The bytes to write, as they lie in an even word, an odd word and the next even word.
        covered = Signal(3 * lanes)
        place = write.address[: lane_bits + 1]
        m.d.comb += covered.eq(lane_mask(place + write.start, place + write.stop, 3 * lanes))
        enables = covered[: 2 * lanes] | covered[2 * lanes :]
        enables = across(enables & writing.any().replicate(2 * lanes), "enables")
        rotated = across(rotate(m, write.data, place[:-1], step=8, name="written"), "rotated")
        fetching = across(reading.any(), "fetching")
        for number, sram in enumerate((even, odd)):
            m.d.comb += [
                sram.write.enable.eq(enables.word_select(number, lanes)),
                sram.write.data.eq(rotated),
                sram.read.enable.eq(fetching),
            ]

        waited = read_latency(self._config.bus) - 2
        in_first_word = (Const((1 << lanes) - 1, lanes) << read.address[:lane_bits])[:lanes]
        in_odd = Mux(read.address[lane_bits], in_first_word, ~in_first_word)
        from_odd = delay(m, in_odd, waited, name="from_odd")
        down = delay(m, read.address[:lane_bits], waited, name="down")
        even_word, odd_word = across(even.read.data, "even_word"), across(odd.read.data, "odd_word")
        merged = Cat(
            Mux(from_odd[lane], odd_word.word_select(lane, 8), even_word.word_select(lane, 8))
            for lane in range(lanes)
        )
        result = delay(m, rotate(m, merged, down, step=-8, name="merged"), 1, name="result")
        m.d.comb += [port.data.eq(result) for port in self.readers]
        return m

    @staticmethod
    def _arbitrate(m: Module, name: str, ports: list[stream.Interface]) -> tuple[data.View, Signal]:
        """Registers the winning request, and a bit that says whose it is."""
        layout: data.StructLayout = ports[0].payload.shape()
        access = Signal(layout, name=name, reset_less=True)
        granted = Signal(len(ports), name=f"{name}_granted")
        m.d.sync += [granted.eq(Cat(fires(port) for port in ports)), access.eq(ports[-1].payload)]
        for number, port in reversed(list(enumerate(ports))):
            m.d.comb += port.ready.eq(~Cat(other.valid for other in ports[:number]).any())
            with m.If(port.valid):
                m.d.sync += access.eq(port.payload)
        return access, granted

    def _outside(self, access: data.View) -> Value:
        below = access.address + access.start < 0
        above = access.address + access.stop > self._config.buffer_bytes
        return (access.start < access.stop) & (below | above)
