"""The checks that keep a build's figures honest. `make synth` runs the build itself."""

import pytest

from systolite_hdl.errors import SystoliteError
from systolite_synth.ecp5 import check_netlist


def multiplier(*registers):
    return {"type": "MULT18X18D", "parameters": {f"REG_{r}_CLK": "CLK0" for r in registers}}


def lut_ram(cells):
    return {f"fifo.words.{n}": {"type": "TRELLIS_DPR16X4", "parameters": {}} for n in range(cells)}


def test_a_multiplier_that_nextpnr_would_not_time_is_refused():
    check_netlist({"a": multiplier("INPUTA", "INPUTB"), "b": multiplier("OUTPUT")})
    with pytest.raises(SystoliteError, match="hidden has its input and output registers on"):
        check_netlist({"hidden": multiplier("INPUTB", "OUTPUT")})


def test_a_large_memory_in_luts_is_refused():
    check_netlist(lut_ram(128))
    with pytest.raises(SystoliteError, match="missed block RAM: fifo"):
        check_netlist(lut_ram(129))
