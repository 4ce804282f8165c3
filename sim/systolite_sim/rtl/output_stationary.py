"""Matrix products of any size on a compiled output-stationary array, which has no core."""

import ctypes
from collections.abc import Callable
from ctypes import c_int64, c_void_p

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.emit.verilog import TOP, emit
from systolite_hdl.matrix.variants.output_stationary import OutputStationaryArray
from systolite_hdl.spec.config import Config

from . import build

_SLICE_CYCLES = 10_000


class _Work(ctypes.Structure):
    _fields_ = [(name, c_void_p) for name in ("a", "b", "sums")] + [
        (name, c_int64) for name in ("height", "depth", "width", "rows", "cols", "latency")
    ]


def multiply(
    a: NDArray[np.int8],
    b: NDArray[np.int8],
    addend: NDArray[np.int32],
    config: Config,
    *,
    announce: build.Announce,
    on_cycle: Callable[[int], None],
) -> tuple[NDArray[np.int32], int]:
    """``a @ b + addend``, and the cycles from the first operand in to the last sum out."""
    build.check_size(config)
    rows, cols, stages = config.rows, config.cols, config.product_cycles
    design = build.Design(
        f"{rows}x{cols}-output",
        (rows, cols, stages),
        lambda: emit(OutputStationaryArray(rows=rows, cols=cols, product_cycles=stages), name=TOP),
        "output_harness.cc",
    )
    library = build.load(
        build.library(design, simulator=build.default_simulator(), waves=False, announce=announce),
        harness_new=(c_void_p, c_void_p),
        harness_delete=(None, c_void_p),
        harness_run=(c_int64, c_void_p, c_int64),
        harness_cycle=(c_int64, c_void_p),
    )
    height, width = addend.shape
    down, across, none = (0, -height % rows), (0, -width % cols), (0, 0)
    left = np.ascontiguousarray(np.pad(a, (down, none)))
    right = np.ascontiguousarray(np.pad(b, (none, across)))
    sums = np.ascontiguousarray(np.pad(addend, (down, across)))
    sizes = (*left.shape, right.shape[1], rows, cols)
    latency = OutputStationaryArray.latency_at(cols, stages)
    work = _Work(left.ctypes.data, right.ctypes.data, sums.ctypes.data, *sizes, latency)
    harness = library.harness_new(ctypes.byref(work))
    try:
        while library.harness_run(harness, _SLICE_CYCLES):
            on_cycle(library.harness_cycle(harness))
        return sums[:height, :width], library.harness_cycle(harness)
    finally:
        library.harness_delete(harness)
