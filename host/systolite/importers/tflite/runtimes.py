"""Where tflite-micro and LiteRT read one file differently, and so which is its reference."""

import dataclasses
import math

import numpy as np

from .file import FileOperator, ModelFile

_NOT_IN_MICRO = ("RELU_N1_TO_1", "RELU_0_TO_1", "LOCAL_RESPONSE_NORMALIZATION")


def needs_litert(file: ModelFile) -> bool:
    """Whether tflite-micro refuses the file, or takes it but cannot run it rightly."""
    return (
        file.subgraph != 0  # It knows no signatures.
        or any(tensor.is_appended for tensor in file.tensors)
        or with_true_batches(file) is not file
        or any(_is_beyond_micro(file, operator) for operator in file.operators)
    )


def _is_beyond_micro(file: ModelFile, operator: FileOperator) -> bool:
    if operator.op != "QUANTIZE" and any(
        file.tensors[number].dtype == "uint8" for number in operator.outputs
    ):
        return True
    match operator.op, [file.tensors[number] for number in operator.inputs if number >= 0]:
        case "FULLY_CONNECTED", [_, weights, *_]:
            return weights.dtype == "int4" and weights.scales.size > 1
        case "DEPTHWISE_CONV_2D", _:  # LiteRT takes the multiplier from the shapes.
            return not file.options(operator, "DepthwiseConv2DOptions")["DepthMultiplier"]
        case "STRIDED_SLICE", [x, starts, *_]:  # LiteRT keeps whole the axes that are left out.
            return starts.shape.tolist() != [x.shape.size]
        case "SPACE_TO_BATCH_ND", [_, _, margins]:  # Only LiteRT pads with the zero point.
            return bool(margins.data.any())
        case "RELU6", [x]:  # tflite-micro only clamps, whatever the output's scale.
            ends = [x, *(file.tensors[number] for number in operator.outputs)]
            return len({(*t.scales.tolist(), *t.zero_points.tolist()) for t in ends}) > 1
        case op, _:
            return op in _NOT_IN_MICRO


def with_true_batches(file: ModelFile) -> ModelFile:
    """Corrects the shapes that the converter leaves wrong in a model with a symbolic batch.

    It writes 1 for every batch axis that it cannot fix, even after ``SPACE_TO_BATCH_ND`` has
    multiplied that axis. LiteRT works the shapes out again, and tflite-micro does not.
    """
    tensors = list(file.tensors)
    batches: dict[int, int] = {}  # For each tensor that was corrected.
    for operator in file.operators:
        inputs = operator.inputs.tolist()
        batch = next((batches[number] for number in inputs if number in batches), 1)
        if operator.op == "SPACE_TO_BATCH_ND" and len(inputs) > 2:
            data = tensors[inputs[1]].data[:8]
            batch *= math.prod(data[: data.size & ~3].view("<i4").tolist())
        if operator.op == "BATCH_TO_SPACE_ND" or not 1 < batch < 1 << 16:
            continue
        for number in operator.outputs.tolist():
            tensor = tensors[number]
            if tensor.shape.size > 1 and tensor.shape[0] == 1:
                shape = np.array([batch, *tensor.shape[1:]], np.int32)
                tensors[number], batches[number] = dataclasses.replace(tensor, shape=shape), batch
    return dataclasses.replace(file, tensors=tensors) if batches else file
