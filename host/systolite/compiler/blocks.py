"""Cutting ranges and images into blocks."""

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]
"""A value for each choice of block, in an array that broadcasts over the grid of them."""
Box = tuple[range, range, range]
"""Rows, columns and channels of an image."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def split(whole: range, size: int) -> list[range]:
    return [whole[start : start + size] for start in range(0, len(whole), size)]


def even_share(whole: range, most: int) -> int:
    """The size, of ``most`` or less, that cuts it in as few parts and leaves no tiny last one."""
    return ceil_div(len(whole), ceil_div(len(whole), most))


def blocks(whole: Box, rows: int, cols: int, channels: int) -> Iterator[Box]:
    """Boxes of at most that size which cover ``whole``, with channels fastest."""
    return itertools.product(
        split(whole[0], rows), split(whole[1], cols), split(whole[2], channels)
    )


def box_of(shape: tuple[int, ...]) -> Box:
    rows, cols, channels = shape
    return range(rows), range(cols), range(channels)
