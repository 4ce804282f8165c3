"""Parses an ONNX file, and brings in the weights that lie beside it. It judges no operator."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from systolite.files import MOST_FILE_BYTES
from systolite.ir.shapes import Input, Shape
from systolite.names import printable
from systolite_hdl.errors import SystoliteError

if TYPE_CHECKING:
    from .normalise import Net

EXPORT_AGAIN = "The file is damaged or was written wrongly: export the model again."
NONSENSE = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)
"""How numpy and onnx meet an attribute or a constant that makes no sense."""


def first_line(error: Exception) -> str:
    return printable(str(error).strip().partition("\n")[0][:200]).rstrip(".")


class OnnxFile:
    def __init__(self, data: bytes, name: str, folder: Path | None) -> None:
        self.name = name
        self.weight_files: list[Path] = []
        self.shapes: Mapping[str, Shape] = {}
        with self._parsing("is no ONNX model, or is cut short"):
            self.proto = onnx.load_model_from_string(data)
            if not self.proto.opset_import or not self.proto.graph.output:
                raise ValueError("it has no operator set or no outputs")
            self.properties = {each.key: each.value for each in self.proto.metadata_props}
            self.inputs = [_declared(given) for given in self._inputs()]
            self._bring_in_weights(folder, MOST_FILE_BYTES - len(data))

    @contextmanager
    def _parsing(self, verdict: str) -> Iterator[None]:
        try:
            yield
        except (DecodeError, onnx.checker.ValidationError, *NONSENSE) as error:
            cause = f"{self.name} {verdict}: {first_line(error)}"
            raise SystoliteError(f"{cause}.\n{EXPORT_AGAIN}") from None

    def _inputs(self) -> list[onnx.ValueInfoProto]:
        """Older files list their weights among the inputs too."""
        weights = {tensor.name for tensor in self.proto.graph.initializer}
        return [given for given in self.proto.graph.input if given.name not in weights]

    def fix(self, shapes: Mapping[str, Shape]) -> None:
        """Writes the lengths in. An open batch axis stays open if that is all, and it is 1."""
        self.shapes = shapes
        if not any(each.is_open for each in self.inputs) and all(
            each.axes == shape or shape[0] == 1
            for each, shape in zip(self.inputs, shapes.values(), strict=False)
        ):
            return
        for given in self._inputs():
            kind = given.type.tensor_type.elem_type
            given.type.CopyFrom(onnx.helper.make_tensor_type_proto(kind, shapes[given.name]))

    @functools.cached_property
    def net(self) -> "Net":
        return self.normalised()

    def normalised(self) -> "Net":
        """The graph in canonical form."""
        from .normalise import normalise

        if odd := [each for each in self.inputs if each.dtype.endswith(("type", "object"))]:
            raise SystoliteError(
                f"{self.name} takes {', '.join(map(str, odd))}, which is no tensor of numbers.\n"
                "Export the part of the model that works on tensors."
            )
        with self._parsing("breaks ONNX's rules"), np.errstate(all="ignore"):
            return normalise(self)

    def _bring_in_weights(self, folder: Path | None, room: int) -> None:
        functions = (_in_nodes(function.node) for function in self.proto.functions)
        for tensor in [*_in_graph(self.proto.graph), *(t for each in functions for t in each)]:
            if tensor.data_location != onnx.TensorProto.EXTERNAL:
                continue
            entries = {each.key: each.value for each in tensor.external_data}
            path = self._beside(folder, entries["location"])
            start, size = int(entries.get("offset", 0)), path.stat().st_size
            length = int(entries.get("length", size - start))
            if min(start, length) < 0 or start + length > size:
                raise SystoliteError(
                    f"{self.name} has weights up to byte {start + abs(length):,} of "
                    f"{printable(str(path))}, which is cut short at {size:,}.\n"
                    "Copy that file again, or export the model again."
                )
            if (room := room - length) < 0:
                raise SystoliteError(
                    f"{self.name}: with its weights, over the limit of {MOST_FILE_BYTES >> 20} MiB."
                )
            try:
                with path.open("rb") as file:
                    file.seek(start)
                    tensor.raw_data = file.read(length)
            except OSError as error:
                raise SystoliteError(f"cannot read {path}: {error.strerror}.") from None
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
            self.weight_files += [path] * (path not in self.weight_files)

    def _beside(self, folder: Path | None, location: str) -> Path:
        """A model may name no file outside its own folder, as it would end up in the program."""
        subject = f"{self.name} keeps its weights in {printable(location[:200])!r}"
        if folder is None:
            raise SystoliteError(f"{subject}, so it must be read from its file.")
        try:
            path = (folder / location).resolve()
            is_inside, is_file = path.is_relative_to(folder.resolve()), path.is_file()
        except OSError as error:
            raise SystoliteError(f"{subject}, which cannot be read: {error.strerror}.") from None
        if Path(location).is_absolute() or ".." in Path(location).parts or not is_inside:
            raise SystoliteError(
                f"{subject}, which leads out of the model's folder or is a full path.\n"
                "Copy the model and its weights into one folder, as plain files and not links, "
                "with the model naming them by a path within it."
            )
        if not is_file:
            raise SystoliteError(f"{subject}, which is missing.\nCopy that file beside the model.")
        return path


def _declared(given: onnx.ValueInfoProto) -> Input:
    kind = given.type.tensor_type
    axes = tuple(
        axis.dim_value if axis.dim_value > 0 else axis.dim_param for axis in kind.shape.dim
    )
    if not all(isinstance(text, int | str) for text in (given.name, *axes)):
        raise ValueError("a name is not text")
    if not kind.elem_type:
        return Input(given.name, given.type.WhichOneof("value") or "no type", ())
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type).name
    return Input(given.name, dtype, axes if kind.HasField("shape") else None)


def _in_graph(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    yield from _in_nodes(graph.node)


def _in_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        yield from (attribute.t, *attribute.tensors)
        if attribute.HasField("g"):
            yield from _in_graph(attribute.g)
