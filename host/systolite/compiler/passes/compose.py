"""Writes as formulas the layers that the core has no other way to compute."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from systolite.ir import graph as ir
from systolite.ir.formula import Term, fixed
from systolite.ir.formula.division import divided
from systolite.ir.graph import Function
from systolite.ir.tensors import DType, Tensor, one_sample, stacked
from systolite_hdl.spec.config import Config

COMPOSED = (ir.Arithmetic, ir.Cast, ir.FlipSign, ir.ArgExtreme)
"""With a vector unit, these become formulas, unless they work on floats or need 64 bits."""


def compose_formulas(graph: ir.Graph, config: Config) -> ir.Graph:
    layers: list[ir.Layer] = []
    for layer in graph.layers:
        if isinstance(layer, ir.Lookup) and layer.inputs[0].dtype is DType.INT16:
            layers += _gathered(layer, graph.batch)
        elif isinstance(layer, ir.Lookup) and layer.output.dtype.nbytes > 1:
            layers.append(_composed(layer, graph.batch))
        elif isinstance(layer, COMPOSED) and config.vector_unit:
            layers.append(_composed(layer, graph.batch))
        else:
            layers.append(layer)
    return dataclasses.replace(graph, layers=tuple(layers))


def _composed(layer: ir.Layer, batch: int) -> ir.Layer:
    """A formula is written for one sample."""
    samples = [one_sample(tensor) if batch > 1 else tensor for tensor in layer.inputs]
    if (result := _formula(layer, *samples)) is None:
        return layer
    formula = ir.Formula.of(result, name=layer.name, op=layer.op, output=layer.output)
    whole = dict(zip(samples, layer.inputs, strict=True))
    inputs = tuple(whole.get(each) or _for_all(each, batch) for each in formula.inputs)
    return dataclasses.replace(formula, inputs=inputs, is_batched=batch > 1)


def _for_all(constant: Tensor, batch: int) -> Tensor:
    return stacked(constant, batch) if batch > 1 else constant


def _gathered(layer: ir.Lookup, batch: int) -> Iterator[ir.Layer]:
    """A table for int16 is too long for the lanes, so each value's entry is fetched."""
    y = layer.output
    places = Tensor(name=layer.name, shape=y.shape, dtype=DType.INT32)
    yield _composed(dataclasses.replace(layer, output=places), batch)
    entries = layer.table.astype(y.dtype)
    table = Tensor(name=layer.name, shape=entries.shape, dtype=y.dtype, data=entries)
    inputs = _for_all(table, batch), places
    yield ir.Gather(
        inputs=inputs, output=y, axis=0, is_batched=batch > 1, name=layer.name, op=layer.op
    )


def _formula(layer: ir.Layer, *inputs: Tensor) -> Term | None:
    x, y = inputs[0], layer.output
    if DType.FLOAT32 in (x.dtype, y.dtype):
        return None
    if x.dtype is DType.INT64:  # The lanes see its low half, which is all that such a cast keeps.
        narrows = isinstance(layer, ir.Cast) and y.dtype not in (DType.BOOL, DType.INT64)
        return Term.of(x) if narrows else None
    match layer:
        case ir.Lookup() if x.dtype is DType.INT16:
            return Term.of(x) - x.dtype.limits[0]
        case ir.Lookup():
            return Term.of(x).lookup(layer.table, x.dtype.limits[0])
        case ir.Cast():
            return 1 - Term.of(x).equal(0) if y.dtype is DType.BOOL else Term.of(x)
        case ir.FlipSign():
            return Term.of(x) ^ min(x.dtype.limits[0], y.dtype.limits[0])
        case ir.ArgExtreme():
            rows = Term.of(x, lambda values: np.moveaxis(values, layer.axis, -1))
            return _place_of_largest(rows if layer.largest else ~rows)
        case ir.Arithmetic() if layer.bounds is None or y.dtype is DType.INT32:
            result = _arithmetic(layer.function, *map(Term.of, inputs))
            if result is None or layer.bounds is None:
                return result
            return result.clip(*(int(np.clip(each, *y.dtype.limits)) for each in layer.bounds))
        case _:
            return None


def _place_of_largest(x: Term) -> Term:
    """The first, if there are several. Where there is room, a value carries its place with it."""
    last = x.shape[-1] - 1
    from_end, bits = np.arange(last, -1, -1), last.bit_length()
    if max(~x.bounds[0], x.bounds[1]).bit_length() + bits < 32:
        return last - (((x << bits) + from_end).max() & (1 << bits) - 1)
    return last - (x.equal(x.max()) * from_end).max()


def _arithmetic(function: Function, a: Term, b: Term | None = None) -> Term | None:
    if b is None:
        of_one = {
            Function.NEGATIVE: lambda: -a,
            Function.ABSOLUTE: lambda: abs(a),
            Function.SQUARE: lambda: fixed.wrapping_product(a, a),
            Function.LOGICAL_NOT: lambda: a.equal(0),
        }
        return of_one[function]() if function in of_one else None
    of_two = {
        Function.ADD: lambda: a + b,
        Function.SUBTRACT: lambda: a - b,
        Function.MULTIPLY: lambda: fixed.wrapping_product(a, b),
        Function.DIVIDE: lambda: divided(a, b)[0],
        Function.MAXIMUM: lambda: a.maximum(b),
        Function.MINIMUM: lambda: a.minimum(b),
        Function.EQUAL: lambda: a.equal(b),
        Function.NOT_EQUAL: lambda: 1 - a.equal(b),
        Function.LESS: lambda: a.less(b),
        Function.LESS_EQUAL: lambda: 1 - b.less(a),
        Function.GREATER: lambda: b.less(a),
        Function.GREATER_EQUAL: lambda: 1 - a.less(b),
        Function.LOGICAL_AND: lambda: a & b,
        Function.LOGICAL_OR: lambda: a | b,
    }
    return of_two[function]() if function in of_two else None
