"""Lets Amaranth convert a block that has more than 65,536 bits of inputs, or of outputs.

Its netlist packs a cell's number and one of its bits into an integer, with 16 places for the bit.
A block's inputs count as one cell, and so do an instance's outputs. The TPUv2's vector unit has
several ports of 32,768 bits, so the bit gets more places here. The RTLIL does not depend on them.
"""

from contextlib import AbstractContextManager
from typing import Any

from amaranth.hdl._nir import Net

_PLACES = 24


def wide_blocks() -> AbstractContextManager[Any]:
    """A netlist must be made and used within one of these."""
    from unittest import mock  # It loads asyncio, which a run on a built simulator need not.

    return mock.patch.multiple(
        Net,
        from_cell=classmethod(_from_cell),
        cell=property(lambda net: net >> _PLACES),
        bit=property(lambda net: net & (1 << _PLACES) - 1),
    )


def _from_cell(cls: Any, cell: int, bit: int) -> Net:
    assert bit >> _PLACES == 0
    return cls(cell << _PLACES | bit)
