"""Lets a first convolution load an input whose channels come first, with no transpose before it.

The transposer's work then hides behind the array's, and the image never goes back to memory.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np

from systolite.ir.tensors import Tensor
from systolite.ir.views import Strides, View
from systolite_hdl.spec.config import Config

from ...interleaved import Interleaved
from ...nests import Loop, Nest
from ...operations import Copy, Filter, Operation, users_of
from ...plan import Plan, Segment
from ..copies import cycles_from_memory
from ..tiles import resident_cycles

EXPOSED = 0.25
"""Of the load's cycles, roughly those in which it holds the array up."""


def interleave_inputs(plan: Plan) -> Plan:
    users = users_of(op for segment in plan.segments for op in segment.operations)
    pinned = plan.outlasting()

    def without_transposes(segment: Segment) -> Segment:
        operations = {op: op for op in segment.operations}
        for op in segment.operations:
            if not isinstance(op, Copy) or users[op.source.tensor] != [op]:
                continue
            first, *readers = users[op.target.tensor]
            is_link = first is op and op.target.tensor not in pinned and op.target.is_whole
            if is_link and all(operations.get(each) is each for each in readers):
                if new := _quickest(op, readers, plan.config):
                    operations.update(zip(readers, new, strict=True))
                    del operations[op]
        return dataclasses.replace(segment, operations=tuple(operations.values()))

    return plan.with_segments(without_transposes) if plan.config.data_movement else plan


def _quickest(copy: Copy, readers: list[Operation], config: Config) -> list[Filter]:
    """The readers' new forms, or none if they have none that is quicker. A batch has several."""
    filters = [op for op in readers if isinstance(op, Filter) and _can_take(op, copy)]
    if not filters or len(filters) < len(readers):
        return []
    options = [(cycles_from_memory(copy, config) / len(filters) + _cycles(filters[0], config), 0)]
    for run in _runs(filters[0], config):
        options.append((_cycles(_reading(filters[0], copy.source.tensor, run), config), run))
    _, run = min(options)
    return [_reading(op, copy.source.tensor, run) for op in filters] if run else []


def _can_take(op: Filter, copy: Copy) -> bool:
    """Whether it is a plain convolution of one of the images that the copy interleaves."""
    [image], source = op.sources, copy.source.tensor
    (height, width, channels), size = image.shape, image.value_bytes
    image_bytes = image.strides.size * size
    loops = (
        Loop(channels, height * width * size, size),
        Loop(height * width, size, channels * size),
        Loop(source.nbytes // image_bytes, image_bytes, image_bytes),
    )
    return (
        Nest.between(copy.source, copy.target) == Nest.of(0, 0, size, loops)
        and not (source.is_state or source.is_constant or op.depthwise)
        and source.size == image.tensor.size
        and image.byte_offset % image_bytes == 0
        and op.is_plain
        and op.window.dilation[1] == 1
    )


def _runs(op: Filter, config: Config) -> Iterator[int]:
    """Every output's window must start at the same place in a pixel, which must fit a vector."""
    [image], run = op.sources, 1
    while (
        op.window.stride[1] % run == image.shape[1] % run == 0
        and run * image.shape[2] <= config.rows
        and 2 * run * image.value_bytes <= config.word_bytes
    ):
        yield run
        run *= 2


def _reading(op: Filter, tensor: Tensor, run: int) -> Filter:
    [image], window = op.sources, op.window
    (height, width, depth), (tall, wide, _, channels) = image.shape, op.weights.shape
    start, lead = divmod(-window.padding[1], run)
    weights = np.pad(op.weights, ((0, 0), (lead, -(lead + wide) % run), (0, 0), (0, 0)))
    weights = weights.reshape(tall, -1, run, depth, channels).swapaxes(2, 3)
    strides = Strides.dense((height, width // run, depth * run), image.strides.offset)
    source: View = Interleaved(tensor, strides, channels=depth, run=run)
    return dataclasses.replace(
        op,
        sources=(source,),
        weights=weights.reshape(tall, -1, depth * run, channels),
        window=dataclasses.replace(
            window,
            kernel=weights.shape[:2],
            stride=(window.stride[0], window.stride[1] // run),
            padding=(window.padding[0], -start),
        ),
    )


def _cycles(op: Filter, config: Config) -> float:
    [image], cycles = op.sources, resident_cycles(op, config)
    if not isinstance(image, Interleaved):
        return cycles
    load = image.walk(0, 0, 0, image.strides.size * image.value_bytes, config).cycles
    return max(cycles + EXPOSED * load, load)
