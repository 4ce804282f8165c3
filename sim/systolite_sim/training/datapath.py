"""The core's state, and bundles as closures that change it.

A vector register holds an array that is never changed, so it can be shared and queued freely.
"""

from collections.abc import Callable

import numpy as np

from systolite_hdl.spec.operands import Unit
from systolite_hdl.spec.training.config import TrainingConfig
from systolite_hdl.spec.training.isa import PASSING, REDUCTIONS, REGISTERS, SLOTS, Op, Register

from ..transfers import Rows, Transfer
from .access import Access
from .arithmetic import ALU, FUNCTIONS, SCALAR, Words, reduce
from .dma import Dma
from .errors import OutOfRange, Undefined
from .matrix import Matrix

Step = Callable[[], object]

_ORDER = ("misc", "push", "store", "alu0", "alu1", "load", "pop", "scalar0", "scalar1")
"""A `wait` or DMA comes before the bundle's accesses, and readers mostly come before writers."""
assert set(_ORDER) == set(SLOTS)
NEXT = REGISTERS + len(_ORDER)
"""Behind the registers are a spare one for each slot, and then the next bundle's number."""


class Halted(Exception):
    pass


def _halt() -> None:
    raise Halted


class Datapath:
    def __init__(self, config: TrainingConfig, dma: Dma) -> None:
        self._config, self._shape = config, (config.sublanes, config.lanes)
        self.scalars = [0] * (NEXT + 1)
        self.vectors = [np.zeros(self._shape, np.uint32)] * NEXT
        self.scalar_memory = [0] * config.scalar_memory_words
        self.vector_memory = dma.vector_memory
        self._transposer = np.zeros((config.lanes, config.lanes), np.uint32)
        self.matrix, self.dma = Matrix(config), dma

    def reset(self) -> None:
        self.scalars[NEXT] = 0
        self.matrix.reset()
        self.dma.reset()

    def steps(self, bundle: dict[str, Op]) -> tuple[Step, ...]:
        """What to call, in order, to run a bundle. The caller has already advanced ``NEXT``."""
        ops = [(slot, bundle[slot]) for slot in _ORDER if slot in bundle]
        steps: list[Step] = []
        last: list[Step] = []
        if "push" in bundle and "pop" in bundle:
            steps.append(self.matrix.require_sums)
        for index, (slot, op) in enumerate(ops):
            if op.name in ("tag", "halt"):
                continue
            if slot == "load" and "store" in bundle:
                steps += self._apart(op, bundle["store"])
            d = op.d.number if op.d else 0
            if op.d == Register("s", 0):
                d = REGISTERS + index
            elif op.d and any(op.d in (later.a, later.b) for _, later in ops[index + 1 :]):
                last.append(self._move(op.d, d := REGISTERS + index))
            steps.append(self._step(slot, op, d))
        if "misc" in bundle and bundle["misc"].name == "halt":
            last.append(_halt)
        return (*steps, *last)

    def _move(self, register: Register, spare: int) -> Step:
        s, v, d = self.scalars, self.vectors, register.number
        if register.file == "s":
            return lambda: s.__setitem__(d, s[spare])
        return lambda: v.__setitem__(d, v[spare])

    def _step(self, slot: str, op: Op, d: int) -> Step:
        a = op.a.number if op.a else 0
        if slot in ("scalar0", "scalar1"):
            return self._scalar(op, d, a)
        if slot in ("alu0", "alu1"):
            return self._alu(op, d, a)
        return self._misc(op, d, a) if slot == "misc" else self._stream(op, d, a)

    def _b(self, op: Op) -> tuple[list[int], int]:
        """A list, and the place in it of a ``b`` that is a scalar or an immediate."""
        return (self.scalars, op.b.number) if isinstance(op.b, Register) else ([op.b or 0], 0)

    def _scalar(self, op: Op, d: int, a: int) -> Step:
        s, (file, b), words = self.scalars, self._b(op), self.scalar_memory
        if op.name in SCALAR:
            function = SCALAR[op.name]

            def compute() -> None:
                s[d] = function(s[a], file[b])

            return compute

        def address() -> int:
            if file[b] >= len(words):
                raise OutOfRange(Unit.SEQUENCER, f"the scalar memory has no word {file[b]}")
            return file[b]

        steps: dict[str, Step] = {
            "mov": lambda: s.__setitem__(d, file[b]),
            "sload": lambda: s.__setitem__(d, words[address()]),
            "sstore": lambda: words.__setitem__(address(), s[a]),
            "bz": lambda: s[a] or s.__setitem__(NEXT, file[b]),
            "bnz": lambda: s[a] and s.__setitem__(NEXT, file[b]),
        }
        return steps[op.name]

    def _alu(self, op: Op, d: int, a: int) -> Step:
        v, s, shape = self.vectors, self.scalars, self._shape
        file, b = v, op.b.number if isinstance(op.b, Register) else 0
        function = (lambda _, b: b) if op.name in PASSING else ALU[op.name]
        if op.name in ("sublane", "lane"):
            file = [np.indices(shape, np.uint32)[("sublane", "lane").index(op.name)]]
        elif isinstance(op.b, int):
            file = [np.full(shape, op.b, np.uint32)]

        def from_vector() -> None:
            v[d] = function(v[a], file[b])

        def from_scalar() -> None:
            v[d] = function(v[a], np.full(shape, s[b], np.uint32))

        return from_scalar if isinstance(op.b, Register) and op.b.file == "s" else from_vector

    def _stream(self, op: Op, d: int, a: int) -> Step:
        """An operation that takes a register to or from the vector memory or the matrix unit."""
        v, (s, b), matrix = self.vectors, self._b(op), self.matrix
        if op.name == "vload":
            load = self._access(op).loader()

            def vload() -> None:
                v[d] = load(s[b])

            return vload
        if op.name == "vstore":
            store = self._access(op).storer()
            return lambda: store(s[b], v[a])
        if op.name == "push":
            swap, resume, hold = (op.numbers[name] for name in ("swap", "resume", "hold"))
            return lambda: matrix.push(v[a], swap, resume, hold)
        steps: dict[str, Step] = {
            "weights": lambda: matrix.weights(v[a]),
            "pop": lambda: v.__setitem__(d, matrix.pop()),
        }
        return steps[op.name]

    def _access(self, op: Op) -> Access:
        return Access(op, self._config, self.dma, self._running)

    def _running(self) -> int:
        return self.scalars[NEXT] - 1

    def _apart(self, load: Op, store: Op) -> list[Step]:
        """Checks that a bundle's load and store share no word."""
        first, second = self._access(load), self._access(store)
        (s, b), (_, other) = self._b(load), self._b(store)

        def check() -> None:
            if first.rows(s[b]).meets(second.rows(s[other])):
                raise Undefined("vstore touches a word that its bundle loads")

        return [] if first.empty or second.empty else [check]

    def _misc(self, op: Op, d: int, a: int) -> Step:
        v, numbers, lanes = self.vectors, op.numbers, self._config.lanes
        if op.name in FUNCTIONS:
            return lambda: v.__setitem__(d, FUNCTIONS[op.name](v[a]))
        if op.name == "permute":
            sources = (numbers["start"] + np.arange(lanes) * numbers["step"]) % lanes
            return lambda: v.__setitem__(d, v[a].take(sources, axis=1))
        steps: dict[str, Step] = {
            "reduce": lambda: v.__setitem__(d, reduce(v[a], REDUCTIONS[numbers["by"]])),
            "transpose_in": lambda: self._transpose_in(v[a]),
            "transpose_out": lambda: v.__setitem__(d, self._transpose_out()),
            "dma_in": lambda: self._transfer(op, a),
            "dma_out": lambda: self._transfer(op, a),
            "wait": lambda: self.dma.wait(numbers["flag"], numbers["count"]),
        }
        return steps[op.name]

    def _transpose_in(self, rows: Words) -> None:
        self._transposer = np.concatenate([self._transposer[len(rows) :], rows])

    def _transpose_out(self) -> Words:
        old, sublanes = self._transposer, self._config.sublanes
        self._transposer = np.zeros_like(old)
        self._transposer[:, :-sublanes] = old[:, sublanes:]
        return old[:, :sublanes].T.copy()

    def _transfer(self, op: Op, a: int) -> None:
        (s, b), numbers = self._b(op), op.numbers
        memory = Rows(s[a], numbers["length"], numbers["rows"], numbers["memory_step"])
        vector = Rows(s[b], numbers["length"], numbers["rows"], numbers["vector_step"])
        self.dma.start(op.name, Transfer(self._running(), memory, vector, numbers["flag"]))
