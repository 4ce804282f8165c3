"""Drivers and monitors for valid/ready streams, and for pulses."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

from .bench import Agent, Bench
from .scoreboard import Payload, Sample

T = TypeVar("T", bound=Payload)


class StreamEnd(Agent, Generic[T]):
    """``cycles`` lists when each transfer was made, and ``then`` is called with each item."""

    def __init__(
        self,
        bench: Bench,
        name: str,
        items: Iterable[T],
        pattern: str,
        then: Callable[[T], object] | None,
    ) -> None:
        super().__init__(bench)
        self.valid, self.ready, self.payload = (
            f"{name}_{s}" for s in ("valid", "ready", "payload")
        )
        self.items = deque(items)
        self.cycles: list[int] = []
        self._then = then
        self.pause(pattern)

    def pause(self, pattern: str) -> None:
        self._pauses = self.bench.random.pauses(pattern)

    def unfinished(self) -> str | None:
        return f"{self.payload} has {len(self.items)} still to pass" if self.items else None

    def check_gaps(self, expected: Sequence[int] | int) -> None:
        """Checks the cycles from each transfer to the next. 1 is full rate."""
        gaps = [expected] * (len(self.cycles) - 1) if isinstance(expected, int) else expected
        for before, after, gap in zip(self.cycles[:-1], self.cycles[1:], gaps, strict=True):
            self.bench.check(f"the gap on {self.valid} after cycle {before}", after - before, gap)

    def _transferred(self, item: T) -> None:
        self.cycles.append(self.bench.cycle)
        if self._then:
            self._then(item)


class Source(StreamEnd[T]):
    """Offers ``items`` in order, with the bench's idle pattern and junk between them."""

    def __init__(
        self,
        bench: Bench,
        name: str,
        items: Iterable[T] = (),
        *,
        then: Callable[[T], object] | None = None,
    ) -> None:
        super().__init__(bench, name, items, bench.idle, then)
        self._offering = False
        self._scrambled = False

    def drive(self) -> None:
        if self._offering:
            return
        self._offering = bool(self.items) and not next(self._pauses)
        if self._offering:
            self.bench.set(**{self.valid: 1, self.payload: self.items[0]})
        elif not self._scrambled:
            self.bench.set(**{self.valid: 0})
            self.bench.scramble(self.payload)
        self._scrambled = not self._offering

    def sample(self) -> None:
        if self._offering and self.bench.get(self.ready):
            self._offering = False
            self._transferred(self.items.popleft())


class Held:
    """The rule of every handshake: once ``valid`` is high, nothing changes until ``ready`` is."""

    def __init__(self, bench: Bench, valid: str, ready: str, payload: Sequence[str]) -> None:
        self._bench, self._valid, self._ready, self._payload = bench, valid, ready, payload
        self._waiting: dict[str, Sample] = {}

    def fires(self) -> bool:
        """Checks the rule, and says whether there is a transfer. Call it once in every cycle."""
        bench = self._bench
        for port, before in self._waiting.items():
            if (now := bench.sample(port)) != before:
                unpack = bench.codecs[port].unpack
                bench.fail(f"{port} is {unpack(now)}, expected {unpack(before)} until ready")
        self._waiting = {}
        if not bench.get(self._valid):
            return False
        if not bench.get(self._ready):
            self._waiting = {port: bench.sample(port) for port in (self._valid, *self._payload)}
        return not self._waiting


class Sink(StreamEnd[T]):
    """Takes items with the bench's back-pressure, and compares each with the next expected."""

    def __init__(
        self,
        bench: Bench,
        name: str,
        expected: Iterable[T] = (),
        *,
        then: Callable[[T], object] | None = None,
    ) -> None:
        super().__init__(bench, name, expected, bench.backpressure, then)
        self._held = Held(bench, self.valid, self.ready, [self.payload])
        self._was_ready: bool | None = None

    def drive(self) -> None:
        if (ready := not next(self._pauses)) != self._was_ready:
            self._was_ready = ready
            self.bench.set(**{self.ready: ready})

    def sample(self) -> None:
        if self._held.fires():
            self._transferred(self.take())

    def take(self) -> T:
        """Checks the item that is being transferred, and returns it."""
        expected = self.next_expected()
        self.bench.expect(**{self.payload: expected})
        return expected

    def next_expected(self) -> T:
        if not self.items:
            self.bench.fail(f"{self.valid} is 1, expected 0 as every item has come")
        return self.items.popleft()


class Pulse(Agent):
    """Expects an output to be zero in every cycle but those that ``due`` has a value for.

    Make it after the agents that fill ``due``, so that they can name the current cycle.
    """

    def __init__(self, bench: Bench, port: str) -> None:
        super().__init__(bench)
        self._port = port
        self.due: dict[int, int] = {}

    def now(self, value: object = 1) -> None:
        self.due[self.bench.cycle] = int(bool(value))

    def sample(self) -> None:
        self.bench.expect(**{self._port: self.due.pop(self.bench.cycle, 0)})


class Recorder(Agent):
    """Notes an output by cycle, whenever it is not zero."""

    def __init__(self, bench: Bench, port: str) -> None:
        super().__init__(bench)
        self._port = port
        self.seen: dict[int, int] = {}

    def sample(self) -> None:
        if value := self.bench.get(self._port):
            self.seen[self.bench.cycle] = value
