"""Compares each layer with the reference runtime."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.errors import SystoliteError

from ..data.samples import Samples
from ..importers import Model
from ..ir.graph import Graph
from ..ir.tensors import Tensor
from ..names import quoted
from . import Reference, open_reference
from .departures import aborts_tflite, departures, is_beyond_onnxruntime
from .golden import open_golden

Execute = Callable[[Graph], Callable[[Sequence[NDArray]], list[NDArray]]]
"""Makes a graph ready, and gives the function that runs one sample."""
_FLOAT_NOISE = 2**-6
"""Of a step. Sums of floats differ by less than this with the order in which they are added."""


@dataclass(kw_only=True)
class LayerCheck:
    number: int
    name: str
    op: str
    values: int = 0
    differing: int = 0
    largest: float = 0
    """The largest difference: in steps, unless the tensor is of floats that must be exact."""
    excused: int = 0
    """Values on which the runtime departs in a known way, so that the golden model's counted."""

    def excuse(self, theirs: NDArray, golden: NDArray, allowance: float) -> NDArray:
        """The golden model's values where the runtime's are within ``allowance`` of them."""
        gaps = _gaps(golden, theirs)
        if golden.dtype.kind == "f":
            allowance *= float(np.spacing(np.abs(golden[np.isfinite(golden)]).max(initial=0)))
        self.excused += int(np.count_nonzero((gaps > 0) & (gaps <= allowance)))
        return np.where(gaps <= allowance, golden, theirs)

    def count(self, got: NDArray, wanted: NDArray, *, exact: bool = True) -> None:
        """Floats that need not be exact count in the steps that they would have as int8."""
        gaps = _gaps(got, wanted)
        if not exact and wanted.dtype.kind == "f":
            gaps /= np.abs(wanted[np.isfinite(wanted)]).max(initial=2.0**-100) / 128
            gaps[gaps < _FLOAT_NOISE] = 0
        self.values += got.size
        self.differing += int(np.count_nonzero(gaps))
        self.largest = max(self.largest, float(gaps.max()))


@dataclass(frozen=True, kw_only=True)
class Check:
    reference: str
    exact: bool
    """Whether every bit must match. If not, each layer may be a step off, on the same input."""
    layers: list[LayerCheck]

    @property
    def first_difference(self) -> LayerCheck | None:
        allowed = 0 if self.exact else 1
        return next(
            (each for each in self.layers if each.differing and not 0 < each.largest <= allowed),
            None,
        )

    @property
    def remark(self) -> str:
        """A sentence on the layers where the golden model stood in, or nothing."""
        ops = ", ".join(sorted({each.op for each in self.layers if each.excused}))
        return ops and (
            f"That runtime is known to compute {ops} otherwise, so the golden model decided "
            f"{sum(each.excused for each in self.layers):,} of those values."
        )


def compare(model: Model, samples: Samples, ours: Execute) -> Check:
    """The golden model stands in for a runtime that is absent, or departs on a layer."""
    graph = model.graph
    makers = {
        layer.output: n for n, layer in enumerate(graph.layers) if layer.output in graph.sources
    }
    tensors = list(makers)
    watched = dataclasses.replace(graph, outputs=tuple(tensors))
    runtime = _runtime(model, watched, samples)
    allowances = departures(runtime.name, model.data, graph) if runtime else {}
    # A step's difference would spread through later layers, and onnxruntime rounds in float32.
    isolated = bool(model.onnx) or bool(allowances)
    network = _isolate(watched) if isolated else watched
    step, golden = ours(network), open_golden(network)
    reference = runtime.step if runtime else open_golden(watched)

    layers = {
        tensor: LayerCheck(number=n, name=graph.layers[n].name, op=graph.layers[n].op)
        for tensor, n in makers.items()
    }
    for sample in samples:
        values = zip(tensors, reference(sample), strict=True)
        expected = {t: _as_stored(graph, t, value) if runtime else value for t, value in values}
        inputs = [*sample, *expected.values()] if isolated else sample
        for tensor, own in zip(tensors, golden(inputs), strict=True) if allowances else ():
            if tensor in allowances:
                expected[tensor] = layers[tensor].excuse(expected[tensor], own, allowances[tensor])
        for tensor, got in zip(tensors, step(inputs), strict=True):
            layers[tensor].count(got, expected[tensor], exact=not model.onnx)
    stand_in = "the golden model, as no reference runtime that is installed takes the model"
    name = runtime.name if runtime else stand_in
    check = Check(reference=name, exact=not model.onnx, layers=list(layers.values()))
    if len(tensors) > len(graph.outputs) and not check.first_difference:
        check.layers.extend(_wrong_outputs(graph, samples, ours))
    return check


def _wrong_outputs(graph: Graph, samples: Samples, ours: Execute) -> list[LayerCheck]:
    """Checks the ordinary program too, as keeping every layer stops the compiler from joining any.

    Each layer has matched by now, so the golden model's chain of them gives the right outputs.
    """
    makers = {layer.output: n for n, layer in enumerate(graph.layers)}
    checks = {
        tensor: LayerCheck(number=n, name=graph.layers[n].name, op=graph.layers[n].op)
        for tensor in graph.outputs
        if (n := makers.get(tensor)) is not None
    }
    step, golden = ours(graph), open_golden(graph)
    for sample in samples:
        for tensor, got, wanted in zip(graph.outputs, step(sample), golden(sample), strict=True):
            if tensor in checks:
                checks[tensor].count(got, wanted)
    return [check for check in checks.values() if check.differing]


def _runtime(model: Model, graph: Graph, samples: Samples) -> Reference | None:
    if is_beyond_onnxruntime(graph) or aborts_tflite(graph):
        return None
    wanted = [graph.sources[tensor].key for tensor in graph.outputs]
    if model.onnx:
        from .onnx_restated import restated

        return open_reference(restated(model.onnx), wanted)
    return open_reference(model.data, wanted, first=next(iter(samples), None))


def _gaps(got: NDArray, wanted: NDArray) -> NDArray[np.float64]:
    """0 where they are equal or both NaN, and infinity where only one is NaN."""
    same = (got == wanted) | ((got != got) & (wanted != wanted))
    with np.errstate(invalid="ignore"):
        gaps = np.abs(got.astype(float) - wanted)
    return np.where(same, 0, np.where(gaps > 0, gaps, np.inf))


def _as_stored(graph: Graph, tensor: Tensor, value: NDArray) -> NDArray:
    if value.size != tensor.size:
        raise SystoliteError(
            f"{quoted(tensor.name)} cannot be compared: the reference runtime gives it "
            f"{value.size:,} values, and the format's specification {tensor.size:,}."
        )
    if axes := graph.sources[tensor].axes:
        value = value.transpose(axes)
    if places := graph.sources[tensor].places:
        value = value[:, np.argsort(places)]
    if tensor.unsigned:
        value = (value.astype(np.int32) + tensor.dtype.limits[0]).astype(tensor.dtype)
    return value.reshape(tensor.shape)


def _isolate(graph: Graph) -> Graph:
    """Whatever reads one of the outputs reads a new input instead."""
    twins = {tensor: dataclasses.replace(tensor) for tensor in graph.outputs}
    layers = [
        dataclasses.replace(layer, inputs=tuple(twins.get(t, t) for t in layer.inputs))
        for layer in graph.layers
    ]
    return dataclasses.replace(graph, inputs=(*graph.inputs, *twins.values()), layers=tuple(layers))
