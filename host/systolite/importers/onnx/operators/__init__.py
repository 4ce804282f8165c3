"""One reader for each supported ONNX operator. To add an operator, add a function here."""

from ..node import READERS
from . import elementwise, filters, shapes

__all__ = ["READERS", "elementwise", "filters", "shapes"]
