"""Functions, reductions, pools and copies of float32, in the reference's order of operations."""

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue, TypeAdapter

from systolite.ir.graph import Across, Along, Curve
from systolite.ir.views import Piece

PIECES = TypeAdapter(tuple[Piece, ...])


def _rounded(function: Callable[..., NDArray]) -> Callable[..., NDArray]:
    """From float64, which gives the same float32 on any processor, and nearly always libm's."""
    return lambda *xs: np.asarray(function(*(x.astype(float) for x in xs))).astype(np.float32)


_exp, _log, _tanh = map(_rounded, (np.exp, np.log, np.tanh))
_erfc = _rounded(np.vectorize(math.erfc, otypes=[float]))


def _floor_mod(a: NDArray, b: NDArray) -> NDArray:
    rest = np.fmod(a, b)
    return np.where((rest != 0) & ((b < 0) != (rest < 0)), rest + b, rest)


def _gelu_by_tanh(x: NDArray) -> NDArray:
    return 0.5 * x * (1 + _tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


_CURVES: dict[Curve, Callable[..., NDArray]] = {
    Curve.RELU: lambda x: x,
    Curve.LEAKY_RELU: lambda x, slope: np.where(x >= 0, x, x * slope),
    Curve.HARD_SWISH: lambda x: x * np.clip(x + 3, 0, 6) / 6,
    Curve.RSQRT: lambda x: 1 / np.sqrt(x),
    Curve.SIGN: np.sign,
    Curve.SQUARED_DIFFERENCE: lambda a, b: np.square(a - b),
    Curve.FLOOR_DIV: _rounded(lambda a, b: np.floor(a / b)),
    Curve.FLOOR_MOD: _floor_mod,
    Curve.ADD_N: lambda *terms: functools.reduce(np.add, terms),
    Curve.SELECT: np.where,
    Curve.EXP: _exp,
    Curve.ERF: _rounded(np.vectorize(math.erf, otypes=[float])),
    Curve.LOG: _log,
    Curve.SIN: _rounded(np.sin),
    Curve.COS: _rounded(np.cos),
    Curve.POW: _rounded(np.power),
    Curve.ATAN2: _rounded(np.arctan2),
    Curve.TANH: _tanh,
    Curve.LOGISTIC: lambda x: np.where(x < -9, _exp(x), 1 / (1 + _exp(-x))),
    Curve.ELU: lambda x: np.where(x < 0, _rounded(np.expm1)(x), x),
    Curve.GELU: lambda x: 0.5 * x * _erfc(x * -math.sqrt(0.5)),
    Curve.GELU_BY_TANH: _gelu_by_tanh,
}


def float_function(*inputs: NDArray, function: str, limits: list[float] | None) -> NDArray:
    return _limited(_CURVES[Curve(function)](*inputs), limits)


def _limited(x: NDArray, limits: list[float] | None) -> NDArray:
    return np.clip(x, limits[0], limits[1]) if limits else x


def _sum(x: NDArray) -> NDArray:
    """Along the last axis, which stays. numpy's own sum would add in pairs."""
    return x.cumsum(axis=-1)[..., -1:]


def float_rows(x: NDArray, *, function: str, axis: int, backwards: bool, gain: float) -> NDArray:
    order = slice(None, None, -1 if backwards else 1)
    x = x.swapaxes(axis, -1)[..., order]
    below = x - x.max(axis=-1, keepdims=True)
    match Along(function):
        case Along.SOFTMAX:
            terms = _exp(below * gain)
            rows = terms / _sum(terms)
        case Along.LOG_SOFTMAX:
            rows = below - _log(_sum(_exp(below)))
        case Along.L2_NORMALISE:
            rows = x / np.maximum(np.sqrt(_sum(x * x)), 1e-6)
        case Along.RUNNING_SUM:
            rows = x.cumsum(axis=-1)
        case Along.SUM_BEFORE:
            rows = np.insert(x[..., :-1], 0, 0, axis=-1).cumsum(axis=-1)
    return rows[..., order].swapaxes(axis, -1)


def _across(function: Across, rows: NDArray, counts: NDArray | int) -> NDArray:
    """Along the last axis, of which ``counts`` values are not padding."""
    match function:
        case Across.SUM:
            return _sum(rows)
        case Across.MEAN:
            return _sum(rows) / counts
        case Across.ROOT_MEAN_SQUARE:
            return np.sqrt(_sum(rows * rows) / counts)
        case Across.PRODUCT:
            return rows.cumprod(axis=-1)[..., -1]
        case Across.LARGEST:
            return rows.max(axis=-1)
        case Across.SMALLEST:
            return rows.min(axis=-1)


def float_reduction(x: NDArray, *, function: str, axes: list[int]) -> NDArray:
    count = math.prod(x.shape[axis] for axis in axes)
    rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(-1, count)
    return _across(Across(function), rows, count)


def float_pool(
    x: NDArray,
    *,
    function: str,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    size: list[int],
    limits: list[float] | None,
) -> NDArray:
    results = []
    for place in itertools.product(*map(range, size)):
        firsts = np.multiply(place, stride) - padding
        rows, cols = (slice(max(a, 0), a + n) for a, n in zip(firsts, kernel, strict=True))
        under = np.moveaxis(x[:, rows, cols], -1, 1).reshape(len(x), x.shape[-1], -1)
        results.append(_across(Across(function), under, under.shape[-1]).reshape(len(x), -1))
    return _limited(np.stack(results, axis=1), limits)


def rearrange(*inputs: NDArray, pieces: JsonValue) -> NDArray:
    copies = PIECES.validate_python(pieces)
    result = np.zeros(sum(piece.put.size for piece in copies), inputs[0].dtype)
    for piece in copies:
        piece.put.of(result)[...] = piece.taken.of(np.ascontiguousarray(inputs[piece.source]))
    return result


KERNELS = (float_function, float_rows, float_reduction, float_pool, rearrange)
