"""Test networks: a builder for particular ones, and random ones with awkward shapes."""

import math

import numpy as np
import tflite

from support.builder import ACTIVATIONS, Network, codes

__all__ = ["Network", "random_inputs", "random_network"]

_LENGTHS = (1, 2, 3, 5, 6, 7, 8, 9, 11, 13, 14)
_CHANNELS = (1, 2, 3, 4, 5, 7, 8, 11, 13, 16, 17, 19, 20)


def random_inputs(model: bytes, seed=0) -> list[np.ndarray]:
    """One uniformly random value for each of the model's inputs, with the batch axis."""
    rng = np.random.default_rng(seed)
    graph = tflite.Model.GetRootAs(model).Subgraphs(0)
    inputs = [graph.Tensors(number) for number in graph.InputsAsNumpy()]
    types = ["int16" if x.Type() == tflite.TensorType.INT16 else "int8" for x in inputs]
    return [
        rng.integers(*codes(dtype), x.ShapeAsNumpy(), dtype)
        for x, dtype in zip(inputs, types, strict=True)
    ]


def random_network(seed, dtype="int8") -> bytes:
    """A chain of 3 to 7 layers with one input and one output, and some skip connections."""
    net = Network(seed, dtype=dtype)
    batch = 2 if _chance(net, 0.12) else 1
    x = net.input((batch, _pick(net, _LENGTHS), _pick(net, _LENGTHS), _pick(net, _CHANNELS)))
    layers = net.rng.integers(3, 8)
    while (left := layers - len(net.operators)) > 0:
        steps = [
            step
            for step, weight, needs_image, length in _STEPS
            if length <= left and (len(x.shape) == 4 or not needs_image)
            for _ in range(weight)
        ]
        x = _pick(net, steps)(net, x)
    return net.to_bytes(x)


def _conv(net, x):
    return net.conv(x, _pick(net, _CHANNELS), **_window(net, x, dilated=True), **_weighting(net))


def _depthwise(net, x):
    multiplier = _pick(net, [m for m in (1, 1, 1, 2, 3, 8) if m == 1 or m * x.shape[3] <= 20])
    window = _window(net, x, dilated=True)
    return net.depthwise(x, multiplier=multiplier, **window, **_weighting(net))


def _dense(net, x):
    rows = _pick(
        net, [{}, {"depth": x.shape[-1]}, {"keep_num_dims": True}, {"keep_num_dims": True}]
    )
    return net.dense(x, _pick(net, _CHANNELS), **rows, **_weighting(net))


def _pool(net, x):
    pool = _pick(net, [net.average_pool, net.max_pool])
    if _chance(net, 0.15):
        window = {"kernel": 1, "stride": 2}
    elif _chance(net, 0.1):
        window = {"kernel": x.shape[1:3]}
    else:
        window = _window(net, x, dilated=False)
    return pool(x, **window, activation=_activation(net))


def _residual(net, x):
    kernel = _pair(net, (1, 2, 3))
    if _chance(net, 0.5):
        branch = net.conv(x, x.shape[3], kernel, **_weighting(net))
    else:
        branch = net.depthwise(x, kernel, **_weighting(net))
    return _add(net, x, branch)


def _add_pooled(net, x):
    """Broadcasts a computed tensor."""
    kernel = _pick(net, [x.shape[1:3], (x.shape[1], 1), (1, x.shape[2])])
    return _add(net, x, net.average_pool(x, kernel))


def _add_constant(net, x):
    some_axes = tuple(length if _chance(net, 0.5) else 1 for length in x.shape)
    return _add(net, x, net.constant(_pick(net, [x.shape, x.shape[-1:], (), some_axes])))


def _add(net, a, b):
    return net.add(*_pick(net, [(a, b), (b, a)]), activation=_activation(net))


def _table(net, x):
    return _pick(net, [net.logistic, net.tanh])(x)


def _reshape(net, x):
    if len(x.shape) == 4 and _chance(net, 0.7):
        return net.reshape(x, (x.shape[0], *net.rng.permutation(x.shape[1:]).tolist()))
    if len(x.shape) == 4:
        return net.reshape(x, (x.shape[0], math.prod(x.shape[1:])))
    return net.reshape(x, (1, x.shape[0], 1, x.shape[1]))


def _softmax(net, x):
    # Over one value the result is constant, and over hundreds tflite-micro overflows.
    return net.softmax(x) if 1 < x.shape[-1] <= 20 else _dense(net, x)


# The step, how often it is chosen, whether it needs an image, and how many layers it adds.
_STEPS = [
    (_conv, 9, True, 1),
    (_depthwise, 7, True, 1),
    (_pool, 6, True, 1),
    (_residual, 4, True, 2),
    (_add_pooled, 1, True, 2),
    (_dense, 3, False, 1),
    (_add_constant, 2, False, 1),
    (_table, 2, False, 1),
    (_reshape, 2, False, 1),
    (_softmax, 1, False, 1),
]


def _window(net, x, *, dilated):
    kernel = _pair(net, (1, 1, 2, 3, 3, 3, 4, 5))
    dilation = _pair(net, (1, 2, 3)) if dilated and _chance(net, 0.25) else (1, 1)
    fits = all((k - 1) * d < n for k, d, n in zip(kernel, dilation, x.shape[1:3], strict=True))
    window = {
        "kernel": kernel,
        "stride": _pair(net, (1, 1, 1, 1, 2, 2, 3)),
        "padding": "VALID" if fits and _chance(net, 0.5) else "SAME",
    }
    return {**window, "dilation": dilation} if dilated else window


def _weighting(net):
    return {
        "activation": _activation(net),
        "bias": _chance(net, 0.85),
        "per_channel": _chance(net, 0.7),
        "gain": net.rng.uniform(1.1, 2.5) if _chance(net, 0.1) else None,
    }


def _activation(net):
    return _pick(net, ["NONE", "NONE", *ACTIVATIONS])


def _pair(net, choices):
    return _pick(net, choices), _pick(net, choices)


def _pick(net, choices):
    return choices[net.rng.integers(len(choices))]


def _chance(net, probability):
    return bool(net.rng.random() < probability)
