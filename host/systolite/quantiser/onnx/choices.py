"""The tensors of a float model that may have 8 bits or 16, and their codes either way."""

import functools
import math
from collections.abc import Iterator, Mapping
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto

from ...importers.onnx.normalise.net import Net
from ..search import MACS_A_CYCLE, Choice
from .layers import ROW_NORMS, Weighted, weighted_layers
from .sites import CURVES, PRODUCTS, Sites
from .statistics import Codes

_ON_THE_ARRAY = (*PRODUCTS, "ReduceSum")
_TAKE_CODES = ("Add", "Sub", "Mul", "MatMul", "Conv", "ConvTranspose", "GRU", "LSTM", "RNN")
"""The constants of others stay floats, which the compiler holds more finely than 16 bits would."""


class Ranged:
    """A float model whose tensors' ranges are known."""

    def __init__(
        self,
        net: Net,
        inputs: list[str],
        sites: Sites,
        means: Mapping[str, NDArray],
        residuals: Mapping[str, Codes],
    ) -> None:
        self.net, self.inputs, self.sites, self.means = net, inputs, sites, means
        self._residuals = residuals
        self.layers = weighted_layers(net)
        self.stored: dict[str, Choice] = {}
        """For each tensor that has codes of its own, and each constant. A layer's result that is
        only added shares the sum's, as adding 8 bits to 16 is slower than adding 16."""
        self.operands: dict[str, Choice] = {}
        """For a tensor that is multiplied and also read otherwise, as a residual is. Its readers
        may then need 16 bits, while the array takes a copy in 8."""
        self.weights: dict[str, Choice] = {}
        """By the product's output."""
        self._find_choices()
        self.codes = functools.cache(self._codes)

    @property
    def choices(self) -> list[Choice]:
        return [
            *dict.fromkeys(self.stored.values()),
            *self.operands.values(),
            *self.weights.values(),
        ]

    @property
    def macs(self) -> int:
        return sum(self._macs(node) for node in self.net.nodes if node.op_type in PRODUCTS)

    def _codes(self, name: str, wide: bool) -> Codes:
        if wide and name in self._residuals:
            return self._residuals[name]
        if (values := self.net.constants.get(name)) is None:
            places = self.sites.size(name) // max(self.net.types[name].shape, default=1)
            window = self.sites.window(name)
            return self.sites.spread(name).codes(wide=wide, window=window, places=places)
        [reader, *others] = self.sites.readers[name]
        if reader.op_type == "ConvTranspose" and not others and reader.input[1] == name:
            return Codes.of_weights(values, (0, *range(2, values.ndim)), wide=wide)
        return Codes.spanning(float(values.min()), float(values.max()), wide=wide)

    def rounded_weights(self, layer: Weighted, *, wide: bool) -> tuple[Codes, NDArray]:
        """Their codes' scales, and the bias that makes good the mean of what rounding changes."""
        codes = Codes.of_weights(layer.weights, (2, 3), wide=wide)
        change = (codes.rounded(layer.weights) - layer.weights).sum(axis=3, keepdims=True)
        if (means := self.means.get(layer.node.name)) is None:
            return codes, layer.bias
        return codes, layer.bias - (change * layer.by_input(means)).sum(axis=2).ravel()

    def _find_choices(self) -> None:
        sites, owners = self.sites, self.sites.owners

        def add(
            to: dict[str, Choice],
            name: str,
            node: NodeProto | None,
            tensor: Literal["output", "input", "weights"],
            cycles: float,
        ) -> None:
            names = {"layer": node.name, "op": node.op_type} if node else {"layer": name, "op": ""}
            to[name] = Choice(**names, tensor=tensor, cycles=cycles + 1)

        multiplied: dict[str, dict[str, list[NodeProto]]] = {}
        for node in (node for node in self.net.nodes if node.op_type in PRODUCTS):
            for name in (name for name in node.input[:2] if name in owners):
                multiplied.setdefault(owners[name], {}).setdefault(name, []).append(node)
        for name in dict.fromkeys(owners.values()):
            taken = multiplied.get(name, {})
            cycles = {x: sum(map(self._macs, nodes)) / MACS_A_CYCLE for x, nodes in taken.items()}
            if name in self.net.constants:
                add(self.stored, name, sites.readers[name][0], "weights", sum(cycles.values()))
                continue
            is_read_otherwise = any(
                each not in taken or {n.op_type for n in sites.readers[each]} - {*_ON_THE_ARRAY}
                for each in sites.uses(name)
            )
            if is_read_otherwise or len(taken) > 1:
                for x, nodes in taken.items():
                    add(self.operands, x, nodes[0], "input", cycles.pop(x))
            own = sites.size(name) * self._cycles_a_value(name) + sum(cycles.values())
            add(self.stored, name, self._layer_of(name), "output", own)
        for layer in self.layers.values():
            if layer.result in self.stored and (total := self._sum_of(layer.result)):
                self.stored[layer.result] = self.stored[total]
        biases = {layer.result for y, layer in self.layers.items() if layer.result != y}
        for node in self.net.nodes:
            y = node.output[0]
            cycles = self._macs(node) / MACS_A_CYCLE if node.op_type in PRODUCTS else 0
            if y in self.layers:
                cycles += sites.size(node.input[1]) / 16 + sites.size(y)
                add(self.weights, y, node, "weights", cycles)
            elif y not in biases:
                for name in self._constants_with_codes(node):
                    add(self.stored, name, node, "weights", cycles + sites.size(name) / 16)

    def _cycles_a_value(self, name: str) -> float:
        """Those that 16 bits add to making and reading a tensor, away from the array."""
        ops = {node.op_type for node in self.sites.readers[name]}
        if ops & {*CURVES}:  # For 8 bits, that is a table in the layer before it.
            return 1.25
        if "Add" in ops and ops & {*ROW_NORMS}:  # A residual is stored once, and loaded twice.
            return 0.7
        return 0.5 if self.sites.is_a_score(name) else 0.25

    def _sum_of(self, name: str) -> str | None:
        """The tensor with codes that this one is added into, if nothing else reads it."""
        [node, *others] = self.sites.readers[name] or [None]
        is_added = node and node.op_type == "Add" and not others
        if not node or not is_added or name in self.net.outputs.values():
            return None
        return node.output[0] if node.output[0] in self.stored else None

    def _constants_with_codes(self, node: NodeProto) -> Iterator[str]:
        is_recurrent = node.op_type in _TAKE_CODES[-3:]
        names = node.input[1:3] if is_recurrent else node.input[:2]
        if node.op_type not in _TAKE_CODES or node.output[0] in self.sites.masks:
            return
        for name in (name for name in names if name in self.net.constants):
            values = self.net.constants[name]
            has_codes = all(x == name or x in self.sites.owners for x in names)
            is_elementwise = node.op_type in _TAKE_CODES[:3]
            if is_elementwise and (values.size == 1 or not has_codes or self._is_a_factor(node)):
                continue
            if values.dtype == np.float32 and np.isfinite(values).all():
                yield name

    def _is_a_factor(self, node: NodeProto) -> bool:
        """Whether it scales channels by amounts too unlike for one scale."""
        values = (np.abs(self.net.constants[x]) for x in node.input if x in self.net.constants)
        return node.op_type == "Mul" and any(each.max() > 4 * each.min() for each in values)

    def _layer_of(self, name: str) -> NodeProto | None:
        """The node that does the work: the first since a tensor that has codes."""
        node = self.sites.makers.get(name)
        while node and node.op_type != "Softmax":
            earlier = [
                x for x in node.input if x in self.sites.makers and x not in self.sites.owners
            ]
            if len(earlier) != 1 or self.net.types[earlier[0]].dtype.kind != "f":
                break
            node = self.sites.makers[earlier[0]]
        return node

    def _macs(self, node: NodeProto) -> int:
        x, weights = (self.net.types[name].shape for name in node.input[:2])
        if node.op_type == "MatMul":
            return self.sites.size(node.output[0]) * x[-1]
        return self.sites.size(node.output[0]) * math.prod(weights[1:])
