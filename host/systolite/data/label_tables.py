"""Finds each sample's label in a table, whatever its other columns and the order of its rows."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from systolite_hdl.errors import SystoliteError

from .pictures import is_picture

Rows = list[list[str]]
LAYOUTS = "Give one label a line, or lines of file,label or index,label."
_LABEL_HEADING = re.compile(
    r"(true|gt)?[ _-]?(label|class|category|target|y|truth)s?[ _-]?(id|index|idx|name)?",
    re.IGNORECASE,
)


class _Column(NamedTuple):
    heading: str
    cells: list[str]

    @property
    def numbers(self) -> list[int] | None:
        found = [number for cell in self.cells if (number := whole_number(cell)) is not None]
        return found if len(found) == len(self.cells) else None


def whole_number(word: str) -> int | None:
    """The one that it spells, if any. ``numpy.savetxt`` writes 1 as ``1.000e+00``."""
    try:
        value = float(word)
    except ValueError:
        return None
    return int(value) if value.is_integer() and 0 <= value < 1e9 else None


def labels_in_order(
    rows: Rows, *, samples: int, files: Sequence[str], is_label: Callable[[str], bool]
) -> list[str]:
    """``files`` are the samples' own, if they are pictures. A refusal lacks the table's name."""
    filled = (each for each in itertools.zip_longest(*rows, fillvalue="") if any(each))
    rows = [list(row) for row in zip(*filled, strict=True)]
    first = _first_data(rows, samples, is_label)
    columns = [
        _Column(cells[first - 1] if first else "", list(cells[first:]))
        for cells in zip(*rows, strict=True)
    ]
    if len(columns) < 2 or not columns[0].cells:
        return columns[0].cells if columns else []
    labels = _label_column(columns, is_label)
    keys = [c for c in columns if c is not labels and not _LABEL_HEADING.fullmatch(c.heading)]
    return [labels.cells[row] for row in (_order(keys, files) or range(len(labels.cells)))]


def _first_data(rows: Rows, samples: int, is_label: Callable[[str], bool]) -> int:
    """The number of the first row after any titles and headings."""
    for number, row in enumerate(rows):
        if any(map(_LABEL_HEADING.fullmatch, row)) and not any(map(is_label, row)):
            return number + 1
        if row == ["", "0"]:  # What pandas writes above a series that has no name.
            return number + 1
        if any(map(is_label, row)):
            # With no row to spare, those above are samples' rows, and their labels are wrong.
            return number * (len(rows) > samples)
    return 0


def _label_column(columns: list[_Column], is_label: Callable[[str], bool]) -> _Column:
    found = [column for column in columns if _LABEL_HEADING.fullmatch(column.heading)]
    if not found and len(columns) == 2:
        return columns[1]
    found = [column for column in found if "label" in column.heading.lower()] or found
    found = [column for column in found if all(map(is_label, column.cells))] or found
    found = [column for column in found if column.numbers] or found
    if len(found) != 1:
        raise SystoliteError(
            f"has {len(columns)} columns, and no heading says which one holds the labels. "
            'Give that one alone the heading "label".'
        )
    return found[0]


def _order(keys: list[_Column], files: Sequence[str]) -> list[int] | None:
    """The row of each sample, by a column of files or of indices, if there is one."""
    orders: list[tuple[_Column, list[int]]] = []
    for key in keys if files else ():
        rows = _rows_by_file(key.cells, files)
        if all(len(found) == 1 for found in rows):
            orders.append((key, [found[0] for found in rows]))
        elif not key.numbers and (any(rows) or len(keys) == 1 or is_picture(Path(key.cells[0]))):
            name, found = next(pair for pair in zip(files, rows, strict=True) if len(pair[1]) != 1)
            raise SystoliteError(
                f"has {len(found) or 'no'} rows that are for {name} alone. "
                "Give one row for each picture, with its folder if its name is not unique."
            )
    orders = orders or [(key, order) for key in keys if (order := _order_by_index(key))]
    # pandas numbers the rows in a column with no heading, whatever they are rows of.
    orders = [each for each in orders if each[0].heading] or orders
    orders = [each for each in orders if not each[0].numbers] or orders
    if any(order != orders[0][1] for _, order in orders):
        headings = " and ".join(repr(key.heading) for key, _ in orders)
        raise SystoliteError(f"has the columns {headings}, which order its rows differently.")
    if not orders and keys and all(key.numbers for key in keys):
        raise SystoliteError(
            f"has neither one-hot rows nor a column that counts the samples from 0 or 1. {LAYOUTS}"
        )
    return orders[0][1] if orders else None


def _order_by_index(key: _Column) -> list[int] | None:
    numbers = key.numbers or []
    counts = [list(range(start, start + len(key.cells))) for start in (0, 1)]
    return np.argsort(numbers).tolist() if sorted(numbers) in counts else None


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
