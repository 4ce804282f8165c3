"""Evens out the channels that a layer multiplies. The model's function stays the same."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from ai_edge_litert.schema_py_generated import ActivationFunctionType
from numpy.typing import NDArray

from ..noise import Channels, best_factors
from .layers import Weighted
from .net import Net, Op, Value
from .plain import multiply

_KEEP_FACTORS = ("AVERAGE_POOL_2D", "LEAKY_RELU", "MAX_POOL_2D", "RELU", "RESHAPE")
"""A channel that is scaled on its way into one of these comes out scaled alike."""
_WORTH_A_CHANGE = 1.5
_WORTH_A_PASS = 4
"""The gain in noise for which the factors may take a ``MUL`` of their own."""


def balance(net: Net, seen: Mapping[Weighted, Channels], *, wide: bool) -> None:
    """``seen`` has each layer's input."""
    sharing = defaultdict[Value, list[Weighted]](list)
    for layer in (layer for layer in seen if layer.depth == layer.x.shape[-1]):
        sharing[layer.x].append(layer)
    for x, layers in sharing.items():
        kernels = [layer.kernel(layer.weights) for layer in layers]
        is_private = len(net.readers()[x]) == len(layers) and x not in net.outputs
        makers = _makers_with_factors(net, x) if is_private else []
        # A pass of its own comes after the tensor is rounded, so only the weights gain by it.
        factors, gain = best_factors(kernels, seen[layers[0]], wide=wide or not makers)
        if gain < (_WORTH_A_CHANGE if makers else _WORTH_A_PASS):
            continue
        for maker in makers:
            _scale_output(maker, 1 / factors)
        if not makers:
            factors = _divide_first(net, layers, factors)
        for layer in layers:
            layer.scale_inputs(factors)


def _makers_with_factors(net: Net, x: Value) -> list[Op]:
    """The operators whose constants can scale the channels of ``x``, if there are such."""
    makers, readers, found = net.makers(), net.readers(), []
    while (op := makers.get(x)) and op.activation <= ActivationFunctionType.RELU:
        computed = [each for each in op.floats if each.data is None]
        if layer := Weighted.of(op):
            return [*found, op] if len(layer.bias) == x.shape[-1] else []
        if len(computed) != 1 or op.kind not in ("ADD", "MUL", *_KEEP_FACTORS):
            break
        found += [op] * (op.kind not in _KEEP_FACTORS)
        if op.kind == "MUL":
            return found
        [before] = computed
        if before.shape[-1:] != x.shape[-1:] or len(readers[before]) > 1 or before in net.outputs:
            break
        x = before
    return []


def _scale_output(op: Op, factors: NDArray) -> None:
    if layer := Weighted.of(op):
        layer.scale_outputs(factors)
    else:
        op.inputs = [
            x if x.data is None else Value.constant(x.name, x.data * factors) for x in op.inputs
        ]


def _divide_first(net: Net, layers: list[Weighted], factors: NDArray) -> NDArray:
    """Gives the nearest factors whose inverses int8 holds exactly."""
    x, gains = layers[0].x, np.rint(factors.max() / factors).clip(1, 127)
    step = multiply(x, Value.constant(f"{x.name}/gains", gains), x.like("balanced"))
    net.ops.insert(net.ops.index(layers[0].op), step)
    for layer in layers:
        layer.op.inputs[layer.place] = step.y
    return 1 / gains
