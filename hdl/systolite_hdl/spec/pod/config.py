"""The description of a pod, and the addresses through which one core writes to another.

A ``dma_out`` whose address in memory has its top bit set is remote. That address is then a
``remote_layout``: it says how many hops away the other core is, and where in its vector memory the
first row goes. ``memory_step`` counts words there. When the last word has landed, the other core's
``flag`` gains 1. When the last word has left, the sender's ``flag ^ SENT`` does.

Transfers that take the same hops land in the order in which they were started. A core takes in
nothing before its run starts, and nothing is ever lost.
"""

from dataclasses import dataclass, field

from amaranth import signed
from amaranth.lib import data
from amaranth.utils import exact_log2

from systolite_hdl.errors import SystoliteError

from ..training.config import TrainingConfig
from ..training.isa import FLAGS
from .network import Network

SENT = 8


@dataclass(frozen=True, kw_only=True)
class PodConfig:
    """Cores are numbered along x first, and a chip's two are neighbours in that order."""

    core: TrainingConfig = field(default_factory=TrainingConfig)
    torus: tuple[int, int] = (2, 2)
    """Chips along x and along y."""
    cores_per_chip: int = 1
    link_bytes: int = 4
    link_latency: int = 16

    def __post_init__(self) -> None:
        most = 1 << self.hop_bits
        sides = self.torus if isinstance(self.torus, tuple | list) else ()
        if len(sides) != 2 or not all(type(n) is int and 1 <= n <= most for n in sides):
            raise SystoliteError(
                f"torus is {self.torus!r}, but must be two sizes from 1 to {most}."
            )
        object.__setattr__(self, "torus", tuple(sides))
        for name, legal, words in (
            ("cores_per_chip", (1, 2), "1 or 2"),
            ("link_bytes", [1 << n for n in range(8)], "a power of two from 1 to 128"),
            ("link_latency", range(1, 1025), "from 1 to 1024"),
        ):
            if type(value := getattr(self, name)) is not int or value not in legal:
                raise SystoliteError(f"{name} is {value!r}, but must be {words}.")

    def __str__(self) -> str:
        each = "two cores" if self.cores_per_chip == 2 else "one core"
        return f"a {self.torus[0]}x{self.torus[1]} torus of chips with {each} of {self.core}"

    @property
    def cores(self) -> int:
        return self.torus[0] * self.torus[1] * self.cores_per_chip

    def place(self, number: int) -> tuple[int, int, int]:
        """A core's chip, as x and y, and which of its cores it is."""
        chip, core = divmod(number, self.cores_per_chip)
        return chip % self.torus[0], chip // self.torus[0], core

    def number(self, x: int, y: int, core: int) -> int:
        return (y % self.torus[1] * self.torus[0] + x % self.torus[0]) * self.cores_per_chip + core

    @property
    def hop_bits(self) -> int:
        return min((30 - exact_log2(self.core.vector_memory_words)) // 2, 7)

    @property
    def remote_layout(self) -> data.StructLayout:
        """``sibling`` picks the core of the other chip that this one is not."""
        hops = signed(self.hop_bits)
        fields = {"dx": hops, "dy": hops, "sibling": 1, "remote": 1}
        return data.StructLayout({"address": 30 - 2 * self.hop_bits, **fields})

    def remote(self, dx: int, dy: int, sibling: int = 0) -> int:
        """The address of the first word of the vector memory that is so far away."""
        return self.remote_layout.const(
            {"dx": dx, "dy": dy, "sibling": sibling, "remote": 1}
        ).as_bits()

    def route(self, source: int, target: int) -> int:
        """The same, by the shortest way from one core to another."""
        (*start, core), (*end, other) = self.place(source), self.place(target)
        dx, dy = (
            (b - a + n // 2) % n - n // 2 for a, b, n in zip(start, end, self.torus, strict=True)
        )
        return self.remote(dx, dy, core ^ other)

    @property
    def tag(self) -> data.StructLayout:
        """What a packet says of its bus word: its place, and the words that count."""
        words = self.core.bus_bytes // 4
        beats = range(2 * self.core.vector_memory_words // words)  # So that a stray one is seen.
        span = {"beat": beats, "first": range(words), "final": range(words)}
        return data.StructLayout(span | {"flag": range(FLAGS), "last": 1})

    @property
    def network(self) -> Network:
        return Network(
            data_bytes=self.core.bus_bytes,
            tag_bits=self.tag.size,
            hop_bits=self.hop_bits,
            cores=self.cores_per_chip,
            link_bytes=self.link_bytes,
            link_latency=self.link_latency,
        )
