"""A second reset for one block."""

from typing import Any

from amaranth import Elaboratable, ResetInserter, Value


class HeldInReset(Elaboratable):
    """``block``, reset whenever ``when`` is high.

    The Verilog emitter knows this class, and joins ``when`` to the ``rst`` port of the block.
    """

    def __init__(self, block: Any, *, when: Value) -> None:
        self.block, self.when = block, when

    def elaborate(self, platform: object) -> Any:
        return ResetInserter(self.when)(self.block)
