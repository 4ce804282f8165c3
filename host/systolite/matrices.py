"""Plain matrix products on the core."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from systolite_hdl.config import Config
from systolite_hdl.errors import SystoliteError

from .backends import Backend, ConfigLike, Progress, open_backend, silent
from .compiler import compile_graph
from .compiler.operations import UNITY
from .graph import Dense, Graph, Tensor
from .runtime import Runner

MOST_VALUES = 1 << 26
"""In either operand, and in the result."""


@dataclass(frozen=True, kw_only=True)
class Product:
    value: NDArray[np.int32]
    config: Config
    macs: int
    cycles: int
    """An estimate on the ``model`` backend."""


def matmul(
    a: ArrayLike,
    b: ArrayLike,
    *,
    add: ArrayLike | None = None,
    config: ConfigLike | None = None,
    backend: str = "rtl",
    port: str | None = None,
    progress: Progress = silent,
) -> Product:
    """``a @ b + add``, by numpy's shape rules, from int8 values to int32.

    Any integer arrays will do if their values fit. Sums wrap as numpy's int32 does.
    """
    with open_backend(backend, config, port) as opened:
        return _multiply(a, b, add, opened, progress)


def _multiply(
    a: ArrayLike, b: ArrayLike, add: ArrayLike | None, backend: Backend, progress: Progress
) -> Product:
    config = backend.config or Config()
    a, b = _integers("A", a, np.int8), _integers("B", b, np.int8)
    left, right = np.atleast_2d(a), b[:, None] if b.ndim == 1 else b
    stack = _stack_shape(a, b, left, right)
    rows, depth, cols = left.shape[-2], left.shape[-1], right.shape[-1]
    shape = (*stack, *[rows] * (a.ndim > 1), *[cols] * (b.ndim > 1))
    _check_size("the result", math.prod(shape))

    addend = np.zeros((), np.int32) if add is None else _integers("C", add, np.int32)
    try:
        addend = np.broadcast_to(addend, shape).reshape(*stack, rows, cols)
    except ValueError:
        raise SystoliteError(
            f"C has shape {addend.shape}, which does not broadcast to the product's, {shape}."
        ) from None
    if not math.prod(shape) * depth:  # No products, so nothing for the core to do.
        return Product(value=addend.reshape(shape).copy(), config=config, macs=0, cycles=0)

    if math.prod(right.shape[:-2]) == 1:  # One matrix of weights serves the whole stack.
        left, addend = left.reshape(-1, depth), addend.reshape(-1, cols)
        right, stack = right.reshape(depth, cols), ()
    left, right = (np.broadcast_to(x, (*stack, *x.shape[-2:])) for x in (left, right))
    value, cycles = np.empty(addend.shape, np.int32), 0
    for index in np.ndindex(stack):
        program = compile_graph(_dense(left[index], right[index], addend[index]), config)
        machine = backend.machine(
            program, building=progress, running=lambda text: progress(f"Running: {text}")
        )
        runner = Runner(program, machine)
        value[index] = runner.run([left[index]])[0]
        cycles += runner.timings[0].cycles
    return Product(
        value=value.reshape(shape), config=config, macs=value.size * depth, cycles=cycles
    )


def _check_size(name: str, values: int) -> None:
    if values > MOST_VALUES:
        raise SystoliteError(f"{name} has {values:,} values, over the limit of {MOST_VALUES:,}.")


def _integers(name: str, values: ArrayLike, dtype: type[np.signedinteger]) -> NDArray:
    array, limits = np.asarray(values), np.iinfo(dtype)
    _check_size(name, array.size)
    if array.dtype.kind not in "iu":
        raise SystoliteError(
            f"{name} is {array.dtype}, but the core takes integers. Convert it to {limits.dtype}."
        )
    if array.size and not limits.min <= int(array.min()) <= int(array.max()) <= limits.max:
        raise SystoliteError(
            f"{name} has values from {array.min()} to {array.max()}, "
            f"but {limits.dtype} holds {limits.min} to {limits.max}."
        )
    return array.astype(dtype)


def _stack_shape(a: NDArray, b: NDArray, left: NDArray, right: NDArray) -> tuple[int, ...]:
    problem = f"cannot multiply shapes {a.shape} and {b.shape}"
    if not a.ndim or not b.ndim:
        raise SystoliteError(f"{problem}: each needs at least one axis.")
    if left.shape[-1] != right.shape[-2]:
        raise SystoliteError(
            f"{problem}: A has {left.shape[-1]} columns, but B has {right.shape[-2]} rows."
        )
    try:
        return np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    except ValueError:
        raise SystoliteError(f"{problem}: their leading axes do not broadcast.") from None


def _dense(a: NDArray[np.int8], b: NDArray[np.int8], addend: NDArray[np.int32]) -> Graph:
    source = Tensor(name="A", shape=a.shape)
    target = Tensor(name="D", shape=addend.shape, dtype="int32")
    # A row that repeats is an ordinary bias, which is far cheaper than a record for each vector.
    bias = addend[0] if (addend == addend[0]).all() else addend
    layer = Dense(
        name="matmul",
        op="MATMUL",
        inputs=(source,),
        output=target,
        weights=b,
        bias=bias,
        scale=UNITY,
    )
    return Graph(inputs=(source,), outputs=(target,), layers=(layer,))
