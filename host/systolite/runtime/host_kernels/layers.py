"""The kernel that computes each kind of layer, and its arguments as program files store them."""

import dataclasses

import numpy as np
from pydantic import JsonValue

from systolite.ir import graph as ir
from systolite.ir.tensors import DType

from .detection import SUPPRESSION
from .floats import PIECES
from .general import STEPS
from .sums import as_text

_Call = tuple[str, dict[str, JsonValue]]
_SUMMING: dict[type[ir.Layer], str] = {
    ir.Dense: "dense",
    ir.Conv: "convolution",
    ir.Depthwise: "convolution",
    ir.Sum: "sum_along",
    ir.Largest: "largest_along",
    ir.MaxPool: "max_pool",
    ir.AveragePool: "average_pool",
}


def host_layer(layer: ir.Layer) -> ir.HostLayer | None:
    """The same layer as a step on the host, if a kernel computes it in its types."""
    if (
        call := _in_any_type(layer) or _of_floats(layer) or _of_sums(layer) or _in_eight_bits(layer)
    ) is None:
        return None
    return ir.HostLayer(
        name=layer.name,
        op=layer.op,
        inputs=layer.inputs,
        output=layer.output,
        disputed=layer.disputed,
        kernel=call[0],
        arguments=call[1],
    )


def _in_any_type(layer: ir.Layer) -> _Call | None:
    if isinstance(layer, ir.Formula):
        return "formula", {
            "steps": STEPS.dump_python(layer.steps, mode="json", exclude_defaults=True)
        }
    x, y = layer.inputs[0], layer.output
    match layer:
        case ir.Arithmetic(bounds=(low, high)):
            return "elementwise", {"function": layer.function.value, "limits": [low, high]}
        case ir.Arithmetic():
            return "elementwise", {"function": layer.function.value}
        case ir.MatrixProduct(scale=scale):
            return "matrix_product", {
                "transposed": bool(layer.transposed),
                "zero_points": _plain([tensor.zero_point for tensor in layer.inputs]),
                "bias": _plain(layer.bias),
                "requantiser": requantiser(layer, scale),
            }
        case ir.Cast():
            return "cast", {}
        case ir.FlipSign():
            return "flip", {}
        case ir.Quantise(ties=ties) if y.dtype == DType.INT16:
            names = {"ties": ties, "dtype": y.dtype.value}
            return "quantize", {"scale": y.scale, "zero_point": y.zero_point, **names}
        case ir.Dequantise():
            return "dequantize", {"scale": x.scale, "zero_point": x.zero_point}
        case ir.Transpose():
            return "transpose", {"axes": list(layer.axes)}
        case ir.Gather():
            names = ("axis", "batch_dims", "from_end")
            return "gather", {name: getattr(layer, name) for name in names}
        case ir.Scatter():
            return "scatter", {"from_end": layer.from_end, "adds": layer.adds}
        case ir.ArgExtreme():
            return "arg_extreme", {"axis": layer.axis, "largest": layer.largest}
        case ir.FloatSoftmax():
            return "float_softmax", {"axis": layer.axis}
        case ir.ResizeBilinear():
            return "resize_bilinear", {
                "size": list(y.shape[-3:-1]),
                "align_corners": layer.align_corners,
                "half_pixel": layer.half_pixel,
                "kind": x.model_dtype.value,
            }
        case ir.Upsample():
            return "upsample", {
                "size": _plain(y.shape[-3:-1]),
                **{
                    name: _plain(getattr(layer, name)) for name in ("factors", "centred", "ties_up")
                },
                "bits": layer.bits * (y.dtype is DType.INT8),
            }
        case ir.LocalResponse():
            names = ("before", "after", "bias", "alpha", "beta")
            return "local_response", {name: getattr(layer, name) for name in names}
        case _:
            return None


