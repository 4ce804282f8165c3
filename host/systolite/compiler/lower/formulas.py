"""Turns a formula into chains for the vector unit, each over images of three axes."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from systolite.ir.formula import Primitive, Step, Term
from systolite.ir.formula.terms import apply, in_order, narrowest, rebuilt
from systolite.ir.graph import Formula
from systolite.ir.tensors import SIGNED, DType, Tensor, one_sample
from systolite.ir.views import Strides, View
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.operands import Stored

from ..blocks import ceil_div, split
from ..chains import Axes, Chain, Input, Output, Pass, Slot, slots_of
from ..operations import Copy, Operation, as_image
from .fusion import Fused, fuse


def lower_formula(number: int, layer: Formula, config: Config) -> Iterator[Operation]:
    lowering, result = _Lowering(number, layer.name, config), _result_of(layer)
    if layer.output.is_state:  # It may be an input too, and no pass may write what it reads.
        result = lowering.stored(result)
    lowering.compute(result, View.of(layer.output, result.shape))
    yield from lowering.operations


def lower_term(number: int, result: Term, output: Tensor, config: Config) -> Iterator[Operation]:
    """For a formula that is a step in another layer's lowering, and so covers a whole batch."""
    return lower_formula(number, Formula.of(result, name=output.name, op="", output=output), config)


def _result_of(layer: Formula) -> Term:
    """With the same number of axes in every term, of which the first is for a batch's samples."""
    rank = max(1, *(len(step.strides.shape) for step in layer.steps if step.strides))
    inputs = [one_sample(t) if layer.is_batched and t.is_constant else t for t in layer.inputs]
    steps = list(layer.steps)
    for n, step in enumerate(steps):
        if step.strides:
            samples, size = 1, 0
            if layer.is_batched and step.primitive is Primitive.INPUT:
                tensor = inputs[step.number]
                samples = 1 if tensor.is_constant else tensor.shape[0]
                size = tensor.size // samples
            spare = rank - len(step.strides.shape)
            strides = Strides(
                (samples, *[1] * spare, *step.strides.shape),
                (size, *[0] * spare, *step.strides.steps),
                step.strides.offset,
            )
            steps[n] = dataclasses.replace(step, strides=strides)
    result = rebuilt(steps, inputs)
    if (shorter := _substituted(result, _without_repeated_rows)).shape == result.shape:
        result = shorter
    samples = layer.output.shape[0] if layer.is_batched else 1
    if result.shape[0] < samples:  # It is the same for every sample.
        result += Term.constant(np.zeros((samples, *[1] * rank), int))
    return result


def _substituted(result: Term, change: Callable[[Term], Term | None]) -> Term:
    """The same formula, with other terms wherever ``change`` gives one."""
    new: dict[Term, Term] = {}
    for term in in_order(result):
        operands = [new[each] for each in term.operands]
        is_same = all(a is b for a, b in zip(operands, term.operands, strict=True))
        new[term] = change(term) or (term if is_same else apply(term.step, *operands))
    return new[result]


def _without_repeated_rows(term: Term) -> Term | None:
    """What follows from such an input alone, as from a mask, is then computed for only one row."""
    if term.operands:
        return None
    rows = _view(term).shape[:-1] if term.tensor else (1,) * (len(term.shape) - 1)
    shorter = dataclasses.replace(term, shape=(*rows, term.shape[-1]))
    return _reading(shorter, _view(term)) if term.tensor else shorter


def _view(term: Term) -> View:
    """An input's own values. An axis that only repeats them has a length of 1."""
    strides = term.step.strides
    assert term.tensor and strides
    shape = tuple(n if step else 1 for n, step in zip(strides.shape, strides.steps, strict=True))
    return View(term.tensor, dataclasses.replace(strides, shape=shape))


def _reading(term: Term, view: View) -> Term:
    """A term with the same values, which are at ``view``."""
    steps = tuple(step * (n > 1) for n, step in zip(view.shape, view.strides.steps, strict=True))
    spread = View(view.tensor, Strides(term.shape, steps, view.strides.offset))
    found = Term.viewing(spread)
    return dataclasses.replace(found, bounds=term.bounds) if found.tensor else found


def _is_walkable(view: View) -> bool:
    """Whether its last axis has no gaps, and each other steps over all that follow it."""
    reach = 1
    innermost_first = zip(view.shape[::-1], view.strides.steps[::-1], strict=True)
    for axis, (count, step) in enumerate(innermost_first):
        if count > 1 and (step < reach or (axis == 0 and step != 1)):
            return False
        reach += (count - 1) * step
    return True


