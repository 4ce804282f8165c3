"""Takes whatever the user gives as input, and matches it to a model's inputs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeGuard

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from systolite_hdl.errors import SystoliteError

from ..files import read_start
from ..ir.expected import Expected, PixelScaling
from ..ir.shapes import Input, Shape
from ..runtime.program import TensorInfo
from . import FORMS, RAW_SUFFIXES, pictures
from .arrays import NPY_MAGIC, ZIP_MAGIC, read_archive, read_array, read_raw
from .pictures import Picture
from .stacks import Stack, array_stack, picture_stack, random_stack

RANDOM_SEED = 0


@dataclass(frozen=True)
class Samples:
    """A stack for each input, all equally long. They are read as they are used."""

    stacks: list[Stack]
    names: list[str] = field(default_factory=list)
    """Each sample's file, if they are pictures."""
    files: list[Path] = field(default_factory=list)
    """All the files that they come from."""
    note: str = ""

    def __len__(self) -> int:
        return len(self.stacks[0])

    def __iter__(self) -> Iterator[list[NDArray]]:
        return ([stack[number] for stack in self.stacks] for number in range(len(self)))

    def first(self, count: int) -> "Samples":
        return Samples([replace(stack, count=min(count, len(self))) for stack in self.stacks])

    def batch(self, first: int, size: int) -> list[NDArray]:
        """For each input, ``size`` samples in one array. The last fills up a short batch."""
        numbers = range(first, min(first + size, len(self)))
        some = (np.stack([stack[number] for number in numbers]) for stack in self.stacks)
        return [each.take(range(size), 0, mode="clip") for each in some]

    @property
    def remark(self) -> str:
        """What was done to them that the user should know."""
        return " ".join(filter(None, [*(stack.remark for stack in self.stacks), self.note]))


Item = NDArray | str | Path | Image.Image
Source = Item | Sequence[Item] | Mapping[str, Item] | Samples
"""An array or a file for each input, or pictures and folders of them for a model's one input."""


def read_samples(
    source: Source | None,
    tensors: Sequence[TensorInfo],
    expected: Sequence[Expected],
    *,
    scaling: PixelScaling | None = None,
    any_range: bool = False,
) -> Samples:
    """``None`` gives one seeded random sample. ``any_range`` lets in any real values."""
    if isinstance(source, Samples):  # Checked already, but perhaps for the model's float form.
        pairs = zip(source.stacks, tensors, strict=True)
        return replace(source, stacks=[replace(stack, tensor=tensor) for stack, tensor in pairs])
    if not isinstance(scaling, PixelScaling | None):
        raise SystoliteError(f"scaling is {scaling!r}. Give PixelScaling(mean=..., std=...).")
    if scaling and source is None:
        raise SystoliteError("the pixel mean and deviation need an input to scale.")
    if source is None:
        random = np.random.default_rng(RANDOM_SEED)
        return Samples(
            [random_stack(*pair, random) for pair in zip(tensors, expected, strict=True)]
        )

    items = _items(source, tensors)
    if items and all(map(_is_pictures, items)):
        samples = _from_pictures(items, tensors, expected[0], scaling)
    else:
        samples = _from_arrays(items, tensors, scaling)
    for stack, wanted in zip(samples.stacks, expected, strict=True):
        stack.check_size(wanted.largest)
        if not any_range:
            stack.check_range(wanted.limits)
    return samples


def rereadable(source: Source | None) -> Source | None:
    """The same, but in a list if it is an iterator."""
    return list(source) if isinstance(source, Iterator) else source


def sample_shapes(source: Source | None, inputs: Sequence[Input]) -> list[Shape | None]:
    """Those of the arrays for a model's inputs, where the source tells. Raw bytes do not."""
    if isinstance(source, Samples):
        return [(1, *stack.tensor.shape) for stack in source.stacks]
    items = [] if source is None else _items(source, inputs)
    if items and _is_pictures(first := items[0]):
        found = pictures.search(first)[0] if isinstance(first, Path) and first.is_dir() else [first]
        return [_picture_shape(each, inputs[0]) for each in found[:1] if isinstance(each, Picture)]
    if len(items) == 1 and isinstance(items[0], Path) and _is_archive(items[0]):
        items = _in_order(read_archive(items[0]), inputs)
    if items and len(items) != len(inputs):
        raise SystoliteError(f"{_needs(inputs)}, but got {len(items)}.")
    return [
        None if _is_raw(item) else _array(item, each.name).shape
        for item, each in zip(items, inputs, strict=False)
    ]


def _picture_shape(picture: Picture, wanted: Input) -> Shape | None:
    """The input's, with that picture's height and width for the axes that are open."""
    size = pictures.size(picture)
    match wanted.axes:
        case (_, 1 | 3 as channels, height, width):
            return (1, channels, *_or_else((height, width), size))
        case (_, height, width, 1 | 3 as channels):
            return (1, *_or_else((height, width), size), channels)
        case _:
            return None


