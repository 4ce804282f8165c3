"""Turns each operation into instructions, block by block, as the schedule has cut it."""

import dataclasses
import itertools

from systolite.ir.tensors import Tensor
from systolite_hdl.spec import isa

from ..cascades import Cascade, CascadeTiling
from ..chains import Chain
from ..operations import (
    Assembly,
    BufferProduct,
    Copy,
    Elementwise,
    Filter,
    IndexedCopy,
    Operation,
    Product,
)
from ..plan import FilterTiling, Plan, ProductTiling, Segment, Tiling
from .buffer_products import emit_buffer_product
from .cascades import emit_cascade
from .chains import emit_chain
from .copies import emit_copy
from .elementwise import emit_elementwise
from .emitter import Emitter
from .filters import emit_filter
from .movement import emit_assembly, emit_indexed_copy, emit_moves
from .products import emit_product


def emit_instructions(plan: Plan) -> Plan:
    return plan.with_segments(lambda segment: _emitted(segment, plan))


def _emitted(segment: Segment, plan: Plan) -> Segment:
    assert plan.memory is not None and segment.tilings is not None
    emitter = Emitter(plan.config, plan.memory, segment)
    # A resident that memory needs too is stored once it is whole, and state whenever it changes.
    last_writers = {op.target.tensor: op for op in segment.operations}
    unstored: set[Tensor] = set()
    for layer, run in itertools.groupby(segment.operations, lambda op: op.layer):
        operations = list(run)
        writers_here = {op.target.tensor: op for op in operations}
        for op in operations:
            emitter.tag(layer)
            emitter.stage_in(segment.staging[op])
            for view in op.fetched:  # A part that is ready may be fetched before the rest is.
                if view.tensor in unstored:
                    unstored.remove(view.tensor)
                    emitter.store(view.tensor)
            with plan.blaming(op):
                _emit_operation(op, segment.tilings.get(op), emitter)
            unstored.add(tensor := op.target.tensor)
            if op is (writers_here if tensor.is_state else last_writers)[tensor]:
                unstored.remove(tensor)
                emitter.store(tensor)
    return dataclasses.replace(segment, instructions=(*emitter.instructions, isa.Halt()))


def _emit_operation(op: Operation, tiling: Tiling | None, emitter: Emitter) -> None:
    match op, tiling:
        case Filter() as op, FilterTiling() as tiling:
            emit_filter(op, tiling, emitter)
        case Cascade() as op, CascadeTiling() as tiling:
            emit_cascade(op, tiling, emitter)
        case Product() as op, Tiling() as tiling:
            emit_product(op, tiling, emitter)
        case BufferProduct() as op, ProductTiling() as tiling:
            emit_buffer_product(op, tiling, emitter)
        case Elementwise() as op, Tiling() as tiling:
            emit_elementwise(op, tiling, emitter)
        case Chain() as op, Tiling() as tiling:
            emit_chain(op, tiling, emitter)
        case Copy() as op, None:
            (emit_moves if emitter.config.data_movement else emit_copy)(op, emitter)
        case Assembly() as op, Tiling() as tiling:
            emit_assembly(op, tiling, emitter)
        case IndexedCopy() as op, Tiling() as tiling:
            emit_indexed_copy(op, tiling, emitter)
        case _:
            raise TypeError(f"no way to emit {op} in blocks of {tiling}")
