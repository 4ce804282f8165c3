"""Turns a graph's layers into the core's operations, in a segment for each run of the core."""

import dataclasses
import itertools

from systolite.ir.graph import HostLayer, Reshape
from systolite.ir.tensors import Tensor
from systolite.ir.views import View

from ..operations import Operation
from ..plan import Plan, Segment, Stage
from .layers import lower_layer


def lower_layers(plan: Plan) -> Plan:
    """A reshape needs no operation: whatever reads its output reads its input instead."""
    owners: dict[Tensor, Tensor] = {}
    steps: list[Operation | HostLayer] = []
    for number, layer in enumerate(plan.graph.layers):
        if isinstance(layer, Reshape):
            owners[layer.output] = owners.get(layer.inputs[0], layer.inputs[0])
        elif isinstance(layer, HostLayer):
            steps.append(layer)
        else:
            steps += (_on_owners(op, owners) for op in lower_layer(number, layer, plan.config))

    stages: list[Stage] = []
    for _, group in itertools.groupby(steps, lambda step: isinstance(step, HostLayer)):
        run = list(group)
        operations = tuple(step for step in run if isinstance(step, Operation))
        stages += [step for step in run if isinstance(step, HostLayer)]
        stages += [Segment(operations=operations)] if operations else []
    return dataclasses.replace(plan, stages=tuple(stages), owners=owners)


def _on_owners(op: Operation, owners: dict[Tensor, Tensor]) -> Operation:
    def owned(views: tuple[View, ...]) -> tuple[View, ...]:
        return tuple(View(owners.get(view.tensor, view.tensor), view.strides) for view in views)

    return dataclasses.replace(op, sources=owned(op.sources), fetched=owned(op.fetched))
