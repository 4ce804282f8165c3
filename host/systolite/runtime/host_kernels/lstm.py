"""The gates of an int8 LSTM with a 16-bit cell, bit for bit as tflite-micro computes them.

Only stored programs name these kernels. The importer makes formulas of the gates.

The core gives each gate's two products in Q3.12. Their order is input, forget, cell, output.
"""

import numpy as np
from numpy.typing import NDArray

from systolite.ir.fixed_point import Integers, logistic_knots, rescale
from systolite.ir.tensors import DType

_KNOTS = logistic_knots()


def _interpolate(x: Integers, bits: int, top: int) -> Integers:
    knot, between = np.divmod(np.abs(x), 1 << bits)
    low = np.minimum(knot, 254)
    return np.where(knot < 255, (_KNOTS[low] << bits) + between * np.diff(_KNOTS)[low], top)


def logistic16(x: Integers) -> Integers:
    """From Q3.12 to Q0.15."""
    value = _interpolate(3 * x, 9, 0x7FFF << 10)
    return np.where(x >= 0, value + 512, (1 << 25) - value + 511) >> 10


def tanh16(x: Integers, left: int = 0) -> Integers:
    """The same, of ``x * 2**left``."""
    x = 3 * x << left if left >= 0 else 3 * x + (1 << -left - 1) >> -left
    value = _interpolate(x, 8, 0xFFFF << 8) - (1 << 23)
    return np.where(x >= 0, value + 128, 127 - value) >> 8


def _int16(x: NDArray) -> Integers:
    return x.astype(np.int64).clip(*DType.INT16.limits)


def _gates(from_input: NDArray, from_state: NDArray, step: list[int]) -> list[Integers]:
    axis, time = step
    return np.split(_int16(_int16(from_input.take(time, axis)) + _int16(from_state)), 4, axis=-1)


def lstm_cell(
    from_input: NDArray,
    from_state: NDArray,
    cell: NDArray,
    *,
    step: list[int],
    scales: list[list[int]],
    clip: int,
) -> NDArray:
    """The next cell state. ``step`` is the axis of time, and the place along it."""
    admit, forget, candidate, _ = _gates(from_input, from_state, step)
    kept = _int16(rescale(logistic16(forget) * cell.reshape(forget.shape), *scales[0]))
    total = _int16(kept + _int16(rescale(logistic16(admit) * tanh16(candidate), *scales[1])))
    return total if clip < 0 else total.clip(-clip, clip)


def lstm_output(
    from_input: NDArray,
    from_state: NDArray,
    cell: NDArray,
    *,
    step: list[int],
    left: int,
    scale: list[int],
    zero_point: int,
) -> NDArray:
    gate = logistic16(_gates(from_input, from_state, step)[3])
    product = gate * tanh16(_int16(cell).reshape(gate.shape), left)
    return (rescale(product, *scale) + zero_point).clip(*DType.INT8.limits)


KERNELS = (lstm_cell, lstm_output)
