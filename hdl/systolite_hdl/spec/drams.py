"""The DRAM chips that a core can have for its memory, as the core sees them."""

from dataclasses import dataclass

MIB = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Dram:
    """One chip behind LiteDRAM's controller. Times are in the core's cycles, at ``clock_mhz``."""

    chip: str
    """Its part number, which is also LiteDRAM's name for it."""
    size: int
    banks: int
    row_bytes: int
    """Addresses run through a row, and go on to the same row of the next bank."""
    word_bytes: int
    """What one command reads or writes, and so the width of the core's bus."""
    word_cycles: int
    clock_mhz: float
    latency: int
    """From a request on the bus to its first beat, if its row is open."""
    opening_cycles: int
    """Those that the bus loses when it comes to a row that is not open."""
    turning_cycles: int
    """Those that it loses, on average, when it turns to another reader."""
    writing_cycles: int
    """Those that it loses when it turns from reads to writes, and back."""
    refresh_share: float
    """The share of its cycles that the bus loses to refresh."""

    @property
    def peak_bytes(self) -> float:
        """In a cycle."""
        return self.word_bytes / self.word_cycles

    @property
    def streaming_bytes(self) -> float:
        """In a cycle, over a long run of addresses."""
        row_cycles = self.row_bytes / self.peak_bytes + self.opening_cycles
        return self.row_bytes / row_cycles * (1 - self.refresh_share)


DRAMS = {
    "sdram": Dram(
        chip="MT48LC16M16",
        size=32 * MIB,
        banks=4,
        row_bytes=1024,
        word_bytes=2,
        word_cycles=1,
        clock_mhz=60,
        latency=10,
        opening_cycles=8,
        turning_cycles=4,
        writing_cycles=8,
        refresh_share=0.024,
    ),
    "ddr3": Dram(
        chip="MT41K256M16",
        size=512 * MIB,
        banks=8,
        row_bytes=2048,
        word_bytes=16,
        word_cycles=2,
        clock_mhz=75,
        latency=19,
        opening_cycles=8,
        turning_cycles=4,
        writing_cycles=20,
        refresh_share=0.055,
    ),
}
"""By the value of the ``dram`` setting. A board reports its own by its place here, from 1."""
