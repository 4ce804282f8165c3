"""Plain matrix products on the core."""

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.config import Config
from systolite_sim.arrays.dataflows import DATAFLOWS
from systolite_sim.rtl import output_stationary

from ..compiler import compile_graph
from ..compiler.operations import UNITY
from ..ir.fixed_point import INT32_MAX, INT32_MIN
from ..ir.graph import Dense, Graph
from ..ir.tensors import DType, Tensor
from ..runtime.backends import Backend, ConfigLike, Progress, open_backend, silent
from .operands import check_size, convert
from .tensor_product import TensorProduct


@dataclass(frozen=True, kw_only=True)
class Product:
    value: NDArray
    """In the format of the sums."""
    config: Config
    macs: int
    cycles: int
    """An estimate on the ``model`` backend."""
    remarks: tuple[str, ...] = ()
    """A sentence for each array that rounding changed."""


def matmul(
    a: ArrayLike,
    b: ArrayLike,
    *,
    add: ArrayLike | None = None,
    format: str | None = None,
    arithmetic: str | None = None,
    sums: str | None = None,
    dataflow: str | None = None,
    config: ConfigLike | None = None,
    backend: str = "rtl",
    port: str | None = None,
    progress: Progress = silent,
) -> Product:
    """``a @ b + add``, by numpy's shape rules: from int8 to int32, or in a tensor core's formats.

    Any integer arrays will do if their values fit, and a result beyond int32 is refused. For a
    float format, any real arrays will, and are rounded to nearest even. ``dataflow`` overrides
    the configuration's array with ``weight`` or ``tree``, or with ``output``, which runs on the
    RTL of an array with no core around it.
    """
    if dataflow is not None:
        check_dataflow(dataflow)
    if dataflow == "output" and backend != "rtl":
        raise SystoliteError(
            "the output-stationary array is in no core, so it needs --backend rtl."
        )
    with open_backend(backend, config, port, progress) as opened:
        core = (opened.config or Config()).with_format(format, arithmetic, sums)
        if core.format and dataflow not in (None, "weight"):
            raise SystoliteError(f"a core for {core.format} has only the weight dataflow.")
        if dataflow is not None:
            core = dataclasses.replace(core, adder_tree=dataflow == "tree")
        if opened.board and core != opened.config:
            raise SystoliteError(
                f"the board on {opened.board.link.port} is {opened.config}, not {core}."
            )
        engine = _on_bare_array if dataflow == "output" else _on_core
        return _multiply(a, b, add, core, functools.partial(engine, opened, core))


def multiply_on(backend: Backend, a: ArrayLike, b: ArrayLike) -> Product:
    """``a @ b`` on the core of a backend that is open."""
    core = backend.config or Config()
    return _multiply(a, b, None, core, functools.partial(_on_core, backend, core))


def check_dataflow(name: str) -> None:
    if name not in DATAFLOWS:
        raise SystoliteError(f"there is no dataflow {name!r}. They are {', '.join(DATAFLOWS)}.")


def _on_core(
    backend: Backend, config: Config, a: NDArray, b: NDArray, addend: NDArray
) -> tuple[NDArray, int]:
    product = TensorProduct(a, b, addend, config) if config.format else None
    program = product.program if product else compile_graph(dense_graph(a, b, addend), config)
    runner = backend.load(program, lambda text: backend.progress(f"Running: {text}"))
    [output] = runner.run([] if product else [a])
    return product.matrix_from(output) if product else output, runner.cycles


def _on_bare_array(
    backend: Backend, config: Config, a: NDArray, b: NDArray, addend: NDArray
) -> tuple[NDArray, int]:
    """It has no core around it, and so takes no program."""
    return output_stationary.multiply(
        a,
        b,
        addend,
        config,
        announce=backend.progress,
        on_cycle=lambda n: backend.progress(f"Running: cycle {n:,}"),
    )


def _multiply(
    first: ArrayLike,
    second: ArrayLike,
    add: ArrayLike | None,
    config: Config,
    engine: Callable[[NDArray, NDArray, NDArray], tuple[NDArray, int]],
) -> Product:
    operands, sums = config.variant.operands, config.variant.sums
    given = (
        ("A", first, operands),
        ("B", second, operands),
        ("C", 0 if add is None else add, sums),
    )
    (a, b, addend), remarks = zip(*(convert(*each) for each in given), strict=True)
    result = functools.partial(Product, config=config, remarks=tuple(filter(None, remarks)))
    left, right = as_matrices(a, b)
    stack = stack_shape(a, b)
    rows, depth, cols = left.shape[-2], left.shape[-1], right.shape[-1]
    shape = (*stack, *[rows] * (a.ndim > 1), *[cols] * (b.ndim > 1))
    check_size("the result", math.prod(shape))

    try:
        addend = np.broadcast_to(addend, shape).reshape(*stack, rows, cols)
    except ValueError:
        raise SystoliteError(
            f"C has shape {addend.shape}, which does not broadcast to the product's, {shape}."
        ) from None
    if not math.prod(shape) * depth:  # No products, so nothing for the core to do.
        return result(value=addend.reshape(shape).copy(), macs=0, cycles=0)

    if not sums.is_float:
        _refuse_overflow(left, right, addend, xor=config.variant.arithmetic == "xor")
    if math.prod(right.shape[:-2]) == 1:  # One matrix of weights serves the whole stack.
        left, addend = left.reshape(-1, depth), addend.reshape(-1, cols)
        right, stack = right.reshape(depth, cols), ()
    left, right = (np.broadcast_to(x, (*stack, *x.shape[-2:])) for x in (left, right))
    value, cycles = np.empty(addend.shape, addend.dtype), 0
    for index in np.ndindex(stack):
        value[index], taken = engine(left[index], right[index], addend[index])
        cycles += taken
    return result(value=value.reshape(shape), macs=value.size * depth, cycles=cycles)


def _refuse_overflow(a: NDArray, b: NDArray, addend: NDArray, *, xor: bool) -> None:
    """The core's sums wrap. Partial ones may, as long as the last one fits."""
    most_a, most_b, most_c = (max(-int(x.min()), int(x.max()), 1) for x in (a, b, addend))
    if most_a * most_b * a.shape[-1] + most_c <= INT32_MAX:
        return
    a, b = a.astype(np.float64), b.astype(np.float64)  # Exact, as no sum reaches 2**53.
    exact = (a @ (1 - b) + (1 - a) @ b if xor else a @ b) + addend
    if (beyond := exact[(exact < INT32_MIN) | (exact > INT32_MAX)]).size:
        raise SystoliteError(
            f"the result overflows int32: {beyond.size:,} of its {exact.size:,} values would wrap, "
            f"such as {beyond[0]:,.0f}.\nMultiply parts of the inner axis separately, and add "
            "those and C in int64. Or use --format fp64, which is exact here."
        )


def as_matrices(a: NDArray, b: NDArray) -> tuple[NDArray, NDArray]:
    """A vector is a row on the left, and a column on the right."""
    return np.atleast_2d(a), b[:, None] if b.ndim == 1 else b


def stack_shape(a: NDArray, b: NDArray) -> tuple[int, ...]:
    """The leading axes of ``a @ b``. Refuses shapes that do not match."""
    left, right = as_matrices(a, b)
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


def dense_graph(a: NDArray[np.int8], b: NDArray[np.int8], addend: NDArray[np.int32]) -> Graph:
    source = Tensor(name="A", shape=a.shape)
    target = Tensor(name="D", shape=addend.shape, dtype=DType.INT32)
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
