"""Words and bundles for the training core's blocks, and the rules by which bundles issue."""

from collections.abc import Iterable, Sequence

import numpy as np
from cocotb.triggers import Timer

from systolite_hdl.spec.training import timing
from systolite_hdl.spec.training.config import TrainingConfig
from systolite_hdl.spec.training.encoding import (
    BUNDLE_BYTES,
    MARKER,
    SOURCES,
    bundle_layout,
    numbers_layout,
    slot_layout,
)
from systolite_hdl.spec.training.isa import NUMBERS, REGISTERS, SLOTS, Op, Register
from systolite_sim.training.arithmetic import ONES, SIGN, Words

from . import reference
from .bench import Agent, Bench
from .peers import skew_memory
from .scoreboard import Codec
from .stimulus import Random
from .streams import Sink, Source

Slots = dict[str, Op]
"""A bundle's operations, by slot."""
IDLING = (("never", "never"), ("random", "never"))
"""The stalls of a block that has no back-pressure."""
CORNERS = (0, 1, 31, 32, 0x7FFFFF, 0x800000, 0x3F800000, 0x7F7FFFFF, 0x7F800000, 0x7F800001)
SPECIALS = np.array([x | sign for x in (*CORNERS, SIGN - 1) for sign in (0, SIGN)], np.uint32)
PORTS = {"scalar0": 0, "scalar1": 1, "alu0": 2, "alu1": 3, "load": 4, "pop": 5, "misc": 5}
"""Each slot's write port."""


def small_core(lanes: int, sublanes: int, **settings: int) -> dict[str, TrainingConfig]:
    small = {"vector_memory_bytes": 8192, "scalar_memory_words": 16, "instruction_bundles": 16}
    return {"config": TrainingConfig(lanes=lanes, sublanes=sublanes, **small | settings)}


def core(bench: Bench) -> TrainingConfig:
    return bench.argument("config", TrainingConfig)


def words(random: Random, *shape: int, odd: float = 0.6) -> Words:
    """Floats near 1, but for a share that are special values, short shifts or any bits at all."""
    generator = random.generator
    kinds = [
        generator.standard_normal(shape, np.float32).view(np.uint32),
        generator.choice(SPECIALS, shape),
        generator.integers(0, 40, shape, np.uint32),
        generator.integers(0, 1 << 32, shape, np.uint32),
    ]
    return np.choose(generator.choice(4, shape, p=[1 - odd, odd / 2, odd / 4, odd / 4]), kinds)


def bits(register: Words) -> int:
    return int.from_bytes(register.tobytes(), "little")


def places(access: dict[str, int], config: TrainingConfig) -> dict[int, int]:
    """The address of each word that an access of the vector memory uses."""
    lanes = config.lanes
    return {
        n: access["address"] + n // lanes * access["stride"] * lanes + n % lanes & ONES
        for n in range(config.words)
        if access["used"] >> n & 1
    }


def random_op(bench: Bench, slot: str, *names: str, registers: int = REGISTERS, **fixed: int) -> Op:
    """Any of a slot's operations, or of those named. Its numbers are often at their ends."""
    random, config = bench.random, core(bench)
    form = random.choice([form for form in SLOTS[slot] if form.name in names or not names])

    def register(kind: str) -> Register | None:
        return Register(kind, REGISTERS - random.between(1, registers)) if kind else None

    numbers = {}
    for name in form.numbers:
        values, usual = NUMBERS[name].values(config), NUMBERS[name].default(config)
        numbers[name] = random.choice([values[0], values[-1], usual, random.choice(values)])
    kind = form.b and random.choice(form.b)
    d, a = register(form.d), register(form.a)
    b = int(words(random, 1)[0]) if kind == "i" else register(kind)
    return Op(form.name, d, a, b, numbers | fixed)


def is_legal(ops: Slots) -> bool:
    written = [op.d for op in ops.values() if op.d]
    sent = [op for slot, op in ops.items() if slot in ("push", "misc") and op.a and op.a[0] == "v"]
    return len(set(written)) == len(written) and len(sent) < 2


def slot_bits(bench: Bench, slot: str, op: Op | None) -> int:
    """With junk in every bit that the operation does not use."""
    config = core(bench)
    layout, fields = slot_layout(slot, config), {"code": 0}
    masks = {str(name): (1 << field.width) - 1 for name, field in layout}
    if op:
        form = next(form for form in SLOTS[slot] if form.name == op.name)
        numbers = Codec(numbers_layout(form, config))
        fields = {"code": SLOTS[slot].index(form) + 1, "numbers": numbers.pack(op.numbers)}
        masks["numbers"] = (1 << numbers.width) - 1
        for name, operand in (("d", op.d), ("a", op.a), ("b", op.b)):
            if isinstance(operand, Register):
                fields[name], masks[name] = operand.number, REGISTERS - 1
            elif operand is not None:
                fields[name] = operand
        if op.b is not None:
            fields["source"] = SOURCES.index(op.b.file if isinstance(op.b, Register) else "i")
    result = bench.random.bits(layout.size)
    for name in fields.keys() & layout.members.keys():
        offset = layout[name].offset
        result = result & ~(masks[name] << offset) | fields[name] << offset
    return result


