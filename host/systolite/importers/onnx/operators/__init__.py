"""One reader for each supported ONNX operator. To add an operator, add a function here."""

from ..node import READERS
from . import (
    activations,
    arithmetic,
    conversions,
    filters,
    indexing,
    norms,
    pools,
    products,
    recurrent,
    reductions,
    resizing,
    shapes,
)

__all__ = [
    "READERS",
    "activations",
    "arithmetic",
    "conversions",
    "filters",
    "indexing",
    "norms",
    "pools",
    "products",
    "recurrent",
    "reductions",
    "resizing",
    "shapes",
]
