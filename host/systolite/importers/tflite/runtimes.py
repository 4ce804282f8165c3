"""Where tflite-micro and LiteRT read one file differently, and so which is its reference."""

from .file import FileOperator, ModelFile
from .micro_limits import moves_beyond_micro
from .normalise import normalised

_MICRO_TAKES = {
    "": "RELU_N1_TO_1 RELU_0_TO_1 LOCAL_RESPONSE_NORMALIZATION GELU SELECT REDUCE_ANY",
    "float32": "NEG EXP LOG SQRT FLOOR_DIV FLOOR_MOD",
    "float32 int8": "HARD_SWISH ELU ADD_N CUMSUM REDUCE_MAX REDUCE_MIN ARG_MAX ARG_MIN",
    "float32 int8 int16": "ABS MEAN SUM SELECT_V2",
    "float32 int8 int32": "DIV",
    "float32 int8 int16 int32": "ADD SUB MUL",
    "float32 int8 int16 int32 bool": "CAST",
    "float32 int8 int32 int64 bool": "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL",
}
_MICRO_TYPES = {op: types.split() for types, ops in _MICRO_TAKES.items() for op in ops.split()}
"""The types of input on which it computes an operator, for those where LiteRT has others."""


def needs_litert(written: ModelFile, normal: ModelFile | None = None) -> bool:
    """Whether tflite-micro refuses the file, or takes it but cannot run it rightly."""
    file = normal or normalised(written)
    return (
        file.subgraph != 0  # It knows no signatures.
        or any(tensor.is_appended for tensor in file.tensors)
        or moves_beyond_micro(written, file)
        or any(_is_beyond_micro(file, operator) for operator in file.operators)
    )


def _is_beyond_micro(file: ModelFile, operator: FileOperator) -> bool:
    inputs = [file.tensors[number] for number in operator.inputs if number >= 0]
    if not inputs or operator.outputs.size == 0:
        return False
    output = file.tensors[operator.outputs[0]]
    if _lacks_types(operator.op, [tensor.dtype for tensor in inputs], output.dtype):
        return True
    match operator.op, inputs:
        case "FULLY_CONNECTED", [_, weights, *_]:
            return weights.dtype == "int4" and weights.scales.size > 1
        case "EQUAL" | "NOT_EQUAL" | "LESS" | "LESS_EQUAL" | "GREATER" | "GREATER_EQUAL", _:
            return any(x.dtype == "int8" and (x.scales >= 1).any() for x in inputs)  # It aborts.
        case "L2_NORMALIZATION", [x]:
            return x.shape.size > 4
        case "ADD", _ if output.dtype == "int32":  # It leaves out the activation.
            return bool(file.options(operator, "AddOptions")["FusedActivationFunction"])
        case "DEPTHWISE_CONV_2D", _:  # LiteRT takes the multiplier from the shapes.
            return not file.options(operator, "DepthwiseConv2DOptions")["DepthMultiplier"]
        case "RELU6", [x]:  # tflite-micro only clamps, whatever the output's scale.
            return len({(*t.scales.tolist(), *t.zero_points.tolist()) for t in (x, output)}) > 1
        case _:
            return False


def _lacks_types(op: str, inputs: list[str], output: str) -> bool:
    """Whether tflite-micro has no kernel for them, or one that reads them as other types."""
    x = inputs[-1] if op == "SELECT_V2" else inputs[0]
    if x not in _MICRO_TYPES.get(op, [x]):
        return True
    match op, inputs, output:
        case "QUANTIZE", _, _:
            return "uint8" in (x, output) and "int8" not in (x, output)
        case ("SOFTMAX", ["uint8"], _) | (_, _, "uint8") | ("CAST", _, "int64"):
            return True
        case "ARG_MAX" | "ARG_MIN", [_, axis], _:
            return "int64" in (axis, output)
        case "PRELU", [_, "int16"], _:
            return True
        case "BATCH_MATMUL", _, _:
            return len({*inputs, output}) > 1
        case "CONV_2D" | "DEPTHWISE_CONV_2D" | "FULLY_CONNECTED", ["int16", weights, *bias], _:
            return weights != "int8" or (op == "DEPTHWISE_CONV_2D" and bias == ["int32"])
        case "FULLY_CONNECTED", _, _:
            return x != output
        case "TRANSPOSE_CONV", [_, _, "int16", "int32"], _:
            return True
        case _:
            return False
