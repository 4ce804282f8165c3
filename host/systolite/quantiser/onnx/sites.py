"""Finds the tensors that are rounded to codes. The others are exact steps within one layer."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from onnx import NodeProto

from ...importers.onnx.normalise.constants import MOVES
from ...importers.onnx.normalise.net import Net, attributes, operand
from ..noise import GIANT
from .floats import constant_operand
from .layers import ROW_NORMS, readers_of
from .statistics import Spread

PRODUCTS = ("Conv", "ConvTranspose", "MatMul")
NORMS = (*ROW_NORMS, "InstanceNormalization", "GroupNormalization")

_CHOICES = (*MOVES, "MaxPool", "GlobalMaxPool")
_LIMITS = ("Relu", "Clip")
ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min")
CURVES = (
    *("Abs", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Log", "Mish"),
    *("Neg", "Reciprocal", "Selu", "Sigmoid", "Softplus", "Softsign", "Sqrt", "Swish", "Tanh"),
)
_CARRY_MASKS = (*MOVES, "Add", "Sub", "Mul", "Where", "Max", "Min", "Clip", "Concat")
_LEVEL_BEYOND = {
    "Gelu": (-4.5, math.inf),
    "HardSwish": (-3.0, math.inf),
    "Relu": (0.0, math.inf),
    "Sigmoid": (-12.0, 12.0),
    "Swish": (-10.0, math.inf),
    "Tanh": (-6.0, 6.0),
}
_LONGEST_ROUNDED_SUM = 256
_UNLIKE = 4
"""Outputs are joined as floats if one is this many times the size of another."""


def is_a_residual(readers: Sequence[NodeProto]) -> bool:
    """Whether a tensor is only added and normalised, so that each channel may have a scale."""
    return bool(readers) and all(node.op_type in ("Add", *ROW_NORMS) for node in readers)


class Sites:
    """Which of a float model's tensors have codes of their own, and which share another's."""

    def __init__(self, net: Net, inputs: list[str], seen: Mapping[str, Spread]) -> None:
        self._net, self._seen, self.readers = net, seen, readers_of(net)
        self._outputs = set(net.outputs.values())
        self.makers = {name: node for node in net.nodes for name in node.output}
        self._bases: dict[str, str] = {}
        """For a function of one value, place by place, that value."""
        for node in net.nodes:
            if x := self._sole_argument(node):
                self._bases[node.output[0]] = x
        self._into_softmax = self._leading_to(("Softmax", "ReduceMax", "Exp"), _CARRY_MASKS, set())
        self._last = self._leading_to((), (*MOVES, "Concat"), self._outputs)
        self.masks: set[str] = set()
        """Tensors and constants whose huge values only hide places from a softmax."""
        self.owners: dict[str, str] = {}
        """For each tensor that has codes, itself or the one that its values were moved from."""
        for name in inputs:
            if self._is_float(name) and not self._is_evened_out(name):
                self.owners[name] = name
        for node in net.nodes:
            self._place(node)

    def spread(self, name: str) -> Spread:
        """Of the values that are used, which may be a small part of a tensor that is sliced."""
        spread = Spread.joined([self._seen[each] for each in self.uses(name)])
        node = self.makers.get(name)
        while node and node.op_type in _LIMITS:
            node = self.makers.get(node.input[0])
        if node and node.op_type == "ReduceSum" and spread.is_whole:  # It counts tokens.
            count = self.size(node.input[0]) // self.size(node.output[0])
            spread.add(np.array([self._seen[node.input[0]].high * count]))
        return spread

    def uses(self, name: str) -> Iterator[str]:
        """The tensors with its codes that are computed with, or are outputs."""
        readers = self.readers[name]
        moves = [node for node in readers if self._moves(node) and node.input[0] == name]
        if name in self._outputs or len(moves) < len(readers) or not readers:
            yield name
        else:
            for node in moves:
                yield from (each for moved in node.output for each in self.uses(moved))

    def window(self, name: str) -> tuple[float, float]:
        """The values that its readers tell apart."""
        windows = []
        for node in self.readers[name]:
            settings = attributes(node)
            low, high = _LEVEL_BEYOND.get(node.op_type, (-math.inf, math.inf))
            if node.op_type == "HardSigmoid" and settings.get("alpha", 0.2) > 0:
                slope, middle = settings.get("alpha", 0.2), settings.get("beta", 0.5)
                low, high = min(-middle / slope, 0), max((1 - middle) / slope, 0)
            elif node.op_type == "Swish":
                low = low / settings.get("alpha", 1) if settings.get("alpha", 1) > 0 else -high
            windows.append((low, high))
        if name in self.masks:
            return -GIANT, math.inf
        if (node := self.makers.get(name)) and node.op_type in ("Softmax", "Sigmoid", "Tanh"):
            return -1, 1
        if node and node.op_type == "Exp" and self._net.maker(node.input[0], "Sub"):
            if self._is_within_attention(self.makers[node.input[0]]):
                return 0, 1
        if not windows or name in self._outputs:
            return -math.inf, math.inf
        return min(low for low, _ in windows), max(high for _, high in windows)

    def argument_before_factors(self, name: str) -> str | None:
        """The tensor with codes that this is a curve of, if a factor for each channel follows."""
        x, node = self._bases.get(name), self.makers.get(name)
        if x not in self.owners or not node or node.op_type not in {*CURVES} - {"HardSwish"}:
            return None
        pairs = (constant_operand(self._net, each) for each in self.readers[name])
        return x if any(pair and pair[1].size > 1 for pair in pairs) else None

    def is_a_score(self, name: str) -> bool:
        """Whether it goes nowhere but into a softmax."""
        return name in self._into_softmax

    def size(self, name: str) -> int:
        return math.prod(self._net.types[name].shape)

    def _place(self, node: NodeProto) -> None:
        if node.output[0] in self._into_softmax and node.op_type in _CARRY_MASKS:
            self.masks.update(filter(self._is_mask, node.input))
            if self.masks & {*node.input}:
                self.masks.add(node.output[0])
                return
        for name in filter(self._is_float, node.output):
            if self._moves(node):
                x = node.input[0]
                if x in self.owners or x in self._net.constants:
                    self.owners[name] = self.owners.get(x, x)
                elif name not in self._last:
                    self.owners[name] = name
            elif not self._stays_in_float(node) and not self._is_within_a_layer(node, name):
                self.owners[name] = name

    def _is_float(self, name: str) -> bool:
        return bool(name) and self._net.types[name].dtype.kind == "f"

    def _is_mask(self, name: str) -> bool:
        if not self._is_float(name):
            return False
        if name in self._net.constants:
            return bool(np.abs(self._net.constants[name]).max() >= GIANT)
        return name not in self.makers and self._seen[name].low <= -GIANT

    def _moves(self, node: NodeProto) -> bool:
        if node.op_type == "Resize":
            return attributes(node).get("mode", b"nearest") == b"nearest"
        if node.op_type == "Pad":
            return not np.any(self._net.constants.get(operand(node, 2), operand(node, 2) != ""))
        return node.op_type in _CHOICES

    def _is_evened_out(self, name: str) -> bool:
        """Whether the host scales an input's channels, which may be unlike, before it rounds."""
        [node, *others] = self.readers[name] or [None]
        pair = node and not others and node.op_type == "Mul" and constant_operand(self._net, node)
        return bool(pair) and np.abs(pair[1]).max() > _UNLIKE * np.abs(pair[1]).min()

    def _stays_in_float(self, node: NodeProto) -> bool:
        """A last softmax does, and so does a last join of tensors that are unlike in size."""
        if node.output[0] not in self._last:
            return False
        if node.op_type != "Concat":
            return node.op_type == "Softmax"
        computed = [name for name in node.input if name not in self._net.constants]
        peaks = [self._seen[name].peak for name in computed]
        is_in_float = [name not in self.owners and name in self.makers for name in computed]
        return max(peaks) > _UNLIKE * min(peaks) or any(is_in_float)

    def _is_within_a_layer(self, node: NodeProto, name: str) -> bool:
        readers = self.readers[name]
        if name in self._outputs or not readers or node.op_type == "Cast":
            return False
        if self._is_within_attention(node):
            return True
        base = self._bases.get(name)
        if base and node.op_type in (*CURVES, *ARITHMETIC) and not self._is_a_bias(node):
            if all(self._bases.get(each.output[0]) == base for each in readers):
                return True
        [reader, *others] = readers
        if others or [*reader.input].count(name) > 1:
            return False
        if reader.op_type in _LIMITS:
            return reader.input[0] == name and {*reader.input[1:]} <= {"", *self._net.constants}
        if reader.op_type == "Concat":
            return reader.output[0] not in self._last
        if node.op_type == "ReduceSum":  # A sum over the tokens that a mask keeps grows with them.
            return reader.op_type == "Div" and reader.input[0] == name
        if not (pair := constant_operand(self._net, reader)):
            return False
        is_mask = reader.output[0] in self._into_softmax and np.abs(pair[1]).max() >= GIANT
        return not is_mask and (
            reader.op_type == "Mul" or pair[1].size == max(pair[1].shape or [1])
        )

    def _is_within_attention(self, node: NodeProto) -> bool:
        """Whether it is a step of a softmax that is written out, and so is kept exact."""
        after = [each.op_type for each in self.readers[node.output[0]]]
        before = [self.makers[x].op_type if x in self.makers else "" for x in node.input]
        match node.op_type, before, after:
            case ("ReduceMax", _, ["Sub"]) | ("Sub", [_, "ReduceMax"], ["Exp"]):
                return True
            case ("ReduceSum", ["Exp", *_], _) | ("Max", ["ReduceSum", _], ["Div"]):
                return True
            case "MatMul", ["Exp", _], ["Div"]:  # Its sums grow with the row, until it is divided.
                return self._net.types[node.input[0]].shape[-1] > _LONGEST_ROUNDED_SUM
        return False

    def _is_a_bias(self, node: NodeProto) -> bool:
        """Whether it is a factor or an offset that the layer before it applies."""
        pair = constant_operand(self._net, node)
        return pair is not None and pair[0] not in self.owners and pair[0] not in self._bases

    def _sole_argument(self, node: NodeProto) -> str | None:
        if node.op_type not in (*CURVES, *_LIMITS, *ARITHMETIC):
            return None
        constants = self._net.constants
        given = [x for x in node.input if x and (x not in constants or constants[x].size > 1)]
        bases = {self._bases.get(name, name) for name in given}
        return bases.pop() if len(bases) == 1 and self._is_float(node.output[0]) else None

    def _leading_to(self, ends: tuple[str, ...], by: tuple[str, ...], found: set[str]) -> set[str]:
        """The tensors that go nowhere but into such nodes, or into ``found``, through others."""
        reached = set[str]()
        for node in reversed(self._net.nodes):
            for name in node.output:
                readers = self.readers[name]
                if (readers or name in found) and (name in found or name not in self._outputs):
                    passes = (each.op_type in by and each.output[0] in reached for each in readers)
                    if all(p or n.op_type in ends for p, n in zip(passes, readers, strict=True)):
                        reached.add(name)
        return reached
