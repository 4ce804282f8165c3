"""Truth values in a formula, which are 0 or 1."""

import functools
import operator

import numpy as np
from numpy.typing import NDArray

from systolite.ir.formula import Term
from systolite.ir.tensors import DType

from .fixed import Fixed, InexactError, Whole, bounded

_MOST_EDGES = 8
"""Of a truth value that depends on 16 bits: each takes two passes."""


def truth(term: Term) -> Fixed:
    return Whole(bounded(term, 0, 1), 1).fixed


def tabled_truth(term: Term, table: NDArray[np.bool_], dtype: DType) -> Term:
    """The table has an entry for each code of the type."""
    edges = np.flatnonzero(np.diff(table)) + 1 + dtype.limits[0]
    if dtype == DType.INT8:
        return term.lookup(table, dtype.limits[0])
    if len(edges) > _MOST_EDGES:
        raise InexactError
    flips = [term.less(edge) for edge in edges.tolist()] + [Term.constant(1)] * bool(table[-1])
    return functools.reduce(operator.xor, flips) if flips else Term.constant(0)


def compared(function: str, difference: Fixed) -> Term:
    """Values that are closer than float32 can tell may compare either way."""
    if difference.error > difference.reach * 2**-22:
        raise InexactError
    if len(difference.parts) == 1 and difference.parts[0].is_plain and not difference.offset.any():
        [part] = difference.parts
        a, b = (part.term, Term.constant(part.zero))[:: 1 if part.factor.item() > 0 else -1]
    else:
        whole = difference.whole()
        if whole.error > difference.error + min(p.reach for p in difference.parts) * 2**-18:
            raise InexactError
        a, b = whole.term, Term.constant(whole.zero)
    return a.less(b) if function == "less" else a.equal(b)
