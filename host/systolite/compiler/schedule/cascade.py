"""Keeps a large tensor out of memory, by making it and using it a few rows at a time."""

import dataclasses
from collections import Counter
from collections.abc import Iterator

from systolite.ir.graph import Window
from systolite.ir.views import View
from systolite_hdl.spec.config import Config

from ..blocks import ceil_div, split
from ..operations import Filter, Operation
from ..plan import Plan, Segment
from .residents import that_fit

STRIP_SHARE = 0.5
"""Of the buffer."""


def cascade(plan: Plan) -> Plan:
    """Interleaves a filter with the 1×1 filter that alone reads its output, strip by strip.

    That saves the stores, which take the buffer's read port from the array. It is done for a
    tensor that would not stay in the buffer.
    """
    uses = Counter(view.tensor for s in plan.segments for op in s.operations for view in op.views)
    passing = {t for t, count in uses.items() if count == 2 and not t.is_state}
    passing -= plan.seen_by_host()

    def interleaved(segment: Segment) -> Segment:
        spilled = passing - set(that_fit(segment, plan))
        result: list[Operation] = []
        for second in segment.operations:
            first = result[-1] if result else None
            if (
                isinstance(first, Filter)
                and isinstance(second, Filter)
                and first.target.tensor in spilled
                and (rows := _strip_rows(first, second, plan.config))
            ):
                result[-1:] = _strips(first, second, rows)
            else:
                result.append(second)
        return dataclasses.replace(segment, operations=tuple(result))

    return plan.with_segments(interleaved)


def _strip_rows(first: Filter, second: Filter, config: Config) -> int:
    """The rows in a strip, or none if these two cannot or should not share strips."""
    (height, width, channels), between = first.target.shape, first.target.tensor
    if not (
        second.sources[0] == View.of(between, (height * width, 1, channels))
        and (second.window, second.depthwise) == (Window(), False)
        and first.target.is_whole
        and first.is_plain
        and second.is_plain
    ):
        return 0
    most = int(STRIP_SHARE * config.buffer_bytes) // first.target.byte_steps[0]
    rows = ceil_div(height, ceil_div(height, most)) if most else 0
    return rows if rows * width >= config.rows else 0  # Or the array would wait for weights.


def _strips(first: Filter, second: Filter, rows: int) -> Iterator[Filter]:
    (height, width, channels), window = first.target.shape, first.window
    for part in split(range(height), rows):
        shape, pixels = (len(part), width, channels), len(part) * width
        strip = dataclasses.replace(first.target.tensor, shape=shape)
        top = window.padding[0] - part.start * window.stride[0]
        yield dataclasses.replace(
            first,
            target=View.of(strip, shape),
            rows=range(len(part)),
            window=dataclasses.replace(window, padding=(top, window.padding[1])),
        )
        yield dataclasses.replace(
            second,
            sources=(View.of(strip, (pixels, 1, channels)),),
            target=second.target.sliced(0, range(part.start * width, part.stop * width)),
            rows=range(pixels),
        )
