"""Keeps a large tensor out of memory, by making it and using it a few rows at a time."""

import dataclasses
import math
from collections import Counter
from collections.abc import Container, Iterator, Sequence

import numpy as np

from systolite.ir.graph import Tensor, Window
from systolite_hdl.spec.config import Config

from ..emit.emitter import split
from ..operations import Filter, Image, Operation
from .tiling import ceil_div

STRIP_SHARE = 0.5
"""Of the buffer."""


def cascade(
    operations: Sequence[Operation], spilled: Container[Tensor], config: Config
) -> list[Operation]:
    """Interleaves a filter with the 1×1 filter that alone reads its output, strip by strip.

    That saves the stores, which take the buffer's read port from the array. It is done for the
    tensors in ``spilled``.
    """
    uses = Counter(image.tensor for op in operations for image in (*op.sources, op.target))
    uses.update(tensor for op in operations for tensor in op.from_memory)
    result: list[Operation] = []
    for second in operations:
        first = result[-1] if result else None
        if (
            isinstance(first, Filter)
            and isinstance(second, Filter)
            and uses[between := first.target.tensor] == 2
            and between in spilled
            and (rows := _strip_rows(first, second, config))
        ):
            result[-1:] = _strips(first, second, rows)
        else:
            result.append(second)
    return result


def _strip_rows(first: Filter, second: Filter, config: Config) -> int:
    """The rows in a strip, or none if these two cannot or should not share strips."""
    (height, width, channels), between = first.target.shape, first.target.tensor
    if not (
        second.sources[0] == Image(between, (height * width, 1, channels))
        and (second.window, second.depthwise) == (Window(), False)
        and second.weights.shape[2] == channels
        and height * width * channels == between.nbytes
        and all(op.is_whole and np.ndim(op.bias) < 2 for op in (first, second))
    ):
        return 0
    most = int(STRIP_SHARE * config.buffer_bytes) // (width * channels)
    rows = ceil_div(height, ceil_div(height, most)) if most else 0
    return rows if rows * width >= config.rows else 0  # Or the array would wait for weights.


def _strips(first: Filter, second: Filter, rows: int) -> Iterator[Filter]:
    (height, width, channels), window, end = first.target.shape, first.window, second.target
    for part in split(range(height), rows):
        shape, pixels = (len(part), width, channels), len(part) * width
        strip = dataclasses.replace(first.target.tensor, shape=shape)
        top = window.padding[0] - part.start * window.stride[0]
        yield dataclasses.replace(
            first,
            target=Image(strip, shape),
            rows=range(len(part)),
            window=dataclasses.replace(window, padding=(top, window.padding[1])),
        )
        done = part.start * width * math.prod(end.shape[1:]) * end.value_bytes
        yield dataclasses.replace(
            second,
            sources=(Image(strip, (pixels, 1, channels)),),
            target=Image(end.tensor, (pixels, *end.shape[1:]), end.offset + done),
            rows=range(pixels),
        )
