"""The compiler's front half: from a jaxpr to kernels.

``graph`` inlines calls and drops dead equations. ``lowering`` then takes each equation to its
rule. A rule makes a lazy value (``values``) from operations on words (``alu``, ``floats``,
``powers``, ``angles``, ``integers``, ``dtypes``), and only ``builder`` and ``stores`` make kernels
of those.
"""

from .lowering import PRIMITIVES, Lowered, lower

__all__ = ["PRIMITIVES", "Lowered", "lower"]
