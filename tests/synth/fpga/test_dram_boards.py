"""The pins and clocks of the boards with DRAM, against litex-boards' designs for them."""

import importlib
import re

import migen
import pytest
from litex.build.generic_platform import IOStandard, Misc, Pins, Subsignal
from litex.soc.cores.clock import ECP5PLL

from systolite_hdl.board.boards import BOARDS
from systolite_hdl.board.clocks import ecp5_settings
from systolite_hdl.board.memories.dram import Sdram
from systolite_synth.fpga import bitstream
from systolite_synth.fpga.shell import Shell

THEIRS = {
    "ulx3s-85f-sdram": ("radiona_ulx3s", ("clk25", "serial", "sdram_clock", "sdram", "usb")),
    "ecpix5-85f": ("lambdaconcept_ecpix5", ("clk100", "serial", "ddram", "ulpi")),
}
OUR_NAMES = {"serial": "uart", "ddram": "ddr3", "cke": "clk_en", "sdram_clock": "sdram__clk"}


def our_pins(name):
    """Each one's site and attributes, by its resource, signal and bit."""
    board = BOARDS[name]
    shell = Shell(board.clock_mhz, board.link, board.memory)
    text = bitstream.platform_of(board).prepare(shell, "top").files["top.lpf"]
    found = {}
    for port, site, rest in re.findall(
        r'COMP "(\S+)" SITE "(\w+)";\s*IOBUF PORT \S+ (.*?);', text, re.S
    ):
        signal, bit = re.fullmatch(r"(.*)__(?:io|p)(?:\[(\d+)\])?", port.replace("_0", "")).groups()
        found[signal, int(bit or 0)] = site, set(rest.split())
    return found


def their_pins(name):
    module, resources = THEIRS[name]
    listed = importlib.import_module(f"litex_boards.platforms.{module}")
    for resource, number, *parts in getattr(listed, "_io_common", None) or listed._io:
        if resource in resources and number == 0:
            for each in [part for part in parts if isinstance(part, Subsignal)] or [None]:
                yield from pins_of(resource, each, [*parts, *(each.constraints if each else [])])


def pins_of(resource, subsignal, parts):
    name = OUR_NAMES.get(resource, resource)
    if subsignal:
        own = subsignal.name if resource == "usb" else re.sub("_[np]$", "", subsignal.name)
        name += "__" + ("dqm" if (resource, own) == ("sdram", "dm") else OUR_NAMES.get(own, own))
    attributes = {f"IO_TYPE={part.name}" for part in parts if isinstance(part, IOStandard)}
    attributes |= {part.misc for part in parts if isinstance(part, Misc)}
    [sites] = [part.identifiers for part in parts if isinstance(part, Pins)]
    for bit, site in enumerate(sites):
        yield (name, bit), site, attributes


@pytest.mark.parametrize("name", THEIRS)
def test_pins_and_io_standards(name):
    ours, theirs = our_pins(name), list(their_pins(name))
    assert len(theirs) > 40
    for pin, site, attributes in theirs:
        if pin != ("usb__pullup", 1):  # That of D-, for low speed.
            assert (pin, ours[pin][0]) == (pin, site)
            assert attributes <= ours[pin][1], pin
    assert not any("DRIVE=4" in ours[pin][1] for pin in ours if pin[0].startswith("sdram"))


def test_sdram_s_clock_has_the_phase_that_litex_gives_it():
    def degrees(settings, output):
        divisor, whole, eighths = (settings[f"{output}_{n}"] for n in ("DIV", "CPHASE", "FPHASE"))
        return 360 * (whole + 1 - divisor + eighths / 8) / divisor

    pll = ECP5PLL()
    pll.register_clkin(migen.Signal(), 25e6)
    for name, phase in (("sys", 0), ("sys_ps", 90)):
        pll.create_clkout(migen.ClockDomain(name), 75e6, phase=phase)
    pll.do_finalize()
    theirs = {key.removeprefix("p_"): value for key, value in pll.params.items()}
    ours = ecp5_settings(25, [75, 75], [0, Sdram.LAG])
    assert degrees(ours, "CLKOS") == degrees(theirs, "CLKOP") == 0
    assert degrees(ours, "CLKOS2") == degrees(theirs, "CLKOS") == 90


@pytest.mark.parametrize(
    ("given", "wanted"), [(25, [75, 75]), (100, [150, 25]), (25, [60]), (60, [12, 48]), (25, [90])]
)
def test_each_pll_is_within_litex_s_limits(given, wanted):
    settings = ecp5_settings(given, wanted, [0, 0])
    detector = 1e6 * given / settings["CLKI_DIV"]
    oscillator = detector * settings["CLKFB_DIV"] * settings["CLKOP_DIV"]
    assert ECP5PLL.pfd_freq_range[0] <= detector <= ECP5PLL.pfd_freq_range[1]
    assert ECP5PLL.vco_freq_range[0] <= oscillator <= ECP5PLL.vco_freq_range[1]
    for output, mhz in zip(("CLKOS", "CLKOS2"), wanted, strict=False):
        assert oscillator / settings[f"{output}_DIV"] == 1e6 * mhz
