"""Lets a filter make each slice of its channels as a tensor of its own, with no copy."""

import dataclasses

from systolite.ir.tensors import Tensor
from systolite_hdl.spec.config import Config

from ...operations import Copy, Filter, Operation, as_image, users_of
from ...plan import Plan, Segment
from .costs import rough_cycles


def split_filters(plan: Plan) -> Plan:
    """Replaces a filter that only slices read by a filter for each slice.

    Each part reads the filter's input again, and may leave columns idle, so it is priced.
    """
    pinned = plan.outlasting()
    return plan.with_segments(lambda segment: _split(segment, pinned, plan.config))


def _split(segment: Segment, pinned: set[Tensor], config: Config) -> Segment:
    users = users_of(segment.operations)
    changed: dict[Operation, list[Filter]] = {}
    for op in segment.operations:
        if not isinstance(op, Filter) or not op.is_plain or op.depthwise or not op.target.is_whole:
            continue
        readers = [each for each in users[op.target.tensor] if each is not op]
        parts = [part for each in readers if (part := _part(op, each))]
        if op.target.tensor not in pinned and 0 < len(parts) == len(readers):
            if rough_cycles(parts, config) < rough_cycles([op, *readers], config):
                changed |= {op: parts, **{each: [] for each in readers}}
    operations = (new for op in segment.operations for new in changed.get(op, [op]))
    return dataclasses.replace(segment, operations=tuple(operations))


def _part(whole: Filter, copy: Operation) -> Filter | None:
    """The filter that makes the copy's result, if that is some channels of every pixel."""
    if not isinstance(copy, Copy) or copy.source.tensor is not whole.target.tensor:
        return None
    height, width, channels = whole.target.shape
    taken, target = copy.source.strides, copy.target
    count, left = divmod(taken.size, height * width)
    if left or not target.is_whole or target.tensor.is_state or taken.offset + count > channels:
        return None
    wanted = range(taken.offset, taken.offset + count)
    if taken.loops() != whole.target.sliced(2, wanted).strides.loops():
        return None
    image = as_image(target.reshaped((height, width, count)))
    return dataclasses.replace(whole.making(wanted), target=image)
