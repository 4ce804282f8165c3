"""A second reset for one block."""

from typing import TYPE_CHECKING

from amaranth import Elaboratable, ResetInserter, Value

if TYPE_CHECKING:
    from amaranth_types import HasElaborate


class HeldInReset(Elaboratable):
    """``block``, reset whenever ``when`` is high.

    The Verilog emitter knows this class, and joins ``when`` to the ``rst`` port of the block
    wherever that does the same.
    """

    def __init__(self, block: Elaboratable, *, when: Value) -> None:
        self.block, self.when = block, when

    def elaborate(self, platform: object) -> "HasElaborate":
        return ResetInserter(self.when)(self.block)
