"""Quantises an ONNX model into QDQ form. It needs onnx and onnxruntime, which are an extra.

==============  ================================================================
``floats``      rewrites the model into plain floats
``layers``      finds the layers that have weights
``cuts``        computes only the parts of a tensor that are used
``attention``   divides by a softmax's sum after the product
``rotation``    rotates a residual stream, so that no channel stands out
``running``     runs it in onnxruntime, a node at a time
``statistics``  what the samples show of each tensor
``outliers``    gives a few outlying channels layers of their own
``balance``     evens out the channels that a layer multiplies
``sites``       finds the tensors that are rounded
``choices``     their codes, in 8 bits and in 16
``losses``      what 8 bits cost for each
``qdq``         writes the model
==============  ================================================================
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set

import onnx
from numpy.typing import NDArray

from ...importers import Model, expectations
from ...importers.onnx import require_supported
from ...importers.onnx.refusals import is_float
from ...ir.expected import PixelScaling
from ...runtime.backends import Progress
from ..codes import MADE_UP_VALUES, MOST_COUNTED
from ..noise import Channels
from ..quality import Judge
from ..search import Choice, Sample, Samples, counting
from .attention import divide_last
from .balance import balance, fold_norm_weights
from .choices import Ranged
from .cuts import compute_only_what_is_used
from .floats import make_plain
from .layers import readers_of, weighted_layers
from .losses import losses
from .outliers import set_outliers_apart
from .qdq import in_qdq_form
from .rotation import rotate_residuals
from .running import Stepper, as_model, name_apart
from .sites import Sites, is_a_residual
from .statistics import Codes, Spread

_PROBED_MACS = 1e12
"""About those that finding each tensor's loss may take."""


class FloatModel:
    """Making one refuses the operators that the core and the host lack."""

    def __init__(self, model: Model, scaling: PixelScaling | None = None) -> None:
        assert model.onnx
        self._model, self._net = model, model.onnx.normalised()
        self._inputs = [each.name for each in model.inputs]
        self._properties = dict(model.onnx.properties)
        if scaling:
            self._properties[expectations.KEY] = expectations.as_text(scaling)
        make_plain(self._net)
        require_supported(self._net, model.name)
        compute_only_what_is_used(self._net)
        self._net.rewrite(divide_last)
        rotate_residuals(self._net)
        fold_norm_weights(self._net)
        name_apart(self._net.nodes)

    def reference(self) -> tuple[bytes, list[str]]:
        """A file that gives the float outputs, and their names in it."""
        if is_float(net := self._net):
            return self._model.data, list(net.outputs)
        names = list(net.outputs.values())
        return as_model(net, net.nodes, self._inputs, names).SerializeToString(), names

    def on_trial(self) -> bytes:
        """In int8, with made-up ranges."""
        usual = Spread()
        usual.add(MADE_UP_VALUES)
        sites = Sites(self._net, self._inputs, defaultdict(lambda: usual))
        return in_qdq_form(
            Ranged(self._net, self._inputs, sites, {}, {}), set()
        ).SerializeToString()

    def calibrated(self, samples: Samples, progress: Progress, *, bits: int | None) -> "Calibrated":
        net, layers, wide = self._net, weighted_layers(self._net).values(), bits == 16
        channels = {(each.x, each.channel_axis): Channels(each.channel_axis) for each in layers}
        by_input = defaultdict(list)
        for (name, _), each in channels.items():
            by_input[name].append(each)

        def see_channels(name: str, values: NDArray) -> None:
            for each in by_input[name]:
                each.add(values)

        stepper = Stepper(net, self._inputs)
        for sample in counting(samples, "each channel's range", progress):
            stepper.run(sample, see_channels)
        seen = {each.node.name: channels[each.x, each.channel_axis] for each in layers}
        means = balance(net, seen if wide else set_outliers_apart(net, seen), bits=bits)
        name_apart(net.nodes)

        spreads, stepper = defaultdict[str, Spread](Spread), Stepper(net, self._inputs)
        readers, residuals = readers_of(net), defaultdict(lambda: Channels(-1))

        def see_range(name: str, values: NDArray) -> None:
            if values.dtype.kind == "f":
                spreads[name].add(values)
                if values.ndim and is_a_residual(readers[name]):
                    residuals[name].add(values)

        for sample in counting(samples, "each tensor's range", progress):
            stepper.run(sample, see_range)
        sites = Sites(net, self._inputs, spreads)
        used = {each for name in sites.owners for each in sites.uses(name)}
        for sample in counting(samples[: MOST_COUNTED * (not wide)], "histograms", progress):
            stepper.run(sample, lambda name, x: name in used and spreads[name].count(x))
        found = {
            name: Codes.of_channels(each, 32 if wide else 512) for name, each in residuals.items()
        }
        ranged = Ranged(net, self._inputs, sites, means, {n: c for n, c in found.items() if c})
        return Calibrated(ranged, stepper, self._properties)


class Calibrated:
    def __init__(self, ranged: Ranged, stepper: Stepper, properties: dict[str, str]) -> None:
        self._ranged, self._stepper, self._properties = ranged, stepper, properties
        self.choices = ranged.choices

    def written(self, wide: Set[Choice]) -> bytes:
        model = in_qdq_form(self._ranged, wide)
        onnx.helper.set_model_props(model, self._properties)
        return model.SerializeToString()

    def outputs(self, written: bytes) -> list[str]:
        return list(self._ranged.net.outputs)

    def losses(
        self, samples: Sequence[Sample], judge: Judge, progress: Progress
    ) -> Mapping[Choice, float]:
        count = int(_PROBED_MACS / (self._ranged.macs * len(self.choices) + 1))
        return losses(self._ranged, self._stepper, samples[: max(count, 1)], judge, progress)
