"""Random networks of the blocks that mobile CNNs are made of, with tensors too large to stay."""

import numpy as np

from support.builder import Network

_CHANNELS = (2, 3, 4, 8, 8, 12, 16, 16, 24, 33, 48)


def multiply(net, a, b):
    values = net._values[a] * net._values[b]
    return net._layer("MUL", [a, b], values, net._fit(values, "NONE", a.dtype), {}, "NONE")


def random_blocks(seed, dtype="int8") -> bytes:
    net = Network(seed, dtype=dtype)
    height, width = net.rng.choice([1, 5, 9, 14, 17, 23], 2).tolist()
    x = net.input((1 + (net.rng.random() < 0.1), height, width, _pick(net, _CHANNELS)))
    for _ in range(net.rng.integers(1, 4)):
        x = _pick(net, [_inverted, _inverted, _separable, _excited, _plain])(net, x)
    return net.to_bytes(x)


def _inverted(net, x):
    y = _depthwise(net, _curve(net, net.conv(x, _pick(net, _CHANNELS[5:]), activation="RELU6")))
    y = net.conv(_curve(net, y), x.shape[3])
    return net.add(*net.rng.permutation([x, y])) if x.shape == y.shape else y


def _separable(net, x):
    return net.conv(_depthwise(net, x), _pick(net, _CHANNELS))


def _excited(net, x):
    y = _depthwise(net, net.conv(x, _pick(net, _CHANNELS[5:])))
    gate = net.logistic(net.conv(net.average_pool(y, y.shape[1:3]), y.shape[3]))
    return net.conv(multiply(net, y, gate), _pick(net, _CHANNELS))


def _plain(net, x):
    y = net.conv(x, _pick(net, _CHANNELS), **_window(net, x))
    if net.rng.random() < 0.5:
        y = _pick(net, [net.max_pool, net.average_pool])(y, 3, stride=2, padding="SAME")
    return net.conv(y, _pick(net, _CHANNELS[:6]), **_window(net, y))


def _depthwise(net, x):
    return net.depthwise(x, **_window(net, x))


def _curve(net, x):
    return _pick(net, [net.tanh, net.logistic])(x) if net.rng.random() < 0.3 else x


def _window(net, x):
    def pair(*choices):
        first = _pick(net, choices)
        return first, first if net.rng.random() < 0.7 else _pick(net, choices)

    kernel, dilation = pair(1, 2, 3, 3, 3, 3, 4, 5, 7), pair(1, 1, 1, 1, 1, 1, 1, 2)
    fits = all(np.less((np.array(kernel) - 1) * dilation, x.shape[1:3]))
    padding = "VALID" if fits and net.rng.random() < 0.3 else "SAME"
    stride = pair(1, 1, 1, 1, 2, 2, 3)
    return {"kernel": kernel, "stride": stride, "dilation": dilation, "padding": padding}


def _pick(net, choices):
    return choices[net.rng.integers(len(choices))]
