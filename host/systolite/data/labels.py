"""Right answers and class names, as people save them."""

import csv
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.errors import SystoliteError

from ..files import read_file
from .arrays import read_array

_SEPARATORS = "\t;, "
_NUMBERED = re.compile(r'"?([0-9]{1,9})"?[\s,;:]+(.+)')
_LABEL_HEADING = re.compile(
    r"(true|gt)?[ _-]?(label|class|classe|category|target|y|truth)s?[ _-]?(id|index|idx|name)?",
    re.IGNORECASE,
)
_LAYOUTS = "Give one label a line, or lines of file,label or index,label."

Rows = list[list[str]]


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


def _number(word: str) -> int | None:
    """The whole number that it spells, if any. ``numpy.savetxt`` writes 1 as ``1.000e+00``."""
    try:
        value = float(word)
    except ValueError:
        return None
    return int(value) if value.is_integer() and 0 <= value < 1e9 else None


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
        words = self._words(rows)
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
        meanings, number = set(named), _number(word)
        # A name such as 100 is no number, if there are fewer classes.
        if number is not None and not (named and number + self.offset >= self.classes):
            meanings.add(number + self.offset)
        subject = f"{self.path}: label {place} is {word[:60]!r}"
        if not meanings:
            advice = _LAYOUTS if self.class_names else f"{_LAYOUTS} Names need --class-names."
            raise SystoliteError(f"{subject}, which is no class's number or name. {advice}")
        if len(meanings) > 1:
            raise SystoliteError(
                f"{subject}, which could be class {' or '.join(map(str, sorted(meanings)))}. "
                "Give the classes' numbers in a .npy file."
            )
        return meanings.pop()

    def _is_label(self, word: str) -> bool:
        return _number(word) is not None or word in self.class_names

    def _array_rows(self, array: NDArray) -> Rows:
        if array.size == self.samples or array.ndim < 2:
            array = array.reshape(-1, 1)
        rows = array.reshape(len(array), math.prod(array.shape[1:]))
        if rows.dtype.kind in "biuf":
            rows = _one_hot_resolved(rows.astype(float), self.classes)
            return [[f"{value:.12g}" for value in row] for row in rows.tolist()]
        return rows.astype(str).tolist()

    def _text_rows(self) -> Rows:
        """A line that is a label by itself is never cut up, as a name may hold a comma."""
        lines = [line for line in _lines(self.path) if line]
        if not lines or self._is_label(_unquoted(lines[-1])):
            return [[_unquoted(line)] for line in lines]
        bare = re.sub(r'"[^"]*"', "", lines[-1])
        separator = next((each for each in _SEPARATORS if each in bare), ",")
        try:
            cells = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            rows = [[cell.strip() for cell in row] for row in cells]
            numbers = np.array(rows, float)
        except csv.Error as error:
            raise SystoliteError(f"{self.path} is no table: {error}. {_LAYOUTS}") from None
        except ValueError:
            return rows  # pyright: ignore[reportPossiblyUnboundVariable]
        return self._array_rows(numbers)

    def _words(self, rows: Rows) -> list[str]:
        """The label of each sample, in the samples' order."""
        filled = (each for each in itertools.zip_longest(*rows, fillvalue="") if any(each))
        rows = [list(row) for row in zip(*filled, strict=True)]
        width, first = max(map(len, rows), default=1), self._first_data(rows)
        headings = rows[first - 1] if first else [""] * width
        columns = [[row[n] for row in rows[first:]] for n in range(width)]
        if width == 1 or not columns[0]:
            return columns[0]

        headed = [n for n in range(width) if _LABEL_HEADING.fullmatch(headings[n])]
        usable = [n for n in headed if all(map(self._is_label, columns[n]))] or headed
        others = [n for n in range(width) if n not in headed]
        # A column of files comes before one of numbers, which may only count the rows.
        others.sort(key=lambda n: _number(columns[n][-1]) is not None)
        if not others or not (usable or width == 2):
            raise SystoliteError(
                f"{self.path} has {width} columns, and no heading says which holds the labels and "
                f"which names the samples. {_LAYOUTS}"
            )
        labels = columns[usable[0] if usable else others[1]]
        return [labels[row] for row in self._order(columns[others[0]])]

    def _first_data(self, rows: Rows) -> int:
        """The number of the first row after any titles and headings."""
        for number, row in enumerate(rows):
            if any(map(self._is_label, row)):
                # With no row to spare, those above are samples' rows, and their labels are wrong.
                return number * (len(rows) > self.samples)
            if any(map(_LABEL_HEADING.fullmatch, row)):
                return number + 1
        return 0

    def _order(self, keys: list[str]) -> Sequence[int]:
        """The row of each sample, by a column of files or of indices."""
        numbers = [number for key in keys if (number := _number(key)) is not None]
        are_numbers = len(numbers) == len(keys)
        if self.sample_names:
            rows = _rows_by_file(keys, self.sample_names)
            if all(len(found) == 1 for found in rows):
                return [found[0] for found in rows]
            if not are_numbers:
                name, found = next(
                    pair for pair in zip(self.sample_names, rows, strict=True) if len(pair[1]) != 1
                )
                raise SystoliteError(
                    f"{self.path} has {len(found) or 'no'} rows that are for {name} alone. "
                    f"Give one row for each picture, with its folder if its name is not unique."
                )
        if not are_numbers:
            return range(len(keys))  # Arrays have no names, so the rows are in their order.
        if sorted(numbers) not in (list(range(n, n + len(keys))) for n in (0, 1)):
            raise SystoliteError(
                f"{self.path} has neither one-hot rows nor a first column that counts the samples "
                f"from 0 or 1. {_LAYOUTS}"
            )
        return np.argsort(numbers).tolist()


def _one_hot_resolved(rows: NDArray, classes: int) -> NDArray:
    """Rows of shares that add up to 1 become their largest's place. Other rows stay."""
    are_shares = rows.size and rows.min() >= 0 and np.allclose(rows.sum(axis=1), 1, atol=0.01)
    is_pairs = rows.shape[1] == 2 != classes and len(set(rows[:, 0])) == len(rows)
    if rows.shape[1] > 1 and are_shares and not is_pairs:
        return rows.argmax(axis=1)[:, None]
    return rows


def _rows_by_file(keys: Sequence[str], files: Sequence[str]) -> list[list[int]]:
    """For each file, the rows whose key shares the longest end of a path with it, and it alone."""

    def ends(text: str) -> list[tuple[str, ...]]:
        parts = PurePosixPath(text.replace("\\", "/")).parts
        return [parts[n:] for n in range(len(parts))]

    def file_ends(text: str) -> list[tuple[str, ...]]:
        return [each for end in ends(text) for each in (end, (*end[:-1], Path(end[-1]).stem))]

    rows: dict[tuple[str, ...], list[int]] = defaultdict(list)
    owners: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for row, key in enumerate(keys):
        for end in ends(key):
            rows[end].append(row)
    for file in files:
        for end in file_ends(file):
            owners[end].add(file)
    return [
        next((rows[end] for end in file_ends(file) if rows[end] and len(owners[end]) == 1), [])
        for file in files
    ]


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
