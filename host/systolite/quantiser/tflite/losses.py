"""Measures what rounding each choice's operators to 8 bits costs, with all others in float."""

from collections import defaultdict
from collections.abc import Mapping, Set

from numpy.typing import NDArray

from ...runtime.backends import Progress
from ..quality import Judge, by_output
from ..search import Choice, Samples
from .layers import Weighted
from .net import NOTHING, Net, Op, Value
from .ranges import Ranges
from .running import Runner, Values


def losses(
    net: Net,
    ranges: Ranges,
    choices: Mapping[Choice, Set[Op]],
    samples: Samples,
    judge: Judge,
    progress: Progress,
) -> dict[Choice, float]:
    """The model runs whole once. For each choice, only the operators that it affects run again."""
    whole, outputs = Runner.showing_all(net), defaultdict[Choice, list[list[NDArray]]](list)
    steps = {op: _alone(op) for op in net.ops if not _keeps_state(op)}
    for number, sample in enumerate(samples):
        exact = whole.run(sample)
        for place, (choice, narrow) in enumerate(choices.items()):
            share = (number + place / len(choices)) / len(samples)
            progress(f"Running: each layer alone in 8 bits, {share:.0%}")
            values = _with_8_bits(narrow, steps, exact, ranges)
            outputs[choice].append([values[y] for y in net.outputs])
    return {choice: judge.error(by_output(rows)) for choice, rows in outputs.items()}


def _keeps_state(op: Op) -> bool:
    return not op.inputs or any(x.dtype == "resource" or x.is_variable for x in op.inputs)


def _alone(op: Op) -> Runner:
    """Its float constants are inputs, so that they can be rounded. Weights are not."""
    layer = Weighted.of(op)
    given = [x for x in op.inputs if x is not NOTHING and (x.is_float or x.data is None)]
    return Runner(Net([layer.x] if layer else [*dict.fromkeys(given)], op.outputs, [op]))


def _with_8_bits(
    narrow: Set[Op], steps: Mapping[Op, Runner], exact: Values, ranges: Ranges
) -> Values:
    values, changed = dict(exact), set[Value]()
    for op, step in steps.items():
        if op not in narrow and changed.isdisjoint(step.net.inputs):
            continue
        inputs = {x: values[x] for x in step.net.inputs}
        for x in (x for x in inputs if x.is_float and op in narrow):
            inputs[x] = ranges.operand(op, x, False).rounded(inputs[x])
        made = step.run([*inputs.values()])
        for y in op.outputs:
            is_rounded = y.is_float and op in narrow
            values[y] = ranges.codes(y, False).rounded(made[y]) if is_rounded else made[y]
        changed.update(op.outputs)
    return values
