"""Writes a float model in QDQ form: each tensor that has codes is quantised, and dequantised."""

from collections.abc import Sequence, Set

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper

from ...importers.onnx.normalise.net import Net
from ..search import Choice
from .choices import Ranged
from .layers import Weighted
from .running import as_model, name_apart
from .sites import PRODUCTS
from .statistics import Codes


def in_qdq_form(ranged: Ranged, wide: Set[Choice]) -> onnx.ModelProto:
    """Those tensors get 16 bits, and the others 8."""
    return _Writer(ranged, wide).model()


class _Writer:
    def __init__(self, ranged: Ranged, wide: Set[Choice]) -> None:
        self._ranged, self._wide, source = ranged, wide, ranged.net
        self._net = Net(source.opset, taken={*source.types, *source.outputs})
        self._net.constants |= source.constants
        self._net.types |= source.types
        self._reals: dict[str, str] = {}
        """For each tensor of the float model, what stands for it here."""

    def model(self) -> onnx.ModelProto:
        ranged, net = self._ranged, self._net
        for name in ranged.inputs:
            with net.rewriting(NodeProto(name=name, output=[name])):
                self._keep(name, name)
        biases = {layer.result for layer in ranged.layers.values()}
        for node in ranged.net.nodes:
            with net.rewriting(node):
                if layer := ranged.layers.get(node.output[0]):
                    self._keep(layer.result, self._weighted(layer))
                elif node.output[0] not in biases:
                    read = self._operand if node.op_type in PRODUCTS else self._real
                    made = net.remake(node, *map(read, node.input))
                    for old, new in zip(node.output, made, strict=True):
                        self._keep(old, new)
        if net.faults:
            raise ValueError(next(iter(net.faults.values())))
        self._name_outputs()
        net.prune()
        name_apart(net.nodes)
        return as_model(net, net.nodes, ranged.inputs, net.outputs)

    def _name_outputs(self) -> None:
        net, source = self._net, self._ranged.net
        for key, name in source.outputs.items():
            net.outputs[key], net.types[key] = key, source.types[name]
            if key not in self._ranged.inputs:
                net.nodes.append(helper.make_node("Identity", [self._real(name)], [key], key))

    def _codes(self, name: str) -> Codes:
        owner = self._ranged.sites.owners.get(name, name)
        return self._ranged.codes(owner, self._ranged.stored[owner] in self._wide)

    def _keep(self, old: str, new: str) -> None:
        if old in self._ranged.sites.owners:
            new = self._rounded(new, self._codes(old))
        elif x := self._ranged.sites.argument_before_factors(old):
            if self._codes(x).zero_point.dtype == np.int16:  # Broken lines are no finer than that.
                new = self._rounded(new, self._ranged.codes(old, True))
        self._reals[old] = new

    def _real(self, name: str) -> str:
        values = self._ranged.net.constants.get(name)
        if name not in self._reals and values is not None and name in self._ranged.stored:
            codes = self._codes(name)
            self._reals[name] = self._dequantised(codes.of(values), codes)
        return self._reals.get(name, name)

    def _operand_codes(self, name: str) -> Codes:
        codes, choice = self._codes(name), self._ranged.operands.get(name)
        if choice and choice not in self._wide and codes.zero_point.dtype != np.int8:
            return self._ranged.codes(name, False)
        return codes

    def _operand(self, name: str) -> str:
        real = self._real(name)
        if name in self._ranged.operands and self._operand_codes(name) is not self._codes(name):
            return self._rounded(real, self._operand_codes(name))
        return real

    def _rounded(self, name: str, codes: Codes) -> str:
        fields = [self._net.constant(each) for each in (codes.scale, codes.zero_point)]
        axis = -1 if codes.scale.ndim else None
        integers = self._net.make("QuantizeLinear", name, *fields, axis=axis)
        return self._net.make("DequantizeLinear", integers, *fields, axis=axis)

    def _dequantised(self, integers: NDArray, codes: Codes) -> str:
        """The scales broadcast against the integers, and vary along one axis at most."""
        varying: Sequence[int] = np.flatnonzero(np.array(codes.scale.shape) > 1).tolist()
        fields = (each.reshape([-1] * len(varying)) for each in (codes.scale, codes.zero_point))
        inputs = map(self._net.constant, (integers, *fields))
        return self._net.make("DequantizeLinear", *inputs, axis=varying[0] if varying else None)

    def _weighted(self, layer: Weighted) -> str:
        net, wide = self._net, self._ranged.weights[layer.node.output[0]] in self._wide
        codes, bias = self._ranged.rounded_weights(layer, wide=wide)
        shape = (-1, *[1] * (len(layer.shape) - 1)) if layer.is_conv else (1, -1)
        as_taken = Codes(codes.scale.reshape(shape), codes.zero_point.reshape(shape))
        weights = self._dequantised(layer.as_taken(codes.of(layer.weights)), as_taken)
        steps = codes.scale.ravel() * self._operand_codes(layer.x).scale
        if (np.abs(bias) < steps * 2.0**30).all():
            zeros = np.zeros(steps.shape, np.int32)
            offsets = self._dequantised(np.rint(bias / steps).astype(np.int32), Codes(steps, zeros))
        else:
            offsets = net.constant(bias.astype(np.float32))
        if layer.is_conv:
            return net.remake(layer.node, self._operand(layer.x), weights, offsets)[0]
        return net.make("Add", net.remake(layer.node, self._operand(layer.x), weights)[0], offsets)
