"""Gives lengths to the axes that a model's inputs leave open: the user's, or else the samples'."""

import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from systolite_hdl.errors import SystoliteError

from ..names import printable, quoted

Shape = tuple[int, ...]
Lengths = str | int | Sequence[int]
Shapes = Lengths | Sequence[Lengths] | Mapping[str, Lengths]
"""One shape, one for each input, or lengths by the name of an input or an axis.

As text, each is like ``1,3,224,224``, ``ids=1,64`` or ``height=224``.
"""


class Input(NamedTuple):
    """As a model's file declares it."""

    name: str
    dtype: str
    axes: tuple[int | str, ...] | None
    """A length, or for an open axis its name, which may be empty. None if even the rank is open."""
    default: Shape | None = None
    """Its shape if nothing else gives one."""

    @property
    def is_open(self) -> bool:
        """An open first axis alone does not count: it is the batch, and 1 unless it is given."""
        return self.axes is None or any(isinstance(axis, str) for axis in self.axes[1:])

    def __str__(self) -> str:
        axes = ["..."] if self.axes is None else [printable(str(each)) or "?" for each in self.axes]
        return f"{quoted(printable(self.name))} ({', '.join(axes)})"


def settle(
    model: str,
    inputs: Sequence[Input],
    given: Shapes | None,
    sampled: Callable[[], Sequence[Shape | None]] = tuple,
) -> dict[str, Shape]:
    """Each input's shape. ``sampled`` gives those of the inputs' arrays, if they are needed."""
    shapes: dict[str, Shape] = {}
    named: dict[int | str, int] = {}

    def note(each: Input, shape: Shape) -> None:
        shapes[each.name] = shape
        for axis, length in zip(each.axes or (), shape, strict=False):
            if axis and isinstance(axis, str):
                named.setdefault(axis, length)

    def implied(each: Input) -> Shape | None:
        axes = [named.get(axis, axis) for axis in each.axes or ()]
        axes[:1] = [1 if isinstance(first, str) else first for first in axes[:1]]
        lengths = tuple(axis for axis in axes if isinstance(axis, int))
        return lengths if each.axes is not None and len(lengths) == len(axes) else None

    for key, lengths in _by_name(model, inputs, given):
        each = next((each for each in inputs if each.name == key), None)
        is_axis = any(key in (other.axes or ()) for other in inputs)
        if is_axis and len(lengths) == 1:
            named[key] = lengths[0]
        elif each:
            note(each, _checked(model, each, lengths))
        else:
            raise SystoliteError(
                f"--shape gives {lengths} for {quoted(printable(key))}, but {model} has no such "
                f"input or axis.\nIts inputs are {', '.join(map(str, inputs))}."
            )
    if not all(each.name in shapes or implied(each) is not None for each in inputs):
        for each, array in zip(inputs, sampled(), strict=False):
            if array and each.name not in shapes and implied(each) is None:
                note(each, _from_array(each, array))
    for each in inputs:
        for shape in (implied(each), each.default):
            if shape is not None:
                shapes.setdefault(each.name, shape)
    if unsettled := [each for each in inputs if each.name not in shapes]:
        raise SystoliteError(
            f"{model} leaves the lengths of some axes open: {', '.join(map(str, unsettled))}.\n"
            f"Give them, as in {' '.join(map(_example, unsettled))}. In Python, that is shape=. "
            "With samples in .npy or .npz files, or pictures, the lengths are theirs."
        )
    return {each.name: shapes[each.name] for each in inputs}


def _example(each: Input) -> str:
    axes = enumerate(each.axes or (1, ""))
    lengths = (axis if isinstance(axis, int) else 64 if n else 1 for n, axis in axes)
    return f"--shape {printable(each.name)}={','.join(map(str, lengths))}"


def _by_name(
    model: str, inputs: Sequence[Input], given: Shapes | None
) -> Iterator[tuple[str, Shape]]:
    """Shapes with no name go to the inputs in order, and a lone one to every open input."""
    if given is None:
        return
    if isinstance(given, Mapping):
        yield from ((key, _lengths(value)) for key, value in given.items())
        return
    is_list = isinstance(given, list | tuple) and all(isinstance(n, Sequence) for n in given)
    unnamed = []
    for item in given if isinstance(given, Sequence) and is_list else [given]:
        key, _, text = item.rpartition("=") if isinstance(item, str) else ("", "", item)
        if key:
            yield key, _lengths(text)
        else:
            unnamed.append(_lengths(text))
    some = [each for each in inputs if each.is_open] or inputs
    takers = inputs if len(unnamed) == len(inputs) else some
    if len(unnamed) not in (0, 1, len(takers)):
        raise SystoliteError(
            f"--shape is given {len(unnamed)} times with no name, but {model} has the inputs "
            f"{', '.join(map(str, inputs))}.\nName each, as in {_example(some[0])}."
        )
    shapes = unnamed * len(takers) if len(unnamed) == 1 else unnamed
    yield from zip((each.name for each in takers), shapes, strict=False)


def _lengths(given: object) -> Shape:
    try:
        if isinstance(given, str):
            lengths = tuple(map(int, re.split("[,x×]", given.strip("()[], "))))
        else:
            items = given if isinstance(given, Sequence) else [given]
            lengths = tuple(operator.index(item) for item in items)  # pyright: ignore[reportArgumentType]
        if all(0 < length < 2**31 for length in lengths):
            return lengths
    except (TypeError, ValueError):
        pass
    raise SystoliteError(
        f"--shape has {given!r}, but needs positive lengths, as in 1,3,224,224 or NAME=1,64."
    )


def _fits(each: Input, shape: Shape) -> bool:
    return each.axes is None or (
        len(shape) == len(each.axes)
        and all(isinstance(a, str) or a == n for a, n in zip(each.axes, shape, strict=True))
    )


def _checked(model: str, each: Input, lengths: Shape) -> Shape:
    """The batch axis may be left out."""
    for shape in (lengths, (1, *lengths)):
        if _fits(each, shape):
            return shape
    raise SystoliteError(
        f"--shape gives {lengths}, which does not fit the input {each} of {model}.\n"
        "Give a length for each axis, and keep those that the model fixes."
    )


def _from_array(each: Input, array: Shape) -> Shape:
    """An array is one sample or a stack of them, with or without the model's batch axis."""
    if each.axes is None:
        return (1, *array[1:])
    rank = len(each.axes)
    for shape in (array[1:], (1, *array[1:]), (1, *array), array):
        if len(shape) == rank and all(shape) and _fits(each, shape):
            return shape
    raise SystoliteError(f"the array for the input {each} has shape {array}, which does not fit.")
