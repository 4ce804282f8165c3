"""Quantises an ONNX model with onnxruntime. Both are an extra, and so are imported late."""

import importlib
from pathlib import Path
from types import SimpleNamespace

from systolite_hdl.spec.config import Config

from ..compiler.passes.place import places
from ..data.samples import Samples
from ..importers import Model, expectations, require_extra
from ..ir.expected import PixelScaling


def require_tools() -> None:
    require_extra("onnx", "quantising an ONNX file", "onnx", "onnxruntime")


def outputs(model: Model) -> list[str]:
    return list(model.onnx.net.outputs) if model.onnx else []


def convert(data: bytes, given: Samples, scaling: PixelScaling | None, made: Path) -> None:
    import onnx

    from ..importers.onnx.operators import READERS

    tools = importlib.import_module("onnxruntime.quantization")
    plain, folded = made.with_name("float.model"), made.with_name("folded.model")
    plain.write_bytes(data)
    tools.quant_pre_process(plain, folded, skip_symbolic_shape=True)  # Folds batch normalisation.
    names = [stack.tensor.name for stack in given.stacks]
    feed = (dict(zip(names, sample, strict=True)) for sample in given)
    reader = SimpleNamespace(get_next=lambda: next(feed, None))
    # Left to itself, it would keep some in float, such as HardSwish and ReduceMean.
    ops = [op for op, each in READERS.items() if "core" in places(each.makes, Config())]
    ops = [op for op in ops if "Softmax" not in op]  # As an output, it is best left in float.
    tools.quantize_static(
        folded, made, reader, tools.QuantFormat.QDQ, op_types_to_quantize=ops, per_channel=True
    )
    model, source = map(onnx.load_model_from_string, (made.read_bytes(), data))
    properties = {each.key: each.value for each in (*source.metadata_props, *model.metadata_props)}
    if scaling:
        properties[expectations.KEY] = expectations.as_text(scaling)
    onnx.helper.set_model_props(model, properties)
    made.write_bytes(model.SerializeToString())
