"""The host's end of a serial line, for the bridge and a board's top."""

import binascii
from collections import deque

from systolite_hdl.board.links.protocol import END, ESCAPE, ESCAPED, header

from .bench import Agent, Bench


def with_crc(body: bytes) -> bytes:
    return body + (binascii.crc_hqx(body, 0xFFFF) ^ 0xFFFF).to_bytes(2, "big")


def on_the_line(body: bytes) -> list[int]:
    escaped = ([ESCAPE, ESCAPED[byte]] if byte in ESCAPED else [byte] for byte in with_crc(body))
    return [*(byte for each in escaped for byte in each), END]


class LineDriver(Agent):
    """Sends ``queue`` on ``rx``, with the bench's idle pattern between bytes."""

    def __init__(self, bench: Bench, divisor: float) -> None:
        super().__init__(bench)
        self.queue: deque[int] = deque()
        self.levels: deque[int] = deque()
        self._divisor, self._pauses = divisor, bench.random.pauses(bench.idle)

    def drive(self) -> None:
        if not self.levels and self.queue and not next(self._pauses):
            frame = self.queue.popleft() << 1 | 1 << 9
            self.levels += (
                frame >> int(n / self._divisor) & 1 for n in range(int(10 * self._divisor))
            )
        self.bench.set(rx=self.levels.popleft() if self.levels else 1)

    def unfinished(self) -> str | None:
        return "rx has bytes still to send" if self.queue or self.levels else None


class LineMonitor(Agent):
    """Gathers the bytes on ``tx``, and checks that each bit holds for exactly its time."""

    def __init__(self, bench: Bench, divisor: int) -> None:
        super().__init__(bench)
        self.received: list[int] = []
        self._divisor = divisor
        self._levels: list[int] = []

    def sample(self) -> None:
        level = self.bench.get("tx")
        if self._levels or not level:
            self._levels.append(level)
        if len(self._levels) == 10 * self._divisor:
            bits = [*self._levels[:: self._divisor][:9], 1]
            self.bench.check("tx", self._levels, [b for b in bits for _ in range(self._divisor)])
            self.received.append(sum(bit << n for n, bit in enumerate(bits[1:9])))
            self._levels = []


class Line:
    """Both directions."""

    def __init__(self, bench: Bench, divisor: int) -> None:
        self._bench, self.due = bench, 0
        self.driver, self.monitor = LineDriver(bench, divisor), LineMonitor(bench, divisor)

    async def exchange(self, request: bytes) -> list[int]:
        """Sends a packet, and gives the reply as it was on the line."""
        self.monitor.received.clear()
        self.driver.queue += [END, *on_the_line(request)]
        await self._bench.until(lambda: END in self.monitor.received)
        return self.monitor.received

    async def write(self, address: int, data: bytes, **flags: int) -> None:
        await self._request(
            header(address, len(data), number=self.due, write=1, **flags), data, b""
        )

    async def expect(self, address: int, data: bytes, **flags: int) -> None:
        await self._request(header(address, len(data), number=self.due, **flags), b"", data)

    async def _request(self, start: bytes, written: bytes, read: bytes) -> None:
        reply = on_the_line(start + bytes([self.due]) + read)
        self._bench.check("the reply on tx", await self.exchange(start + written), reply)
        self.due += 1
