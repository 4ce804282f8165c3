"""Drivers and monitors for handshakes whose fields are separate ports, as AXI's are.

A channel is named by its ports' prefix: ``axi_ar`` has ``axi_arvalid``, ``axi_araddr`` and so on.
"""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence

from .bench import Agent, Bench
from .scoreboard import Payload
from .streams import Held

Transfer = Mapping[str, Payload]
"""The value of each field, by its name less the prefix."""


class _ChannelEnd(Agent):
    """``then`` is called as each of ``transfers`` is made."""

    def __init__(
        self, bench: Bench, prefix: str, pattern: str, then: Callable[[], object] | None
    ) -> None:
        super().__init__(bench)
        self.transfers: deque[Transfer] = deque()
        self._prefix, self._then = prefix, then
        self._valid, self._ready = f"{prefix}valid", f"{prefix}ready"
        self._fields = [
            port
            for port in bench.codecs
            if port.startswith(prefix) and port not in (self._valid, self._ready)
        ]
        self.pause(pattern)

    def pause(self, pattern: str) -> None:
        self._pauses = self.bench.random.pauses(pattern)

    def unfinished(self) -> str | None:
        left = len(self.transfers)
        return f"{self._prefix} has {left} still to pass" if left else None

    def _next_ports(self) -> dict[str, Payload]:
        return {self._prefix + name: value for name, value in self.transfers[0].items()}

    def _transferred(self) -> None:
        self.transfers.popleft()
        if self._then:
            self._then()


class ChannelSource(_ChannelEnd):
    """Offers transfers in order, with the bench's idle pattern and junk between them."""

    def __init__(
        self, bench: Bench, prefix: str, *, then: Callable[[], object] | None = None
    ) -> None:
        super().__init__(bench, prefix, bench.idle, then)
        self._offering = False

    def drive(self) -> None:
        if self._offering:
            return
        self._offering = bool(self.transfers) and not next(self._pauses)
        self.bench.set(**{self._valid: self._offering})
        if self._offering:
            self.bench.set(**self._next_ports())
        else:
            for port in self._fields:
                self.bench.scramble(port)

    def sample(self) -> None:
        if self._offering and self.bench.get(self._ready):
            self._offering = False
            self._transferred()


class ChannelSink(_ChannelEnd):
    """Takes transfers with the bench's back-pressure, and compares each with the next expected."""

    def __init__(
        self, bench: Bench, prefix: str, *, then: Callable[[], object] | None = None
    ) -> None:
        super().__init__(bench, prefix, bench.backpressure, then)
        self._held = Held(bench, self._valid, self._ready, self._fields)

    def drive(self) -> None:
        self.bench.set(**{self._ready: not next(self._pauses)})

    def sample(self) -> None:
        if self._held.fires():
            if not self.transfers:
                self.bench.fail(f"{self._valid} is 1, expected 0 as every transfer has come")
            self.bench.expect(**self._next_ports())
            self._transferred()


def packet(
    dwords: Sequence[int | None], bus_bytes: int, *, first: int = 0, last: int = 0
) -> Iterable[dict[str, Payload]]:
    """The AXI4-Stream transfers that carry 32-bit words, of which ``None`` is "don't care".

    ``first`` and ``last`` are bits of ``tuser`` in those transfers.
    """
    lanes = bus_bytes // 4
    for start in range(0, len(dwords), lanes):
        some, is_last = dwords[start : start + lanes], start + lanes >= len(dwords)
        octets = [None if n is None else n >> 8 * byte & 0xFF for n in some for byte in range(4)]
        user = first * (start == 0) | last * is_last
        yield {"data": octets, "keep": (1 << len(some)) - 1, "last": is_last, "user": user}
