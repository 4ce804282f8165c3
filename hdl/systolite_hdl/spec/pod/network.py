"""What routers and links carry. They know nothing of cores, nor of the size of their torus."""

from dataclasses import dataclass

from amaranth import signed
from amaranth.lib import data

DIRECTIONS = {"east": (1, 0), "west": (-1, 0), "north": (0, 1), "south": (0, -1)}
"""Each link, and the step in x and y to the chip at its far end."""
OPPOSITE = {"east": "west", "west": "east", "north": "south", "south": "north"}


@dataclass(frozen=True, kw_only=True)
class Network:
    data_bytes: int
    tag_bits: int
    hop_bits: int
    cores: int = 1
    """On each chip."""
    link_bytes: int = 4
    """Each way, in each cycle."""
    link_latency: int = 16
    """Cycles on the wire from one chip's pins to the next one's."""
    queue_packets: int = 64
    """Those that can wait in front of each link."""

    @property
    def packet(self) -> data.StructLayout:
        """All but ``data`` is the header. ``dx`` and ``dy`` are the hops that are still to go.

        A link leaves a header out if, as a number, it is one more than the last. So a long run of
        packets costs little more than its data.
        """
        hops = signed(self.hop_bits)
        header = {"tag": self.tag_bits, "dx": hops, "dy": hops, "core": range(self.cores)}
        return data.StructLayout(header | {"data": 8 * self.data_bytes})

    @property
    def wires(self) -> data.StructLayout:
        """One way of a link. ``kind`` is 0 only if it is dead; ``credit`` is for the other way."""
        return data.StructLayout({"data": 8 * self.link_bytes, "kind": 2, "credit": 1})

    @property
    def header_cycles(self) -> int:
        return -(-(self.packet.size - 8 * self.data_bytes) // (8 * self.link_bytes))

    @property
    def data_cycles(self) -> int:
        return -(-self.data_bytes // self.link_bytes)
