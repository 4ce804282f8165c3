"""Lets copies read residents where they lie, and finds staging for those that gain by it."""

import dataclasses

from systolite_hdl.spec.config import Config

from ..nests import Nest
from ..operations import Copy, IndexedCopy, Operation
from ..plan import Plan, Segment, Tiling
from . import routes
from .residents import used_bytes, with_residents

STAGING_SHARE = 8
"""An area that only copies need is at most this fraction of the buffer."""
WORTH_STAGING = 0.8
"""Of a copy's cycles without it."""


def place_copies(plan: Plan) -> Plan:
    """Decides where each copy reads from, and whether the segment needs staging for it.

    It follows the choice of residents, so a copy never costs another tensor its place.
    """
    if not plan.config.data_movement:
        return plan
    return plan.with_segments(lambda segment: _placed(segment, plan))


def legs_of(op: Copy, segment: Segment, room: int, config: Config) -> tuple[routes.Leg, ...]:
    ends = routes.Ends(source=bool(op.fetched), target=segment.is_staged(op.target))
    return routes.quickest(Nest.between(op.source, op.target), ends, room, config)


def cycles_from_memory(op: Copy, config: Config) -> float:
    """Roughly those that it takes to a resident, if it can have staging."""
    nest, ends = Nest.between(op.source, op.target), routes.Ends(source=True, target=False)
    return routes.cycles_of(
        routes.quickest(nest, ends, config.buffer_bytes // STAGING_SHARE, config)
    )


def tile_indexed_copy(op: IndexedCopy, segment: Segment, config: Config) -> Tiling:
    """As much of a row as fits, and then as many rows."""
    index_bytes = op.sources[0].value_bytes * segment.is_staged(op.sources[0])
    value_bytes = op.rows.value_bytes * segment.is_staged(op.rows)
    inner, rows, room = op.table.shape[3], config.most_turns, segment.staging_bytes
    if value_bytes:
        inner = min(inner, (room - index_bytes) // value_bytes)
    if index_bytes or value_bytes:
        rows = min(rows, room // (index_bytes + inner * value_bytes))
    return Tiling(rows=rows, cols=1, channels=inner)


def _placed(segment: Segment, plan: Plan) -> Segment:
    config, placed = plan.config, _from_residents(segment, plan)
    if placed.staging_bytes:
        return placed

    def cycles(room: int) -> list[float]:
        copies = (op for op in placed.operations if isinstance(op, Copy))
        return [routes.cycles_of(legs_of(op, placed, room, config)) for op in copies]

    wanted = config.buffer_bytes // STAGING_SHARE
    if all(a > WORTH_STAGING * b for a, b in zip(cycles(wanted), cycles(0), strict=True)):
        return placed
    peak = int(used_bytes(placed.resident_lives(), placed).max())
    spare = config.buffer_bytes - plan.slack_bytes - peak
    if (room := min(wanted, spare // 2)) >= wanted // 4:
        return dataclasses.replace(placed, staging_bytes=room)
    return _from_residents(with_residents(segment, plan, staged=True), plan)


def _from_residents(segment: Segment, plan: Plan) -> Segment:
    """A copy reads a resident in the buffer if there is room to keep it until then."""
    lives = segment.resident_lives()
    room = plan.config.buffer_bytes - plan.slack_bytes - 2 * segment.staging_bytes
    used = used_bytes(lives, segment)

    operations: list[Operation] = list(segment.operations)
    for time, op in enumerate(operations):
        if not isinstance(op, Copy) or (tensor := op.source.tensor) is op.target.tensor:
            continue
        if tensor in lives and (life := lives[tensor]).start < time:
            longer = used[life.stop : time + 1]
            if (longer + tensor.nbytes <= room).all():
                longer += tensor.nbytes
                lives[tensor] = range(life.start, max(life.stop, time + 1))
                operations[time] = dataclasses.replace(op, sources=(op.source,), fetched=())
    return dataclasses.replace(segment, operations=tuple(operations))
