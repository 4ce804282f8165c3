"""Quantises a ``.tflite`` model. It needs ai-edge-quantizer and LiteRT, which are an extra.

An operator's inputs and outputs have one type in this format, so the choice of 8 or 16 bits is
made for each operator, and a ``QUANTIZE`` joins those that differ. Weights always have 8.

==============  ================================================================
``net``         the model as objects; ``writing`` makes a file of it again
``kinds``       what each operator's integer kernel asks of its scales
``plain``       rewrites the operators that have no such kernel
``layers``      the layers that have weights
``running``     runs the float model in LiteRT
``statistics``  what the samples show of each tensor
``squares``     keeps a norm's variance exact beside outliers
``balance``     evens out the channels that a layer multiplies
``weights``     rounds each layer's weights
``ranges``      each tensor's codes, in 8 bits and in 16
``losses``      what 8 bits cost for each operator
``integers``    makes the quantised model
==============  ================================================================
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Set

from ...importers import Model, expectations
from ...importers.tflite import require_supported
from ...importers.tflite.file import unpack
from ...ir.expected import PixelScaling
from ...runtime.backends import Progress
from ..codes import MADE_UP_VALUES, MOST_COUNTED
from ..noise import Channels
from ..quality import Judge
from ..search import MACS_A_CYCLE, Choice, Samples, counting
from .balance import balance
from .integers import has_a_choice, in_integers
from .layers import Weighted
from .losses import losses
from .net import Net, Op
from .plain import make_plain
from .ranges import Ranges, scores, tame_masks
from .running import Runner, Values
from .squares import Squares
from .statistics import Spread
from .weights import Inputs, Rounded
from .writing import Header, as_bytes

_MOST_CORRELATED = 256
"""Samples by which the weights are rounded."""
_MOST_CHOICES = 1000
_SHARED_CHOICES = 100
"""A model with more operators than the first gets this many choices, as each takes a run."""
_VALUES_A_CYCLE = 4
_CYCLES_A_CALL = 1000
"""As long as LiteRT takes to start an operator."""
_PROBED_CYCLES = 2e9
"""About the work that finding each operator's loss may take, as the core's cycles."""


class FloatModel:
    """Making one refuses the operators that the core and the host lack."""

    def __init__(self, model: Model, scaling: PixelScaling | None = None) -> None:
        file = unpack(model.data, model.name)
        require_supported(file)
        self._net, self._header = Net.of(file), Header.of(file)
        if scaling:
            entry = {expectations.KEY: expectations.as_text(scaling).encode()}
            self._header = self._header._replace(metadata={**self._header.metadata, **entry})
        make_plain(self._net)

    def reference(self) -> tuple[bytes, list[int]]:
        """The float32 file, as a dynamic-range one rounds its activations while it runs."""
        return (data := as_bytes(self._net)), _outputs(data)

    def on_trial(self) -> bytes:
        """In int8, with made-up ranges."""
        usual = Spread()
        usual.add(MADE_UP_VALUES)
        tame_masks(self._net)
        ranges = Ranges(self._net, defaultdict(lambda: usual))
        rounded = {layer.op: Rounded.of(layer) for layer in _layers(self._net)}
        return as_bytes(in_integers(self._net, ranges, rounded, set()))

    def calibrated(self, samples: Samples, progress: Progress, *, bits: int | None) -> "Calibrated":
        wide = bits == 16
        tame_masks(net := self._net)
        leaders = self._even_out(samples, progress, wide=wide)
        masked, floats = scores(net), (x for x in (*net.inputs, *net.makers()) if x.is_float)
        spreads = {x: Spread(may_be_masked=x in masked) for x in floats}
        inputs = {
            layer: Inputs(layer) for layer in _layers(net) if layer.op.kind != "TRANSPOSE_CONV"
        }
        for number, values in enumerate(_each_run(net, samples, "each tensor's range", progress)):
            for x, spread in spreads.items():
                spread.add(values[x], count=number < MOST_COUNTED and not wide)
            for layer, seen in inputs.items() if number < _MOST_CORRELATED else ():
                seen.add(values[layer.x])
        progress("Rounding the weights")
        rounded = {layer.op: Rounded.of(layer, inputs.get(layer)) for layer in _layers(net)}
        return Calibrated(net, Ranges(net, spreads), rounded, leaders, self._header)

    def _even_out(self, samples: Samples, progress: Progress, *, wide: bool) -> Mapping[Op, Op]:
        """Rewrites the model so that outliers cost less. Its function stays the same.

        It gives the operators that must take another's bits, each with that other.
        """
        channels = {layer: Channels(-1) for layer in _layers(self._net)}
        squares = Squares(self._net)
        for values in _each_run(self._net, samples, "each channel's range", progress):
            squares.add(values)
            for layer, seen in channels.items():
                seen.add(values[layer.x].reshape(-1, layer.depth))
        balance(self._net, channels, wide=wide)
        self._net.rewrite(squares.refined)
        return squares.leaders


class Calibrated:
    def __init__(
        self,
        net: Net,
        ranges: Ranges,
        rounded: Mapping[Op, Rounded],
        leaders: Mapping[Op, Op],
        header: Header,
    ) -> None:
        self._net, self._ranges, self._rounded, self._header = net, ranges, rounded, header
        self._choices = _choices([op for op in net.ops if has_a_choice(op, ranges)], leaders)
        self.choices, self._followers = list(self._choices), set(leaders)

    def written(self, wide: Set[Choice]) -> bytes:
        ops = {op for choice in wide for op in self._choices[choice]}
        return as_bytes(in_integers(self._net, self._ranges, self._rounded, ops), self._header)

    def outputs(self, written: bytes) -> list[int]:
        return _outputs(written)

    def losses(self, samples: Samples, judge: Judge, progress: Progress) -> dict[Choice, float]:
        cost = sum(_CYCLES_A_CALL + _cycles(op) for op in self._net.ops if op.outputs) * len(
            self.choices
        )
        some = samples[: max(int(_PROBED_CYCLES / (cost + 1)), 1)]
        probed = {choice: ops - self._followers for choice, ops in self._choices.items()}
        return losses(self._net, self._ranges, probed, some, judge, progress)


def _choices(ops: list[Op], leaders: Mapping[Op, Op]) -> dict[Choice, set[Op]]:
    """The operators of each. In a very long model, as an unrolled one is, neighbours share one."""
    heads, groups = [op for op in ops if op not in leaders], defaultdict[Op, set[Op]](set)
    length = 1 if len(heads) <= _MOST_CHOICES else -(-len(heads) // _SHARED_CHOICES)
    firsts = {op: heads[place - place % length] for place, op in enumerate(heads)}
    for op in ops:
        groups[firsts[leaders.get(op, op)]].add(op)
    return {
        Choice(layer=op.y.name, op=op.kind, tensor="output", cycles=sum(map(_cycles, group))): group
        for op, group in groups.items()
    }


def _layers(net: Net) -> list[Weighted]:
    return [layer for layer in map(Weighted.of, net.ops) if layer]


def _outputs(data: bytes) -> list[int]:
    return unpack(data, "the model").outputs.tolist()


def _cycles(op: Op) -> float:
    """Roughly those that 16 bits add: a second pass of the array, and twice the bytes."""
    macs = layer.macs if (layer := Weighted.of(op)) else 0
    if op.kind == "BATCH_MATMUL":
        macs = op.y.size * op.inputs[0].shape[-1]
    return 30 + macs / MACS_A_CYCLE + op.y.size / _VALUES_A_CYCLE


def _each_run(net: Net, samples: Samples, job: str, progress: Progress) -> Iterator[Values]:
    return map(Runner.showing_all(net).run, counting(samples, job, progress))
