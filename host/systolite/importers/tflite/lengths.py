"""The axes that a ``.tflite`` file's inputs leave open, and the file with lengths for them."""

from collections.abc import Iterable

from systolite.ir.shapes import Input, Shape

from .file import ModelFile, unpack


def declared_inputs(file: ModelFile) -> list[Input]:
    """The converter records 1 for an open axis, unless it was given a length to try."""
    inputs: list[Input] = []
    for tensor in (file.tensors[number] for number in file.inputs):
        shape = tuple(tensor.shape.tolist())
        is_open = tensor.signature < 0 if tensor.signature.size == len(shape) else [0] * len(shape)
        axes = ["" if is_open[n] and (n or shape[0] == 1) else shape[n] for n in range(len(shape))]
        is_own = tensor.name and all(tensor.name != each.name for each in inputs)
        name = tensor.name if is_own else f"input_{len(inputs)}"
        inputs.append(
            Input(name, tensor.dtype, tuple(axes), None if tensor.has_stand_ins else shape)
        )
    return inputs


def with_shapes(file: ModelFile, shapes: Iterable[Shape]) -> bytes:
    """Only the inputs change. Whatever reads the file works the other shapes out from theirs."""
    if not any((file.tensors[number].signature < 0).any() for number in file.inputs):
        return bytes(file.data)
    copy = unpack(data := bytearray(file.data), file.name)
    for number, shape in zip(copy.inputs, shapes, strict=False):
        if (tensor := copy.tensors[number]).signature.size == len(shape) == tensor.shape.size:
            tensor.shape[:] = tensor.signature[:] = shape  # Both are views of the data.
    return bytes(data)
