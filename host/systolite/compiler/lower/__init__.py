"""Turns a graph's layers into the core's operations, in a segment for each run of the core."""

import dataclasses
import itertools
from collections import defaultdict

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
    for _, group in itertools.groupby(
        _in_fewest_runs(steps, owners), lambda step: isinstance(step, HostLayer)
    ):
        run = list(group)
        operations = tuple(step for step in run if isinstance(step, Operation))
        stages += [step for step in run if isinstance(step, HostLayer)]
        stages += [Segment(operations=operations)] if operations else []
    return dataclasses.replace(plan, stages=tuple(stages), owners=owners)


def _in_fewest_runs(
    steps: list[Operation | HostLayer], owners: dict[Tensor, Tensor]
) -> list[Operation | HostLayer]:
    """Host and core take turns, the host first. Each step goes in the earliest turn that it can.

    So the host converts a model's ends before and after one run, wherever the file has them.
    """
    written: dict[Tensor, int] = defaultdict(int)
    used: dict[Tensor, int] = defaultdict(int)
    turns = []
    for step in steps:
        if isinstance(step, HostLayer):
            *sources, target = *(owners.get(t, t) for t in step.inputs), step.output
        else:
            *sources, target = (view.tensor for view in step.views)
        turn = max([used[target], *(written[tensor] for tensor in sources)])
        turn += turn % 2 == isinstance(step, HostLayer)
        written[target] = turn
        used.update({tensor: max(used[tensor], turn) for tensor in (*sources, target)})
        turns.append(turn)
    return [step for _, step in sorted(zip(turns, steps, strict=True), key=lambda pair: pair[0])]


def _on_owners(op: Operation, owners: dict[Tensor, Tensor]) -> Operation:
    def owned(views: tuple[View, ...]) -> tuple[View, ...]:
        return tuple(View(owners.get(view.tensor, view.tensor), view.strides) for view in views)

    return dataclasses.replace(op, sources=owned(op.sources), fetched=owned(op.fetched))
