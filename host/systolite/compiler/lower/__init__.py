"""Turns a graph's layers into the core's operations, in a segment for each run of the core."""

import dataclasses
from collections import defaultdict

from systolite.ir.graph import HostLayer, Layer, Reshape
from systolite.ir.tensors import Tensor
from systolite.ir.views import View

from ..operations import Operation
from ..plan import Plan, Segment, Stage
from .layers import lower_layer


def lower_layers(plan: Plan) -> Plan:
    """A reshape needs no operation: whatever reads its output reads its input instead.

    Host and core take turns, the host first, and each layer goes in the earliest turn that it can.
    So the host converts a model's ends before and after one run, wherever the file has them.
    """
    owners: dict[Tensor, Tensor] = {}
    turns: dict[int, list[tuple[int, Layer]]] = defaultdict(list)
    written: dict[Tensor, int] = defaultdict(int)
    used: dict[Tensor, int] = defaultdict(int)
    for number, layer in enumerate(plan.graph.layers):
        sources = [owners.get(tensor, tensor) for tensor in layer.inputs]
        if isinstance(layer, Reshape):
            owners[layer.output] = sources[0]
            continue
        turn = max([used[layer.output], *(written[tensor] for tensor in sources)])
        turn += turn % 2 == isinstance(layer, HostLayer)
        written[layer.output] = turn
        used.update({tensor: max(used[tensor], turn) for tensor in (*sources, layer.output)})
        turns[turn].append((number, layer))

    stages: list[Stage] = []
    for _, layers in sorted(turns.items()):
        stages += [layer for _, layer in layers if isinstance(layer, HostLayer)]
        operations = tuple(
            _on_owners(op, owners)
            for number, layer in layers
            if not isinstance(layer, HostLayer)
            for op in _lowered(number, layer, plan)
        )
        stages += [Segment(operations=operations)] if operations else []
    return dataclasses.replace(plan, stages=tuple(stages), owners=owners)


def _lowered(number: int, layer: Layer, plan: Plan) -> list[Operation]:
    if (number, layer) not in plan.lowered:
        plan.lowered[number, layer] = list(lower_layer(number, layer, plan.config))
    return plan.lowered[number, layer]


def _on_owners(op: Operation, owners: dict[Tensor, Tensor]) -> Operation:
    def owned(views: tuple[View, ...]) -> tuple[View, ...]:
        return tuple(dataclasses.replace(v, tensor=owners.get(v.tensor, v.tensor)) for v in views)

    return dataclasses.replace(op, sources=owned(op.sources), fetched=owned(op.fetched))
