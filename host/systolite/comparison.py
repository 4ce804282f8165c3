"""Compares each layer with the reference runtime."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.errors import SystoliteError

from .data.samples import Samples
from .graph import Graph, Tensor
from .importers import is_onnx
from .names import quoted
from .references import open_reference

Execute = Callable[[Graph], Callable[[Sequence[NDArray]], list[NDArray]]]
"""Makes a graph ready, and gives the function that runs one sample."""


@dataclass(kw_only=True)
class LayerCheck:
    number: int
    name: str
    op: str
    values: int = 0
    differing: int = 0
    largest: float = 0
    """The largest difference: in steps, unless the tensor is of floats."""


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


def compare(model: bytes, graph: Graph, samples: Samples, ours: Execute, golden: Execute) -> Check:
    """``golden`` stands in if no runtime that takes the model is installed."""
    makers = {
        layer.output: n for n, layer in enumerate(graph.layers) if layer.output in graph.sources
    }
    tensors = list(makers)
    watched = dataclasses.replace(graph, outputs=tuple(tensors))
    runtime = open_reference(model, [graph.sources[tensor].key for tensor in tensors])
    # onnxruntime rounds in float32, so a step's difference would spread through later layers.
    isolated = runtime is not None and is_onnx(model)
    step = ours(_isolate(watched) if isolated else watched)
    reference = runtime.step if runtime else golden(watched)

    layers = [
        LayerCheck(number=n, name=graph.layers[n].name, op=graph.layers[n].op)
        for n in makers.values()
    ]
    for sample in samples:
        expected = reference(sample)
        if runtime:
            expected = [
                _as_stored(graph, t, value) for t, value in zip(tensors, expected, strict=True)
            ]
        results = step([*sample, *expected] if isolated else sample)
        for layer, got, wanted in zip(layers, results, expected, strict=True):
            differs = (got != wanted) & ((got == got) | (wanted == wanted))  # NaN equals NaN.
            layer.values += got.size
            layer.differing += int(differs.sum())
            gaps = np.abs(got[differs].astype(float) - wanted[differs])
            layer.largest = max(layer.largest, float(gaps.max(initial=0)))
    stand_in = "the golden model, as no reference runtime that is installed takes the model"
    name = runtime.name if runtime else stand_in
    return Check(reference=name, exact=not isolated, layers=layers)


def _as_stored(graph: Graph, tensor: Tensor, value: NDArray) -> NDArray:
    if value.size != tensor.size:
        raise SystoliteError(
            f"{quoted(tensor.name)} cannot be compared: the reference runtime gives it "
            f"{value.size:,} values, and the format's specification {tensor.size:,}."
        )
    if axes := graph.sources[tensor].axes:
        value = value.transpose(axes)
    return ((value ^ 0x80).view(np.int8) if tensor.unsigned else value).reshape(tensor.shape)


def _isolate(graph: Graph) -> Graph:
    """Whatever reads one of the outputs reads a new input instead."""
    twins = {tensor: dataclasses.replace(tensor) for tensor in graph.outputs}
    layers = [
        dataclasses.replace(layer, inputs=tuple(twins.get(t, t) for t in layer.inputs))
        for layer in graph.layers
    ]
    return dataclasses.replace(graph, inputs=(*graph.inputs, *twins.values()), layers=tuple(layers))
