"""Cutting ranges and images into blocks."""

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]
"""A value for each choice of block, in an array that broadcasts over the grid of them."""
Box = tuple[range, range, range]
"""Rows, columns and channels of an image."""

NO_BLOCK_FITS = "even its smallest block overflows the buffer. Raise buffer_bytes."
"""Why an operation is refused. The message starts with its layer's name."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def split(whole: range, size: int) -> list[range]:
    return [whole[start : start + size] for start in range(0, len(whole), size)]


def even_share(whole: int, most: int) -> int:
    """The least size that cuts ``whole`` into as few parts as ``most`` would, so none is tiny."""
    return ceil_div(whole, ceil_div(whole, most))


def blocks(whole: Box, rows: int, cols: int, channels: int) -> Iterator[Box]:
    """Boxes of at most that size which cover ``whole``, with channels fastest."""
    return itertools.product(
        split(whole[0], rows), split(whole[1], cols), split(whole[2], channels)
    )


def box_of(shape: tuple[int, ...]) -> Box:
    rows, cols, channels = shape
    return range(rows), range(cols), range(channels)


def broadcast_box(shape: tuple[int, ...], block: Box) -> Box:
    """The part of an image that serves a block, if its axes of length 1 are repeated."""
    rows, cols, channels = (
        part if size > 1 else range(1) for part, size in zip(block, shape, strict=True)
    )
    return rows, cols, channels