def bundle_bits(bench: Bench, ops: Slots) -> int:
    layout = bundle_layout(core(bench))
    return MARKER + sum(slot_bits(bench, s, ops.get(s)) << layout[s].offset for s in SLOTS)


def code(bundles: Iterable[int]) -> bytes:
    return b"".join(bundle.to_bytes(BUNDLE_BYTES, "little") for bundle in bundles)


def touched(ops: Slots) -> set[Register]:
    return {x for op in ops.values() for x in (op.d, op.a, op.b) if isinstance(x, Register)}


def units(ops: Slots, config: TrainingConfig) -> set[str]:
    """Those that must have ended their occupancy."""
    needed = {use[0] for op in ops.values() if (use := timing.occupancy(op, config))}
    return needed | {"memory" for op in ops.values() if op.name in ("dma_in", "dma_out", "halt")}


class Rules:
    """The rules of `timing`. ``free`` has the cycle from which each register or unit is."""

    def __init__(self, config: TrainingConfig) -> None:
        self._config = config
        self.free: dict[Register | str, int] = {}
        self._planned: dict[tuple[int, int], int] = {}

    def allow(self, ops: Slots, cycle: int) -> bool:
        needed = touched(ops) | units(ops, self._config)
        clashes = self._writes(ops, cycle).keys() & self._planned.keys()
        return not clashes and all(self.free.get(each, 0) <= cycle for each in needed)

    def issue(self, ops: Slots, cycle: int) -> None:
        self._planned |= self._writes(ops, cycle)
        for op in ops.values():
            if op.d:
                self.free[op.d] = cycle + timing.latency(op, self._config)
            if use := timing.occupancy(op, self._config):
                self.free[use[0]] = max(self.free.get(use[0], 0), cycle + use[1])

    def write(self, port: int, cycle: int) -> dict[str, int]:
        register = self._planned.get((port, cycle))
        return {"enable": 0} if register is None else {"enable": 1, "register": register}

    def _writes(self, ops: Slots, cycle: int) -> dict[tuple[int, int], int]:
        return {
            (PORTS[slot], cycle + timing.latency(op, self._config) - 1): op.d.number
            for slot, op in ops.items()
            if op.d
        }


class Issuer(Agent):
    """A unit's sequencer. It drives these write ``ports``, and scrambles the ``junk`` inputs."""

    def __init__(self, bench: Bench, *, junk: Sequence[str], ports: Sequence[int] = ()) -> None:
        super().__init__(bench)
        self.rules, self._junk, self._ports = Rules(core(bench)), junk, ports
        self._pauses = bench.random.pauses(bench.idle)

    def drive(self) -> None:
        bench = self.bench
        for port in self._junk:
            bench.scramble(port)
        for n, port in enumerate(self._ports):
            bench.set(**{f"writes_{n}": self.rules.write(port, bench.cycle)})

    def offer(self, ops: Slots) -> None:
        bench = self.bench
        slots = [slot for slot in SLOTS if f"i_{slot}" in bench.codecs]
        bench.set(**{f"i_{slot}": slot_bits(bench, slot, ops.get(slot)) for slot in slots})

    async def issue(self, **ops: Op) -> int:
        """Returns the cycle in which the bundle issued, once that has passed."""
        bench, issues = self.bench, False
        self.offer(ops)
        while not issues:
            await Timer(1, "ns")  # Whether the unit is ready depends on what it is offered.
            allowed = self.rules.allow(ops, bench.cycle + 1) and bench.get("i_ready")
            bench.set(i_issues=(issues := allowed and not next(self._pauses)))
            await bench.tick()
        bench.set(i_issues=0)
        self.rules.issue(ops, bench.cycle)
        return bench.cycle


class ProgramMemory(Sink[reference.Fields]):
    """Holds a program behind the block's ``memory`` port, near a 4 KiB boundary."""

    def __init__(self, bench: Bench, bundles: Sequence[int]) -> None:
        super().__init__(bench, "memory_request")
        offset = 4096 - BUNDLE_BYTES * bench.random.between(1, 8)
        self._start = offset + skew_memory(bench, core(bench).bus)
        self._contents = np.frombuffer(bytes(self._start) + code(bundles), np.uint8)
        self.beats = Source[reference.Item](bench, "memory_response")
        bench.set(start=offset, end=offset + BUNDLE_BYTES * len(bundles))

    def take(self) -> reference.Fields:
        burst, bus = self.bench.fields(self.payload), core(self.bench).bus
        run = reference.extent(burst, bus)
        if not self._start <= run.start < run.stop <= len(self._contents):
            self.bench.fail(f"{self.payload} is {burst}, expected a burst inside the program")
        self.beats.items += reference.read_beats(burst, self._contents, bus)
        return burst
