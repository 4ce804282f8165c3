"""The load and store slots: from a register and constants to accesses of the vector memory."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ..bus.bursts import lane_mask
from ..lib.pipeline import delay, named
from ..spec.training.config import TrainingConfig
from .slots import IssuePort, Slot, issue_port
from .vector_memory import READ_CYCLES, access


class LoadStoreUnit(wiring.Component):
    """Makes one access for each ``vload`` and ``vstore``, or one for each sublane if it is slow.

    ``load_base``, ``store_base`` and ``stored`` come in the cycle after the bundle issues. The
    sequencer issues no other load or store while a slow one lasts.
    """

    SLOTS = ("load", "store")

    i: IssuePort
    load_base: Signal
    store_base: Signal
    stored: Signal
    loaded: Signal
    read: data.View
    read_data: Signal
    write: data.View
    write_data: Signal

    def __init__(self, config: TrainingConfig) -> None:
        self._config = config
        bits = 32 * config.words
        super().__init__(
            {
                "i": In(issue_port(config, *self.SLOTS)),
                "load_base": In(32),
                "store_base": In(32),
                "stored": In(bits),
                "loaded": Out(bits),
                "read": Out(access(config)),
                "read_data": In(bits),
                "write": Out(access(config)),
                "write_data": Out(bits),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        load, store = (
            Slot(s, getattr(self.i, s), config).issued(m, self.i.issues) for s in self.SLOTS
        )
        splats = load.numbers("vload").splat
        more = self._walk(m, load, self.load_base, self.read, only_first_lane=splats)
        self._walk(m, store, self.store_base, self.write, only_first_lane=0)
        splatting = Signal(reset_less=True)
        held = Signal.like(self.stored, reset_less=True)
        with m.If(load.code.any()):
            m.d.sync += splatting.eq(splats)
        with m.If(store.code.any()):
            m.d.sync += held.eq(self.stored)

        # A slow load's sublanes come one by one, each with zeros around it.
        earlier = Signal.like(self.loaded)
        whole = named(m, self.read_data | earlier, "whole")
        m.d.sync += earlier.eq(Mux(delay(m, more, READ_CYCLES, name="more", reset=True), whole, 0))
        firsts = (whole.word_select(n * config.lanes, 32) for n in range(config.sublanes))
        spread = Cat(word.replicate(config.lanes) for word in firsts)
        m.d.comb += [
            self.loaded.eq(Mux(delay(m, splatting, READ_CYCLES, name="splatting"), spread, whole)),
            self.write_data.eq(held),
            self.i.ready.eq(1),
        ]
        return m

    def _walk(
        self, m: Module, slot: Slot, base: Signal, port: data.View, *, only_first_lane: Value | int
    ) -> Value:
        """Drives ``port``, and gives whether another access of the same operation is to follow."""
        config, place = self._config, slot.numbers(slot.forms[0].name)
        address, stride, lanes, wanted = (
            Signal(shape, name=f"{slot.name}_{name}", reset_less=True)
            for name, shape in (
                ("address", 32),
                ("stride", place.stride.shape()),
                ("lanes", config.lanes),
                ("wanted", config.sublanes),
            )
        )
        turn = Signal(config.sublanes, name=f"{slot.name}_turn")  # The sublanes of this access.
        slow = Signal(name=f"{slot.name}_slow")
        with m.If(slot.code.any()):
            m.d.sync += [
                address.eq(base + place.offset),
                stride.eq(place.stride),
                lanes.eq(lane_mask(0, place.lanes, config.lanes) & Mux(only_first_lane, 1, -1)),
                wanted.eq(lane_mask(0, place.sublanes, config.sublanes)),
                slow.eq(slot.is_slow()),
                turn.eq(Mux(slot.is_slow(), 1, -1)),
            ]
        with m.Else():
            m.d.sync += [address.eq(address + stride), turn.eq(Mux(slow, turn << 1, 0))]
        m.d.comb += [
            port.valid.eq(turn.any()),
            port.address.eq(address),
            port.stride.eq(Mux(slow, 0, stride >> exact_log2(config.lanes))),
            port.used.eq(Cat(Mux(turn[n] & wanted[n], lanes, 0) for n in range(config.sublanes))),
        ]
        return slow & turn[:-1].any()
