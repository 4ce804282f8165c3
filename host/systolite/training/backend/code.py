"""Collects operations, with the scalar variables, pointers and loops that tie them together."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.training.config import TrainingConfig
from systolite_hdl.spec.training.isa import FLAG_BITS, REGISTERS, Bundle, Op, Register

from ..kernels import Counter, Index
from .packing import allocate, pack

D = TypeVar("D", Register, None)
Operand = Register | int | None
ZERO = Register("s", 0)
ACCUMULATORS = [Register("v", number) for number in range(REGISTERS - 4, REGISTERS)]
"""Vector registers that keep their values from one straight run to the next, if asked to."""


@dataclass(eq=False)
class Pointer:
    """A scalar register that follows an index through a kernel's loops.

    It is not wound back after a loop. Instead the compiler knows that it is ``ahead`` by so much.
    """

    register: Register
    strides: tuple[int, ...]
    ahead: int


@dataclass(eq=False)
class _Label:
    bundle: int = 0


class Code:
    """A vector register that an operation is given lasts until the next loop or branch.

    Counters live in the scalar memory, the ``given`` ones from its first word. Scalar registers and
    other counters last until the end of the ``scope`` in which they were made.
    """

    def __init__(self, config: TrainingConfig, given: Sequence[Counter], first_bundle: int) -> None:
        self.config, self.keeps_accumulators = config, False
        self._first, self._bundles, self._run = first_bundle, list[Bundle](), list[Op]()
        self._forward: list[tuple[int, _Label]] = []
        self._vectors = itertools.count(REGISTERS)
        self._scalars = 1
        self._slots: list[Counter] = []
        for counter in given:
            self._slot(counter)

    def emit(
        self, name: str, d: D = None, a: Register | None = None, b: Operand = None, **numbers: int
    ) -> D:
        """Gives ``d`` back, so that calls can nest."""
        immediate = b & 0xFFFF_FFFF if isinstance(b, int) else b
        self._run.append(Op(name, d, a, immediate, numbers))
        return d

    def vector(
        self, name: str, a: Register | None = None, b: Operand = None, **numbers: int
    ) -> Register:
        """Emits an operation whose result goes to a new vector register."""
        return self.emit(name, Register("v", next(self._vectors)), a, b, **numbers)

    def scalar(self) -> Register:
        if self._scalars == REGISTERS:
            raise SystoliteError("it has too many operands and axes for the scalar registers.")
        self._scalars += 1
        return Register("s", self._scalars - 1)

    @contextmanager
    def scope(self) -> Iterator[None]:
        scalars, slots = self._scalars, len(self._slots)
        yield
        self._scalars = scalars
        del self._slots[slots:]

    def flush(self) -> int:
        """Ends a straight run, so that nothing moves across. Gives the next bundle's number."""
        free = range(REGISTERS - len(ACCUMULATORS) * self.keeps_accumulators)
        self._bundles += pack(allocate(self._run, free), self.config)
        self._run = []
        return self._first + len(self._bundles)

    def finish(self) -> list[Bundle]:
        self.flush()
        for number, label in self._forward:
            self._bundles[number] = tuple(
                Op("bz", a=op.a, b=label.bundle) if op.name == "bz" else op
                for op in self._bundles[number]
            )
        return self._bundles

    def _slot(self, counter: Counter) -> int:
        if counter not in self._slots:
            if len(self._slots) == self.config.scalar_memory_words:
                raise SystoliteError(
                    f"the function has more arrays than the scalar memory's {len(self._slots)} "
                    "words can point to. Raise scalar_memory_words."
                )
            self._slots.append(counter)
        return self._slots.index(counter)

    def reserve(self, counter: Counter) -> None:
        """Gives a counter its place now, so that it outlasts the scopes that store to it."""
        self._slot(counter)

    def wait(self, flag: int, count: int) -> None:
        """Nothing moves across this."""
        most = (1 << FLAG_BITS) - 1
        self.flush()
        for done in range(0, count, most):
            self.emit("wait", flag=flag, count=min(count - done, most))
        self.flush()

    def load(self, counter: Counter) -> Register:
        return self.emit("sload", self.scalar(), b=self._slots.index(counter))

    def store(self, counter: Counter, value: Register) -> None:
        self.emit("sstore", a=value, b=self._slot(counter))

    def evaluate(self, at: Index) -> Register:
        """A new register with an index's value at the first point of its kernel."""
        total = self.emit("mov", self.scalar(), b=at.offset)
        for counter, stride in at.counters:
            with self.scope():
                term = self.load(counter)
                self.emit(
                    "add",
                    total,
                    total,
                    term if stride == 1 else self.emit("mul", term, term, stride),
                )
        return total

    @contextmanager
    def when(self, condition: Register) -> Iterator[None]:
        """What is emitted inside runs only if the register is not 0."""
        self.emit("bz", a=condition, b=0)
        self.flush()
        self._forward.append((len(self._bundles) - 1, label := _Label()))
        yield
        label.bundle = self.flush()

    @contextmanager
    def repeat(self, counter: Counter, turns: int) -> Iterator[None]:
        """An outer loop, which leaves every register free."""
        with self.scope():
            self.store(counter, ZERO)
            top = self.flush()
            yield
            turn = self.load(counter)
            self.store(counter, self.emit("add", turn, turn, 1))
            self.emit("bnz", a=self.emit("lt", self.scalar(), turn, turns), b=top)
            self.flush()

    def loop(
        self, turns: int, steps: Iterable[tuple[Pointer, int]], body: Callable[[], None]
    ) -> None:
        """An inner loop, in each turn of which the pointers move on by their steps."""
        with self.scope():
            left = self.emit("mov", self.scalar(), b=turns)
            entered = [(pointer, step, pointer.ahead) for pointer, step in steps]
            top = self.flush()
            self.emit("sub", left, left, 1)
            body()
            for pointer, step, ahead in entered:
                if move := step + ahead - pointer.ahead:
                    self.emit("add", pointer.register, pointer.register, move)
                pointer.ahead = ahead + turns * step
            self.emit("bnz", a=left, b=top)
            self.flush()
