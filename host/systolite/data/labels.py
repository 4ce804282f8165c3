"""Right answers and class names, as people save them."""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from systolite_hdl.errors import SystoliteError

from ..files import read_file
from .arrays import read_array
from .label_tables import LAYOUTS, Rows, labels_in_order, whole_number

_SEPARATORS = "\t;, "
_NUMBERED = re.compile(r'"?([0-9]{1,9})"?[\s,;:]+(.+)')


def _lines(path: Path) -> list[str]:
    """Without the empty cells that a spreadsheet leaves after them, or the empty rows around."""
    try:
        text = read_file(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise SystoliteError(
            f"{path} is not text in UTF-8. Save it again as that, or as CSV UTF-8."
        ) from None
    lines = (line.strip(" ").rstrip(_SEPARATORS) for line in text.splitlines())
    return "\n".join(lines).strip("\n").splitlines()


def _unquoted(cell: str) -> str:
    """A spreadsheet quotes a cell that holds a comma, and doubles the quotes within."""
    quoted = re.fullmatch(r'"((?:[^"]|"")*)"', cell := cell.strip())
    return quoted[1].replace('""', '"').strip() if quoted else cell


def read_class_names(path: Path) -> list[str]:
    """One name a line, in class order. Or each follows its number, counted from 0, in any order."""
    lines = [line.strip() for line in _lines(path)]
    if not lines:
        raise SystoliteError(f"{path} holds no class names.")
    numbered = {int(m[1]): m[2] for line in lines if (m := _NUMBERED.fullmatch(line))}
    if numbered.keys() == set(range(sum(map(bool, lines)))):
        return [_unquoted(name) for _, name in sorted(numbered.items())]
    if "" in lines:
        raise SystoliteError(
            f"{path} has an empty line after {lines[lines.index('') - 1][:60]!r}, which may or may "
            "not stand for a class. Remove it, or give it a name."
        )
    return [_unquoted(line) for line in lines]


def count_classes(shape: tuple[int, ...], names: list[str]) -> int:
    """The classes of a first output of this ``shape``, which any names must fit."""
    classes = max(shape, default=1)
    if math.prod(shape) != classes or classes < 2:
        raise SystoliteError(
            f"the first output has shape {shape}, which is not one score for each class."
        )
    if names and len(names) != classes:
        advice = ' If its class 0 is "background", add that as the first line.'
        raise SystoliteError(
            f"there are {len(names)} class names, but the model has {classes} classes. "
            f"The first name is {names[0][:60]!r}." + advice * (len(names) == classes - 1)
        )
    return classes


@dataclass(frozen=True, kw_only=True)
class LabelReader:
    """Reads each sample's class from a list or a table, in text or in a ``.npy`` file."""

    path: Path
    samples: int
    classes: int
    sample_names: Sequence[str] = ()
    class_names: Sequence[str] = ()
    offset: int = 0
    """What is added to a label that is a number."""

    def read(self) -> NDArray[np.int64]:
        named: dict[str, set[int]] = defaultdict(set)
        for number, name in enumerate(self.class_names):
            named[name].add(number)
        if self.path.suffix.lower() != ".npy":
            rows = self._text_rows()
        else:
            rows = self._array_rows(array := read_array(self.path))
            if array.dtype.kind in "biuf":
                named.clear()  # Numbers in an array are never names.
        try:
            words = labels_in_order(
                rows, samples=self.samples, files=self.sample_names, is_label=self._is_label
            )
        except SystoliteError as error:
            raise SystoliteError(f"{self.path} {error}") from None
        if len(words) != self.samples:
            raise SystoliteError(f"there are {len(words)} labels for {self.samples} samples.")
        labels = np.array([self._class(n, word, named[word]) for n, word in enumerate(words, 1)])
        if labels.min() < 0 or labels.max() >= self.classes:
            advice = " If they count from 1, add --label-offset -1."
            raise SystoliteError(
                f"the labels run from {labels.min()} to {labels.max()}, but the classes are 0 to "
                f"{self.classes - 1}." + advice * bool(labels.min() > 0)
            )
        return labels

    def _class(self, place: int, word: str, named: set[int]) -> int:
        meanings, number = set(named), whole_number(word)
        # A name such as 100 is no number, if there are fewer classes.
        if number is not None and not (named and number + self.offset >= self.classes):
            meanings.add(number + self.offset)
        subject = f"{self.path}: label {place} is {word[:60]!r}"
        if not meanings:
            advice = LAYOUTS if self.class_names else f"{LAYOUTS} Names need --class-names."
            raise SystoliteError(f"{subject}, which is no class's number or name. {advice}")
        if len(meanings) > 1:
            raise SystoliteError(
                f"{subject}, which could be class {' or '.join(map(str, sorted(meanings)))}. "
                "Give the classes' numbers in a .npy file."
            )
        return meanings.pop()

    def _is_label(self, word: str) -> bool:
        return whole_number(word) is not None or word in self.class_names

    def _array_rows(self, array: NDArray) -> Rows:
        if array.dtype.names:
            return [
                list(array.dtype.names),
                *(list(map(_text, row)) for row in array.ravel().tolist()),
            ]
        if array.ndim < 2 or array.size == max(array.shape) == self.samples:
            array = array.reshape(-1, 1)
        array = array.reshape(len(array), math.prod(array.shape[1:]))
        return self._one_hot(array) or [list(map(_text, row)) for row in array.tolist()]

    def _text_rows(self) -> Rows:
        """A line that is a label by itself is never cut up, as a name may hold a comma."""
        # numpy.savetxt puts that mark before its headings.
        lines = [line.removeprefix("# ") for line in _lines(self.path) if line]
        if not lines or self._is_label(_unquoted(lines[-1])):
            return [[_unquoted(line)] for line in lines]
        bare = re.sub(r'"[^"]*"', "", lines[-1])
        separator = next((each for each in _SEPARATORS if each in bare), ",")
        try:
            cells = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            rows = [[cell.strip() for cell in row] for row in cells]
        except csv.Error as error:
            raise SystoliteError(f"{self.path} is no table: {error}. {LAYOUTS}") from None
        has_headings = len(rows) == self.samples + 1
        return self._one_hot(rows[has_headings:]) or rows

    def _one_hot(self, rows: ArrayLike) -> Rows | None:
        """The place of each row's largest, if all are rows of shares that add up to 1."""
        try:
            shares = np.array(rows, float)
        except (TypeError, ValueError):
            return None
        if not shares.size or shares.shape[1] < 2 or shares.min() < 0:
            return None
        is_pairs = shares.shape[1] == 2 != self.classes and len(set(shares[:, 0])) == len(shares)
        if is_pairs or not np.allclose(shares.sum(axis=1), 1, atol=0.01):
            return None
        return [[str(place)] for place in shares.argmax(axis=1).tolist()]


def _text(cell: object) -> str:
    """An array's value, as it would stand in a table."""
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    return f"{cell:.12g}" if isinstance(cell, int | float) else str(cell)


def check_alignment(answers: NDArray, labels: NDArray, classes: int) -> None:
    """Refuses an accuracy if the labels plainly count from another class than the model does."""
    right, count = int(np.sum(answers == labels)), len(labels)
    for offset in (1, -1):
        if not 0 <= labels.min() + offset <= labels.max() + offset < classes:
            continue
        moved = int(np.sum(answers == labels + offset))
        # So many agree by chance at most once in a thousand.
        if moved > max(2 * right, 1) and 1000 * math.comb(count, moved) < classes**moved:
            cause = "the model's class 0 is a background" if offset > 0 else "labels count from 1"
            raise SystoliteError(
                f"the labels seem to be off by one: {right:,} of {count:,} answers match them, but "
                f"{moved:,} match the labels {offset:+}. That happens when {cause}; the model has "
                f"{classes:,} classes.\nAdd --label-offset {offset}, or --label-offset 0 to count "
                "them as they are."
            )
