"""Run quantised models on the Systolite tensor processing unit.

>>> result = systolite.run("model.tflite", samples, config="16x16")
>>> result.outputs[0], result.cycles
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from systolite_hdl.assembly import assemble
    from systolite_hdl.config import Config
    from systolite_hdl.errors import SystoliteError
    from systolite_synth.bitstream import Bitstream

    from .api import check, compile, run
    from .comparison import Check
    from .hardware import build, export_c, export_verilog
    from .input_files import PixelScaling
    from .matrices import Product, matmul
    from .program import Program
    from .quantisation import quantize
    from .runtime import Result
    from .waves import Waves

__all__ = [
    "Bitstream",
    "Check",
    "Config",
    "PixelScaling",
    "Product",
    "Program",
    "Result",
    "SystoliteError",
    "Waves",
    "assemble",
    "build",
    "check",
    "compile",
    "export_c",
    "export_verilog",
    "matmul",
    "quantize",
    "run",
]

_HOMES = {
    "Bitstream": "systolite_synth.bitstream",
    "Check": "systolite.comparison",
    "Config": "systolite_hdl.config",
    "PixelScaling": "systolite.input_files",
    "Product": "systolite.matrices",
    "Program": "systolite.program",
    "Result": "systolite.runtime",
    "SystoliteError": "systolite_hdl.errors",
    "Waves": "systolite.waves",
    "assemble": "systolite_hdl.assembly",
    "build": "systolite.hardware",
    "check": "systolite.api",
    "compile": "systolite.api",
    "export_c": "systolite.hardware",
    "export_verilog": "systolite.hardware",
    "matmul": "systolite.matrices",
    "quantize": "systolite.quantisation",
    "run": "systolite.api",
}


def __getattr__(name: str) -> object:
    """Imports on first use, so that ``systolite --help`` need not load numpy and Amaranth."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
