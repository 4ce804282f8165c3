"""Measures each number format, and writes the tables and the plot of docs/formats.md.

``cells`` places and routes one PE, ``busy`` runs a product on the RTL, and ``error`` plots the
golden model's. A run for some variants leaves the others' rows as they are.
"""

import argparse
import dataclasses
import re
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from amaranth import Module
from amaranth.lib import wiring
from matplotlib import pyplot
from numpy.typing import NDArray

import systolite
from systolite.files import write_files
from systolite.products.operands import DTYPES, convert
from systolite_hdl.errors import SystoliteError
from systolite_hdl.lib.pipeline import delay
from systolite_hdl.matrix.variants.dot_element import DotElement
from systolite_hdl.matrix.variants.dot_product import dot_product_for
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.formats import FP32, FP64, INT1, VARIANTS, Format, Variant, find_variant
from systolite_sim.golden.dot_product import dot, lane_dtype
from systolite_synth.fpga.area import synthesise
from systolite_synth.ip.markdown import table

PAGE = Path(__file__).parents[1] / "docs" / "formats.md"
PLOT = PAGE.with_name("formats-error.svg")
LEAST_BF16_MHZ, LEAST_BUSY = 60, 0.9
SIDE, INT1_DEPTH = 256, 2048
SAMPLED_ROWS = slice(None, None, 17)
"""Those that are checked where the model is slow. They include the first and the last."""
DEPTHS = [16 << n for n in range(11)]
TRIALS = 256
PLOTTED = {
    "fp16-ieee-fp32": "fp16, ieee",
    "bf16-ieee-fp32": "bf16, ieee",
    "fp16-v100-fp32": "fp16, v100",
    "fp16-a100-fp32": "fp16, a100",
    "fp16-h100-fp32": "fp16, h100",
    "e4m3-h100-fp32": "e4m3, h100",
    "fp16-h100-fp16": "fp16, h100, fp16 sums",
}


class Registered(wiring.Component):
    """A PE with a register on every port, so that all of its paths are timed."""

    def __init__(self, block: DotElement) -> None:
        self._block = block
        super().__init__(block.signature)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.block = self._block
        for name, member in self.signature.members.items():
            outer, inner = getattr(self, name), getattr(self._block, name)
            source, sink = (outer, inner) if member.flow == wiring.In else (inner, outer)
            m.d.comb += sink.eq(delay(m, source, 1, name=name))
        return m


def sharing(variant: Variant) -> list[Variant]:
    """The variants that have this one's datapath."""
    if variant.aligned_bits is None:
        return [variant]
    return [v for v in VARIANTS if dataclasses.replace(v, arithmetic=variant.arithmetic) == variant]


def label(variant: Variant) -> str:
    kinds = ", ".join(f"`{each.arithmetic}`" for each in sharing(variant))
    return f"`{variant.operands.name}` | {kinds} | `{variant.sums.name}`"


def cells(variant: Variant) -> tuple[object, ...]:
    area = synthesise(DotElement(variant))
    fmax_mhz = synthesise(Registered(DotElement(variant)), route=True)["fmax_mhz"]
    if variant == find_variant("bf16") and fmax_mhz < LEAST_BF16_MHZ:
        raise SystoliteError(f"{variant} reaches {fmax_mhz:.1f} MHz, under {LEAST_BF16_MHZ}.")
    counts = (variant.block * variant.operands.packing, dot_product_for(variant).latency(variant))
    counts += (area["luts"], area["flip_flops"], area["dsps"])
    return *(f"{count:,}" for count in counts), f"{fmax_mhz:.1f}"


def random_matrix(rng: np.random.Generator, format: Format, shape: tuple[int, int]) -> NDArray:
    if format.is_float:
        return rng.standard_normal(shape)
    low = 0 if format == INT1 else -(1 << format.bits - 1)
    return rng.integers(low, low + (1 << format.bits), shape)


def busy(variant: Variant) -> tuple[object, ...]:
    format, rng = variant.operands, np.random.default_rng(0)
    depth = INT1_DEPTH if format == INT1 else SIDE
    a, b = (random_matrix(rng, format, shape) for shape in ((SIDE, depth), (depth, SIDE)))
    config = Config(rows=8, cols=8).with_format(*variant.names)
    product = systolite.matmul(a, b, config=config, backend="rtl")
    rows = SAMPLED_ROWS if format in (FP32, FP64) else slice(None)
    expected = systolite.matmul(a[rows], b, config=config, backend="model")
    if product.value[rows].tobytes() != expected.value.tobytes():
        raise SystoliteError(f"the RTL's product in {variant} differs from the model's.")
    share = product.macs / (product.cycles * config.products)
    if share < LEAST_BUSY:
        raise SystoliteError(f"{variant} keeps the array {share:.1%} busy, under {LEAST_BUSY:.0%}.")
    return f"{config.rows}×{config.cols}", config.bus_bytes, f"{product.cycles:,}", f"{share:.1%}"


