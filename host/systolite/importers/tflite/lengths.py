"""The axes that a ``.tflite`` file leaves open, and the file with lengths for them."""

import itertools
from collections.abc import Mapping, Sequence

from systolite.ir.shapes import Input, Shape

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


def or_recorded(data: bytes, name: str, arrays: Sequence[Shape | None]) -> list[Shape | None]:
    """Each input's array, or else one with the lengths that the file records, if they are real."""
    file = unpack(data, name)
    tensors = (file.tensors[number] for number in file.inputs)
    recorded = [None if each.has_stand_ins else (1, *each.shape.tolist()) for each in tensors]
    return [array or shape for array, shape in itertools.zip_longest(arrays, recorded)]


def with_shapes(data: bytes, name: str, shapes: Mapping[str, Shape]) -> bytes:
    """The file with those shapes for its inputs. The others follow when it is normalised."""
    copy = bytearray(data)
    file = unpack(copy, name)  # Its arrays are views, so a change to one is a change to the copy.
    for number, shape in zip(file.inputs, shapes.values(), strict=True):
        if (tensor := file.tensors[number]).signature.size == len(shape) == tensor.shape.size:
            tensor.shape[:] = tensor.signature[:] = shape
    return bytes(copy)
