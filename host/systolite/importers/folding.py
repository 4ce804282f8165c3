"""The constant folder: computes, while a model is read, the layers that work on constants alone."""

import dataclasses

from ..ir import graph
from ..ir.tensors import Tensor
from ..runtime.host_kernels import run_kernel
from ..runtime.host_kernels.layers import host_layer


def works_on_constants(layer: graph.Layer) -> bool:
    return all(tensor.is_constant for tensor in layer.inputs) and not layer.output.is_state


def fold(layer: graph.Layer) -> Tensor | None:
    """The layer's output as a constant. None if it varies, or if only the core computes it."""
    if not works_on_constants(layer):
        return None
    values, y = [t.data for t in layer.inputs if t.data is not None], layer.output
    if isinstance(layer, graph.Reshape):
        value = values[0]
    elif isinstance(layer, graph.Rearrange | graph.Lookup):
        value = layer.apply(*values)
    elif step := host_layer(layer):
        value = run_kernel(step.kernel, values, step.arguments)
    else:
        return None
    return dataclasses.replace(y, data=value.astype(y.dtype).reshape(y.shape))
