"""The axes that a ``.tflite`` file leaves open, and the file with lengths for them."""

import importlib.util
import warnings
from collections.abc import Mapping

import numpy as np

from systolite.ir.shapes import Input, Shape
from systolite.names import printable
from systolite_hdl.errors import SystoliteError

from .file import unpack


def declared_inputs(data: bytes, name: str) -> list[Input]:
    file, inputs = unpack(data, name), []
    for tensor in (file.tensors[number] for number in file.inputs):
        axes: list[int | str] = tensor.shape.tolist()
        if tensor.signature.size == len(axes):
            opened = ["" if n < 0 else axis for axis, n in zip(axes, tensor.signature, strict=True)]
            axes = opened if axes[:1] == [1] else axes[:1] + opened[1:]
        # Names need not differ, or be there.
        is_own = tensor.name and all(tensor.name != each.name for each in inputs)
        key = tensor.name if is_own else f"input_{len(inputs)}"
        inputs.append(Input(key, tensor.dtype, tuple(axes)))
    return inputs


def with_shapes(data: bytes, name: str, shapes: Mapping[str, Shape]) -> bytes:
    """The file as it would be had it been converted for those shapes, which LiteRT works out."""
    pairs = zip(declared_inputs(data, name), shapes.values(), strict=True)
    if not any(each.is_open or ("" in (each.axes or ()) and shape[0] > 1) for each, shape in pairs):
        return data
    if not importlib.util.find_spec("ai_edge_litert"):
        raise SystoliteError(
            f"{name} has open axes, whose lengths LiteRT must work out for this.\n"
            'From a clone, run: pip install ".[check]"'
        )
    import loky

    try:
        with loky.ProcessPoolExecutor(1) as process:  # LiteRT aborts on some files.
            return process.submit(_resized, data, list(shapes.values())).result()
    except (RuntimeError, ValueError) as error:
        raise SystoliteError(
            f"{name} does not work with the shapes {dict(shapes)}: {printable(str(error)[:300])}\n"
            "Give other lengths."
        ) from None


def _resized(data: bytes, shapes: list[Shape]) -> bytes:
    """It runs once, on zeros, as some shapes are known only when the model has computed them."""
    litert = importlib.import_module("ai_edge_litert.interpreter")
    files = importlib.import_module("ai_edge_litert.tools.flatbuffer_utils")
    with warnings.catch_warnings(action="ignore"):
        interpreter = litert.Interpreter(
            model_content=data,
            experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF,
            experimental_preserve_all_tensors=True,
        )
    file = unpack(data, "the model")
    pairs = zip(file.inputs.tolist(), shapes, strict=True)
    zeros = {number: np.zeros(shape, file.tensors[number].dtype) for number, shape in pairs}
    if file.subgraph:
        runner = interpreter.get_signature_runner(file.signature)
        runner(**{key: zeros[each["index"]] for key, each in runner.get_input_details().items()})
    else:
        for number, value in zeros.items():
            interpreter.resize_tensor_input(number, value.shape)
        interpreter.allocate_tensors()
        for number, value in zeros.items():
            interpreter.set_tensor(number, value)
        interpreter.invoke()
    model = files.read_model_from_bytearray(bytearray(data))
    tensors = model.subgraphs[file.subgraph].tensors
    for each in interpreter.get_tensor_details(file.subgraph):
        if each["index"] < len(tensors) and not file.tensors[each["index"]].is_constant:
            tensors[each["index"]].shape = each["shape"]
            tensors[each["index"]].shapeSignature = None
    return bytes(files.convert_object_to_bytearray(model))
