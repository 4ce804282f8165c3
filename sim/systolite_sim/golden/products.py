"""The tiles that a ``read_matrix`` gives, and what their zero points do to a ``matmul``."""

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.isa import Matmul, ReadMatrix

from .arithmetic import Integers, wrap
from .walks import Loop

NO_ORIGIN = np.iinfo(np.int16).min
"""Stands for the input's zero point, with weights that came from memory."""


def as_bytes(value: int, *, is_int16: int) -> Integers:
    """What stands for a zero point in an even column or vector, and in an odd one."""
    return wrap([value - 128, value >> 8] if is_int16 else [value, value], 8)


def loops(job: ReadMatrix) -> list[Loop]:
    """Over the matrix's rows, its columns, and the bytes of a value."""
    size = 1 + job.int16
    steps = (size, job.step) if job.transposed else (job.step, size)
    return [(job.rows, steps[0]), (job.cols, steps[1]), (size, 1)]


def tiles(job: ReadMatrix, config: Config, matrix: NDArray[np.uint8]) -> NDArray[np.int16]:
    """Each weight less its zero point, as (tile, row, column). The array's top row is the last."""
    values = matrix.astype(np.int16)
    if job.int16:
        values[..., 0] -= 128
    values = values.astype(np.int8).reshape(job.rows, -1)
    zeros = np.resize(as_bytes(job.zero_point, is_int16=job.int16), values.shape[1])
    spare = (0, -len(values) % config.rows), (0, -len(zeros) % config.cols)
    centred = np.pad(values - zeros.astype(np.int16), spare)
    grid = centred.reshape(-1, config.rows, centred.shape[1] // config.cols, config.cols)
    return grid.transpose(2, 0, 1, 3)[:, :, ::-1].reshape(-1, config.rows, config.cols)


def input_terms(job: Matmul, weights: NDArray[np.integer], origins: NDArray[np.int16]) -> Integers:
    """What the input's zero points take from the totals, as (group, position, column).

    ``weights`` is (group, tile, depth, column). ``origins`` has two zero points for each of their
    rows: for a tile's even vectors, and for its odd ones.
    """
    if job.depthwise or job.maximum:
        raise SystoliteError("the tiles of a `read_matrix` serve only for plain sums of products.")
    zeros = np.where(origins == NO_ORIGIN, 0, origins).reshape(job.groups, -1, 2).swapaxes(1, 2)
    terms = zeros.astype(float) @ weights.reshape(job.groups, -1, weights.shape[-1])
    return terms.astype(np.int64)[:, np.arange(job.sums) % 2]
