"""The layers on which a runtime is known to compute otherwise than Systolite, and by how much.

Systolite follows tflite-micro, or else LiteRT 2.4. Where only another of them is installed, or a
runtime has a fault, it must not fail a result that is right.
"""

import dataclasses
import importlib
import math

import numpy as np

from ..importers.sums import shift_wraps
from ..importers.tflite.file import unpack
from ..importers.tflite.runtimes import needs_litert
from ..ir import graph
from ..ir.graph import Graph, Layer
from ..ir.tensors import DType, Tensor
from .runtimes import LITERT, ONNXRUNTIME

_COARSE_SCALE = 2
"""From this input scale on, tflite-micro's logistic and tanh saturate too soon."""
_SCALED_IN_FLOAT32 = ("BATCH_MATMUL", "MUL", "ABS", "RSQRT")
"""By LiteRT 2.3, as are ReLU and its kin."""
_SOFTMAX_STEPS = 10
"""In 16 bits, one step in an exponential's argument is up to five in it, and as many in the sum."""
_LIBRARY_STEPS = 4
"""How far C libraries differ on a float function, in steps of its largest result's last bit."""


def departures(runtime: str, model: bytes, network: Graph) -> dict[Tensor, float]:
    """For each such tensor of the model's own, the most steps by which the runtime may differ."""
    on_litert = runtime == LITERT
    follows_micro = on_litert and not needs_litert(unpack(model, "the model"))
    is_old = on_litert and _litert_version() < (2, 4)
    steps: dict[Tensor, float] = {}
    for layer in (each for each in network.layers if not isinstance(each, graph.Folded)):
        # An operator may be several layers, of which only the last makes a tensor of the model's.
        earlier = [steps.get(t, 0) for t in layer.inputs if t not in network.sources]
        steps[layer.output] = max(
            math.inf if layer.disputed or (on_litert and _is_unlike_in_litert(layer)) else 0,
            _from_micro_to_litert(layer) if follows_micro else 0,
            _from_old_litert(layer) if is_old else 0,
            math.inf if runtime != ONNXRUNTIME and _wraps_from_64_bits(layer) else 0,
            on_litert and _is_nearly_as_in_litert(layer),
            _LIBRARY_STEPS * _needs_a_library(layer),
            *earlier,
        )
    return {tensor: steps[tensor] for tensor in network.sources if steps.get(tensor)}


def is_beyond_onnxruntime(network: Graph) -> bool:
    """Whether a max pool's SAME padding makes onnxruntime fail, or give another shape."""
    return any(isinstance(layer, graph.MaxPool) and layer.disputed for layer in network.layers)


def aborts_tflite(network: Graph) -> bool:
    """Whether the runtimes may end their process: at a sum with very fine steps, or a wider one."""
    return any(
        layer.op in ("ADD", "SUB", "ADD_N", "CUMSUM")
        or (
            layer.op == "FULLY_CONNECTED"
            and layer.inputs[0].dtype.nbytes < layer.output.dtype.nbytes == 2
        )
        for layer in network.layers
        if layer.disputed
    )


def _needs_a_library(layer: Layer) -> bool:
    """Whether it is a function of floats, such as ``exp``, whose last bit no standard fixes."""
    if isinstance(layer, graph.FloatRows):
        return layer.function in (graph.Along.SOFTMAX, graph.Along.LOG_SOFTMAX)
    return isinstance(layer, graph.FloatFunction) and not layer.function.is_exact


def _litert_version() -> tuple[int, ...]:
    return tuple(map(int, importlib.import_module("ai_edge_litert").__version__.split(".")[:2]))


def _is_unlike_in_litert(layer: Layer) -> bool:
    """Its quantised SUM mishandles zero points and wraps."""
    return isinstance(layer, graph.Sum) and layer.op == "SUM"


def _wraps_from_64_bits(layer: Layer) -> bool:
    """They cut a scaled sum of int16 to 32 bits before they clamp it."""
    if (
        not isinstance(layer, graph.Weighted | graph.MatrixProduct)
        or layer.output.dtype != DType.INT16
    ):
        return False
    in_two_steps = dataclasses.replace(layer.scale, round_once=False)
    return layer.scale.round_once and shift_wraps(layer, in_two_steps)


def _is_nearly_as_in_litert(layer: Layer) -> bool:
    """The last bit of the C library's erfc or tanh decides a knot of one int16 GELU in 30.

    And the sums of a dense layer lose low bits if int32 cannot hold all that its output can.
    """
    if isinstance(layer, graph.Dense | graph.MatrixProduct) and layer.op == "FULLY_CONNECTED":
        return layer.output.dtype == DType.INT32 and bool(np.min(layer.scale.exponent) < 1)
    return layer.op == "GELU" and layer.output.dtype == DType.INT16


def _from_micro_to_litert(layer: Layer) -> float:
    """LiteRT computes these in floating point, or in other steps than tflite-micro."""
    if layer.op in ("UNIDIRECTIONAL_SEQUENCE_LSTM", "SVDF"):  # Their states drift apart.
        return math.inf
    if isinstance(layer, graph.Dense | graph.MatrixProduct) and layer.op == "FULLY_CONNECTED":
        return math.inf if shift_wraps(layer, layer.scale) else 1
    if isinstance(layer, graph.Lookup) and layer.op in ("LOGISTIC", "TANH"):
        return math.inf if layer.inputs[0].scale >= _COARSE_SCALE else 1
    in_16_bits = {"RSQRT": math.inf, "SOFTMAX": 2, "ADD": 1, "SUB": 1, "TRANSPOSE_CONV": 1}
    return in_16_bits.get(layer.op, 0) if layer.output.dtype == DType.INT16 else 0


def _from_old_litert(layer: Layer) -> float:
    """It rounds many scales to float32, and may misread the bias of a layer of int16."""
    if (
        isinstance(layer, graph.Conv)
        and layer.op == "CONV_2D"
        and layer.output.dtype == DType.INT16
    ):
        return 0 if layer.scale.round_once else math.inf
    if (
        layer.op == "FULLY_CONNECTED"
        and layer.inputs[-1].dtype == DType.INT16
        and isinstance(layer, graph.MatrixProduct)
    ):
        return math.inf
    if layer.op == "SOFTMAX":
        return _SOFTMAX_STEPS * (layer.output.dtype == DType.INT16)
    is_unsigned_filter = layer.output.unsigned and "CONV" in layer.op
    return layer.op in _SCALED_IN_FLOAT32 or "RELU" in layer.op or is_unsigned_filter
