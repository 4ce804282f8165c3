"""A product's way through an array: where each register is drawn, and what it holds when."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from .drivers import Samples

Role = Literal["a", "b", "next", "sum"]
Feeds = tuple[int | None, int | None]
"""The row and column of the results that a value goes into. ``None`` stands for all."""


class Held(NamedTuple):
    value: int
    feeds: Feeds


@dataclass(frozen=True)
class Register:
    signal: str
    role: Role
    x: int
    y: int
    held: dict[int, Held]
    """By cycle, while it holds a part of this product."""


class Box(NamedTuple):
    """A cell, around some registers."""

    x: int
    y: int
    width: int
    height: int


class Term(NamedTuple):
    """A product, with the cycle in which it shows in its box."""

    cycle: int
    box: int
    a: int
    b: int


@dataclass
class Outcome:
    value: int
    cycle: int
    terms: list[Term]


@dataclass
class Scene:
    """Positions are on a grid with one place for each register. Every value is from ``samples``."""

    samples: Samples = field(repr=False)
    cycles: int
    registers: list[Register] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)
    wires: list[tuple[Register, Register]] = field(default_factory=list)
    results: dict[tuple[int, int], Outcome] = field(default_factory=dict)

    def add(
        self,
        signal: str,
        role: Role,
        at: tuple[int, int],
        cycles: dict[int, Feeds],
        *sources: Register | None,
    ) -> Register:
        values = self.samples(signal)
        held = {t: Held(values[t], feeds) for t, feeds in cycles.items() if t < self.cycles}
        self.registers.append(register := Register(signal, role, *at, held))
        self.wires += [(source, register) for source in sources if source]
        return register

    def follow(self, source: Register, signal: str, at: tuple[int, int]) -> Register:
        """A register that holds what ``source`` did, a cycle later."""
        later = {cycle + 1: held.feeds for cycle, held in source.held.items()}
        return self.add(signal, source.role, at, later, source)

    def line(
        self, name: str, role: Role, places: list[tuple[int, int]], cycles: dict[int, Feeds]
    ) -> Register:
        """The last register of a delay line, whose first holds a value in ``cycles``."""
        register = self.add(f"{name}_1", role, places[0], cycles)
        for stage, at in enumerate(places[1:], start=2):
            register = self.follow(register, f"{name}_{stage}", at)
        return register

    def credit(self, total: Register, a: Register, b: Register, *, late: int = 0) -> None:
        """Notes the products that ``total`` takes in the newest box, ``late`` after ``a``."""
        for cycle, (_, (row, col)) in total.held.items():
            assert row is not None and col is not None
            factors = (each.held[cycle - late].value for each in (a, b))
            outcome = self.results.setdefault((row, col), Outcome(0, 0, []))
            outcome.terms.append(Term(cycle, len(self.boxes) - 1, *factors))

    def deliver(self, last: Register) -> None:
        """Takes the results from the last register that they pass."""
        for cycle, (value, feeds) in last.held.items():
            outcome = next(each for at, each in self.results.items() if at == feeds)
            outcome.value, outcome.cycle = value, cycle

    @property
    def extent(self) -> Box:
        xs, ys = [r.x for r in self.registers], [r.y for r in self.registers]
        return Box(min(xs), min(ys), max(xs) - min(xs) + 1, max(ys) - min(ys) + 1)
