"""The boards that Systolite builds for. Each has an entry here, and its core in the presets."""

from dataclasses import dataclass, field

from ..errors import SystoliteError
from ..spec.config import PRESETS, Config
from ..spec.drams import DRAMS, MIB
from ..spec.presets import KIB
from .links.uart import Uart
from .links.usb import FullSpeedUsb, HighSpeedUsb
from .memories.dram import OFF_CHIP
from .memories.on_chip import OnChip
from .parts import Link, Memory

# What each chip holds, as it is sold. It has a flip-flop for each LUT, unless it says fewer.
LFE5U_12F = {"luts": 12_144, "dsps": 28, "brams": 32}
LFE5U_25F = {"luts": 24_288, "dsps": 28, "brams": 56}
LFE5U_45F = {"luts": 43_848, "dsps": 72, "brams": 108}
LFE5U_85F = {"luts": 83_640, "dsps": 156, "brams": 208}
GW2A_18 = {"luts": 20_736, "flip_flops": 15_552, "dsps": 48, "brams": 46}
ICE40_UP5K = {"luts": 5_280, "dsps": 8, "brams": 30}


@dataclass(frozen=True, kw_only=True)
class Board:
    name: str
    platform: str
    """Its class in amaranth-boards, as ``module:Class``."""
    holds: dict[str, int]
    """Its chip, from the list above."""
    clock_mhz: float
    """What its PLL makes. An iCE40 runs from its oscillator."""
    config: Config
    """The preset of the same name, in ``spec/presets.py``."""
    memory: Memory
    link: Link = field(default_factory=Uart)
    seed: int = 1
    """For placement."""
    lut_ram_bits: int = 0
    """Memories up to this size are built from LUTs, to leave the block RAMs to larger ones."""
    block_ram_bits: int | None = None
    """Memories from this size up are block RAM, however little of one they fill."""
    lut_multipliers: bool = False
    """Even if the DSP blocks would do. They stretch an array over the chip, which costs clock."""
    half_in_dsps: bool = False
    """If the DSP blocks are too few for the whole array, half of it takes them, to save LUTs."""
    for_area: bool = False
    """Maps an ECP5's logic to fewer LUTs, at a lower clock."""

    @property
    def memory_bytes(self) -> int:
        return self.memory.size

    @property
    def baud(self) -> int:
        return self.link.baud

    @property
    def clock_hz(self) -> int:
        return round(self.clock_mhz * 1e6)


_BOARDS = (
    Board(
        name="ecpix5-85f",
        platform="ecpix5:ECPIX585Platform",
        holds=LFE5U_85F,
        clock_mhz=DRAMS["ddr3"].clock_mhz,
        config=PRESETS["ecpix5-85f"],
        memory=OFF_CHIP["ddr3"],
        link=HighSpeedUsb(),
        lut_ram_bits=2048,
        half_in_dsps=True,
    ),
    Board(
        name="ulx3s-85f-sdram",
        platform="ulx3s:ULX3S_85F_Platform",
        holds=LFE5U_85F,
        clock_mhz=DRAMS["sdram"].clock_mhz,
        config=PRESETS["ulx3s-85f-sdram"],
        memory=OFF_CHIP["sdram"],
        link=FullSpeedUsb(),
        seed=2,
        lut_ram_bits=2048,
        half_in_dsps=True,
    ),
    Board(
        name="ulx3s-85f",
        platform="ulx3s:ULX3S_85F_Platform",
        holds=LFE5U_85F,
        clock_mhz=100,
        config=PRESETS["ulx3s-85f"],
        memory=OnChip(288 * KIB),
        seed=2,
        lut_ram_bits=2048,
        lut_multipliers=True,
    ),
    Board(
        name="ulx3s-85f-16x16",
        platform="ulx3s:ULX3S_85F_Platform",
        holds=LFE5U_85F,
        clock_mhz=80,
        config=PRESETS["ulx3s-85f-16x16"],
        memory=OnChip(280 * KIB),
        seed=2,
        lut_ram_bits=10_000,
    ),
    Board(
        name="ulx3s-45f",
        platform="ulx3s:ULX3S_45F_Platform",
        holds=LFE5U_45F,
        clock_mhz=90,
        config=PRESETS["ulx3s-45f"],
        memory=OnChip(112 * KIB),
    ),
    Board(
        name="ulx3s-25f",
        platform="ulx3s:ULX3S_25F_Platform",
        holds=LFE5U_25F,
        clock_mhz=100,
        config=PRESETS["ulx3s-25f"],
        memory=OnChip(40 * KIB),
    ),
    Board(
        name="ulx3s-12f",
        platform="ulx3s:ULX3S_12F_Platform",
        holds=LFE5U_12F,
        clock_mhz=100,
        config=PRESETS["ulx3s-12f"],
        memory=OnChip(40 * KIB),
    ),
    Board(
        name="tang-primer-20k",
        platform="tang_primer_20k:TangPrimer20kDockPlatform",
        holds=GW2A_18,
        clock_mhz=48,
        config=PRESETS["tang-primer-20k"],
        memory=OnChip(40 * KIB),
    ),
    Board(
        name="tang-primer-20k-8x8",
        platform="tang_primer_20k:TangPrimer20kDockPlatform",
        holds=GW2A_18,
        clock_mhz=48,
        config=PRESETS["tang-primer-20k-8x8"],
        memory=OnChip(40 * KIB),
    ),
    Board(
        name="icebreaker",
        platform="icebreaker:ICEBreakerPlatform",
        holds=ICE40_UP5K,
        clock_mhz=12,
        config=PRESETS["icebreaker"],
        memory=OnChip(128 * KIB),
    ),
    Board(
        name="icesugar",
        platform="icesugar:ICESugarPlatform",
        holds=ICE40_UP5K,
        clock_mhz=12,
        config=PRESETS["icesugar"],
        memory=OnChip(128 * KIB),
    ),
)
BOARDS = {board.name: board for board in _BOARDS}


def in_units(size: int) -> str:
    return f"{size // MIB:,} MiB" if size % MIB == 0 else f"{size // KIB:,} KiB"


def boards_that_hold(memory_bytes: int) -> str:
    """A sentence for a refusal."""
    names = [name for name, board in BOARDS.items() if board.memory_bytes >= memory_bytes]
    return f"These boards have enough: {', '.join(names)}." if names else "No board has that much."


def find_board(name: str) -> Board:
    if (board := BOARDS.get(name.strip().lower())) is None:
        raise SystoliteError(f"there is no board {name!r}. The boards are {', '.join(BOARDS)}.")
    return board
