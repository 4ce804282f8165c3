"""Right answers and class names, as people save them."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.errors import SystoliteError

from .files import read_array, read_file


def _lines(path: Path) -> list[str]:
    try:
        text = read_file(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise SystoliteError(f"{path} is not text in UTF-8. Save it again as that.") from None
    return [line.strip() for line in text.rstrip().splitlines()]


def read_class_names(path: Path) -> list[str]:
    """One name a line, in class order. Each may follow its number, counted from 0."""
    names = _lines(path)
    numbered = [re.fullmatch(rf"{n}[\s,;:]+(.+)", name) for n, name in enumerate(names)]
    return [match[1] for match in numbered if match] if all(numbered) else names


def read_labels(path: Path, names: list[str]) -> NDArray[np.int64]:
    """Each sample's class: an array of numbers or one-hot rows, or lines of numbers or names."""
    if path.suffix.lower() == ".npy":
        array = read_array(path)
        if array.dtype.kind in "biuf" and array.ndim == 2:
            array = array.argmax(axis=1) if array.shape[1] > 1 else array[:, 0]
        words = [
            f"{value:g}" if isinstance(value, float) else str(value)
            for value in array.ravel().tolist()
        ]
    else:
        words = [line for line in _lines(path) if line]
    classes = {name: number for number, name in enumerate(names)}
    for number, word in enumerate(words, start=1):
        if word not in classes and not re.fullmatch(r"[0-9]{1,9}", word):
            raise SystoliteError(
                f"{path}: label {number} is {word[:60]!r}, which is no class's number or name."
            )
    return np.array([classes[word] if word in classes else int(word) for word in words], np.int64)


def check_classes(
    shape: tuple[int, ...], names: list[str], labels: NDArray | None, samples: int
) -> None:
    """Refuses names and labels that do not fit the first output, which is of this ``shape``."""
    classes = max(shape, default=1)
    if int(np.prod(shape)) != classes or classes < 2:
        raise SystoliteError(
            f"the first output has shape {shape}, which is not one score for each class."
        )
    if names and len(names) != classes:
        raise SystoliteError(
            f"there are {len(names)} class names, but the model has {classes} classes."
        )
    if labels is not None and len(labels) != samples:
        raise SystoliteError(f"there are {len(labels)} labels for {samples} samples.")
    if labels is not None and labels.max() >= classes:
        raise SystoliteError(f"a label is {labels.max()}, but the classes are 0 to {classes - 1}.")
