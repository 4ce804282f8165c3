"""What a stored program's steps may ask for, so that a damaged one is refused before it runs.

Other nonsense fails at once when it runs. This is what would take hours, or all the memory.
A compiled program never asks for more.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from systolite_hdl.spec import isa
from systolite_hdl.spec.accesses import Space
from systolite_hdl.spec.config import Config

from ..ir.formula import Primitive, Step
from ..ir.formula.steps import KNOTS, LOOKUP_ENTRIES
from ..ir.shapes import Shape
from .host_kernels.detection import FOUND_VALUES, SUPPRESSION
from .host_kernels.floats import PIECES
from .host_kernels.general import STEPS

MOST_VALUES = 1 << 28
"""In one step of a formula, as in the largest tensor."""
MOST_LIVE_VALUES = 1 << 30
"""In all the steps of a formula whose values are still needed."""
_LONGEST_KERNEL = 1 << 15
"""Along one axis, unless the input has more values than that."""
_SHIFTS = range(-63, 64)

_UNARY = (Primitive.LEADING_ZEROS, Primitive.LOOKUP, Primitive.INTERPOLATE)
_OPERANDS = {Primitive.INPUT: 0, Primitive.CONSTANT: 0, Primitive.SCALE: 3}
_OPERANDS |= {each: 1 for each in Primitive if each.reduces or each in _UNARY}
"""Those of the primitives that do not take two."""
_TABLES = {Primitive.LOOKUP: LOOKUP_ENTRIES, Primitive.INTERPOLATE: KNOTS}
_NUMBERS = {Primitive.SCALE: range(64), Primitive.INTERPOLATE: range(32)}
_WORDS = range(-(1 << 31), 1 << 32)


def instruction_is_bounded(job: isa.Instruction, config: Config) -> bool:
    """Whether its loops fill the core's storage at most once."""
    if isinstance(job, isa.Matmul):  # It reads its image again for each tile.
        return job.rows * job.cols <= max(config.taps, job.span) * config.accumulator_rows
    in_buffer = [each for each in job.accesses(config) if each.space is Space.BUFFER]
    if isinstance(job, isa.Vector):  # It reads an operand that broadcasts again for each row.
        fits = all(each.traffic <= config.buffer_bytes for each in in_buffer if each.writes)
        return fits and job.rows * job.length <= MOST_VALUES
    return all(each.traffic <= config.buffer_bytes for each in in_buffer)


def host_step_is_bounded(
    kernel: str, arguments: Mapping[str, Any], inputs: Sequence[Shape], output: Shape
) -> bool:
    """Whether it makes no more than its output holds. The shapes are one sample's.

    Arguments of the wrong form may raise any error.
    """
    sizes, made = [math.prod(shape) for shape in inputs], math.prod(output)
    match kernel:
        case "formula":
            return _formula_is_bounded(STEPS.validate_python(arguments["steps"]), sizes, made)
        case "elementwise" | "float_function":
            return math.prod(np.broadcast_shapes(*inputs)) == made
        case "rearrange":
            places = [piece.put for piece in PIECES.validate_python(arguments["pieces"])]
            return all(p.size >= 0 for p in places) and sum(p.size for p in places) == made
        case "detections":
            rule = SUPPRESSION.validate_python(arguments["rule"])
            return FOUND_VALUES * rule.most_boxes * rule.classes_per_box + 1 == made
    sound = all(arguments.get(shift, 0) in _SHIFTS for shift in ("bits", "left"))
    if "size" in arguments:
        sound &= tuple(arguments["size"]) == output[-3:-1]
    if "window" in arguments:
        sound &= max(arguments["window"]["kernel"]) <= max(_LONGEST_KERNEL, sizes[0])
    return sound


def _formula_is_bounded(steps: Sequence[Step], inputs: Sequence[int], output: int) -> bool:
    last_use = {place: n for n, step in enumerate(steps) for place in step.operands}
    shapes: list[Shape] = []
    live = 0
    for n, step in enumerate(steps):
        if not _is_well_formed(step, n, inputs):
            return False
        operands = [shapes[place] for place in step.operands]
        shape = step.strides.shape if step.strides else np.broadcast_shapes(*operands)
        shapes.append((*shape[:-1], 1) if step.primitive.reduces else shape)
        live += math.prod(shapes[n])
        if math.prod(shape) > MOST_VALUES or live > MOST_LIVE_VALUES:
            return False
        live -= sum(math.prod(shapes[each]) for each in {*step.operands} if last_use[each] == n)
    return bool(shapes) and math.prod(shapes[-1]) == output


def _is_well_formed(step: Step, place: int, inputs: Sequence[int]) -> bool:
    primitive, strides = step.primitive, step.strides
    sound = len(step.operands) == _OPERANDS.get(primitive, 2)
    sound &= all(0 <= operand < place for operand in step.operands)
    sound &= len(step.table) == _TABLES.get(primitive, 0)
    sound &= all(entry in _WORDS for entry in step.table)
    sound &= step.number in _NUMBERS.get(primitive, _WORDS)
    if strides:
        sound &= not step.operands and all(length > 0 for length in strides.shape)
    if primitive is Primitive.INPUT:
        if strides is None or step.number not in range(len(inputs)):
            return False
        sound &= strides.span.start >= 0 and strides.span.stop <= inputs[step.number]
    return sound
