"""Random filters, pools and reductions in every type, with options that no one format has."""

import numpy as np

from support.products import graph_of, random_values, run_graph
from systolite.compiler.passes.batch import batched
from systolite.ir import graph
from systolite.ir.tensors import Tensor
from systolite.references.golden import open_golden

TYPES = [("int16", "int16")] * 4 + [("int16", "int8"), ("int16", "int32"), ("int8", "int16")]


class Maker:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def pair(self, *choices):
        return self.pick(*choices), self.pick(*choices)

    def tensor(self, shape, dtype):
        reach = {"int8": 60, "int16": 9000, "int32": 0}[dtype]
        zero_point = self.pick(0, int(self.random.integers(-reach, reach + 1)))
        return Tensor(name="t", shape=shape, dtype=dtype, zero_point=zero_point)

    def image(self, dtype, channels=None):
        channels = channels or self.pick(1, 2, 3, 5, 8, 9, 16, 19)
        return self.tensor((self.pick(1, 1, 2), *self.pair(1, 2, 5, 8, 13), channels), dtype)

    def window(self, x, *, dilated=True):
        """Gives it, and the leading axes of its output. No output sees only padding."""
        kernel, stride = self.pair(1, 2, 3, 3, 5), self.pair(1, 1, 2, 3)
        dilation = self.pair(1, 1, 1, 2) if dilated else (1, 1)
        padding = tuple((k - 1) // 2 * d for k, d in zip(kernel, dilation, strict=True))
        size = [-(-n // s) for n, s in zip(x.shape[1:3], stride, strict=True)]
        window = graph.Window(kernel=kernel, stride=stride, dilation=dilation, padding=padding)
        return window, (x.shape[0], *size)

    def fields(self, x, y):
        clamp = tuple(n // 3 for n in y.dtype.limits)
        clamp = None if y.dtype == "int32" else self.pick(None, None, clamp)
        return {"name": "layer", "op": "OP", "inputs": (x,), "output": y, "clamp": clamp}

    def scale(self, x, y, gain, channels=1):
        """One that leaves most outputs unclamped, if the sums are ``gain`` times the inputs."""
        ratio = min(y.dtype.limits[1], 1 << 24) / x.dtype.limits[1] / gain
        factors = ratio * self.random.uniform(0.3, 0.9, self.pick(1, channels))
        return graph.Scale.of(factors, round_once=self.pick(True, True, False))

    def weighted(self, x, y, *shape):
        """Weights of four, eight or nine bits. Some biases are far beyond 32 bits."""
        most = self.pick(8, 128, 128, 140, 256)
        weights = self.random.integers(1 - most, most, shape, np.int16)
        gain = most * (weights.size / shape[-1]) ** 0.5
        typical = int(gain * x.dtype.limits[1])
        bias = self.random.integers(-typical // 4, typical // 4, shape[-1])
        if x.dtype == "int16" and self.pick(True, False, False, False):
            bias, gain = bias << 16, gain * 2**15
        scale = self.scale(x, y, gain, shape[-1])
        return {"weights": weights, "bias": bias, "scale": scale, **self.fields(x, y)}

    def conv(self, source, target):
        groups, depth, each = (
            self.pick(1, 1, 1, 3),
            self.pick(1, 3, 4, 7, 17),
            self.pick(1, 3, 8, 9),
        )
        x = self.image(source, groups * depth)
        window, size = self.window(x)
        y = self.tensor((*size, groups * each), target)
        weighted = self.weighted(x, y, *window.kernel, depth, groups * each)
        return graph.Conv(window=window, **weighted)

    def depthwise(self, source, target):
        x = self.image(source)
        window, size = self.window(x)
        y = self.tensor((*size, x.shape[3] * self.pick(1, 1, 1, 3)), target)
        return graph.Depthwise(window=window, **self.weighted(x, y, *window.kernel, y.shape[3]))

    def dense(self, source, target):
        rows, depth, channels = self.pick(1, 2, 7, 40), self.pick(1, 5, 33, 700), self.pick(2, 19)
        x, y = self.tensor((rows, depth), source), self.tensor((rows, channels), target)
        return graph.Dense(**self.weighted(x, y, depth, channels))

    def sum(self, source, target):
        outer, count, inner = self.pick(1, 3), self.pick(2, 9, 300), self.pick(1, 5, 16)
        x, y = self.tensor((outer, count, inner), source), self.tensor((outer, inner), target)
        scale = self.scale(x, y, count**0.5 + count * (x.zero_point != 0) / 3)
        return graph.Sum(count=count, inner=inner, scale=scale, **self.fields(x, y))

    def largest(self, source, _):
        outer, count, inner = self.pick(1, 3), self.pick(2, 9, 300), self.pick(1, 5, 16)
        x, y = self.tensor((outer, count, inner), source), self.tensor((outer, inner), source)
        return graph.Largest(count=count, inner=inner, **self.fields(x, y))

    def pooled(self, source, **changes):
        x = self.image(source)
        window, size = self.window(x, dilated=False)
        if self.pick(True, False, False):
            window, size = graph.Window(kernel=x.shape[1:3]), (x.shape[0], 1, 1)
        y = Tensor(
            name="y", shape=(*size, x.shape[3]), dtype=source, zero_point=x.zero_point, **changes
        )
        return {"window": window, **self.fields(x, y)}

    def max_pool(self, source, _):
        return graph.MaxPool(**self.pooled(source))

    def average_pool(self, source, _):
        """With ties away from zero, up, or to even."""
        if self.pick(True, False):
            return graph.AveragePool(**self.pooled(source, unsigned=self.pick(True, False)))
        padded = self.pick(True, False)
        return graph.AveragePool(gain=1.0, counts_padding=padded, **self.pooled(source))


KINDS = ("conv", "depthwise", "dense", "sum", "largest", "max_pool", "average_pool")


def random_layer(seed):
    maker = Maker(seed)
    return getattr(maker, KINDS[seed % len(KINDS)])(*maker.pick(*TYPES))


def check_layer(layer, config, backend="model", *, batch=1, seed=0, values=None):
    """Gives the runner, once its result is found to be that of the layer's kernel on the host."""
    random, network = np.random.default_rng(seed), graph_of(layer)
    samples = [values or [random_values(random, t) for t in network.inputs] for _ in range(batch)]
    expected = np.stack([open_golden(network)(sample)[0] for sample in samples])
    inputs = [np.stack(each) for each in zip(*samples, strict=True)]
    runner, [found] = run_graph(batched(network, batch), config, inputs, backend)
    np.testing.assert_array_equal(found.reshape(expected.shape), expected, f"{layer} on {config}")
    return runner
