"""Random programs for the training core that are legal, free of races, and halt.

Each one sets all the state that it uses, and writes all of it back, so two machines agree if
``run`` returns the same bytes from both. Between blocks it also saves the vector registers, or
most wrong results would be overwritten unseen.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from systolite_hdl.spec.encoding import IllegalInstruction
from systolite_hdl.spec.training.config import TrainingConfig
from systolite_hdl.spec.training.encoding import BUNDLE_BYTES, encode, place
from systolite_hdl.spec.training.isa import FLAGS, NUMBERS, REGISTERS, SLOTS, Form, Op, Register
from systolite_hdl.spec.training.timing import push_fifo_registers, result_fifo_registers
from systolite_sim.machine import Machine, Timing

T = TypeVar("T")
BLOCKS, ZONES, MOST_LAPS, MOST_BUNDLES = 6, 4, 3, 8192
CORNERS = (
    *(0, 1, 2, 31, 32, 33, 0xFFFFFFFF, 0x7FFFFFFF, 0x80000000, 0x80000001, 0x007FFFFF, 0x00800000),
    *(0x3F800000, 0xBF800000, 0x3F808000, 0x3F818000, 0x4F000000, 0xCF000000, 0x42B17218),
    *(0x7F7FFFFF, 0x7F800000, 0xFF800000, 0x7FC00000, 0xFF800001, 0x1F800000, 0xC2CE0000),
)
ZERO, MEMORY, VECTOR, POINTER, OUTER, INNER = (Register("s", n) for n in (0, 27, 28, 29, 30, 31))
"""Random operations write only the scalar registers below ``MEMORY``."""


class Layout(NamedTuple):
    """In words. Both memories start with the zones, and have room to save state behind them."""

    zone: int
    registers: int

    @classmethod
    def of(cls, config: TrainingConfig) -> "Layout":
        return cls(max(8 * config.words, 256), REGISTERS * config.words)

    @property
    def saved(self) -> int:
        return ZONES * self.zone

    @property
    def code(self) -> int:
        """In bytes, behind all that a program writes."""
        words = 2 * self.saved + (BLOCKS + 3) * self.registers + 64
        return -(-4 * words // 4096) * 4096


def memory_bytes(config: TrainingConfig) -> int:
    """What a machine needs for ``run``."""
    return Layout.of(config).code + MOST_BUNDLES * BUNDLE_BYTES


def random_words(random: np.random.Generator, count: int) -> np.ndarray:
    """Mostly moderate floats, among corner values, small integers and any bits at all."""
    kinds = [
        (3 * random.standard_normal(count)).astype(np.float32).view(np.uint32),
        random.choice(CORNERS, count),
        random.integers(-40, 40, count),
        random.integers(1 << 32, size=count),
    ]
    chosen = random.choice(len(kinds), count, p=[0.85, 0.05, 0.05, 0.05])
    return np.choose(chosen, kinds).astype(np.uint32)


def random_data(random: np.random.Generator, config: TrainingConfig) -> bytes:
    """All of the memory in front of the program."""
    return random_words(random, Layout.of(config).code // 4).tobytes()


def run(machine: Machine, code: bytes, data: bytes) -> tuple[bytes, Timing]:
    """Returns what has become of ``data``."""
    machine.write(0, data + code)
    machine.start(len(data), len(data) + len(code))
    timing = machine.wait()
    return machine.read(0, len(data)), timing


def random_program(random: np.random.Generator, config: TrainingConfig) -> bytes:
    writer = _Writer(random, config)
    writer.set_state()
    for _ in range(BLOCKS):
        writer.pick([writer.straight, writer.loop, writer.loop, writer.skip, writer.flood])()
        writer.save_vectors()
    writer.save_the_rest()
    return encode(writer.bundles, config)


def _v(number: int) -> Register:
    return Register("v", number)


class _Open(NamedTuple):
    """A DMA that has not been waited for, and its zones."""

    name: str
    flag: int
    memory: int
    vector: int


class _Writer:
    """Every block starts and ends with no DMA open and nothing in the matrix unit's FIFOs."""

    def __init__(self, random: np.random.Generator, config: TrainingConfig) -> None:
        self.random, self.config, self.layout = random, config, Layout.of(config)
        self.bundles: list[tuple[Op, ...]] = []
        self.tile = config.lanes // config.sublanes
        self.scalar_words = [*range(4), *range(config.scalar_memory_words)[-4:]]
        self.saved_to = self.layout.saved
        self.open: list[_Open] = []
        self.counters: list[Register] = []
        self.in_use = list(range(REGISTERS))
        self.pointer: int | None = None
        self.has_tile = False
        self.weights = self.held = self.finished = self.waiting = 0
        """In registers. ``weights`` is negative while pushes are ``waiting`` for their tile."""

    def pick(self, options: Sequence[T]) -> T:
        return options[int(self.random.integers(len(options)))]

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def emit(self, *ops: Op) -> None:
        self.bundles.append(ops)

    # The start and the end

    def copy(self, name: str, memory: int, vector: int, length: int) -> None:
        self.emit(Op("mov", MEMORY, b=memory), Op("mov", VECTOR, b=vector))
        self.emit(Op(name, a=MEMORY, b=VECTOR, numbers={"length": length}))
        self.emit(Op("wait"))

    def set_state(self) -> None:
        self.copy("dma_in", 0, 0, self.layout.saved)
        for n in range(REGISTERS):
            load = Op("vload", _v(n), b=ZERO, numbers={"offset": n * self.config.words})
            self.emit(load, Op("mov", Register("s", n), b=self.immediate()))
        for n, word in enumerate(self.scalar_words):
            self.emit(Op("sstore", a=Register("s", n + 1), b=word))
        for n in range(self.tile):
            self.emit(Op("transpose_in", a=_v(n % REGISTERS)))

    def save_vectors(self) -> None:
        for n in range(REGISTERS):
            offset = self.layout.saved + n * self.config.words
            self.emit(Op("vstore", a=_v(n), b=ZERO, numbers={"offset": offset}))
        self.save(self.layout.saved, self.layout.registers)

    def save(self, vector: int, length: int) -> None:
        self.copy("dma_out", self.saved_to, vector, length)
        self.saved_to += length

    def save_the_rest(self) -> None:
        for n in range(REGISTERS):
            self.emit(Op("mov", _v(n), b=Register("s", n)))
        self.save_vectors()
        for n, word in enumerate(self.scalar_words):
            self.emit(Op("sload", POINTER, b=word))
            self.emit(Op("mov", _v(n), b=POINTER))
        for n in range(len(self.scalar_words), REGISTERS)[: self.tile]:
            self.emit(Op("transpose_out", _v(n)))
        self.save_vectors()
        self.save(0, self.layout.saved)
        self.bundles[-1] = (Op("halt"),)  # It waits for the last DMA by itself.

    # Blocks

    def straight(self) -> None:
        self.pointer, self.has_tile = None, False
        density = self.pick([0.2, 0.6, 0.9])
        # Few registers make many hazards, and many let bundles issue back to back.
        self.in_use = [int(n) for n in self.random.permutation(REGISTERS)[: self.pick([6, 32])]]
        for _ in range(self.random.integers(10, 40)):
            self.bundle(density)
        self.settle()

    def loop(self) -> None:
        counter = (OUTER, INNER)[len(self.counters)]
        self.emit(Op("mov", counter, b=int(self.random.integers(1, MOST_LAPS + 1))))
        self.counters.append(counter)
        top = len(self.bundles)
        self.straight()
        if counter == OUTER and self.chance(0.4):
            self.pick([self.loop, self.skip])()
        self.counters.pop()
        self.emit(Op("sub", counter, counter, 1), Op("mov", POINTER, b=top))
        self.emit(Op("bnz", a=counter, b=self.pick([top, POINTER])), self.plain("alu0"))

    def skip(self) -> None:
        """A block that a scalar's value may pass over."""
        self.emit(Op("and", POINTER, self.operand("s"), 1))
        at = len(self.bundles)
        self.emit()
        self.straight()
        branch = Op(self.pick(["bz", "bnz"]), a=POINTER, b=len(self.bundles))
        self.bundles[at] = (branch, self.plain("alu1"))

    def flood(self) -> None:
        """Fills the held sums, the FIFOs of the matrix unit, or a DMA queue."""
        weight_room, push_room = push_fifo_registers(self.config)
        if self.chance(0.3):
            name = self.pick(["dma_in", "dma_out"])
            for _ in range(24):
                self.emit(self.transfer(name) or Op("tag"))
        elif self.chance(0.5):
            for _ in range(weight_room):
                self.emit(self.push_weights())
            for n in range(self.config.block_registers):
                self.emit(self.push(swap=n == 0, resume=False, hold=True))
        else:
            for _ in range(self.tile):
                self.emit(self.push_weights())
            for n in range(result_fifo_registers(self.config) + push_room):
                self.emit(self.push(swap=n == 0, resume=False, hold=False))
        self.settle()

    def settle(self) -> None:
        while self.weights < 0 or self.weights % self.tile:
            self.emit(self.push_weights())
        while self.finished or self.held or self.weights:
            ops = [self.pop()] if self.finished else []
            if (self.held or self.weights) and self.finished < self.config.block_registers:
                ops.append(self.push(swap=self.weights > 0, resume=self.held > 0, hold=False))
            self.emit(*ops)
        while self.open:
            self.emit(self.wait())

    # Operations

    def bundle(self, density: float) -> None:
        slots = [slot for slot in SLOTS if self.chance(density)]
        ops: list[Op] = []

        def add(op: Op | None) -> bool:
            try:
                place((*ops, op) if op else ())
            except IllegalInstruction:
                return False
            ops.extend([op] if op else [])
            return bool(op)

        # What changes the writer's state comes first, so that it is sure to fit.
        if "misc" in slots and self.chance(0.4):
            name = self.pick(["dma_in", "dma_out", "wait"])
            add(self.wait() if name == "wait" else self.transfer(name))
        if "pop" in slots and self.finished and not self.waiting:
            add(self.pop())
        if "push" in slots and self.chance(0.7):
            add(self.any_push())
        stores = [z for z in range(ZONES) if all(each.vector != z for each in self.open)]
        stored = self.pick(stores) if stores and "store" in slots else None
        if stored is not None:
            add(self.access("vstore", stored))
        landing = {each.vector for each in self.open if each.name == "dma_in"}
        if "load" in slots and (loads := sorted({*range(ZONES)} - landing - {stored})):
            add(self.access("vload", self.pick(loads)))
        if "scalar1" in slots and self.chance(0.3):
            pointer = int(self.random.integers(-self.layout.zone, self.layout.saved))
            self.pointer = pointer if add(Op("mov", POINTER, b=pointer)) else self.pointer
        for slot in ("misc", "scalar0", "scalar1", "alu0", "alu1"):
            if slot in slots:
                add(self.plain(slot))
        self.emit(*ops)

    def immediate(self) -> int:
        kinds = [self.pick(CORNERS), self.random.integers(32), *random_words(self.random, 2)]
        return int(self.pick(kinds))

    def operand(self, file: str) -> Register:
        number = self.pick(self.in_use)
        return Register(file, number % MEMORY.number if file == "s" else number)

    def plain(self, slot: str) -> Op:
        """An operation that is legal whatever came before."""
        special = ("bz", "bnz", "dma_in", "dma_out", "wait", "halt")
        form: Form = self.pick([form for form in SLOTS[slot] if form.name not in special])
        d, a = (self.operand(kind) if kind else None for kind in (form.d, form.a))
        kind = form.b and self.pick(form.b)
        b = self.immediate() if kind == "i" else self.operand(kind) if kind else None
        if form.name in ("sload", "sstore"):
            b = self.pick([*self.scalar_words, ZERO, *self.counters])
        numbers = {name: self.pick(NUMBERS[name].values(self.config)) for name in form.numbers}
        return Op(form.name, d, a, b, numbers)

    def access(self, name: str, zone: int) -> Op:
        lanes, sublanes = self.config.lanes, self.config.sublanes
        any_stride = int(self.random.integers(-4 * lanes, 4 * lanes))
        numbers = {"stride": self.pick([lanes, lanes, 3 * lanes, -lanes, 2 * lanes, 0, any_stride])}
        for key, most in (("lanes", lanes), ("sublanes", sublanes)):
            numbers[key] = int(self.random.integers(most + 1)) if self.chance(0.2) else most
        reach = (sublanes - 1) * numbers["stride"]
        lowest = int(self.random.integers(self.layout.zone - abs(reach) - lanes - MOST_LAPS))
        first = zone * self.layout.zone + max(-reach, 0) + lowest
        bases = [(ZERO, 0), *((counter, 0) for counter in self.counters)]
        b, value = self.pick(bases if self.pointer is None else [*bases, (POINTER, self.pointer)])
        numbers["offset"] = first - value
        if name == "vstore":
            return Op(name, a=self.operand("v"), b=b, numbers=numbers)
        return Op(name, self.operand("v"), b=b, numbers=numbers | {"splat": int(self.chance(0.2))})

    def transfer(self, name: str) -> Op | None:
        """Emits a bundle that sets its addresses."""
        rivals = [each for each in self.open if each.name != name]
        free = [sorted({*range(ZONES)} - {each[side] for each in rivals}) for side in (2, 3)]
        if not all(free):
            return None
        zones, size = [self.pick(each) for each in free], self.layout.zone
        rows = self.pick([1, 1, 2, 3, 7])
        length = int(self.random.integers(1, self.pick([4, size // rows])))
        widest = (size - length) // max(rows - 1, 1)
        steps = [self.pick([length, int(self.random.integers(widest + 1))]) for _ in zones]
        memory, vector = (
            zone * size + int(self.random.integers(size - (rows - 1) * step - length + 1))
            for zone, step in zip(zones, steps, strict=True)
        )
        self.emit(Op("mov", MEMORY, b=memory), Op("mov", VECTOR, b=vector))
        flag = self.pick([0, 1, int(self.random.integers(FLAGS))])
        self.open.append(_Open(name, flag, *zones))
        numbers = {"length": length, "rows": rows, "memory_step": steps[0], "vector_step": steps[1]}
        return Op(name, a=MEMORY, b=VECTOR, numbers=numbers | {"flag": flag})

    def wait(self) -> Op:
        flag = self.pick(self.open).flag if self.open else 0
        counted = [each for each in self.open if each.flag == flag]
        # Part of a flag that both directions use would not say which transfers are complete.
        if len({each.name for each in counted}) == 1:
            counted = counted[: self.random.integers(len(counted)) + 1]
        for each in counted:
            self.open.remove(each)
        return Op("wait", numbers={"flag": flag, "count": len(counted)})

    def any_push(self) -> Op | None:
        weight_room, push_room = push_fifo_registers(self.config)
        if self.weights < weight_room and self.chance(0.4):
            return self.push_weights()
        if self.waiting == push_room or self.finished == result_fifo_registers(self.config):
            return None
        resume = self.held > 0 and self.chance(0.6)
        hold = (resume or self.held < self.config.block_registers) and self.chance(0.5)
        swap = not self.has_tile or self.chance(0.5 if self.weights >= self.tile else 0.05)
        return self.push(swap=swap, resume=resume, hold=hold)

    def push_weights(self) -> Op:
        self.weights += 1
        self.waiting *= self.weights < 0
        return Op("weights", a=self.operand("v"))

    def push(self, *, swap: bool, resume: bool, hold: bool) -> Op:
        self.has_tile = True
        self.weights -= swap * self.tile
        self.waiting += self.weights < 0
        self.held += hold - resume
        self.finished += not hold
        numbers = {"swap": int(swap), "resume": int(resume), "hold": int(hold)}
        return Op("push", a=self.operand("v"), numbers=numbers)

    def pop(self) -> Op:
        self.finished -= 1
        return Op("pop", self.operand("v"))
