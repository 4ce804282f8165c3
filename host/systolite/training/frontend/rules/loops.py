"""The rule for ``scan``, which stays a loop."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from systolite.training.kernels import Apply, Counter, Index, reindexed

from ..alu import ZERO
from ..builder import Builder
from ..graph import Equation, Graph
from ..values import Value
from .stores import Store, write_together

Run = Callable[[Graph, Sequence[Value]], list[Value]]


def scan(run: Run, b: Builder, equation: Equation, *operands: Value) -> list[Value]:
    """``run`` lowers the body. Each carry lives in one temporary, which every turn overwrites."""
    params, name = equation.params, b.name
    fixed, carried, turns = params["num_consts"], params["num_carry"], int(params["length"])
    firsts, xs = operands[fixed : fixed + carried], operands[fixed + carried :]
    stacked = equation.outputs[carried:]
    if not turns:
        return [*firsts, *(Value(each.shape, each.dtype, ZERO) for each in stacked)]
    constants = [b.stored(x) if isinstance(x.expression, Apply) else x for x in operands[:fixed]]
    carries = [b.copy(each) for each in firsts]
    ys = [b.temporary(each.shape, each.dtype) for each in stacked]
    with b.loop(turns) as counter:
        rows = [_row(each, counter, reverse=params["reverse"]) for each in (*xs, *ys)]
        results = run(params["body"], [*constants, *carries, *rows[: len(xs)]])
        targets = [*carries, *rows[len(xs) :]]
        write_together(b, [Store(*pair, name) for pair in zip(targets, results, strict=True)])
    return [*carries, *ys]


def _row(x: Value, counter: Counter, *, reverse: bool) -> Value:
    """The part of ``x`` that belongs to this turn."""

    def change(at: Index) -> Index:
        stride, *rest = at.strides
        if reverse:
            at, stride = replace(at, offset=at.offset + stride * (x.shape[0] - 1)), -stride
        return Index(tuple(rest), at.offset, at.counters + ((counter, stride),) * (stride != 0))

    return Value(x.shape[1:], x.dtype, reindexed(x.expression, change))
