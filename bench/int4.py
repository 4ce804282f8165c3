"""Requantises MLPerf Tiny's weights to int4, and runs each model on the RTL, packed and widened."""

import argparse
import logging
import tempfile
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike, NDArray

import systolite

WEIGHTED = (
    schema.BuiltinOperator.CONV_2D,
    schema.BuiltinOperator.DEPTHWISE_CONV_2D,
    schema.BuiltinOperator.FULLY_CONNECTED,
)
STEPS = np.geomspace(1, 127 / 7, 24)
"""What one step of int4 may stand for, in steps of int8."""

CORE = "ulx3s-85f-16x16"
"""It has no optional units, so only the layers with weights are counted."""


def narrowed(values: NDArray[np.int8], step: ArrayLike) -> NDArray[np.int8]:
    return np.round(np.divide(values, step)).clip(-8, 7).astype(np.int8)


def with_int4_weights(data: bytes) -> bytes:
    """An int8 model with as many scales as before, each chosen for the least squared error.

    That serves to count cycles. A model to be used needs training or calibration for 4 bits.
    """
    model: Any = schema.ModelT.InitFromPackedBuf(data, 0)
    graph = model.subgraphs[0]
    for operator in graph.operators:
        code = model.operatorCodes[operator.opcodeIndex]
        if max(code.builtinCode, code.deprecatedBuiltinCode) not in WEIGHTED:
            continue
        weights, bias = (graph.tensors[number] for number in operator.inputs[1:])
        values = model.buffers[weights.buffer].data.view(np.int8).reshape(weights.shape)
        axis = weights.quantization.quantizedDimension
        shared = [n for n in range(values.ndim) if n != axis or weights.quantization.scale.size < 2]
        errors = [((values - narrowed(values, s) * s) ** 2).sum(tuple(shared)) for s in STEPS]
        step = np.expand_dims(STEPS[np.argmin(errors, axis=0)], shared)
        halves = np.pad(narrowed(values, step).ravel() & 15, (0, values.size % 2))
        model.buffers[weights.buffer].data = (halves[::2] | halves[1::2] << 4).view(np.uint8)
        weights.type = schema.TensorType.INT4
        offsets = model.buffers[bias.buffer].data.view("<i4") / step.ravel()
        model.buffers[bias.buffer].data = offsets.round().astype("<i4").view(np.uint8)
        for tensor in (weights, bias):
            tensor.quantization.scale = (tensor.quantization.scale * step.ravel()).astype("<f4")
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def report(name: str, model: Path) -> bool:
    """Prints one model's figures, and says whether every layer was exact."""
    check = systolite.check(model, config=f"{CORE},int4_weights=true")
    packed = systolite.run(model, config=f"{CORE},int4_weights=true")
    widened = systolite.run(model, config=CORE)
    print(
        f"{name} on {packed.config}: {packed.cycles[0]:,} cycles in "
        f"{packed.program.memory_bytes:,} bytes (widened: {widened.cycles[0]:,} in "
        f"{widened.program.memory_bytes:,}). It "
        f"{'differs from' if check.first_difference else 'matches'} {check.reference}."
    )
    return not check.first_difference


def main() -> None:
    from mlperf_tiny import MODELS, find_model

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="NAME/model.tflite folders, or mlcommons/tiny")
    args = parser.parse_args()
    logging.getLogger("systolite").setLevel(logging.ERROR)  # The widening is meant.
    exact = True
    try:
        with tempfile.TemporaryDirectory() as folder:
            for name in MODELS:
                original = find_model(args.models.expanduser(), name).read_bytes()
                (model := Path(folder) / f"{name}.tflite").write_bytes(with_int4_weights(original))
                exact &= report(name, model)
    except systolite.SystoliteError as error:
        parser.exit(2, f"error: {error}\n")
    if not exact:
        parser.exit(1, "error: some outputs differ from the reference.\n")


if __name__ == "__main__":
    main()
