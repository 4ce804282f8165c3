"""The layers on which a runtime is known to compute otherwise than Systolite, and by how much.

Systolite follows tflite-micro, or else LiteRT 2.4. Where only another of them is installed, or a
runtime has a fault, it must not fail a result that is right.
"""

import importlib
import math

from ..importers.sums import shift_wraps
from ..importers.tflite.file import unpack
from ..importers.tflite.runtimes import needs_litert
from ..ir import graph
from ..ir.graph import Graph, Layer
from ..ir.tensors import Tensor
from .runtimes import LITERT

_COARSE_SCALE = 2
"""From this input scale on, tflite-micro's logistic and tanh saturate too soon."""


def departures(runtime: str, model: bytes, network: Graph) -> dict[Tensor, float]:
    """For each such tensor of the model's own, the most steps by which the runtime may differ."""
    on_litert = runtime == LITERT
    follows_micro = on_litert and not needs_litert(unpack(model, "the model"))
    is_old = on_litert and _litert_version() < (2, 4)
    steps: dict[Tensor, float] = {}
    for layer in network.layers:
        # An operator may be several layers, of which only the last makes a tensor of the model's.
        earlier = [steps.get(t, 0) for t in layer.inputs if t not in network.sources]
        steps[layer.output] = max(
            math.inf if layer.disputed or (on_litert and _is_unlike_in_litert(layer)) else 0,
            _from_micro_to_litert(layer) if follows_micro else 0,
            is_old and _has_float32_scale_in_old_litert(layer),
            *earlier,
        )
    return {tensor: steps[tensor] for tensor in network.sources if steps.get(tensor)}


def is_beyond_onnxruntime(network: Graph) -> bool:
    """Whether a max pool's SAME padding makes onnxruntime fail, or give another shape."""
    return any(isinstance(layer, graph.MaxPool) and layer.disputed for layer in network.layers)


def _litert_version() -> tuple[int, ...]:
    return tuple(map(int, importlib.import_module("ai_edge_litert").__version__.split(".")[:2]))


def _is_unlike_in_litert(layer: Layer) -> bool:
    """Its 8-bit SUM mishandles zero points and wraps, and its LSTM's state drifts apart."""
    return layer.op in ("SUM", "UNIDIRECTIONAL_SEQUENCE_LSTM")


def _from_micro_to_litert(layer: Layer) -> float:
    """LiteRT computes these in floating point, and tflite-micro in fixed point."""
    if isinstance(layer, graph.Dense) and layer.op == "FULLY_CONNECTED":
        return math.inf if shift_wraps(layer, layer.scale) else 1
    if isinstance(layer, graph.Lookup) and layer.op in ("LOGISTIC", "TANH"):
        return math.inf if layer.inputs[0].scale >= _COARSE_SCALE else 1
    return 0


def _has_float32_scale_in_old_litert(layer: Layer) -> bool:
    return layer.op in ("BATCH_MATMUL", "MUL") or (layer.output.unsigned and "CONV" in layer.op)
