"""Puts an ONNX model in terms that mean the same, and that onnxruntime gets right everywhere.

Its integer products saturate at 16 bits on an x86 processor without VNNI, and their sums wrap at
32. Some of its other operators abort if a zero point is left out, which ONNX allows.
"""

import numpy as np
import onnx
from onnx.helper import make_node

from ..ir.graph import Graph

_PRODUCTS = {"QLinearConv": "Conv", "QLinearMatMul": "MatMul", "QGemm": "Gemm"}
_ZERO_POINTS = {"QLinearAdd": (2, 5, 7), "QLinearMul": (2, 5, 7), "QLinearConcat": ()}
"""Their places among the inputs. For the other QLinear operators, they are 2 and 4."""
_MICROSOFT = "com.microsoft"


def restated(data: bytes, graph: Graph) -> bytes:
    """``graph`` is what the importer made of ``data``."""
    model = onnx.load_model_from_string(data)
    unsigned = {source.key for tensor, source in graph.sources.items() if tensor.unsigned}
    nodes: list[onnx.NodeProto] = []
    for node in model.graph.node:
        if node.op_type in _PRODUCTS:
            nodes += _in_float(node)
        elif node.op_type.startswith("QLinear"):
            nodes += _with_zero_points(node, np.uint8 if node.output[0] in unsigned else np.int8)
        else:
            nodes.append(node)
    ordered = onnx.GraphProto(node=nodes)
    del model.graph.node[:]
    model.graph.node.extend(ordered.node)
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
    product = make_node(op, [x, w, real] if bias else [x, w], [y])
    product.attribute.extend(node.attribute)
    return [*nodes, product, make_node("QuantizeLinear", [y, *target], node.output)]


def _with_zero_points(node: onnx.NodeProto, dtype: type[np.integer]) -> list[onnx.NodeProto]:
    zero = f"{node.output[0]}/restated_zero"
    for place in _ZERO_POINTS.get(node.op_type, (2, 4)):
        node.input.extend([""] * (place + 1 - len(node.input)))
        node.input[place] = node.input[place] or zero
    value = onnx.numpy_helper.from_array(np.zeros((), dtype))
    return [make_node("Constant", [], [zero], value=value), node]
