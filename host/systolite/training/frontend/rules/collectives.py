"""Rules for the primitives that join the cores of a pod."""

from dataclasses import replace
from functools import partial

from systolite.training import kernels
from systolite.training.kernels import CORE_NUMBER, Buffer, Expression, Index, View, dense_strides
from systolite_hdl.errors import SystoliteError

from ..alu import ZERO, op, select
from ..builder import Builder, Rule
from ..dtypes import INT32
from ..graph import Equation
from ..refusals import unsupported
from ..values import Value, position
from .reductions import joined_by, reduced


def _own_number(rank: int) -> Expression:
    return Index((0,) * rank, counters=((CORE_NUMBER, 1),))


def _exchanged(b: Builder, e: Equation, x: Value, join: str, to: tuple[int, ...] = ()) -> Value:
    """Links carry runs of words, so both ends are dense."""
    if e.params.get("axis_index_groups") is not None:
        raise unsupported(e, "with axis_index_groups")
    if not x.size:
        return x
    source, target = (x.holding(View(Buffer(x.size), Index(dense_strides(x.shape)))) for _ in "st")
    given = x.expression
    if (
        isinstance(given, View)
        and given.buffer.external
        and given.at.strides == source.view.at.strides
    ):
        source = x
    else:
        b.write(source, x)
    ends = (replace(each.view, at=replace(each.view.at, strides=(1,))) for each in (source, target))
    part = kernels.Part(next(ends), next(ends), x.size)
    b.steps.append(
        kernels.Exchange(shape=(x.size,), parts=(part,), op=join, destinations=to, name=b.name)
    )
    return target


def _joined(b: Builder, e: Equation, x: Value, join: str) -> Value:
    return joined_by(b, join, x, lambda name, words: _exchanged(b, e, words, name))


def _all_reduce(join: str, b: Builder, e: Equation, *operands: Value) -> list[Value]:
    """``vmap`` turns the names of its own axes into numbers. Any other name is the pod's."""
    own = [axis for axis in e.params["axes"] if isinstance(axis, int)]
    values = [reduced(b, join, x, own) if own else x for x in operands]
    return values if len(own) == len(e.params["axes"]) else [_joined(b, e, x, join) for x in values]


def _is_own(shape: tuple[int, ...], axis: int) -> Expression:
    return op("eq", position(shape, {axis: 1}), _own_number(len(shape)))


def _all_gather(b: Builder, e: Equation, x: Value) -> Value:
    """Each core fills its own place, and an OR of the bits joins them."""
    axis = e.params["all_gather_dimension"]
    shape = (*x.shape[:axis], e.params["axis_size"], *x.shape[axis:])
    spread = b.reusable(x).broadcast(shape, [n + (n >= axis) for n in range(x.rank)])
    own = spread.holding(b.combine(lambda each: select(_is_own(shape, axis), each, ZERO), spread))
    return b.reshape(_exchanged(b, e, own, "or"), e.shape)


def _reduce_scatter(b: Builder, e: Equation, x: Value) -> Value:
    axis, count = e.params["scatter_dimension"], e.params["axis_size"]
    shape = (*x.shape[:axis], count, x.shape[axis] // count, *x.shape[axis + 1 :])
    whole = b.reshape(_joined(b, e, x, "add"), shape)
    own = whole.holding(b.combine(lambda each: select(_is_own(shape, axis), each, ZERO), whole))
    return b.reshape(b.reduce("or", own, [axis]), e.shape)


def _ppermute(b: Builder, e: Equation, x: Value) -> Value:
    """Every core sends and receives. One that was to receive nothing then takes zeros."""
    pairs, cores = dict(e.params["perm"]), range(b.cores)
    unfed = [n for n in cores if n not in pairs.values()]
    if (
        len(pairs) + len(unfed) != b.cores
        or len(pairs) != len(e.params["perm"])
        or set(pairs) - set(cores)
    ):
        raise SystoliteError(f"{e.line}: ppermute's pairs must each be of different cores.")
    spare = iter(unfed)
    moved = _exchanged(b, e, x, "", tuple(pairs[n] if n in pairs else next(spare) for n in cores))
    idle = Value((), INT32, ZERO)
    for number in unfed:
        idle = idle.holding(
            b.combine(lambda z, n=number: op("or", z, op("eq", _own_number(0), n)), idle)
        )
    return moved.holding(b.combine(lambda m, z: op("andn", m, z), moved, idle.broadcast(x.shape)))


RULES: dict[str, Rule] = {
    "psum": partial(_all_reduce, "add"),
    "pmax": partial(_all_reduce, "max"),
    "pmin": partial(_all_reduce, "min"),
    "all_gather": _all_gather,
    "reduce_scatter": _reduce_scatter,
    "ppermute": _ppermute,
    "axis_index": lambda b, e: Value((), INT32, _own_number(0)),
}
