"""Networks for the graph passes: with tables, dead channels, slices and shuffles."""

import numpy as np

import systolite
from support.builder import Network
from support.networks import random_inputs
from systolite.compiler import compile_graph
from systolite.importers.tflite import read_tflite
from systolite.references import open_reference
from tflite_writer import constant

FAST = systolite.Config.parse("16x16,depthwise_rows=15")


def _integers(values):
    return constant("integers", np.array(values, np.int32))


class Net(Network):
    """With the operators that converters put between convolutions."""

    def fitted(self, op, inputs, values, options=None, activation=None):
        quantisation = self._fit(values, activation or "NONE", inputs[0].dtype)
        return self._layer(op, inputs, values, quantisation, options, activation)

    def moved(self, op, inputs, values, options=None):
        return self._layer(op, inputs, values, (inputs[0].scale, inputs[0].zero_point), options)

    def number(self, value):
        tensor = constant("number", np.array([100], np.int8), abs(value) / 100, zero_point=0)
        tensor.data = tensor.data * np.int8(np.sign(value))
        self._remember(tensor, np.stack([tensor.data] * 8))
        return tensor

    def pairwise(self, op, a, b, activation="NONE"):
        function = {"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply}[op]
        values = np.stack(list(map(function, self._values[a], self._values[b])))
        return self.fitted(op, [a, b], values, {}, activation)

    def silu(self, x):
        return self.pairwise("MUL", x, self.logistic(x))

    def hard_swish(self, x):
        gate = self.pairwise("ADD", x, self.number(3), "RELU6")
        return self.pairwise("MUL", x, self.pairwise("MUL", gate, self.number(1 / 6)))

    def requantised(self, x, like=None):
        if like:
            return self._layer("QUANTIZE", [x], self._values[x], (like.scale, like.zero_point))
        return self.fitted("QUANTIZE", [x], self._values[x])

    def prelu(self, x, low, high):
        codes = self.rng.integers(low, high, (1, 1, x.shape[3]), np.int8, endpoint=True)
        slopes, values = constant("slopes", codes, 0.011, zero_point=-20), self._values[x]
        falling = values * (codes + 20.0) * 0.011
        return self.fitted("PRELU", [x, slopes], np.where(values > 0, values, falling))

    def mean(self, x):
        values = self._values[x].mean(axis=(2, 3), keepdims=True)
        return self.fitted("MEAN", [x, _integers([1, 2])], values, {"KeepDims": True})

    def pad(self, x, *widths):
        """Of the last three axes."""
        values = np.pad(self._values[x], [(0, 0), (0, 0), *widths])
        return self.moved("PAD", [x, _integers([(0, 0), *widths])], values)

    def sliced(self, x, index):
        ends = map(_integers, zip(*map(slice.indices, index, x.shape), strict=True))
        return self.moved("STRIDED_SLICE", [x, *ends], self._values[x][:, *index], {"BeginMask": 0})

    def channels(self, x, start, stop):
        return self.sliced(x, np.s_[:, :, :, start:stop])

    def concatenated(self, first, *others, axis=3):
        parts = [first, *(self.requantised(x, like=first) for x in others)]
        values = np.concatenate([self._values[x] for x in parts], axis + 1)
        return self.moved("CONCATENATION", parts, values, {"Axis": axis})

    def shuffled(self, x, groups=2):
        y = self.reshape(x, (1, -1, groups, x.shape[3] // groups))
        y = self.moved("TRANSPOSE", [y, _integers([0, 1, 3, 2])], self._values[y].swapaxes(3, 4))
        return self.reshape(y, x.shape)

    def kill(self, share=0.5):
        """Makes channels of the last layer with weights constant, or unread, in several ways."""
        op = self.operators[-1]
        weights, bias = (tensor.data for tensor in op.inputs[1:])
        made = np.moveaxis(weights, op.inputs[1].axis, 0)
        for channel in np.flatnonzero(self.rng.random(len(bias)) < share):
            reach = int(np.abs(made[channel].astype(int)).sum())
            match self.rng.integers(4):
                case 0:
                    made[channel] = 0
                case 1:
                    made[channel] = bias[channel] = 0
                case _:  # Saturated, or nearly so.
                    bias[channel] = reach * self.rng.choice([-400, -200, -100, -50, 100, 400])
        if op.op != "DEPTHWISE_CONV_2D":
            weights[..., self.rng.random(weights.shape[-1]) < share / 3] = 0
        return op.outputs[0]


def checked(model, config, *, samples=2, **options):
    """The model's run, once its outputs have matched the reference runtime's."""
    graph = read_tflite(model, "m")
    program = compile_graph(graph, config, **options)
    reference = open_reference(model, [graph.sources[y].key for y in graph.outputs])
    for seed in range(samples):
        inputs = random_inputs(model, seed)
        if seed % 2:  # The ends of the range reach the ends of the bounds.
            inputs = [
                np.where(x < 0, *np.array(t.dtype.limits, x.dtype))
                for x, t in zip(inputs, graph.inputs, strict=True)
            ]
        result = systolite.run(program, inputs, backend="model")
        for got, wanted in zip(result.outputs, reference.step(inputs), strict=True):
            np.testing.assert_array_equal(got.ravel(), wanted.ravel())
    return result


def cycles_of(result, *ops):
    return sum(layer.cycles for layer in result.layers if layer.op in ops)
