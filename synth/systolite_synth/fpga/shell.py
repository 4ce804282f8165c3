"""What joins the exported Verilog of a board's top to that board's pins and clock."""

import math
from collections.abc import Sequence

from amaranth import ClockDomain, ClockSignal, Elaboratable, Instance, Module, ResetSignal, Signal
from amaranth.build import Platform
from amaranth.lib import io
from amaranth.lib.cdc import ResetSynchronizer
from amaranth.vendor import LatticePlatform

from systolite_hdl.board.links.protocol import BAUD, BAUDS
from systolite_hdl.board.parts import Part
from systolite_hdl.errors import SystoliteError

MODULE = "systolite_board"
MOST_BAUD_ERROR = 0.02
"""FTDI allows 3% between the two ends of a line. The rest is left to the adapter."""


def check_clock(platform: Platform, clock_mhz: float, baud: int = BAUD) -> None:
    """Refuses a clock that the board cannot make, or that the serial port cannot work from."""
    pll_dividers(platform, clock_mhz)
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


def pll_dividers(platform: Platform, clock_mhz: float) -> dict[str, int] | None:
    """The settings of an ECP5's PLL, or none on another chip, which runs from its oscillator.

    An ECP5 takes the PLL even at the oscillator's frequency, as the lock ends its first reset.
    """
    given = platform.default_clk_frequency / 1e6
    if not isinstance(platform, LatticePlatform):
        if clock_mhz != given:
            raise SystoliteError(f"this board runs from its oscillator, so at {given:g} MHz only.")
        return None
    # The phase detector needs 10 MHz or more, and the oscillator behind it 400 to 800 MHz.
    if not (reference := int(given // 10)):
        raise SystoliteError(f"the PLL needs an oscillator of 10 MHz or more, not {given:g} MHz.")
    step = given / reference
    options = [
        (turns, round(turns * step / clock_mhz))
        for turns in range(math.ceil(400 / step), int(800 / step) + 1)
        if 10 <= clock_mhz <= 200 and turns * step % clock_mhz == 0
    ]
    if not options:
        raise SystoliteError(
            f"the PLL cannot make {clock_mhz:g} MHz. It divides a multiple of {step:g} from 400 to "
            "800, to give from 10 to 200: such as 50, 62.5, 75, 80 or 100."
        )
    turns, divisor = min(options, key=lambda option: abs(option[0] * step - 600))
    return {"CLKI_DIV": reference, "CLKFB_DIV": 1, "CLKOP_DIV": turns, "CLKOS_DIV": divisor}


class Shell(Elaboratable):
    """Lets each of the top's parts take its pins, and resets the design at power-up.

    Where the board has them, LED 0 shows a run, and its reset pin or else button 0 resets.
    """

    def __init__(self, clock_mhz: float, parts: Sequence[Part]) -> None:
        self._clock_mhz, self._parts = clock_mhz, parts

    def elaborate(self, platform: Platform) -> Module:
        m = Module()

        def pin(name: str, direction: str, resource: str) -> io.Buffer:
            port = platform.request(resource, dir="-")
            assert isinstance(port, io.PortLike)
            m.submodules[name] = buffer = io.Buffer(io.Direction(direction), port)
            return buffer

        if platform.default_rst is None and ("button", 0) in platform.resources:
            platform.default_rst = "button"

        # With no PLL, the platform makes the clock and the reset. On an iCE40 it holds the reset
        # until the block RAMs, which at first read as zeros, have woken.
        if dividers := pll_dividers(platform, self._clock_mhz):
            m.domains.sync = ClockDomain()
            given = pin("clock", "i", platform.default_clk).i
            pressed = 0
            if platform.default_rst:
                pressed = pin("button", "i", platform.default_rst).i
            locked, feedback = Signal(), Signal()
            m.submodules.pll = Instance(
                "EHXPLLL",
                *(("p", name, value) for name, value in dividers.items()),
                p_FEEDBK_PATH="CLKOP",
                p_CLKOP_ENABLE="ENABLED",
                p_CLKOP_CPHASE=dividers["CLKOP_DIV"] - 1,
                p_CLKOS_ENABLE="ENABLED",
                p_CLKOS_CPHASE=dividers["CLKOS_DIV"] - 1,
                a_ICP_CURRENT="12",
                a_LPF_RESISTOR="8",
                a_MFG_ENABLE_FILTEROPAMP="1",
                a_MFG_GMCREF_SEL="2",
                i_CLKI=given,
                i_CLKFB=feedback,
                i_RST=0,
                i_STDBY=0,
                o_CLKOP=feedback,
                o_CLKOS=ClockSignal(),
                o_LOCK=locked,
            )
            m.submodules.reset = ResetSynchronizer(~locked | pressed)

        ports = {k: v for part in self._parts for k, v in part.wire_up(m, platform).items()}
        m.submodules.board = Instance(
            MODULE,
            i_clk=ClockSignal(),
            i_rst=ResetSignal(),
            **ports,
            o_busy=(pin("led", "o", "led").o if ("led", 0) in platform.resources else Signal()),
        )
        return m
