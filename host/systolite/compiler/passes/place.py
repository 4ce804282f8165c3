"""Decides where each layer runs: on the core if that has a lowering for it, else on the host."""

import dataclasses
from collections.abc import Iterable

from systolite.ir import graph as ir
from systolite.ir.tensors import BYTES, DType
from systolite.runtime.host_kernels.layers import host_layer
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.config import Config

from ..lower.pools import divides_exactly
from .batch import as_the_host_takes_it
from .compose import COMPOSED


def core_types(config: Config) -> dict[type[ir.Layer], set[tuple[DType, DType]]]:
    """The kinds of layer that ``lower`` handles, with the types of their first input and output."""
    eight_bits: set[tuple[DType, DType]] = {(DType.INT8, DType.INT8)}
    # Only the host makes or uses floats. To move them, the core would need a run of its own.
    integers: list[DType] = [dtype for dtype in DType if dtype is not DType.FLOAT32]
    any_type = {(dtype, dtype) for dtype in integers}
    formulas = {(source, target) for source in integers for target in integers}
    codes: tuple[DType, ...] = (
        (DType.INT8, DType.INT16) if config.int16_activations else (DType.INT8,)
    )
    kept = {(dtype, dtype) for dtype in codes}
    summed = {(source, target) for source in codes for target in (*codes, DType.INT32)}
    types: dict[type[ir.Layer], set[tuple[DType, DType]]] = {
        **dict.fromkeys((ir.Conv, ir.Depthwise, ir.Dense, ir.Sum), summed),
        **dict.fromkeys((ir.MaxPool, ir.AveragePool, ir.Largest), kept),
        ir.Add: eight_bits,
        ir.Multiply: eight_bits,
        ir.MatrixProduct: eight_bits,
        ir.Lookup: {(source, target) for source in BYTES for target in BYTES},
        ir.Reshape: {(dtype, dtype) for dtype in DType},
        ir.Rearrange: any_type,
        ir.Pad: any_type,
    }
    if config.vector_unit:
        types[ir.Formula] = formulas
        types[ir.Softmax] = eight_bits
    if config.data_movement:
        types.update(dict.fromkeys((ir.Transpose, ir.Gather, ir.Scatter), any_type))
        types[ir.Upsample] = {(DType.INT8, dtype) for dtype in codes}
    return types


def can_multiply(layer: ir.MatrixProduct, config: Config) -> bool:
    """Both operands' types count, as well as the output's."""
    types = {tensor.dtype for tensor in (*layer.inputs, layer.output)}
    if not config.data_movement:
        return types == {DType.INT8}
    return DType.INT64 not in types and (config.int16_activations or DType.INT16 not in types)


def place_layers(graph: ir.Graph, config: Config) -> ir.Graph:
    on_core = core_types(config)

    def placed(number: int, layer: ir.Layer) -> ir.Layer:
        if isinstance(layer, ir.Folded | ir.HostLayer):
            return layer
        target = layer.output.dtype
        source = layer.inputs[0].dtype if layer.inputs else target
        if isinstance(layer, ir.MatrixProduct):
            if can_multiply(layer, config):
                return layer
        elif (source, target) in on_core.get(type(layer), ()):
            adds = isinstance(layer, ir.Scatter) and layer.adds
            if not adds and (not isinstance(layer, ir.AveragePool) or divides_exactly(layer)):
                return layer
        if step := host_layer(as_the_host_takes_it(layer, graph.batch)):
            return step
        raise SystoliteError(
            f"operator {number} ({layer.op} {layer.name!r}) makes {target} from {source}, which "
            f"neither the core nor the host can do.\nQuantise it to {DType.INT8}."
        )

    layers = tuple(placed(number, layer) for number, layer in enumerate(graph.layers))
    return dataclasses.replace(graph, layers=layers)


def places(kinds: Iterable[type[ir.Layer]], config: Config) -> set[str]:
    """Where layers of those kinds run: ``core``, ``host``, or both."""
    found = set()
    for kind in kinds:
        is_composed = kind in COMPOSED and config.vector_unit
        found.add("core" if is_composed or kind in core_types(config) else "host")
        if kind in (ir.Arithmetic, ir.Cast, ir.ArgExtreme):  # These may work on floats.
            found.add("host")
    return found
