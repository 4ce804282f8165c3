"""One reader for each supported TFLite operator. To add an operator, add a function here."""

from ..node import READERS
from . import (
    activations,
    arithmetic,
    conversions,
    filters,
    functions,
    images,
    logic,
    norms,
    products,
    reductions,
    shapes,
    state,
)

__all__ = [
    "READERS",
    "activations",
    "arithmetic",
    "conversions",
    "filters",
    "functions",
    "images",
    "logic",
    "norms",
    "products",
    "reductions",
    "shapes",
    "state",
]
