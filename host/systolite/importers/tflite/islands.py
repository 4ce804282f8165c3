"""Keeps on the core what a converter left in float32, where that is a function of one value.

Between a ``DEQUANTIZE`` and a ``QUANTIZE``, the result for each of the input's codes is known
beforehand, whatever the functions on the way. So the island is a table, to the last bit.
"""

from dataclasses import replace
from typing import NamedTuple

from numpy.typing import NDArray

from systolite.ir import graph
from systolite.ir.formula import Term
from systolite.ir.graph import Graph, Layer
from systolite.ir.tensors import DType, Tensor

from ..folding import fold
from ..recipes import Fields

_ELEMENTWISE = graph.Arithmetic | graph.FloatFunction | graph.Quantise | graph.Reshape


class _Function(NamedTuple):
    """A tensor's values, for each code of the tensor that the island starts from."""

    source: Tensor
    values: Tensor
    made_by: frozenset[Layer]


def with_tables(network: Graph) -> Graph:
    functions: dict[Tensor, _Function] = {}
    spare: set[Layer] = set()
    layers: list[Layer] = []
    for layer in network.layers:
        function = _function(layer, functions)
        if function and function.values.data is not None and isinstance(layer, graph.Quantise):
            layers.append(_table(layer, function.source, function.values.data))
            spare |= function.made_by
            continue
        if function:
            functions[layer.output] = function
        layers.append(layer)

    needed, sources = set(network.outputs), dict(network.sources)
    for place, layer in reversed(list(enumerate(layers))):
        if layer in spare and layer.output not in needed:
            layers[place] = graph.Folded(
                name=layer.name, op=layer.op, inputs=(), output=layer.output
            )
            sources.pop(layer.output, None)
        else:
            needed.update(layer.inputs)
    return replace(network, layers=tuple(layers), sources=sources)


def _function(layer: Layer, known: dict[Tensor, _Function]) -> _Function | None:
    if isinstance(layer, graph.Dequantise):
        [source] = layer.inputs
        codes = source.dtype.codes().astype(source.dtype)
        inputs, made_by = [replace(source, shape=codes.shape, data=codes)], frozenset()
    elif isinstance(layer, _ELEMENTWISE) and (
        earlier := [known[x] for x in layer.inputs if x in known]
    ):
        source, made_by = earlier[0].source, frozenset().union(*(each.made_by for each in earlier))
        inputs = [known[x].values if x in known else _as_scalar(x) for x in layer.inputs]
        if source.size != layer.output.size or any(each.source != source for each in earlier):
            return None
    else:
        return None
    output = replace(layer.output, shape=source.dtype.codes().shape)
    values = fold(replace(layer, inputs=tuple(inputs), output=output))
    return values and _Function(source, values, made_by | {layer})


def _as_scalar(x: Tensor) -> Tensor:
    """A constant only if it has one value all over."""
    if x.data is None or (x.data != x.data.flat[0]).any():
        return replace(x, data=None)
    return replace(x, shape=(1,), data=x.data.ravel()[:1])


def _table(last: Layer, x: Tensor, table: NDArray) -> Layer:
    fields: Fields = {"name": last.name, "op": last.op, "inputs": (x,), "output": last.output}
    limits = last.output.dtype.limits
    if x.dtype == DType.INT16 and (table == (-x.dtype.codes()).clip(*limits)).all():
        # Converters leave every NEG in float32, and so long a table is slow to read.
        return graph.Formula.of((-Term.of(x)).clip(*limits), **fields)
    return graph.Lookup(table=table, **fields)
