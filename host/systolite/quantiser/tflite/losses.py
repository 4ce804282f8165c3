"""Measures what each operator's rounding to 8 bits costs the outputs, with all others in float."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ...runtime.backends import Progress
from ..quality import Judge
from ..search import Choice, Samples
from .layers import Weighted
from .net import NOTHING, Net, Op
from .ranges import Ranges
from .running import Runner, Values


def losses(
    net: Net,
    ranges: Ranges,
    choices: Mapping[Op, Choice],
    samples: Samples,
    judge: Judge,
    progress: Progress,
) -> dict[Choice, float]:
    """The model runs whole once. For each choice, only the operators that it affects run again."""
    whole, outputs = Runner.showing_all(net), defaultdict[Choice, list[list[NDArray]]](list)
    steps = {op: _alone(op) for op in net.ops if not _keeps_state(op)}
    for number, sample in enumerate(samples):
        exact = whole.run(sample)
        for place, (op, choice) in enumerate(choices.items()):
            share = (number + place / len(choices)) / len(samples)
            progress(f"Running: each layer alone in 8 bits, {share:.0%}")
            values = exact | _affected(steps, exact, _in_8_bits(op, steps[op], exact, ranges))
            outputs[choice].append([values[y] for y in net.outputs])
    return {
        choice: judge.error([np.stack(each) for each in zip(*rows, strict=True)])
        for choice, rows in outputs.items()
    }


def _keeps_state(op: Op) -> bool:
    return not op.inputs or any(x.dtype == "resource" or x.is_variable for x in op.inputs)


def _alone(op: Op) -> Runner:
    """Its float constants are inputs, so that they can be rounded. Weights are not."""
    layer = Weighted.of(op)
    given = [x for x in op.inputs if x is not NOTHING and (x.is_float or x.data is None)]
    return Runner(Net([layer.x] if layer else [*dict.fromkeys(given)], op.outputs, [op]))


def _in_8_bits(op: Op, step: Runner, exact: Values, ranges: Ranges) -> Values:
    inputs = [
        ranges.operand(op, x, False).rounded(exact[x]) if x.is_float else exact[x]
        for x in step.net.inputs
    ]
    made = step.run(inputs)
    return {
        y: ranges.codes(y, False).rounded(made[y]) if y.is_float else made[y] for y in op.outputs
    }


def _affected(steps: Mapping[Op, Runner], exact: Values, changed: Values) -> Values:
    """Those that were changed, and all that follow from them."""
    for step in steps.values():
        if not changed.keys().isdisjoint(inputs := step.net.inputs):
            made = step.run([changed.get(x, exact[x]) for x in inputs])
            changed |= {y: made[y] for y in step.net.outputs}
    return changed
