"""Makes one table of any layers that together are a function of one 8-bit value.

SiLU is a ``LOGISTIC`` and a ``MUL``, and hard swish up to four layers. Their result for each of the
256 codes is worked out here by each layer's own arithmetic, so the table is exact.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from systolite.ir import graph as ir
from systolite.ir.formula import Primitive, Step, evaluate
from systolite.ir.tensors import BYTES, DType, Tensor
from systolite.ir.views import Strides
from systolite_hdl.spec.config import Config

from .values import folded, is_eight_bits, may_overflow, pairwise_sums, requantised

_CODES = 256


class _Function(NamedTuple):
    """A tensor's value for each code of another, lowest first."""

    root: Tensor
    values: NDArray
    path: tuple[Tensor, ...]
    """The tensors from the root on that it was computed from, and last itself."""


def merge_tables(graph: ir.Graph, config: Config) -> ir.Graph:
    """Replaces each such run of layers by one ``Lookup``, and folds the rest away.

    A core with no vector unit leaves unsigned ends to the host, and so they stay layers.
    """
    types: set[DType] = set(BYTES) if config.vector_unit else {DType.INT8}
    functions = _functions(graph, types)

    def is_table(layer: ir.Layer) -> bool:
        return _is_derived(layer.output, functions) and (
            layer.output.dtype in types and not isinstance(layer, ir.Reshape)
        )

    needed = set(graph.outputs)
    for layer in reversed(graph.layers):
        if layer.output in needed or not _is_derived(layer.output, functions):
            needed.update([functions[layer.output].root] if is_table(layer) else layer.inputs)

    def merged(layer: ir.Layer) -> ir.Layer:
        if _is_derived(layer.output, functions) and layer.output not in needed:
            return folded(layer)
        if not is_table(layer):
            return layer
        nearest_first = functions[layer.output].path[-2::-1]
        sources = (x for x in nearest_first if x in needed and x.dtype in types)
        return next(filter(None, (_from(x, layer, functions) for x in sources)))

    return dataclasses.replace(graph, layers=tuple(map(merged, graph.layers)))


def _is_derived(tensor: Tensor, functions: dict[Tensor, _Function]) -> bool:
    return tensor in functions and functions[tensor].root is not tensor


def _functions(graph: ir.Graph, types: set[DType]) -> dict[Tensor, _Function]:
    """Any 8-bit tensor that is no function of another is its own root.

    State is none, as it may have changed by the time that a table reads it.
    """
    found: dict[Tensor, _Function] = {}

    def start_at(tensor: Tensor) -> None:
        if tensor.dtype in types and not tensor.is_state:
            found[tensor] = _Function(tensor, tensor.dtype.codes(), (tensor,))

    for tensor in graph.inputs:
        start_at(tensor)
    for layer in graph.layers:
        if function := _function(layer, found, graph.batch):
            found[layer.output] = function
        elif not isinstance(layer, ir.Reshape):
            start_at(layer.output)
    return found


def _function(layer: ir.Layer, known: dict[Tensor, _Function], batch: int) -> _Function | None:
    y, varying = layer.output, [x for x in layer.inputs if x.data is None]
    if y.is_state or not varying or not all(x in known and x.size == y.size for x in varying):
        return None
    constants = [x.data for x in layer.inputs if x.data is not None]
    if len({known[x].root for x in varying}) > 1 or any((c != c.flat[0]).any() for c in constants):
        return None
    inputs = [
        (known[x].values if x.data is None else np.full(_CODES, x.data.flat[0])).astype(x.dtype)
        for x in layer.inputs
    ]
    if (values := _values(layer, inputs, batch)) is None:
        return None
    path = dict.fromkeys(tensor for x in varying for tensor in known[x].path)
    values = np.broadcast_to(values, _CODES).astype(y.dtype)
    return _Function(known[varying[0]].root, values, (*path, y))


def _values(layer: ir.Layer, inputs: list[NDArray], batch: int) -> NDArray | None:
    """The layer's results, if it makes each from its inputs at the same place, and all alike."""
    match layer:
        case ir.Reshape():
            return inputs[0]
        case ir.Lookup():
            return layer.apply(inputs[0])
        case ir.FlipSign():
            return inputs[0].astype(np.int64) - layer.inputs[0].dtype.limits[0] + layer.limits[0]
        case ir.Add(scale=scale) | ir.Multiply(scale=scale) if is_eight_bits(layer):
            if np.size(scale.multiplier) > 1 or np.size(scale.exponent) > 1:
                return None
            sums = pairwise_sums(layer, *inputs)
            return None if may_overflow(scale, sums).any() else requantised(layer, sums)
        case ir.Formula() if all(_is_in_place(layer, step, batch) for step in layer.steps):
            return evaluate([_on_codes(step) for step in layer.steps], inputs)
        case _:
            return None


def _is_in_place(layer: ir.Formula, step: Step, batch: int) -> bool:
    if step.primitive is not Primitive.INPUT or layer.inputs[step.number].is_constant:
        return not step.primitive.reduces
    assert step.strides
    return step.strides.is_dense and batch * step.strides.size == layer.output.size


def _on_codes(step: Step) -> Step:
    return dataclasses.replace(step, strides=Strides.dense((_CODES,))) if step.strides else step


def _from(x: Tensor, layer: ir.Layer, functions: dict[Tensor, _Function]) -> ir.Layer | None:
    """The layer that makes the same output from ``x`` alone, if that holds enough to tell it."""
    y, given, wanted = layer.output, functions[x].values, functions[layer.output].values
    if x.dtype is y.dtype and np.array_equal(given, wanted):
        return ir.Reshape(name=layer.name, op=layer.op, inputs=(x,), output=y)
    if isinstance(layer, ir.Lookup) and layer.inputs[0] is x:
        return layer
    table, places = np.zeros(_CODES, y.dtype), given.astype(int) - x.dtype.limits[0]
    table[places] = wanted
    if not np.array_equal(table[places], wanted):
        return None
    return ir.Lookup(name=layer.name, op=layer.op, inputs=(x,), output=y, table=table)
