"""Formulas: arithmetic on whole tensors, composed from a few integer primitives.

Softmax, norms, gates and the like are formulas, in the steps that their reference takes::

    x = Term.of(tensor)
    mean = x.sum().scaled(round(2**31 / length), 31)
    variance = (x - mean).squared().sum()

A core's vector unit computes a formula, and where there is none the host does, to the same bits.

============  =================================================================
``steps``     the primitives, and what each means in numpy
``terms``     the way to write a formula
``fixed``     products and reciprocals, made of those
``division``  exact quotients and remainders
============  =================================================================
"""

from .steps import Primitive, Rounding, Step, evaluate
from .terms import Operand, Term, flattened, select

__all__ = ["Operand", "Primitive", "Rounding", "Step", "Term", "evaluate", "flattened", "select"]
