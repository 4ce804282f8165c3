"""The PLLs that make a board's clocks from its oscillator."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import product
from typing import NamedTuple

from amaranth import ClockDomain, ClockSignal, Instance, Module, Signal, Value
from amaranth.lib.cdc import ResetSynchronizer

from ..errors import SystoliteError

_ECP5_OUTPUTS = ("CLKOS", "CLKOS2", "CLKOS3")
"""``CLKOP`` is the feedback."""


class Source(NamedTuple):
    """What a board's clocks and resets are made from."""

    clock: Value
    mhz: float
    pressed: Value
    """The reset button."""
    core_mhz: float
    """What the domain ``sync`` is to have."""


def add_domain(m: Module, name: str, clock: Value, *, reset: Value) -> None:
    """``reset`` may change at any time. The domain leaves it in step with its clock."""
    m.domains += ClockDomain(name)
    m.d.comb += ClockSignal(name).eq(clock)
    m.submodules[f"{name}_reset"] = ResetSynchronizer(reset, domain=name)


def ecp5_settings(given: float, wanted: Sequence[float], lags: Sequence[int]) -> dict[str, int]:
    """For outputs of so many MHz, each of which lags by so many degrees.

    The phase detector needs 10 MHz or more, and the oscillator behind it 400 to 800 MHz. The
    fastest detector has the least jitter.
    """
    if given < 10:
        raise SystoliteError(f"the PLL needs an oscillator of 10 MHz or more, not {given:g} MHz.")
    for reference in range(1, int(given // 10) + 1):
        step = Fraction(given) / reference
        fitting = [
            turns
            for turns in range(1, 129)
            if 400 <= turns * step <= 800
            and all(10 <= mhz <= 400 and turns * step % Fraction(mhz) == 0 for mhz in wanted)
        ]
        if not fitting:
            continue
        turns = min(fitting, key=lambda turns: abs(turns * step - 600))
        found = {"CLKI_DIV": reference, "CLKFB_DIV": 1, "CLKOP_DIV": turns}
        found["CLKOP_CPHASE"] = turns - 1
        for name, mhz, lag in zip(_ECP5_OUTPUTS, wanted, lags, strict=False):
            divisor = int(turns * step / Fraction(mhz))
            whole, eighths = divmod(round(lag * divisor / 45), 8)  # Of the oscillator's period.
            found |= {f"{name}_DIV": divisor, f"{name}_CPHASE": divisor - 1 + whole}
            found[f"{name}_FPHASE"] = eighths
        return found
    raise SystoliteError(
        f"the PLL cannot make {wanted[0]:g} MHz. It divides a multiple of "
        f"{given / (given // 10):g} from 400 to 800, to give such as 50, 62.5, 75, 80 or 100."
    )


def ecp5_pll(
    m: Module, name: str, source: Source, *wanted: float, lags: Sequence[int] = (0, 0, 0)
) -> tuple[list[Signal], Signal]:
    """Gives a clock for each frequency, and whether they are locked."""
    clocks = [Signal(name=f"{name}_{n}") for n in range(len(wanted))]
    locked, feedback = Signal(name=f"{name}_locked"), Signal(name=f"{name}_feedback")
    outputs = dict(zip(("CLKOP", *_ECP5_OUTPUTS), (feedback, *clocks), strict=False))
    m.submodules[name] = Instance(
        "EHXPLLL",
        *(("p", key, value) for key, value in ecp5_settings(source.mhz, wanted, lags).items()),
        *(("p", f"{output}_ENABLE", "ENABLED") for output in outputs),
        *(("o", output, clock) for output, clock in outputs.items()),
        p_FEEDBK_PATH="CLKOP",
        a_ICP_CURRENT="12",
        a_LPF_RESISTOR="8",
        a_MFG_ENABLE_FILTEROPAMP="1",
        a_MFG_GMCREF_SEL="2",
        i_CLKI=source.clock,
        i_CLKFB=feedback,
        i_RST=0,
        i_STDBY=0,
        o_LOCK=locked,
    )
    return clocks, locked


def gowin_settings(given: float, wanted: float) -> dict[str, int]:
    """A GW2A's phase detector needs 3 MHz or more, and its oscillator 500 to 1,250 MHz."""
    references = range(1, int(given // 3) + 1)
    for reference, turns, divisor in product(references, range(1, 65), (8, 16, 32, 48, 64)):
        if Fraction(given) * turns / reference == wanted and 500 <= wanted * divisor <= 1250:
            return {"IDIV_SEL": reference - 1, "FBDIV_SEL": turns - 1, "ODIV_SEL": divisor}
    raise SystoliteError(
        f"the PLL cannot make {wanted:g} MHz. It multiplies {given:g} MHz by a fraction, such as "
        f"4/3 for {given * 4 / 3:g} MHz."
    )


def gowin_pll(m: Module, name: str, source: Source, wanted: float) -> tuple[list[Signal], Signal]:
    clock, locked = Signal(name=f"{name}_0"), Signal(name=f"{name}_locked")
    m.submodules[name] = Instance(
        "rPLL",
        *(("p", key, value) for key, value in gowin_settings(source.mhz, wanted).items()),
        p_DEVICE="GW2A-18C",
        p_FCLKIN=f"{source.mhz:g}",
        i_CLKIN=source.clock,
        i_CLKFB=0,
        i_RESET=0,
        i_RESET_P=0,
        o_CLKOUT=clock,
        o_LOCK=locked,
    )
    return [clock], locked