def _of_floats(layer: ir.Layer) -> _Call | None:
    match layer:
        case ir.FloatFunction(function=function):
            return "float_function", {"function": function.value, "limits": _plain(layer.bounds)}
        case ir.FloatRows(function=function):
            settings = {name: getattr(layer, name) for name in ("axis", "backwards", "gain")}
            return "float_rows", {"function": function.value, **settings}
        case ir.FloatReduction(function=function):
            return "float_reduction", {"function": function.value, "axes": list(layer.axes)}
        case ir.FloatPool(function=function, window=window):
            return "float_pool", {
                "function": function.value,
                **{name: _plain(getattr(window, name)) for name in ("kernel", "stride", "padding")},
                "size": _plain(layer.output.shape[-3:-1]),
                "limits": _plain(layer.bounds),
            }
        case ir.Detections(suppression=rule):
            settings = SUPPRESSION.dump_python(rule)
            return "detections", {"divisors": list(layer.divisors), "rule": settings}
        case ir.Rearrange() if layer.output.dtype == DType.FLOAT32:
            return "rearrange", {"pieces": PIECES.dump_python(layer.pieces, mode="json")}
        case _:
            return None


def _of_sums(layer: ir.Layer) -> _Call | None:
    """Filters, pools and reductions."""
    x, y = layer.inputs[0], layer.output
    arguments: dict[str, JsonValue] = {}
    if isinstance(layer, ir.Weighted | ir.Sum):
        arguments |= {"zero_point": x.zero_point, "requantiser": requantiser(layer, layer.scale)}
    if isinstance(layer, ir.Weighted):
        arguments |= {"weights": as_text(layer.weights), "bias": as_text(layer.bias)}
    if isinstance(layer, ir.Reduction):
        arguments |= {"count": int(layer.count), "inner": int(layer.inner)}
    if isinstance(layer, ir.Conv | ir.Depthwise | ir.MaxPool | ir.AveragePool):
        window = dataclasses.asdict(layer.window)
        arguments["window"] = {name: _plain(pair) for name, pair in window.items()}
        arguments["size"] = _plain(y.shape[-3:-1])
    if isinstance(layer, ir.Largest | ir.MaxPool | ir.AveragePool):
        arguments["limits"] = _plain(layer.limits)
    if isinstance(layer, ir.AveragePool):
        zero = y.dtype.limits[0] * y.unsigned
        zero_points = [zero, zero] if layer.gain is None else [x.zero_point, y.zero_point]
        arguments |= {"zero_points": _plain(zero_points), "gain": _plain(layer.gain)}
        arguments["counts_padding"] = bool(layer.counts_padding)
    kernel = _SUMMING.get(type(layer))
    return (kernel, arguments) if kernel else None


def requantiser(layer: ir.Layer, scale: ir.Scale) -> JsonValue:
    """The fields of ``sums.Requantiser``. An int32 output is neither offset nor clamped."""
    is_wide = layer.output.dtype == DType.INT32
    return {
        "multiplier": _plain(scale.multiplier),
        "exponent": _plain(scale.exponent),
        "round_once": bool(scale.round_once),
        "zero_point": 0 if is_wide else int(layer.output.zero_point),
        "limits": _plain(DType.INT32.limits if is_wide else layer.limits),
    }


def _plain(numbers: object) -> JsonValue:
    return np.asarray(numbers).tolist()


def _in_eight_bits(layer: ir.Layer) -> _Call | None:
    """These kernels saturate to int8, and a stored program counts on that."""
    y = layer.output
    match layer if y.dtype == DType.INT8 else None:
        case ir.Quantise(ties=ties):
            return "quantize", {"scale": y.scale, "zero_point": y.zero_point, "ties": ties}
        case ir.Softmax(scale=scale):
            return "softmax", dict(zip(("multiplier", "exponent"), _pair(scale), strict=True))
        case _:
            return None


def _pair(scale: ir.Scale) -> list[JsonValue]:
    return [int(scale.multiplier), int(scale.exponent)]
