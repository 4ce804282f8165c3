"""Lays the input of a depthwise filter out in planes, so that a ``stencil`` can read it."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from systolite.ir.graph import Window
from systolite.ir.tensors import DType, Tensor
from systolite.ir.views import Strides, View
from systolite_hdl.spec.config import Config

from ...blocks import ceil_div
from ...operations import UNITY, Filter, Operation
from ...plan import Plan, Segment
from ...planes import Planes
from ..mappings import has_close_pixels, suits_stencil
from ..tiles import resident_cycles


def lay_out_planes(plan: Plan) -> Plan:
    """The filter that makes the tensor writes it so, for nothing, if no one needs it otherwise.

    Any other tensor takes one more pass through the array, where that pays.
    """
    if not plan.config.banked:
        return plan
    pinned = plan.outlasting()
    return plan.with_segments(lambda segment: _with_planes(segment, pinned, plan.config))


def _with_planes(segment: Segment, pinned: set[Tensor], config: Config) -> Segment:
    operations = [[op] for op in segment.operations]
    users: dict[Tensor, list[int]] = defaultdict(list)
    for number, op in enumerate(segment.operations):
        for view in op.views:
            users[view.tensor].append(number)

    def replaced_if_quicker(new: dict[int, list[Filter]]) -> bool:
        old = (operations[number][-1] for number in new)
        made = (op for some in new.values() for op in some)
        if is_quicker := _cycles(made, config) < _cycles(old, config):
            for number, some in new.items():
                operations[number][-1:] = some
        return is_quicker

    for number in range(len(operations)):
        op = operations[number][-1]
        if not _wants_planes(op, config):
            continue
        assert isinstance(op, Filter)
        tensor = op.sources[0].tensor
        others = {n: operations[n][-1] for n in users[tensor]}
        if tensor not in pinned and not tensor.is_constant:
            planes = _planes_for(tensor, op.sources[0].shape[2], config)
            moved = {n: _moved(each, tensor, planes, config) for n, each in others.items()}
            if all(moved.values()) and replaced_if_quicker(moved):
                continue
        replaced_if_quicker({number: list(_through_a_copy(op, config))})
    return dataclasses.replace(segment, operations=tuple(op for some in operations for op in some))


def _cycles(operations: Iterable[Operation], config: Config) -> float:
    return sum(resident_cycles(op, config) for op in operations if isinstance(op, Filter))


def _wants_planes(op: Operation, config: Config) -> bool:
    is_suited = isinstance(op, Filter) and suits_stencil(op, config) and not op.stencil
    return is_suited and not has_close_pixels(op.sources[0], config)


def _planes_for(tensor: Tensor, channels: int, config: Config) -> Planes:
    """All of its pixels, as one column."""
    pixels, group = tensor.size // channels, config.cols
    shape = (ceil_div(channels, group), pixels, group)
    room = Tensor(name=tensor.name, shape=shape, dtype=DType.INT8)
    return Planes(room, Strides((pixels, 1, channels), (group, group, 1)), group, pixels * group)


def _within(view: View, planes: Planes) -> Planes | None:
    """The same pixels in the planes, if the view has them whole."""
    (*size, channels), (*steps, _) = view.shape, view.strides.steps
    places = [step if count > 1 else channels for count, step in zip(size, steps, strict=True)]
    places.append(view.strides.offset)
    if channels != planes.shape[2] or any(place % channels for place in places):
        return None
    down, across, offset = (place // channels * planes.group for place in places)
    return dataclasses.replace(planes, strides=Strides(view.shape, (down, across, 1), offset))


def _moved(op: Operation, tensor: Tensor, planes: Planes, config: Config) -> list[Filter]:
    """The filter that makes or reads the tensor in planes, if there is one."""
    if not isinstance(op, Filter) or op.join is not None:
        return []
    if op.target.tensor is tensor:
        target = _within(op.target, planes) if op.sources[0].tensor is not tensor else None
        return [dataclasses.replace(op, target=target)] if target else []
    source = _within(op.sources[0], planes)
    if source and suits_stencil(op, config) and source.strides.steps[1] == planes.group:
        return [dataclasses.replace(op, sources=(source,), stencil=True)]
    return []


def _through_a_copy(op: Filter, config: Config) -> Iterator[Filter]:
    [source] = op.sources
    height, width, channels = source.shape
    dense = View.of(Tensor(name=source.tensor.name, shape=source.shape))
    planes = _within(dense, _planes_for(dense.tensor, channels, config))
    assert planes is not None
    yield Filter(
        layer=op.layer,
        sources=(source,),
        target=planes,
        weights=np.ones((1, 1, 1, channels), np.int8),
        window=Window(),
        rows=range(height),
        cols=range(width),
        depthwise=True,
        bias=0,
        scale=UNITY,
    )
    yield dataclasses.replace(op, sources=(planes,), stencil=True)
