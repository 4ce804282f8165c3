"""Decides where each layer runs: on the core if that has a lowering for it, else on the host."""

import dataclasses
from collections.abc import Iterable

from systolite.ir import graph as ir
from systolite.ir.tensors import DType
from systolite.runtime.host_kernels.layers import host_layer
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.config import Config


def core_types(config: Config) -> dict[type[ir.Layer], set[tuple[DType, DType]]]:
    """The kinds of layer that ``lower`` handles, with the types of their first input and output."""
    eight_bits = {(DType.INT8, DType.INT8)}
    any_type = {(dtype, dtype) for dtype in DType}
    return {
        ir.Conv: eight_bits,
        ir.Depthwise: eight_bits,
        ir.Dense: eight_bits | {(DType.INT8, DType.INT32)},
        ir.MaxPool: eight_bits,
        ir.AveragePool: eight_bits,
        ir.Add: eight_bits,
        ir.Multiply: eight_bits,
        ir.MatrixProduct: eight_bits,
        ir.Sum: eight_bits,
        ir.Largest: eight_bits,
        ir.Lookup: eight_bits,
        ir.Reshape: any_type,
        ir.Rearrange: any_type,
        ir.Pad: any_type,
    }


def place_layers(graph: ir.Graph, config: Config) -> ir.Graph:
    on_core = core_types(config)

    def placed(number: int, layer: ir.Layer) -> ir.Layer:
        if isinstance(layer, ir.Folded | ir.HostLayer):
            return layer
        source, target = layer.inputs[0].dtype, layer.output.dtype
        is_alike = not isinstance(layer, ir.MatrixProduct) or layer.inputs[1].dtype == source
        if is_alike and (source, target) in on_core.get(type(layer), ()):
            return layer
        if step := host_layer(layer):
            return step
        raise SystoliteError(
            f"operator {number} ({layer.op} {layer.name!r}) makes {target} from {source}, which "
            f"neither the core nor the host can do.\nQuantise it to {DType.INT8}."
        )

    layers = tuple(placed(number, layer) for number, layer in enumerate(graph.layers))
    return dataclasses.replace(graph, layers=layers)


def places(kinds: Iterable[type[ir.Layer]], config: Config) -> set[str]:
    """Where layers of those kinds run: ``core``, ``host``, or both."""
    return {"core" if kind in core_types(config) else "host" for kind in kinds}
