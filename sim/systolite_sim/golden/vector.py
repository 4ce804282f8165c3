"""What the vector unit makes of its operands, written from the text of its instruction."""

from typing import assert_never

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.spec.operands import Alu, Reduce, Rounding, Table
from systolite_hdl.spec.vector_isa import Vector

from .arithmetic import Integers, wrap


def results(job: Vector, table: NDArray[np.int32], *sources: Integers) -> Integers:
    """A row for each of the job's. Each source is a number, a column or whole rows."""
    a, b, factor, shift, addend = sources
    x = wrap(_alu(job.alu, a if job.alu is Alu.SHIFT_LEFT else wrap(a << job.left), b))
    x = _through_table(job, table, x)
    x = _divided(x * (x if job.square else factor), np.array(job.first), Rounding.TIES_UP)
    x = _divided(x, np.minimum(shift % 64, 63 - job.first), job.rounding)
    x = wrap(np.clip(x, -(2**31), 2**31 - 1) + addend)
    x = np.broadcast_to(np.minimum(np.maximum(x, job.low), job.high), (job.rows, job.length))
    if job.reduce is Reduce.NONE:
        return x
    return wrap((np.sum if job.reduce is Reduce.SUM else np.max)(x, axis=1, keepdims=True))


def _alu(function: Alu, a: Integers, b: Integers) -> NDArray:
    match function:
        case Alu.ADD:
            return a + b
        case Alu.SUBTRACT:
            return a - b
        case Alu.SHIFT_LEFT:
            return a << b % 32
        case Alu.MINIMUM:
            return np.minimum(a, b)
        case Alu.MAXIMUM:
            return np.maximum(a, b)
        case Alu.AND:
            return a & b
        case Alu.OR:
            return a | b
        case Alu.XOR:
            return a ^ b
        case Alu.LESS:
            return a < b
        case Alu.EQUAL:
            return a == b
        case Alu.LEADING_ZEROS:
            return 32 - np.searchsorted(1 << np.arange(32), a % 2**32, side="right")
        case _:
            assert_never(function)


def _through_table(job: Vector, table: NDArray[np.int32], x: Integers) -> Integers:
    if job.table is Table.NONE:
        return x
    if job.table is Table.LOOKUP:
        return table[x & 255].astype(np.int64)
    knots, gap = table.view("<i2").astype(np.int64), 1 << job.bits
    before, past = (x >> job.bits) + 256 & 511, x & gap - 1
    return knots[before] * (gap - past) + knots[before + 1] * past


def _divided(x: Integers, bits: Integers, rounding: Rounding) -> Integers:
    """``x / 2**bits``."""
    if rounding is Rounding.DOWN or not bits.any():
        return x >> bits
    kept = np.maximum(bits - 1, 0)
    halves = x >> kept
    up, is_tie = halves + 1 >> 1, (halves & 1 == 1) & (halves << kept == x)
    if rounding is not Rounding.TIES_UP:
        up -= is_tie & (x < 0 if rounding is Rounding.TIES_AWAY else up & 1 == 1)
    return np.where(bits == 0, x, up)
