"""Turns a scatter that adds into one that replaces, which is the only kind that the core has."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from systolite.ir import graph as ir
from systolite.ir.formula import Term
from systolite.ir.tensors import DType, Tensor, one_sample, stacked
from systolite_hdl.spec.config import Config

MOST_TERMS = 1 << 26
"""Every update is compared with every other. A scatter that has more to sum stays on the host."""


def sum_before_scattering(graph: ir.Graph, config: Config) -> ir.Graph:
    """Each update becomes its row's final value: the old one, plus all the updates to that row.

    Those that name one row then agree, so it does not matter which is written last.
    """
    if not (config.data_movement and config.vector_unit):
        return graph
    layers: list[ir.Layer] = []
    for layer in graph.layers:
        if isinstance(layer, ir.Scatter) and layer.adds and _can_sum(layer):
            layers += _summed(layer, graph.batch)
        else:
            layers.append(layer)
    return dataclasses.replace(graph, layers=tuple(layers))


def _can_sum(layer: ir.Scatter) -> bool:
    _, indices, updates = (one_sample(t) if layer.is_batched else t for t in layer.inputs)
    is_small = indices.size * updates.size <= MOST_TERMS or _are_distinct(layer, indices)
    return is_small and updates.dtype not in (DType.INT64, DType.FLOAT32)


def _are_distinct(layer: ir.Scatter, indices: Tensor) -> bool:
    count = layer.output.shape[layer.is_batched]
    return indices.data is not None and len(np.unique(indices.data % count)) == indices.size


def _summed(layer: ir.Scatter, batch: int) -> Iterator[ir.Layer]:
    names = {"name": layer.name, "op": layer.op}
    batched = {"is_batched": layer.is_batched, **names}
    base, indices, updates = (one_sample(t) if batch > 1 else t for t in layer.inputs)
    old = Tensor(name=layer.name, shape=(*indices.shape, *base.shape[1:]), dtype=base.dtype)
    whole = {indices: layer.inputs[1], updates: layer.inputs[2]}
    whole[old] = stacked(old, batch) if batch > 1 else old
    new = dataclasses.replace(whole[old])
    yield ir.Gather(
        inputs=layer.inputs[:2], output=whole[old], axis=0, from_end=layer.from_end, **batched
    )

    listed, is_bool = indices.size, base.dtype is DType.BOOL
    if _are_distinct(layer, indices):
        total = Term.of(updates, lambda values: values.reshape(listed, -1, 1))
    else:
        rows = [Term.of(indices, lambda x, s=s: x.reshape(s)) for s in ((listed, 1, 1), (listed,))]
        if layer.from_end:
            rows = [row.less(0) * base.shape[0] + row for row in rows]
        terms = rows[0].equal(rows[1]) * Term.of(
            updates, lambda values: values.reshape(listed, -1).T
        )
        total = terms.max() if is_bool else terms.sum()
    before = Term.of(old, lambda values: values.reshape(listed, -1, 1))
    formula = ir.Formula.of(total | before if is_bool else total + before, output=new, **names)
    inputs = (whole.get(t) or (stacked(t, batch) if batch > 1 else t) for t in formula.inputs)
    yield dataclasses.replace(formula, inputs=tuple(inputs), **batched)
    yield dataclasses.replace(layer, inputs=(*layer.inputs[:2], new), adds=False)
