"""One reader for each supported TFLite operator. To add an operator, add a function here."""

from . import activations, arithmetic, filters, host, reductions, shapes, state
from .registry import READERS

__all__ = [
    "READERS",
    "activations",
    "arithmetic",
    "filters",
    "host",
    "reductions",
    "shapes",
    "state",
]
