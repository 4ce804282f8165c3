"""What joins the exported Verilog of a board's top to that board's pins and clock."""

from amaranth import ClockSignal, Const, Elaboratable, Instance, Module, ResetSignal, Signal, Value
from amaranth.build import Platform
from amaranth.lib import io
from amaranth.vendor import GowinPlatform, LatticePlatform, SiliconBluePlatform

from systolite_hdl.board import clocks
from systolite_hdl.board.boards import Board
from systolite_hdl.board.links.protocol import BAUD, BAUDS
from systolite_hdl.board.memories.dram import OffChip
from systolite_hdl.board.parts import Link, Memory
from systolite_hdl.errors import SystoliteError

MODULE = "systolite_board"
MOST_MHZ = 200
MOST_BAUD_ERROR = 0.02
"""FTDI allows 3% between the two ends of a line. The rest is left to the adapter."""


def check_clock(platform: Platform, clock_mhz: float, baud: int = BAUD) -> None:
    """Refuses a clock that the board cannot make, or that the serial port cannot work from."""
    given = platform.default_clk_frequency / 1e6
    if not 0 < clock_mhz <= MOST_MHZ:
        raise SystoliteError(f"the clock is {clock_mhz:g} MHz, but must be from 10 to {MOST_MHZ}.")
    if isinstance(platform, LatticePlatform):
        clocks.ecp5_settings(given, [clock_mhz], [0])
    elif isinstance(platform, GowinPlatform):
        clocks.gowin_settings(given, clock_mhz)
    elif clock_mhz != given:
        raise SystoliteError(f"this board runs from its oscillator, so at {given:g} MHz only.")
    if baud not in BAUDS:
        raise SystoliteError(
            f"the driver would not find a board at {baud} baud. "
            f"Choose one of {', '.join(map(str, BAUDS))}."
        )
    cycles_a_bit = clock_mhz * 1e6 / baud
    if (error := abs(cycles_a_bit / round(cycles_a_bit) - 1)) > MOST_BAUD_ERROR:
        raise SystoliteError(
            f"at {clock_mhz:g} MHz the serial port would be {error:.1%} off its {baud:,} baud, and "
            f"{MOST_BAUD_ERROR:.0%} is the most that is safe. Choose another clock, or "
            f"{BAUDS[-1]} baud."
        )


def check_memory_clock(board: Board) -> None:
    least, most = OffChip.CLOCKS_MHZ
    if board.memory.dram and not least <= board.clock_mhz <= most:
        raise SystoliteError(
            f"the clock is {board.clock_mhz:g} MHz, but a DRAM needs from {least} to {most}."
        )


class Shell(Elaboratable):
    """Lets each of the top's parts take its pins, and resets the design at power-up.

    Where the board has them, LED 0 shows a run, and its reset pin or else button 0 resets.
    """

    def __init__(self, clock_mhz: float, link: Link, memory: Memory) -> None:
        self._clock_mhz, self._link, self._memory = clock_mhz, link, memory

    def elaborate(self, platform: Platform) -> Module:
        m = Module()
        if platform.default_rst is None and ("button", 0) in platform.resources:
            platform.default_rst = "button"
        source = self._make_clock(m, platform)
        ports = self._memory.wire_up(m, platform, source) | self._link.wire_up(m, platform, source)
        busy = _pin(m, platform, "led", "o").o if ("led", 0) in platform.resources else Signal()
        m.submodules.board = Instance(
            MODULE, i_clk=ClockSignal(), i_rst=ResetSignal(), **ports, o_busy=busy
        )
        return m

    def _make_clock(self, m: Module, platform: Platform) -> clocks.Source:
        """A PLL is used even at the oscillator's frequency, as its lock ends the first reset.

        On an iCE40 the platform makes the clock and the reset, which it holds until the block RAMs
        have woken. A DRAM makes the core's clock together with its own.
        """
        given, mhz = platform.default_clk_frequency / 1e6, self._clock_mhz
        if isinstance(platform, SiliconBluePlatform):
            return clocks.Source(ClockSignal(), given, ResetSignal(), mhz)
        pressed: Value = Const(0)
        if platform.default_rst:
            pressed = _pin(m, platform, platform.default_rst, "i").i
        source = clocks.Source(_pin(m, platform, platform.default_clk, "i").i, given, pressed, mhz)
        if not self._memory.dram:
            pll = clocks.gowin_pll if isinstance(platform, GowinPlatform) else clocks.ecp5_pll
            [clock], locked = pll(m, "pll", source, mhz)
            clocks.add_domain(m, "sync", clock, reset=~locked | pressed)
        return source


def _pin(m: Module, platform: Platform, resource: str, direction: str) -> io.Buffer:
    port = platform.request(resource, dir="-")
    assert isinstance(port, io.PortLike)
    m.submodules[resource] = buffer = io.Buffer(io.Direction(direction), port)
    return buffer
