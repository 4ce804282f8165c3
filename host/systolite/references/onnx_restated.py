"""Puts an ONNX model in terms that mean the same, and that onnxruntime gets right everywhere.

Its integer products saturate at 16 bits on an x86 processor without VNNI, and their sums wrap at
32. Some of its other operators abort if a zero point is left out, which ONNX allows.
"""

import copy

import numpy as np
import onnx
from onnx.helper import make_attribute, make_node

from ..importers.onnx.file import OnnxFile

_PRODUCTS = {"QLinearConv": "Conv", "QLinearMatMul": "MatMul", "QGemm": "Gemm"}
_ZERO_POINTS = {
    "QLinearAdd": (2, 5, 7),
    "QLinearMul": (2, 5, 7),
    "QLinearConcat": (),
    "QLinearWhere": (),
}
"""Their places among the inputs. For the other QLinear operators, they are 2 and 4."""
_MICROSOFT = "com.microsoft"


def restated(file: OnnxFile) -> bytes:
    """The file's own nodes, and not those that the importer made of them, so that is checked too.

    Only its functions, branches and loops are written out, which lets each step be compared.
    """
    net, model = file.net, onnx.ModelProto()
    model.CopyFrom(file.proto)
    model.ClearField("functions")
    model.graph.ClearField("node")
    model.graph.ClearField("value_info")
    for function in file.proto.functions:
        domains = {each.domain for each in model.opset_import}
        model.opset_import.extend(n for n in function.opset_import if n.domain not in domains)
    for node in net.as_written:
        if node.op_type in _PRODUCTS:
            model.graph.node.extend(_in_float(node))
        elif node.op_type.startswith("QLinear") and (
            kind := net.types.get(net.current(node.output[0]))
        ):
            model.graph.node.extend(_with_zero_points(node, kind.dtype))
        else:
            model.graph.node.append(node)
    for node in model.graph.node:
        node.ClearField("name")  # Each turn of a loop has the same ones.
    if all(each.domain != _MICROSOFT for each in model.opset_import):
        model.opset_import.append(onnx.helper.make_opsetid(_MICROSOFT, 1))
    return model.SerializeToString()


def _in_float(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Dequantises, multiplies and quantises, which is what the operator is defined to equal."""
    op, given = _PRODUCTS[node.op_type], [*node.input, "", "", ""]
    bias, target = (given[6], given[7:9]) if op == "Gemm" else (given[8], given[6:8])
    x, w, steps, whole, real, y = (f"{node.output[0]}/restated_{n}" for n in range(6))
    channels_first = op == "Conv" or any(a.name == "transB" and a.i for a in node.attribute)
    # Microsoft's own has an axis in every operator set.
    dequantise = {"op_type": "DequantizeLinear", "domain": _MICROSOFT}
    nodes = [
        make_node(inputs=given[:3], outputs=[x], **dequantise),
        make_node(inputs=given[3:6], outputs=[w], axis=0 if channels_first else -1, **dequantise),
    ]
    if bias:
        nodes += [
            make_node("Mul", [given[1], given[4]], [steps]),
            make_node("Cast", [bias], [whole], to=onnx.TensorProto.FLOAT),
            make_node("Mul", [whole, steps], [real]),
        ]
    y = y if target[0] else node.output[0]  # A QGemm may give floats.
    product = make_node(op, [x, w, real] if bias else [x, w], [y])
    product.attribute.extend(node.attribute)
    product.attribute.extend(
        make_attribute("beta", a.f) for a in node.attribute if a.name == "alpha"
    )
    if not target[0]:
        return [*nodes, product]
    return [*nodes, product, make_node("QuantizeLinear", [y, *target], node.output)]


def _with_zero_points(node: onnx.NodeProto, dtype: np.dtype) -> list[onnx.NodeProto]:
    zero, node = f"{node.output[0]}/restated_zero", copy.deepcopy(node)
    for place in _ZERO_POINTS.get(node.op_type, (2, 4)):
        node.input.extend([""] * (place + 1 - len(node.input)))
        node.input[place] = node.input[place] or zero
    value = onnx.numpy_helper.from_array(np.zeros((), dtype))
    return [make_node("Constant", [], [zero], value=value), node]