def _or_else(axes: Sequence[int | str], lengths: Shape) -> Iterator[int]:
    return (a if isinstance(a, int) else n for a, n in zip(axes, lengths, strict=True))


def _items(source: object, tensors: Sequence[TensorInfo | Input]) -> list[object]:
    """What was given, as a list. Names of files become paths."""
    if isinstance(source, Mapping):
        items = _in_order(source, tensors)
    elif isinstance(source, Sequence | Iterator) and not isinstance(source, str | bytes):
        items = list(source)
    else:
        items = [source]
    return [Path(item) if isinstance(item, str) else item for item in items]


def _needs(tensors: Sequence[TensorInfo | Input]) -> str:
    names = ", ".join(repr(tensor.name) for tensor in tensors)
    return f"the model needs one array for each of its inputs ({names})"


def _in_order(named: Mapping[str, object], tensors: Sequence[TensorInfo | Input]) -> list[object]:
    for keys in ([t.name for t in tensors], [f"input_{n}" for n in range(len(tensors))]):
        if set(keys) <= set(named):
            return [named[key] for key in keys]
    if len(named) == len(tensors) == 1:
        return list(named.values())
    raise SystoliteError(
        f"{_needs(tensors)}, by name or as input_0 and so on, but got {list(named)}."
    )


def _is_pictures(item: object) -> bool:
    if isinstance(item, Path):
        return item.is_dir() or pictures.is_picture(item)
    return isinstance(item, Image.Image)


def _from_pictures(
    items: Sequence[object],
    tensors: Sequence[TensorInfo],
    expected: Expected,
    scaling: PixelScaling | None,
) -> Samples:
    if len(tensors) > 1:
        raise SystoliteError("the model has several inputs, so it needs arrays, not pictures.")
    found: list[Picture] = []
    others: list[Path] = []
    for item in items:
        if isinstance(item, Path) and item.is_dir():
            inside, rest = pictures.search(item)
            if not inside:
                raise SystoliteError(f"{item} holds no pictures.\n{FORMS}")
            found, others = [*found, *inside], [*others, *rest]
        elif isinstance(item, Picture):
            found.append(item)
    files = [each for each in found if isinstance(each, Path)]
    note = f"Left out as no pictures: {others[0]}" if others else ""
    note += f" and {len(others) - 1:,} more." if others[1:] else "." * len(others)
    return Samples(
        [picture_stack(tensors[0], expected, found, scaling)],
        names=[str(path) for path in files] if len(files) == len(found) else [],
        files=files,
        note=note,
    )


def _from_arrays(
    items: Sequence[object], tensors: Sequence[TensorInfo], scaling: PixelScaling | None
) -> Samples:
    if any(map(_is_pictures, items)):
        raise SystoliteError("the input has both pictures and arrays. Give one kind.")
    if scaling and len(tensors) > 1:
        raise SystoliteError("the pixel mean and deviation are for a model with one input.")
    files = [item for item in items if isinstance(item, Path)]
    if len(items) == len(files) == 1 and _is_archive(files[0]):
        items = _in_order(read_archive(files[0]), tensors)
    if len(items) != len(tensors):
        raise SystoliteError(
            f"{_needs(tensors)}, but got {len(items)}. An input's samples go in one array."
        )
    stacks = [
        array_stack(tensor, _values(item, tensor), scaling)
        for item, tensor in zip(items, tensors, strict=True)
    ]
    if len({len(stack) for stack in stacks}) > 1:
        counts = " and ".join(str(len(stack)) for stack in stacks)
        raise SystoliteError(f"the inputs hold different numbers of samples: {counts}.")
    return Samples(stacks, files=files)


def _is_archive(path: Path) -> bool:
    """A spreadsheet is a zip file too, and raw bytes may start like one."""
    return path.suffix.lower() in (".npz", "") and read_start(path, 2) == ZIP_MAGIC


def _is_raw(item: object) -> TypeGuard[Path]:
    return isinstance(item, Path) and item.suffix.lower() in RAW_SUFFIXES


def _values(item: object, tensor: TensorInfo) -> NDArray:
    return read_raw(item, tensor) if _is_raw(item) else _array(item, tensor.name)


def _array(item: object, name: str) -> NDArray:
    if isinstance(item, Path):
        if item.suffix.lower() == ".npy" or read_start(item, len(NPY_MAGIC)) == NPY_MAGIC:
            return read_array(item)
        raise SystoliteError(f"{item} is in none of the forms that are taken.\n{FORMS}")
    try:
        array = np.asarray(item)
    except (TypeError, ValueError, RuntimeError) as error:
        raise SystoliteError(f"the value for input {name!r} is no array: {error}") from None
    if array.dtype.kind not in "biuf":
        raise SystoliteError(
            f"the value for input {name!r} is no array of numbers: it is "
            f"{type(item).__name__}, with items of type {array.dtype}.\n{FORMS}"
        )
    return array
