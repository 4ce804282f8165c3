"""The parts of Amaranth that only a back end uses, all in one place.

They are not in its public interface, which is why Amaranth is held to one minor version.
``internals.pyi`` lists each attribute that the emitter relies on.
"""

from amaranth.back.rtlil import convert_fragment  # pyright: ignore[reportMissingImports]
from amaranth.back.verilog import (
    _convert_rtlil_text as rtlil_to_verilog,  # pyright: ignore[reportAttributeAccessIssue]
)
from amaranth.hdl import (
    ClockDomain,
    DomainRenamer,
    Elaboratable,
    Fragment,
    Instance,
    IOBufferInstance,
    Module,
    ResetInserter,
)
from amaranth.hdl._ir import Design, PortDirection
from amaranth.hdl._mem import MemoryInstance
from amaranth.hdl._xfrm import (
    DomainCollector,
    DomainLowerer,
    FragmentTransformer,
    LHSMaskCollector,  # pyright: ignore[reportAttributeAccessIssue]
    TransformedElaboratable,
)

__all__ = [
    "ClockDomain",
    "Design",
    "DomainCollector",
    "DomainLowerer",
    "DomainRenamer",
    "Elaboratable",
    "Fragment",
    "FragmentTransformer",
    "IOBufferInstance",
    "Instance",
    "LHSMaskCollector",
    "MemoryInstance",
    "Module",
    "PortDirection",
    "ResetInserter",
    "TransformedElaboratable",
    "convert_fragment",
    "rtlil_to_verilog",
]
