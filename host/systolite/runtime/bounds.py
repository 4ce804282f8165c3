"""What a stored program's host steps may ask for. A compiled one never asks for more."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ..ir.formula import Primitive, Step
from ..ir.formula.steps import KNOTS, LOOKUP_ENTRIES
from .host_kernels.general import STEPS

Shape = tuple[int, ...]

MOST_VALUES = 1 << 28
"""In one step of a formula, as in the largest tensor."""
MOST_LIVE_VALUES = 1 << 30
"""In all the steps of a formula whose values are still needed."""

_UNARY = (Primitive.LEADING_ZEROS, Primitive.LOOKUP, Primitive.INTERPOLATE)
_OPERANDS = {Primitive.INPUT: 0, Primitive.CONSTANT: 0, Primitive.SCALE: 3}
_OPERANDS |= {each: 1 for each in Primitive if each.reduces or each in _UNARY}
"""Those of the primitives that do not take two."""
_TABLES = {Primitive.LOOKUP: LOOKUP_ENTRIES, Primitive.INTERPOLATE: KNOTS}
_NUMBERS = {Primitive.SCALE: range(64), Primitive.INTERPOLATE: range(32)}
_WORDS = range(-(1 << 31), 1 << 32)


def host_step_is_bounded(
    kernel: str, arguments: Mapping[str, object], inputs: Sequence[Shape], output: Shape
) -> bool:
    """For the kernels that broadcast. The shapes are one sample's. It may raise ``ValueError``."""
    if kernel == "formula":
        steps = STEPS.validate_python(arguments["steps"])
        return _formula_is_bounded(steps, [math.prod(shape) for shape in inputs], math.prod(output))
    return kernel != "elementwise" or math.prod(np.broadcast_shapes(*inputs)) == math.prod(output)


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
