"""Many dot products on a compiled dot-product unit, which has no core."""

import dataclasses
from ctypes import c_int64, c_void_p

import numpy as np

from systolite_hdl.emit.verilog import TOP, emit
from systolite_hdl.matrix.variants.dot_product import dot_product_for
from systolite_hdl.spec.formats import Variant

from ..golden.dot_product import Bits, lane_dtype
from . import build


def dot(variant: Variant, a: Bits, b: Bits, c: Bits) -> Bits:
    """As the golden model's, for a row of whole blocks in ``a`` and ``b`` for each of ``c``."""
    kind, operand = dot_product_for(variant), lane_dtype(variant.operands)
    # GPUs that share their arithmetic share a simulator.
    same = dataclasses.replace(variant, arithmetic="") if variant.aligned_bits else variant
    design = build.Design(
        f"dot-{variant.operands.name}",
        same,
        lambda: emit(kind(same), name=TOP),
        "pipeline_harness.cc",
    )
    path = build.library(
        design, simulator=build.default_simulator(), waves=False, announce=lambda _: None
    )
    library = build.load(path, harness_stream=(None, *[c_void_p] * 4, *[c_int64] * 4))
    c = np.ascontiguousarray(c, lane_dtype(variant.sums))
    if a.shape != b.shape or a.shape[:-1] != c.shape or a.shape[-1] % variant.block:
        raise ValueError(f"Shapes {a.shape}, {b.shape} and {c.shape} are not whole blocks")
    sizes = (c.size, variant.block * operand.itemsize, c.itemsize)
    for start in range(0, a.shape[-1], variant.block):
        x, y = (
            np.ascontiguousarray(v[..., start : start + variant.block], operand) for v in (a, b)
        )
        d = np.empty_like(c)
        arrays = (each.ctypes.data for each in (x, y, c, d))
        library.harness_stream(*arrays, *sizes, kind.lead(variant) + kind.latency(variant))
        c = d
    return c
