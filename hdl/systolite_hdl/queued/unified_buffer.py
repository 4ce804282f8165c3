"""The unified buffer, which holds activations."""

from collections.abc import Sequence

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..bus.buffer_port import BufferReadPort, buffer_read_port, buffer_write_port, read_latency
from ..bus.bursts import lane_mask
from ..lib.pipeline import choose, delay, fires
from ..lib.sram import Sram, SramPort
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

    A banked buffer has four memories, which take the words in turn. Any four neighbouring words
    are then reached together, so a read is up to three words wide, with a rotator for each.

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
                "readers": In(buffer_read_port(config.bus, config.read_bytes)).array(readers),
                "writers": In(buffer_write_port(config.bus)).array(writers),
                "out_of_range": Out(readers + writers),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        lanes = self._config.word_bytes
        names = [f"bank{n}" for n in range(4)] if self._config.banked else ["even", "odd"]
        depth = -(-self._config.buffer_bytes // (len(names) * lanes))
        banks = {name: Sram(width=8 * lanes, depth=depth, enables=lanes) for name in names}
        for name, bank in banks.items():
            m.submodules[name] = bank

        read, reading = self._arbitrate(m, "read", [port.request for port in self.readers])
        write, writing = self._arbitrate(m, "write", list(self.writers))
        m.d.sync += self.out_of_range.eq(
            Cat(Mux(self._outside(read), reading, 0), Mux(self._outside(write), writing, 0))
        )
        self._address(m, read, {name: bank.read for name, bank in banks.items()})
        self._address(m, write, {name: bank.write for name, bank in banks.items()})

        enables = self._enables(m, write, writing)
        offset = write.address[: exact_log2(lanes)]
        rotated = self._across(m, rotate(m, write.data, offset, step=8, name="written"), "rotated")
        fetching = self._across(m, reading.any(), "fetching")
        for number, bank in enumerate(banks.values()):
            m.d.comb += [
                bank.write.enable.eq(enables.word_select(number, lanes)),
                bank.write.data.eq(rotated),
                bank.read.enable.eq(fetching),
            ]
        result = self._align(m, read, banks)
        m.d.comb += [port.data.eq(result) for port in self.readers]
        return m

    def _across(self, m: Module, value: Value, name: str) -> Value:
        """A register on the way to or from the memories, unless the clock is low."""
        return delay(m, value, 0 if self._config.compact else 1, name=name)

    def _address(self, m: Module, access: data.View, ports: dict[str, SramPort]) -> None:
        """Each bank reaches the first of its words that is not before the access."""
        word = access.address[exact_log2(self._config.word_bytes) :]
        for later, (name, port) in zip(reversed(range(len(ports))), ports.items(), strict=True):
            row = (word + later if later else word) >> exact_log2(len(ports))
            m.d.comb += port.address.eq(self._across(m, row, f"{name}_address"))

    def _enables(self, m: Module, write: data.View, writing: Signal) -> Value:
        """A bit for each byte of each bank."""
        lanes = self._config.word_bytes
        # The bytes to write, as they lie in an even word, an odd word and the next even word.
        covered = Signal(3 * lanes)
        place = write.address[: exact_log2(lanes) + 1]
        m.d.comb += covered.eq(lane_mask(place + write.start, place + write.stop, 3 * lanes))
        if not self._config.banked:
            enables = covered[: 2 * lanes] | covered[2 * lanes :]
        else:
            in_place = Cat(covered, Const(0, lanes))
            enables = Mux(write.address[len(place)], in_place.rotate_left(2 * lanes), in_place)
        return self._across(m, enables & writing.any().replicate(len(enables)), "enables")

    def _align(self, m: Module, read: data.View, banks: dict[str, Sram]) -> Value:
        """For each word of a read, takes each lane from its bank, and then rotates those."""
        lanes, waited = self._config.word_bytes, read_latency(self._config.bus) - 2
        first_banks = self._first_banks(m, read, waited)
        down = delay(m, read.address[: exact_log2(lanes)], waited, name="down")
        stored = [self._across(m, bank.read.data, f"{name}_word") for name, bank in banks.items()]
        words = []
        for ahead in range(-(-self._config.read_bytes // lanes)):
            in_turn = stored[ahead:] + stored[:ahead]
            merged = Cat(
                choose(bank, [word.word_select(lane, 8) for word in in_turn])
                for lane, bank in enumerate(first_banks)
            )
            words.append(rotate(m, merged, down, step=-8, name="merged"))
        return delay(m, Cat(words)[: 8 * self._config.read_bytes], 1, name="result")

    def _first_banks(self, m: Module, read: data.View, waited: int) -> list[Value]:
        """For each lane of the memories, the bank that has its byte of the read's first word."""
        lanes = self._config.word_bytes
        offset, word = read.address[: exact_log2(lanes)], read.address[exact_log2(lanes) :]
        in_first_word = (Const((1 << lanes) - 1, lanes) << offset)[:lanes]
        bits = [delay(m, Mux(word[0], in_first_word, ~in_first_word), waited, name="from_odd")]
        if self._config.banked:
            carries = ~in_first_word & word[0].replicate(lanes)
            bits.append(delay(m, Mux(word[1], ~carries, carries), waited, name="from_upper"))
        return [Cat(bit[lane] for bit in bits) for lane in range(lanes)]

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
