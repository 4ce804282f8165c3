"""Operators on two tensors. Those of 8 bits run on the core, and any others on the host."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from systolite.importers.recipes import EVERY_INT8, lookup, multiply
from systolite.ir import graph
from systolite.ir.fixed_point import Integers, rescale
from systolite.ir.graph import Scale, Tensor

from ..node import QUANTISE_AGAIN, Node
from .host import elementwise
from .registry import reads

_ADD_SHIFT = 20


def _operands(node: Node) -> tuple[Tensor, Tensor]:
    a, b = node.input(0), node.input(1)
    node.require_broadcast(a.shape, b.shape)
    return a, b


def _scaled(values: Integers, scale: Scale) -> Integers:
    return rescale(values, scale.multiplier, scale.exponent)


def _with_scalar(node: Node, a: Tensor, b: Tensor, results: Integers) -> graph.Layer | None:
    """If one input is a single constant, the row or column of all ``results`` that is left."""
    for constant, other, table in ((a, b, results), (b, a, results.T)):
        if constant.data is not None and constant.size == 1:
            return lookup(node.layer_fields(other), table[int(constant.data.item()) + 128])
    return None


def _finished(node: Node, values: Integers, scale: Scale) -> Integers:
    return (_scaled(values, scale) + node.output.zero_point).clip(*node.clamp())


_ADD = {"inputs": 2, "ignores": ("PotScaleInt16",), "where": "core, or host if not 8-bit"}


@reads("ADD", options="AddOptions", **_ADD)
@reads("SUB", options="SubOptions", **_ADD)
def _add(node: Node) -> graph.Layer:
    """With broadcasting and constants."""
    subtracting = node.operator.op == "SUB"
    if node.output.dtype != "int8":
        return elementwise(node, "subtract" if subtracting else "add", 2)
    a, b = _operands(node)
    signs = [1, -1 if subtracting else 1]
    if a.scale < b.scale:
        a, b, signs = b, a, signs[::-1]
    factor = 2 * a.scale / (2**_ADD_SHIFT * node.output.scale)
    if factor >= 1:
        node.refuse(
            f"has output scale {node.output.scale:g}, too fine for input scale {a.scale:g}",
            QUANTISE_AGAIN,
        )
    second, scale = node.scale(b.scale / (2 * a.scale)), node.scale(factor)
    first = signs[0] * (EVERY_INT8[:, None] - a.zero_point) << _ADD_SHIFT - 1
    raised = EVERY_INT8 - b.zero_point << _ADD_SHIFT
    results = _finished(node, first + signs[1] * _scaled(raised, second), scale)
    if table := _with_scalar(node, a, b, results):
        return table

    # The core negates before it rounds, and the reference after. That can differ at a tie, so
    # every pair of inputs is tried, with the multipliers nearby if need be.
    for nudge in (0, -1, 1, -2, 2):
        nudged = dataclasses.replace(second, multiplier=second.multiplier + nudge)
        if np.array_equal(
            _finished(node, first + _scaled(signs[1] * raised, nudged), scale), results
        ):
            negate = signs.index(-1) if subtracting else None
            fields = node.layer_fields(a, b)
            return graph.Add(
                second_scale=nudged, scale=scale, negate=negate, clamp=node.clamp(), **fields
            )
    node.refuse("has scales at which the core cannot match the reference", QUANTISE_AGAIN)


@reads("MUL", inputs=2, options="MulOptions", where=_ADD["where"])
def _multiply(node: Node) -> Iterator[graph.Layer]:
    """With broadcasting and constants."""
    if node.output.dtype != "int8":
        yield elementwise(node, "multiply", 2)
        return
    a, b = _operands(node)
    scale = node.scale(a.scale * b.scale / node.output.scale)
    products = np.outer(EVERY_INT8 - a.zero_point, EVERY_INT8 - b.zero_point)
    if table := _with_scalar(node, a, b, _finished(node, products, scale)):
        yield table
    else:
        yield from multiply(node.layer_fields(a, b) | {"clamp": node.clamp()}, scale)


@reads(
    "BATCH_MATMUL", inputs=2, options="BatchMatMulOptions", ignores=("AsymmetricQuantizeInputs",)
)
def _batch_matmul(node: Node) -> Iterator[graph.Layer]:
    """Either input may be computed. One that is to be transposed goes through the host."""
    operands = []
    for position, option in enumerate(("AdjX", "AdjY")):
        x = node.input(position)
        if len(x.shape) < 2:
            node.refuse(f"has an input of shape {x.shape}, where matrices are needed")
        if node.options[option]:
            axes = [*range(len(x.shape) - 2), len(x.shape) - 1, len(x.shape) - 2]
            data = None if x.data is None else x.data.transpose(axes)
            turned = node.temporary([x.shape[n] for n in axes], x, data=data)
            if data is None:
                yield node.on_host("transpose", x, output=turned, axes=axes)
            x = turned
        operands.append(x)
    a, b = operands
    if a.shape[-1] != b.shape[-2]:
        node.refuse(f"cannot multiply shapes {a.shape} and {b.shape}")
    node.require_broadcast((*a.shape[:-1], 1), (*b.shape[:-2], 1, b.shape[-1]))
    scale = node.scale(a.scale * b.scale / node.output.scale)
    if b.data is None or b.size > b.shape[-2] * b.shape[-1]:
        yield graph.MatrixProduct(scale=scale, **node.layer_fields(a, b))
    else:
        weights = b.data.reshape(b.shape[-2:]).astype(np.int16) - b.zero_point
        bias = np.zeros(b.shape[-1], np.int32)
        yield graph.Dense(weights=weights, bias=bias, scale=scale, **node.layer_fields(a))
