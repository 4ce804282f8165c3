"""Keeps on the core what a converter left in float32, where that is a function of one value.

Between a ``DEQUANTIZE`` and a ``QUANTIZE``, the result for each of the input's codes is known
beforehand, whatever the functions on the way. So the island is a table, to the last bit. The same
holds from a ``CAST`` of plain integers, such as a mask. An ``ARG_MAX`` needs only their order.
Rows that are looked up as floats and then quantised come from a table that is quantised whole.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from systolite.ir import graph
from systolite.ir.formula import Term
from systolite.ir.formula.steps import LOOKUP_ENTRIES
from systolite.ir.graph import Graph, Layer
from systolite.ir.tensors import DType, Tensor

from ..folding import fold
from ..recipes import QUANTISED, Fields

_ELEMENTWISE = graph.Arithmetic | graph.FloatFunction | graph.Quantise | graph.Reshape
_RISING = graph.Cast | graph.Quantise | graph.Reshape
_CODES = {dtype: dtype.codes() for dtype in (DType.INT8, DType.UINT8, DType.INT16)}
_CODES |= {DType.BOOL: np.arange(2), DType.INT32: DType.INT16.codes()}
"""The values that a table is made for. One of int32 must have saturated by their ends."""


class _Function(NamedTuple):
    """A tensor's values, for each code of the tensor that the island starts from."""

    source: Tensor
    values: Tensor
    made_by: frozenset[Layer]


class _Rows(NamedTuple):
    """Rows of a constant, and the layers that have worked on each alike since it was read."""

    gather: graph.Gather
    after: tuple[Layer, ...]


def with_tables(network: Graph) -> Graph:
    functions: dict[Tensor, _Function] = {}
    rows: dict[Tensor, _Rows] = {}
    spare: set[Layer] = set()
    layers: list[Layer] = []
    for layer in network.layers:
        if looked_up := _rows(layer, rows):
            rows[layer.output] = looked_up
            if isinstance(layer, graph.Quantise):
                layers.append(_gathered(layer, looked_up))
                spare |= {looked_up.gather, *looked_up.after}
                continue
        function = _function(layer, functions)
        if function and isinstance(layer, graph.Quantise) and (made := _tabled(layer, function)):
            layers += made
            spare |= function.made_by
            continue
        if isinstance(layer, graph.ArgExtreme) and (ranked := functions.get(layer.inputs[0])):
            if _keeps_order(ranked, layer.inputs[0]):
                layers.append(replace(layer, inputs=(ranked.source,)))
                spare |= ranked.made_by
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
    makes_floats = isinstance(layer, graph.Dequantise | graph.Cast)
    if makes_floats and layer.output.dtype == DType.FLOAT32 and layer.inputs[0].dtype in _CODES:
        [source] = layer.inputs
        codes = _CODES[source.dtype].astype(source.dtype)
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
    output = replace(layer.output, shape=_CODES[source.dtype].shape)
    values = fold(replace(layer, inputs=tuple(inputs), output=output))
    return values and _Function(source, values, made_by | {layer})


def _rows(layer: Layer, known: dict[Tensor, _Rows]) -> _Rows | None:
    if isinstance(layer, graph.Gather):
        is_plain = layer.inputs[0].is_constant and not layer.axis and not layer.batch_dims
        makes_floats = layer.op == "EMBEDDING_LOOKUP" or layer.output.dtype == DType.FLOAT32
        return _Rows(layer, ()) if is_plain and makes_floats else None
    # A lookup's later steps dequantise its rows, which may each have a scale.
    goes_on = layer.op == "EMBEDDING_LOOKUP" or isinstance(layer, graph.Quantise)
    if not (goes_on and layer.inputs and known.keys() >= {*layer.inputs}):
        return None
    first, *others = (known[x] for x in layer.inputs)
    return _Rows(first.gather, (*first.after, *(each.gather for each in others), layer))


def _gathered(last: Layer, rows: _Rows) -> Layer:
    """The whole table is quantised beforehand."""
    tables = {rows.gather.output: rows.gather.inputs[0]}
    for layer in rows.after:
        if isinstance(layer, graph.Gather):
            table = layer.inputs[0]
        else:
            inputs = tuple(tables[x] for x in layer.inputs)
            output = replace(layer.output, shape=inputs[0].shape)
            table = fold(replace(layer, inputs=inputs, output=output))
        assert table
        tables[layer.output] = table
    inputs = tables[last.output], rows.gather.inputs[1]
    return replace(rows.gather, name=last.name, inputs=inputs, output=last.output)


def _as_scalar(x: Tensor) -> Tensor:
    """A constant only if it has one value all over."""
    if x.data is None or (x.data != x.data.flat[0]).any():
        return replace(x, data=None)
    return replace(x, shape=(1,), data=x.data.ravel()[:1])


def _keeps_order(function: _Function, y: Tensor) -> bool:
    x, values = function.source, function.values.data
    is_whole = x.shape == y.shape and x.dtype in QUANTISED
    return is_whole and values is not None and bool((values[1:] > values[:-1]).all())


def _tabled(last: Layer, function: _Function) -> list[Layer]:
    """Nothing, if no table serves."""
    x, y, table = function.source, last.output, function.values.data
    assert table is not None
    fields: Fields = {"name": last.name, "op": last.op, "inputs": (x,), "output": y}
    limits, codes = y.dtype.limits, _CODES[x.dtype]
    if x.dtype == DType.INT16 and (table == (-codes).clip(*limits)).all():
        # Converters leave every NEG in float32, and so long a table is slow to read.
        return [graph.Formula.of((-Term.of(x)).clip(*limits), **fields)]
    if x.dtype in QUANTISED:
        return [graph.Lookup(table=table, **fields)]
    if x.dtype == DType.INT32:
        only_rises = all(isinstance(each, _RISING) for each in function.made_by)
        if not only_rises or (table[0], table[-1]) != limits:
            return []
    changes = np.flatnonzero(table[1:] != table[:-1]).tolist() or [0]
    first, stop = changes[0], changes[-1] + 2
    if stop - first <= LOOKUP_ENTRIES:
        low, high = int(codes[first]), int(codes[stop - 1])
        term = Term.of(x).clip(low, high).lookup(table[first:stop], low)
        return [graph.Formula.of(term, **fields)]
    short = Tensor(name=last.name, shape=x.shape, dtype=DType.INT16)
    clipped = Term.of(x).clip(*short.dtype.limits)
    return [
        graph.Formula.of(clipped, name=last.name, op=last.op, output=short),
        replace(graph.Lookup(table=table, **fields), inputs=(short,)),
    ]