TABLES: dict[str, tuple[str, Callable[[Variant], tuple[object, ...]]]] = {
    "cells": ("Products a cycle | Latency | LUTs | Flip-flops | DSPs | Fmax, MHz", cells),
    "busy": ("Array | Port, bytes | Cycles | Utilisation", busy),
}


def section(page: str, part: str) -> re.Match[str]:
    if found := re.search(rf"<!-- measured: {part} -->\n(.*?)<!-- end -->", page, re.DOTALL):
        return found
    raise SystoliteError(f"{PAGE} has no <!-- measured: {part} --> with an <!-- end --> after it.")


def record(part: str, variant: Variant, figures: tuple[object, ...]) -> None:
    """Puts one row in the page, and keeps the others."""
    page = PAGE.read_text(encoding="utf-8")
    found = section(page, part)
    lines = (line.strip("| ").split(" | ") for line in found[1].splitlines())
    known = {" | ".join(line[:3]): tuple(line[3:]) for line in lines}
    if part != "busy" or label(variant) in known:  # Those rows are all alike, so a few are shown.
        known[label(variant)] = figures
    rows = [(name, *known[name]) for name in dict.fromkeys(map(label, VARIANTS)) if name in known]
    text = table(f"Format | Arithmetic | Sums | {TABLES[part][0]}", rows)
    write_files(PAGE.parent, {PAGE.name: f"{page[: found.start(1)]}{text}\n{page[found.end(1) :]}"})


def errors(variant: Variant) -> list[float]:
    """The root mean square of a dot product's relative error, at each of ``DEPTHS``.

    No operand is negative, so truncation errs one way. The reference, a float64 sum of the rounded
    operands' exact products, is good to about 1e-12 at worst.
    """
    drawn = np.random.default_rng(0).random((2, TRIALS, DEPTHS[-1]))
    operands = convert("operands", drawn, variant.operands).values
    a, b = operands.view(lane_dtype(variant.operands))
    exact = operands.astype(np.float64).prod(0).cumsum(1)
    zeros, found = np.zeros(TRIALS, lane_dtype(variant.sums)), []
    for depth in DEPTHS:
        sums = dot(variant, a[:, :depth], b[:, :depth], zeros)
        relative = sums.view(DTYPES[variant.sums.name]) / exact[:, depth - 1] - 1
        found.append(float(np.sqrt(np.mean(relative**2))))
    return found


def plot() -> None:
    with pyplot.rc_context({"svg.fonttype": "none", "svg.hashsalt": "systolite"}):
        figure, axes = pyplot.subplots(figsize=(8, 4.5), layout="constrained")
        curves = {name: errors(find_variant(*name.split("-"))) for name in PLOTTED}
        for name in sorted(curves, key=lambda name: -curves[name][-1]):
            print(name, *(f"{error:.1e}" for error in curves[name]))
            style = "--" if find_variant(*name.split("-")).rounds_to_nearest else "-"
            axes.loglog(DEPTHS, curves[name], style, label=PLOTTED[name])
        axes.set_xticks(DEPTHS, [f"{depth:,}" for depth in DEPTHS], fontsize="small")
        axes.set(xlabel="Inner size", ylabel=f"Relative error, RMS of {TRIALS} dot products")
        axes.set_title("The golden model's error in summing, for operands uniform from 0 to 1")
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
        key = "Solid: truncates\nDashed: rounds to nearest"
        figure.legend(loc="outside right center", title=key, frameon=False, alignment="left")
        figure.savefig(PLOT, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))


def measure(part: str, variants: list[Variant]) -> None:
    section(PAGE.read_text(encoding="utf-8"), part)
    for variant in dict.fromkeys(sharing(each)[0] for each in variants):
        figures = TABLES[part][1](variant)
        print(part, variant, *figures, flush=True)
        record(part, variant, figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=[*TABLES, "error"], help="all if not given")
    parser.add_argument("variants", nargs="*", help="for a table, such as bf16 or fp16-a100-fp16")
    args = parser.parse_args()
    if args.part == "error" and args.variants:
        parser.error("the plot always has the same variants")
    try:
        variants = [find_variant(*name.split("-", 2)) for name in args.variants]
        for part in [args.part] if args.part else [*TABLES, "error"]:
            if part in TABLES:
                measure(part, variants or list(VARIANTS))
            else:
                plot()
    except SystoliteError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
