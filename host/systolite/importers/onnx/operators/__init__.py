"""One reader for each supported ONNX operator. To add an operator, add a function here."""

from . import elementwise, filters, shapes
from .registry import READERS

__all__ = ["READERS", "elementwise", "filters", "shapes"]
