"""One operator as the rules for shapes and values see it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from systolite.ir.shapes import Shape

from ..file import FileOperator, FileTensor, ModelFile


class UnknownError(Exception):
    """A rule needs a value that is not known until the model runs."""


@dataclass(frozen=True)
class Call:
    """Nothing here is checked. A rule that raises is skipped, and the reader says what is wrong."""

    file: ModelFile
    operator: FileOperator
    is_dry: bool = False
    """Only shapes are wanted, so blank arrays stand in for the tensors that are moved."""

    @property
    def op(self) -> str:
        return self.operator.op

    @property
    def count(self) -> int:
        return len(self.operator.inputs)

    def has(self, position: int) -> bool:
        return position < self.count and self.operator.inputs[position] >= 0

    def tensor(self, position: int) -> FileTensor:
        if not self.has(position):
            raise UnknownError
        return self.file.tensors[self.operator.inputs[position]]

    def output(self, position: int = 0) -> FileTensor:
        return self.file.tensors[self.operator.outputs[position]]

    def shape(self, position: int = 0) -> Shape:
        return tuple(self.tensor(position).shape.tolist())

    def value(self, position: int = 0) -> NDArray:
        if (value := self.tensor(position).value) is None:
            raise UnknownError
        return value

    def moved(self, position: int = 0) -> NDArray:
        """The values that an operator puts in other places."""
        return np.broadcast_to(False, self.shape(position)) if self.is_dry else self.value(position)

    def integers(self, position: int) -> list[int]:
        if (value := self.value(position)).dtype.kind != "i":
            raise UnknownError
        return value.ravel().tolist()

    def listed(self, name: str) -> list[int]:
        if self.operator.options_kind == "NONE":
            return []
        return self.file.listed_option(self.operator, self.operator.options_kind, name)

    def option(self, name: str, default: int = 0) -> Any:
        return self._options.get(name, default)

    @cached_property
    def _options(self) -> Mapping[str, object]:
        if (kind := self.operator.options_kind) == "NONE":
            return self.file.custom_options(self.operator)
        if kind == "unknown options":
            raise UnknownError
        return self.file.options(self.operator, kind)
