"""The description of a core's bus, which is all that the bus blocks and the frame know of it."""

from dataclasses import dataclass

from amaranth.utils import ceil_log2


@dataclass(frozen=True, kw_only=True)
class Bus:
    """The way from memory to a core's buffer: an AXI master at one end, and DMA at the other.

    Each kind of configuration gives one as its ``bus``, from numbers that it has checked.
    """

    bus_bytes: int
    """Width of the AXI master."""
    burst_beats: int
    """The longest AXI burst."""
    address_bits: int
    """Width of the AXI master's addresses."""
    memory_bits: int
    """Width of an offset into a program's memory."""
    alignment: int
    """A program's memory starts at a multiple of this."""
    buffer_bytes: int
    """Size of the buffer that DMA fills."""
    word_bytes: int
    """Bytes in one access to that buffer."""
    count_bits: int
    """Width of a transfer's count of rows."""
    compact: bool = False
    """Leaves out the registers and queues that only add speed."""
    weight_port: bool = False
    """Whether weights have a second AXI master."""
    vector_unit: bool = False
    """Whether there is a seventh queue, for an inference core's vector unit."""
    flash: bool = False
    """Whether the upper part of a program's memory can lie elsewhere, and be read-only."""
    far_reads: int = 0
    """For a memory that is far away, the read bursts that the master keeps open."""

    @property
    def burst_bytes(self) -> int:
        return self.burst_beats * self.bus_bytes

    @property
    def bursts_in_flight(self) -> int:
        """Depth of the lists of open bursts; each holds one more. Four hide 50 cycles."""
        return 1 if self.compact else 4

    @property
    def reads_in_flight(self) -> int:
        return self.far_reads or self.bursts_in_flight

    @property
    def size_bits(self) -> int:
        """Bits that hold any address or length in the buffer."""
        return ceil_log2(self.buffer_bytes) + 1

    @property
    def offset_bits(self) -> int:
        """Bits of a signed buffer offset, which reaches well outside, where padding lies."""
        return self.size_bits + (1 if self.compact else 3)

    @property
    def tally_bits(self) -> int:
        """Bits that count a program's instructions, each of which takes 8 bytes or more."""
        return min(self.memory_bits - 3, 24)