class _Lowering:
    def __init__(self, number: int, name: str, config: Config) -> None:
        self._number, self._name, self._config = number, name, config
        self._room = config.buffer_bytes // 4
        """For the scratch. A staging area, which takes the rest of a block, is never smaller."""
        self.operations: list[Operation] = []

    def stored(self, term: Term) -> Term:
        """Computes a term into a tensor of its own, and gives what reads that."""
        view = View.of(Tensor(name=self._name, shape=term.shape, dtype=narrowest(term.bounds)))
        self.compute(term, view)
        return _reading(term, view)

    def compute(self, result: Term, target: View) -> None:
        result = _substituted(result, self._made_dense)
        while not (chains := self._chains(result, target)):
            first = next(term for term in in_order(result) if term.step.primitive.reduces)
            value = self._in_pieces(first) if first is result else self.stored(first)
            result = _substituted(result, {first: value}.get)
        self.operations += chains

    def _made_dense(self, term: Term) -> Term | None:
        """An input that the unit cannot walk, such as a transposed one, is copied first."""
        if not term.tensor or _is_walkable(view := _view(term)):
            return None
        dense = Tensor(name=term.tensor.name, shape=view.shape, dtype=term.tensor.dtype)
        if term.tensor.data is not None:
            data = view.strides.of(np.ascontiguousarray(term.tensor.data)).copy()
            return _reading(term, View.of(dataclasses.replace(dense, data=data)))
        self.operations.append(Copy(layer=self._number, fetched=(view,), target=View.of(dense)))
        return _reading(term, View.of(dense))

    def _in_pieces(self, reduction: Term) -> Term:
        """The same, of the results for some pieces of a row that is too long for the buffer."""
        [row] = reduction.operands
        length = ceil_div(row.shape[-1], 2)
        while length > 2 and not self._chains(_piece(reduction, range(length)), None):
            length = ceil_div(length, 2)
        pieces = split(range(row.shape[-1]), max(length, 2))
        shape = (*row.shape[:-1], len(pieces))
        partial = View.of(Tensor(name=self._name, shape=shape, dtype=DType.INT32))
        for n, piece in enumerate(pieces):
            self.compute(_piece(reduction, piece), partial.sliced(len(shape) - 1, range(n, n + 1)))
        return apply(reduction.step, Term.viewing(partial))

    def _chains(self, result: Term, target: View | None) -> list[Chain]:
        """No chain, if rows that must be whole differ in length, or do not fit."""
        target = target or View.of(Tensor(name="", shape=result.shape, dtype=DType.INT32))
        result, kept = _in_stored_types(result)
        terms = list(in_order(result))
        lengths = {term.shape[-1] for term in terms} - {1}
        if len(lengths) > 1:
            return []
        whole = (*result.shape[:-1], max(lengths, default=1))
        inputs = {term: _view(term) for term in terms if term.tensor}
        reduces = any(term.step.primitive.reduces for term in terms)
        groups = _merged_axes(whole, terms, [*inputs.values(), target], keeps_last=reduces)
        # The core's images have three axes, so the shortest of any others are walked here.
        outer = sorted(groups[:-1], key=lambda group: math.prod(whole[n] for n in group))[:-2]
        inner = [group for group in groups if group not in outer]

        def merged(shape: Sequence[int], which: list[list[int]] = inner) -> tuple[int, ...]:
            return tuple(math.prod(shape[n] for n in group) for group in which)

        def axes(shape: Sequence[int]) -> Axes:
            return tuple(length > 1 for length in merged(shape))

        is_wide = target.tensor.dtype is DType.INT64
        passes = _passes(fuse(result, kept), list(inputs), axes, is_wide=is_wide)
        slots, shape = slots_of(passes), merged(whole)
        table_bytes = min(max(len(each.table) for each in passes), self._room // 8 * 4)
        row = (1, 1, shape[2])
        staged = sum(view.shape[-1] * view.value_bytes for view in (*inputs.values(), target))
        held = table_bytes + sum(slot.nbytes(row) for slot in slots)
        if reduces and shape[2] > 2 and max(staged, held) > self._room:
            return []
        size = min(table_bytes + sum(slot.nbytes(shape) for slot in slots), self._room)

        def image(view: View, index: tuple[int, ...]) -> View:
            def step(group: list[int]) -> int:
                return view.strides.steps[group[-1]] if group and view.shape[group[-1]] > 1 else 0

            skipped = sum(n * step(group) for n, group in zip(index, outer, strict=True))
            offset = view.strides.offset + skipped
            strides = Strides(merged(view.shape), tuple(map(step, inner)), offset)
            found = as_image(View(view.tensor, strides))
            assert found
            return found

        return [
            Chain(
                layer=self._number,
                sources=tuple(image(view, index) for view in inputs.values()),
                target=image(target, index),
                shape=shape,
                passes=passes,
                scratch=Tensor(name=f"{self._name} scratch", shape=(size,)),
                table_bytes=table_bytes,
            )
            for index in np.ndindex(merged(whole, outer))
        ]


def _piece(reduction: Term, piece: range) -> Term:
    def cut(term: Term) -> Term | None:
        if term.operands or term.shape[-1] == 1:
            return None
        part = dataclasses.replace(term, shape=(*term.shape[:-1], len(piece)))
        if not term.tensor:
            return part
        view = _view(term)
        is_repeated = view.shape[-1] == 1
        return _reading(part, view if is_repeated else view.sliced(len(view.shape) - 1, piece))

    return _substituted(reduction, cut)


def _in_stored_types(result: Term) -> tuple[Term, list[Term]]:
    """The unit reads all integers as signed, and an int64's low half, which needs its own pass."""
    kept = []

    def converted(term: Term) -> Term | None:
        if term.tensor and term.tensor.dtype in SIGNED:
            return _forced(Primitive.AND, term, term.tensor.dtype.limits[1])
        if term.tensor and term.tensor.dtype is DType.INT64:
            kept.append(_forced(Primitive.OR, term, 0))
            return kept[-1]
        return None

    return _substituted(result, converted), kept


def _forced(primitive: Primitive, term: Term, number: int) -> Term:
    """A step that keeps the term's values, and that is not folded away."""
    other = Term.constant(np.full((1,) * len(term.shape), number))
    return Term(Step(primitive), (term, other), term.shape, term.bounds)


def _merged_axes(
    whole: tuple[int, ...], terms: list[Term], views: list[View], *, keeps_last: bool
) -> list[list[int]]:
    """Groups of neighbouring axes that can be walked as one. There are three or more."""
    last = len(whole) - 1

    def joins(a: int, b: int) -> bool:
        return (
            not (keeps_last and b == last)
            and all((each.shape[a] > 1) == (each.shape[b] > 1) for each in (*terms, *views))
            and all(
                view.strides.steps[a] == view.strides.steps[b] * view.shape[b]
                for view in views
                if view.shape[a] > 1
            )
        )

    groups: list[list[int]] = []
    for axis in (n for n, length in enumerate(whole) if length > 1):
        if groups and joins(groups[-1][-1], axis):
            groups[-1].append(axis)
        else:
            groups.append([axis])
    # Channels are neighbours. Where the last values that differ are not, there is one channel.
    if groups and any(
        v.shape[groups[-1][-1]] > 1 != v.strides.steps[groups[-1][-1]] for v in views
    ):
        groups.append([])
    return [[] for _ in range(3 - len(groups))] + groups


def _passes(
    fused: list[Fused], inputs: list[Term], axes: Callable[[Sequence[int]], Axes], *, is_wide: bool
) -> tuple[Pass, ...]:
    """Gives each result a slot, which is free again after its last reader."""
    last_reader = {term: each for each in fused for term in each.sources.values()}
    places: dict[Term, Input | Slot] = {term: Input(n) for n, term in enumerate(inputs)}
    live: set[Input | Slot] = set()
    passes = []
    for each in fused:
        slot = Slot(axes(each.result.shape), Stored[narrowest(each.result.bounds).name], 0)
        while slot in live:
            slot = dataclasses.replace(slot, number=slot.number + 1)
        sources = {
            name: places[term] if term.value is None else term.value
            for name, term in each.sources.items()
        }
        passes.append(
            Pass(
                axes=axes(each.shape),
                sources=sources,
                settings=each.settings,
                table=each.table,
                target=slot if is_wide or each is not fused[-1] else Output(),
            )
        )
        live -= {places[t] for t in each.sources.values() if t in places and last_reader[t] is each}
        live.add(slot)
        places[each.result] = slot
    if is_wide:
        final, word = axes(fused[-1].result.shape), {"a": places[fused[-1].result]}
        passes.append(Pass(axes=final, sources=word, target=Output()))
        passes.append(Pass(axes=final, sources=word | {"shift": 31}, target=Output(4)))
    return tuple(passes)
