"""One operator of a model in any format: its operands and options, and the layers it becomes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, NoReturn, TypedDict, TypeVar, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from systolite_hdl.errors import SystoliteError

from ..ir import graph
from ..ir.graph import LARGEST_EXPONENT, MOST_AXES, Layer
from ..ir.tensors import DType, Tensor
from . import sums
from .folding import fold
from .recipes import QUANTISED, Fields

Key = TypeVar("Key", int, str)
"""What a file calls a tensor: a number or a name."""


class TensorFields(TypedDict, total=False):
    dtype: DType
    scale: float
    zero_point: int
    unsigned: bool
    data: NDArray | None


@dataclass(frozen=True, kw_only=True)
class Format:
    """What the methods of a node must know of its file's format."""

    verb: str
    """How such a file is made, as advice starts."""
    damaged: str
    """The way out if the file breaks its own format's rules."""
    quantise: str
    """The way out if a tensor is not quantised as the core needs."""
    rescale: str
    """The way out if scales lie too far apart."""
    transpose: str
    """The name of its operator that transposes."""
    round_once: bool
    """Whether its runtimes round a scaled sum to nearest, and not twice."""
    most_values: int
    """In one tensor."""


class Options(dict[str, Any]):
    """An operator's options or attributes, which remember the ones that nobody has looked at."""

    def __init__(self, values: Mapping[str, object], defaults: Mapping[str, object]) -> None:
        super().__init__(values)
        self.unread = {name for name, value in values.items() if value != defaults.get(name)}

    def __getitem__(self, name: str) -> Any:
        self.unread.discard(name)
        return super().__getitem__(name)


@dataclass(kw_only=True)
class Emitted:
    """What the operators so far have become."""

    layers: list[Layer] = field(default_factory=list)
    constants: dict[Tensor, Tensor] = field(default_factory=dict)
    """For the output of each layer that was folded, the constant that it is."""


class Node(Generic[Key]):
    """What an operator's reader works with. Each method returns a valid value or refuses."""

    format: ClassVar[Format]

    def __init__(
        self, emitted: Emitted, *, op: str, name: str, subject: str, operands: Sequence[Key | None]
    ) -> None:
        self._emitted, self.op, self.name = emitted, op, name
        self.subject = subject
        """How a refusal starts, such as ``m.tflite: operator 3 (ADD "sum")``."""
        self.operands: Sequence[Key | None] = operands
        """With None for an optional one that is left out."""
        self.options = Options({}, {})

    def refuse(self, cause: str, way_out: str | None = None) -> NoReturn:
        raise SystoliteError(f"{self.subject} {cause}.\n{way_out or self.format.damaged}")

    def has_operand(self, position: int) -> bool:
        return position < len(self.operands) and self.operands[position] is not None

    def key(self, position: int, role: str) -> Key:
        """What the file calls an operand that must be there."""
        if position >= len(self.operands) or (key := self.operands[position]) is None:
            self.refuse(f"lacks its {role}")
        return key

    def axis(self, axis: int, rank: int) -> int:
        if not -rank <= axis < rank:
            self.refuse(f"works along axis {axis}, but there are {rank} axes")
        return axis % rank

    def require_quantised(self, tensor: Tensor) -> None:
        if tensor.dtype not in QUANTISED:
            cause = f"works on {tensor.dtype}, and the core runs {' and '.join(QUANTISED)}"
            self.refuse(cause, self.format.quantise)

    def scale(self, factors: ArrayLike) -> graph.Scale:
        if np.max((scale := graph.Scale.of(factors)).exponent) > LARGEST_EXPONENT:
            cause = f"rescales by {np.max(factors):g}, and the limit is 2^{LARGEST_EXPONENT}"
            self.refuse(cause, self.format.rescale)
        return replace(scale, round_once=self.format.round_once)

    def tensor(
        self, shape: Iterable[int], like: Tensor | None = None, **changes: Unpack[TensorFields]
    ) -> Tensor:
        """A new tensor with this operator's name, and the type and scale of ``like``."""
        shape = tuple(map(int, shape))
        if min(shape, default=1) < 1 or len(shape) > MOST_AXES:
            self.refuse(f"makes a tensor of shape {shape}, which is empty or has too many axes")
        if math.prod(shape) > self.format.most_values:
            self.refuse(
                f"makes a tensor of shape {shape}, which is too large", "Use a smaller input."
            )
        if like is None:
            return Tensor(name=self.name, shape=shape, **changes)
        blank = replace(like, name=self.name, shape=shape, data=None, initial=None)
        return replace(blank, **changes)

    def fields(self, output: Tensor, *inputs: Tensor, op: str | None = None) -> Fields:
        """Those that every layer has. A step that only prepares an operand gives its own ``op``."""
        return {"name": self.name, "op": op or self.op, "inputs": inputs, "output": output}

    def emit(self, *layers: Layer) -> Tensor:
        """Adds layers to the graph, and gives the last output. One that is folded is listed."""
        for layer in layers:
            if (y := self.prepare(layer)).is_constant:
                self._emitted.layers.append(
                    graph.Folded(name=layer.name, op=layer.op, inputs=(), output=y)
                )
        return self.folded(layers[-1].output)

    def prepare(self, layer: Layer) -> Tensor:
        """The same for a step that only prepares an operand. It leaves no trace if it is folded."""
        layer = replace(layer, inputs=tuple(map(self.folded, layer.inputs)))
        if constant := fold(layer):
            self._emitted.constants[layer.output] = constant
            return constant
        sums.require_room(layer, self.refuse)
        self._emitted.layers += self.steps(layer)
        return layer.output

    def folded(self, tensor: Tensor) -> Tensor:
        """The constant that a layer's output turned out to be, or else that output."""
        return self._emitted.constants.get(tensor, tensor)

    def steps(self, layer: Layer) -> Iterable[Layer]:
        """What goes into the graph for a layer that is not folded."""
        return [layer]

    def transposed(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        y = self.tensor((x.shape[axis] for axis in axes), x)
        fields = self.fields(y, x, op=self.format.transpose)
        return self.prepare(graph.Transpose(axes=tuple(axes), **fields))
