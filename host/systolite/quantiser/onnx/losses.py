"""Measures what each tensor's rounding to 8 bits costs the outputs, with all others in float."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from numpy.typing import NDArray

from ...runtime.backends import Progress
from ..quality import Judge, by_output
from ..search import Choice, Sample
from .choices import Ranged
from .running import Stepper, Values
from .sites import PRODUCTS
from .statistics import Codes


def losses(
    ranged: Ranged, stepper: Stepper, samples: Sequence[Sample], judge: Judge, progress: Progress
) -> dict[Choice, float]:
    """The model runs in float up to each tensor only once, and from there on for each of them."""
    net, names = ranged.net, defaultdict[Choice, list[str]](list)
    for name, choice in [*ranged.stored.items(), *ranged.operands.items(), *ranged.weights.items()]:
        names[choice].append(name)
    numbers = {node.output[0]: number for number, node in enumerate(net.nodes)}
    starts = defaultdict[int, list[Choice]](list)
    for choice, [name, *_] in names.items():
        first = (numbers[node.output[0]] for node in ranged.sites.readers[name])
        is_weights = choice is ranged.weights.get(name)
        starts[numbers[name] if is_weights else next(first, len(net.nodes))].append(choice)
    outputs, done = defaultdict[Choice, list[list[NDArray]]](list), 0

    def rest(first: int, values: Values, choice: Choice) -> list[NDArray]:
        name, *later = names[choice]
        change = _change(ranged, choice, name, values)
        for number in range(first, len(net.nodes)):
            for made in stepper.step(number, values, change(number)).keys() & later:
                values[made] = ranged.codes(made, False).rounded(values[made])
        return stepper.outputs(values)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for sample in samples:
            values, waiting = stepper.start(sample), []
            for number in range(len(net.nodes) + 1):
                waiting += [
                    (choice, pool.submit(rest, number, dict(values), choice))
                    for choice in starts[number]
                ]
                while len(waiting) > (os.cpu_count() or 1) * (number < len(net.nodes)):
                    choice, result = waiting.pop(0)
                    outputs[choice].append(result.result())
                    done += 1
                    share = math.floor(100 * done / len(samples) / len(ranged.choices))
                    progress(f"Running: each tensor alone in 8 bits, {share}%")
                if number < len(net.nodes):
                    stepper.step(number, values)
    return {choice: judge.error(by_output(rows)) for choice, rows in outputs.items()}


def _change(ranged: Ranged, choice: Choice, name: str, values: Values) -> Callable[[int], Values]:
    """Rounds the tensor: in ``values``, or for only some nodes, whose numbers the result takes."""
    nodes = ranged.net.nodes
    if choice is ranged.weights.get(name):
        layer = ranged.layers[name]
        codes = Codes.of_weights(layer.weights, (2, 3), wide=False)
        instead = {layer.node.input[1]: layer.as_taken(codes.rounded(layer.weights))}
        return lambda number: instead if nodes[number].output[0] == name else {}
    rounded = ranged.codes(name, False).rounded((ranged.net.constants | values)[name])
    if choice is ranged.operands.get(name):
        return lambda number: {name: rounded} if nodes[number].op_type in PRODUCTS else {}
    values[name] = rounded
    return lambda _: {}
