"""What a bundle needs before it can issue. This is worked out a cycle ahead, as it is fetched."""

import itertools
from operator import or_

from amaranth import Cat, Module, Mux, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..lib.pipeline import named, pairwise
from ..spec.training import timing
from ..spec.training.config import TrainingConfig
from ..spec.training.encoding import MARKER, SOURCES, bundle_layout
from ..spec.training.isa import FUNCTIONS, NUMBERS, REGISTERS, SLOTS, Form, Op, Register
from .slots import Slot

WRITE_PORTS = {
    "s": (("scalar0",), ("scalar1",)),
    "v": (("alu0",), ("alu1",), ("load",), ("pop", "misc")),
}
"""For each register file, the slots that share each of its write ports."""
WRITERS = [slot for ports in WRITE_PORTS.values() for port in ports for slot in port]


def _latency(form: Form, config: TrainingConfig) -> int:
    return timing.latency(Op(form.name, Register(form.d, 0)), config)


def _writes(form: Form) -> bool:
    return bool(form.d)


def needs_layout(config: TrainingConfig) -> data.StructLayout:
    """Masks of registers, scalar ones first. A slot's field has a bit for each latency."""
    longest = {slot: max(_latency(f, config) for f in SLOTS[slot] if f.d) for slot in WRITERS}
    longest["load"] += config.sublanes - 1
    flags = ("legal", "branches", "halts", "needs_memory", "holds_memory", "needs_rows")
    return data.StructLayout(
        {"touches": 2 * REGISTERS, "writes": 2 * REGISTERS}
        | {slot: cycles + 1 for slot, cycles in longest.items()}
        | dict.fromkeys(flags, 1)
    )


class Decoder(wiring.Component):
    """Plain logic from a bundle to its needs. It is ``legal`` if ``encoding.decode`` takes it."""

    i: data.View
    o: data.View

    def __init__(self, config: TrainingConfig) -> None:
        self._config = config
        super().__init__({"i": In(bundle_layout(config)), "o": Out(needs_layout(config))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, needs = self._config, self.o
        slots = {name: Slot(name, self.i[name], config) for name in SLOTS}
        load, store, misc = slots["load"], slots["store"], slots["misc"]
        writes = [self._mask(m, slots[name], "d") for name in WRITERS]
        written = named(m, Value.cast(pairwise(writes, or_)), "written")
        reads = [self._mask(m, slot, field) for slot in slots.values() for field in "ab"]
        due = {name: self._due(m, slots[name]) for name in WRITERS}

        wrong = [self.i.marker != MARKER, *map(self._is_wrong, slots.values())]
        wrong += [slots["push"].code.any() & misc.where(lambda form: form.a == "v")]
        for ports in WRITE_PORTS.values():
            for x, y in itertools.combinations((slots[name] for port in ports for name in port), 2):
                wrong.append(x.where(_writes) & y.where(_writes) & (x.d == y.d))
        accesses = load.code.any() | store.code.any()
        m.d.comb += [
            needs.touches.eq(written | pairwise(reads, or_)),
            needs.writes.eq(written),
            *(needs[name].eq(value) for name, value in due.items()),
            needs.legal.eq(~Cat(wrong).any()),
            needs.branches.eq(slots["scalar0"].is_a("bz", "bnz")),
            needs.halts.eq(misc.is_a("halt")),
            needs.needs_memory.eq(accesses | misc.is_a("dma_in", "dma_out", "halt")),
            needs.holds_memory.eq(load.is_slow() | store.is_slow()),
            needs.needs_rows.eq(misc.is_a(*FUNCTIONS, "reduce", "permute")),
        ]
        return m

    @staticmethod
    def _mask(m: Module, slot: Slot, field: str) -> Value | int:
        """The register that a field names, if it names one."""
        if field not in slot.bits.shape().members:
            return 0
        one_hot = named(m, 1 << slot.bits[field][:5], f"{slot.name}_{field}")
        files = [
            slot.takes_b_from(file)
            if field == "b"
            else slot.where(lambda f, x=file: getattr(f, field) == x)
            for file in WRITE_PORTS
        ]
        return named(m, Cat(Mux(used, one_hot, 0) for used in files), f"{slot.name}_{field}_mask")

    def _due(self, m: Module, slot: Slot) -> Value:
        config = self._config
        due = Cat(
            slot.where(lambda form, n=n: form.d and _latency(form, config) == n)
            for n in range(len(self.o[slot.name]))
        )
        late = 1 << len(due) - 1
        return named(m, Mux(slot.is_slow(), late, due) if slot.name == "load" else due, "due")

    def _is_wrong(self, slot: Slot) -> Value:
        wrong = [slot.code > len(slot.forms)]
        if "source" in slot.bits.shape().members:
            sourced = Cat(slot.takes_b_from(file) for file in SOURCES).any()
            wrong.append(slot.where(lambda form: form.b) & ~sourced)
        for form in slot.forms:
            for name in form.numbers:
                value, legal = slot.numbers(form.name)[name], NUMBERS[name].values(self._config)
                if len(legal) < 1 << len(value):
                    wrong.append(slot.is_a(form.name) & ((value < legal[0]) | (value > legal[-1])))
        return Cat(wrong).any()
