"""Checks whatever a plan holds so far. The compiler does so between its passes."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping

from systolite_hdl.spec.config import Config

from ..ir.graph import HostLayer
from ..ir.tensors import DType, Tensor
from ..ir.verify import InvalidIR
from ..ir.views import View
from .allocate import memory_lives
from .cascades import Cascade
from .chains import Chain
from .operations import Arithmetic, BufferProduct, Copy, Filter, IndexedCopy, Operation, as_image
from .plan import Plan, Segment
from .schedule.residents import reserved_bytes, used_bytes


def verify_plan(plan: Plan) -> None:
    """Raises :class:`InvalidIR` at the first fault."""
    made = set(plan.graph.inputs)
    for stage in plan.stages:
        if isinstance(stage, HostLayer):
            _require_made([plan.owner(tensor) for tensor in stage.inputs], made)
            made.add(stage.output)
            continue
        for op in stage.operations:
            with plan.blaming(op):
                _require_made([view.tensor for view in (*op.sources, *op.fetched)], made)
                if fault := next(_faults(op), None):
                    raise InvalidIR(fault)
            made.add(op.target.tensor)
        _verify_schedule(stage, plan.config)
    _require_made([plan.owner(tensor) for tensor in plan.graph.outputs], made)
    if plan.memory:
        lives = {t: life for t, life in memory_lives(plan).items() if not t.is_constant}
        _require_apart(plan.memory.addresses, lives, plan.memory.size, "memory")


def _require_made(tensors: list[Tensor], made: set[Tensor]) -> None:
    for tensor in tensors:
        if not (tensor in made or tensor.is_constant or tensor.is_state):
            raise InvalidIR(f"{tensor.name!r} is read before it is made.")


def _faults(op: Operation) -> Iterator[str]:
    for view in op.views:
        if not 0 <= view.strides.span.start < view.strides.span.stop <= view.tensor.size:
            yield f"{view.strides} leaves {view.tensor.name!r}, of shape {view.tensor.shape}."
    if isinstance(op, Cascade):
        yield from (fault for stage in op.stages for fault in _faults(stage))
        return
    if isinstance(op, Copy):
        if len({(view.shape, view.tensor.dtype) for view in op.views}) > 1:
            yield "a copy changes the shape or the type of its values."
        return
    if isinstance(op, IndexedCopy):
        batches, outer, _, inner = op.table.shape
        listed = op.sources[0].shape[0]
        if listed % batches or op.rows.shape != (outer * listed, 1, inner):
            yield "an indexed copy has not one row for each index."
        return
    for view in (*op.sources, op.target):
        swapped = (
            view.transposed((1, 0, 2)) if view is op.target and isinstance(op, Filter) else view
        )
        if type(view) is View and as_image(view) != view and as_image(swapped) != swapped:
            yield f"the core's loops cannot walk {view.strides} of {view.tensor.name!r}."
    if isinstance(op, Chain):
        if any(view.tensor.dtype is DType.FLOAT32 for view in op.views):
            yield "the vector unit has no floats."
        return
    codes = (DType.INT8, DType.INT16) if isinstance(op, Filter | BufferProduct) else (DType.INT8,)
    if isinstance(op, Arithmetic) and op.table is not None:  # A table takes and gives any bytes.
        codes = (*codes, DType.UINT8)
    results = (*codes, DType.INT32) if isinstance(op, Filter | BufferProduct) else codes
    for view, types in [(op.target, results), *((v, codes) for v in op.views[:-1])]:
        if view.tensor.dtype not in types:
            yield f"the core has no arithmetic for {view.tensor.name!r}, of {view.tensor.dtype}."


def _verify_schedule(segment: Segment, config: Config) -> None:
    if segment.residents is None:
        return
    lives = segment.resident_lives()
    reserved = [reserved_bytes(op, segment) for op in segment.operations]
    if (used_bytes(lives, segment) + reserved).max(initial=0) > config.buffer_bytes:
        raise InvalidIR("the residents and the staging areas overflow the buffer.")
    if segment.tilings is not None:
        if any(op not in segment.tilings for op in segment.operations if not isinstance(op, Copy)):
            raise InvalidIR("an operation has no tiling.")
    if segment.addresses is not None:
        _require_apart(segment.addresses, lives, config.buffer_bytes, "the buffer")


def _require_apart(
    addresses: Mapping[Tensor, int], lives: Mapping[Tensor, range], room: int, space: str
) -> None:
    """No two tensors may share a byte at any moment."""
    born, dead = defaultdict[int, list[Tensor]](list), defaultdict[int, list[Tensor]](list)
    for tensor, life in lives.items():
        if not 0 <= addresses.get(tensor, -1) <= room - tensor.nbytes:
            raise InvalidIR(f"{tensor.name!r} has no place in {space}.")
        born[life.start].append(tensor)
        dead[life.stop].append(tensor)
    live: list[Tensor] = []  # By address, so a new tensor can only meet its two neighbours.
    for time in sorted(born.keys() | dead.keys()):
        for tensor in dead[time]:
            live.remove(tensor)
        for tensor in born[time]:
            place = bisect.bisect(live, addresses[tensor], key=addresses.__getitem__)
            live.insert(place, tensor)
            for low, high in itertools.pairwise(live[max(place - 1, 0) : place + 2]):
                if addresses[low] + low.nbytes > addresses[high]:
                    raise InvalidIR(f"{low.name!r} and {high.name!r} share bytes of {space}.")
