"""One reader for each supported TFLite operator. To add an operator, add a function here."""

from ..node import READERS
from . import (
    activations,
    arithmetic,
    control,
    conversions,
    detection,
    filters,
    floats,
    functions,
    images,
    indexing,
    logic,
    lstm,
    norms,
    products,
    reductions,
    shapes,
    state,
)
from .floats import FLOAT_READERS

__all__ = [
    "FLOAT_READERS",
    "READERS",
    "activations",
    "arithmetic",
    "control",
    "conversions",
    "detection",
    "filters",
    "floats",
    "functions",
    "images",
    "indexing",
    "logic",
    "lstm",
    "norms",
    "products",
    "reductions",
    "shapes",
    "state",
]
