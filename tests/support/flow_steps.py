"""Steps for the random networks, which move values, keep state, loop or pass through floats.

Each takes an image with a batch of 1, and gives one. Its real values only serve to fit scales.
"""

import dataclasses
import math

import numpy as np

from support import flow_cases
from support.flow_cases import op, plain
from support.networks import _chance, _pick
from support.operators import Maker, ints
from tflite_writer import Operator, Subgraph, constant

_MOST_VALUES = 2000


def _made(net, name, inputs, x, shape, **options):
    """An output with the scale of ``x``, and values like its."""
    y = dataclasses.replace(x, name=f"{name.lower()}_{len(net.operators)}", shape=tuple(shape))
    net._values[y] = np.resize(net._values[x], (len(net._values[x]), *y.shape))
    net.operators.append(op(name, inputs, y, **options))
    return y


def _moving(name, plan):
    """``plan`` gives the further operands, the shape and the options, for a random axis."""

    def step(net, x):
        operands, shape, options = plan(net, x, int(net.rng.integers(1, 4)))
        if math.prod(shape) > _MOST_VALUES:
            return x
        return _made(net, name, [x, *operands], x, map(int, shape), **options)

    return step


def _with(shape, axis, length):
    return (*shape[:axis], length, *shape[axis + 1 :])


def _box(net, x):
    sizes = [int(net.rng.integers(1 + (n > 1), n + 1)) for n in x.shape]
    return [int(net.rng.integers(n - m + 1)) for n, m in zip(x.shape, sizes, strict=True)], sizes


def _tile(net, x, axis):
    counts = _with((1,) * 4, axis, _pick(net, (2, 3)))
    return [ints(counts)], np.multiply(x.shape, counts), {}


def _mirror(net, x, axis):
    widths = np.array([net.rng.integers(min(n, 3), size=2) for n in x.shape])
    return [ints(widths)], x.shape + widths.sum(axis=1), {"Mode": _pick(net, (0, 1))}


def _strided(net, x, axis):
    steps = [1, *(_pick(net, (1, 2, -1, -2)) for _ in range(3))]
    shape = [-(-n // abs(step)) for n, step in zip(x.shape, steps, strict=True)]
    return [ints([0] * 4), ints([0] * 4), ints(steps)], shape, {"BeginMask": 15, "EndMask": 15}


def _slice(net, x, axis):
    starts, sizes = _box(net, x)
    return [ints(starts), ints(sizes)], sizes, {}


def _gather(net, x, axis):
    places = net.rng.integers(x.shape[axis], size=net.rng.integers(2, 9))
    return [ints(places)], _with(x.shape, axis, len(places)), {"Axis": axis}


def _gather_pixels(net, x, axis):
    places = net.rng.integers(x.shape[:3], size=(1, 3, 4, 3))
    return [ints(places)], (1, 3, 4, x.shape[3]), {}


def _update(net, x, axis):
    starts, sizes = _box(net, x)
    return (
        [net.constant(tuple(sizes), scale=x.scale, zero_point=x.zero_point), ints(starts)],
        x.shape,
        {},
    )


def _transpose(net, x, axis):
    axes = [0, *net.rng.permutation([1, 2, 3])]
    return [ints(axes)], [x.shape[n] for n in axes], {}


def _resize(net, x, axis):
    size = [_pick(net, (2 * n, 2 * n - 1, int(net.rng.integers(2, 12)))) for n in x.shape[1:3]]
    options = _pick(net, [{"AlignCorners": False}, {"AlignCorners": True}, {"HalfPixelCenters": 1}])
    return [ints(size)], (1, *size, x.shape[3]), options


def _largest_pixels(net, x):
    """Gathers at places that are computed: each channel's row with the largest first value."""
    if math.prod(x.shape) * x.shape[3] > _MOST_VALUES:
        return x
    rows = net.plain("ARG_MAX", [x, ints(2)], (1, x.shape[1], x.shape[3]), "int32", OutputType=2)
    shape = (1, x.shape[1], x.shape[3], x.shape[3])
    return _made(net, "GATHER", [x, rows], x, shape, Axis=2, BatchDims=2)


def _scatter(net, x):
    places = net.rng.integers((1, 4), size=(1, x.shape[1], 2))
    shape = _with(x.shape, 1, 4)
    return _made(net, "SCATTER_ND", [ints(places), x, ints(shape)], x, shape)


def _concatenation(net, x):
    axis = int(net.rng.integers(1, 4))
    other = _made(net, "REVERSE_V2", [x, ints([axis])], x, x.shape)
    shape = _with(x.shape, axis, 2 * x.shape[axis])
    return _made(net, "CONCATENATION", [other, x], x, shape, Axis=axis)


def _island(net, x):
    """Only functions whose every bit is fixed, as a table cannot follow a C library."""
    real = net.plain("DEQUANTIZE", [x], x.shape, "float32")
    for _ in range(net.rng.integers(1, 3)):
        name = _pick(net, ["NEG", "HARD_SWISH", "RELU6", "ABS", "SQUARED_DIFFERENCE"])
        others = [constant("half", np.float32([0.5]))] * (name == "SQUARED_DIFFERENCE")
        net.operators.append(op(name, [real, *others], real := plain(*x.shape, dtype="float32")))
    return _made(net, "QUANTIZE", [real], x, x.shape)


def _loop(net, x):
    def carried():
        return [plain(), dataclasses.replace(x)]

    (i, _), (j, y), (after, doubled) = asked, given, made = carried(), carried(), carried()
    truth = plain(dtype="bool")
    condition = Subgraph([op("LESS", [i, ints(_pick(net, (1, 3)))], truth)], asked, [truth])
    steps = [op("ADD", [j, ints(1)], after), op("ADD", [y, y], doubled)]
    options = {"CondSubgraphIndex": condition, "BodySubgraphIndex": Subgraph(steps, given, made)}
    _, result = ends = carried()
    net.operators.append(Operator("WHILE", [ints(0), x], ends, options))
    net._values[result] = net._values[x]
    return result


def _stateful(build):
    """The operator of such a case, whose input is cut from ``x``."""

    def step(net, x):
        layer = build(net)(Maker(net.rng, x.dtype))
        first, y = layer.inputs[0], layer.outputs[0]
        flat = _made(net, "RESHAPE", [x, ints([math.prod(x.shape)])], x, [math.prod(x.shape)])
        parts = [flat] * -(-math.prod(first.shape) // math.prod(x.shape))
        if len(parts) > 10:
            net.operators.pop()
            return x
        flat = _made(net, "CONCATENATION", parts, x, [len(parts) * math.prod(x.shape)], Axis=0)
        count = math.prod(first.shape)
        flat = _made(net, "SLICE", [flat, ints([0]), ints([count])], x, [count])
        layer.inputs[0] = _made(net, "RESHAPE", [flat, ints(first.shape)], x, first.shape)
        net.operators.append(layer)
        net._values[y] = net.rng.normal(
            0, 40 * y.scale * (256 if y.dtype == "int16" else 1), (8, *y.shape)
        )
        shape = (1, *[1] * (3 - len(y.shape)), *y.shape)
        return _made(net, "RESHAPE", [y, ints(shape)], y, shape)

    return step


def _lstm(*extras):
    return lambda net: flow_cases.lstm(
        time_major=_chance(net, 0.5),
        cell_scale=2.0 ** -net.rng.integers(9, 16),
        clip=_pick(net, (0.0, 0.8)),
        extras=[each for each in extras if _chance(net, 0.5)],
    )


def _svdf(*states):
    return lambda net: flow_cases.svdf(_pick(net, states), _pick(net, (1, 2)), _pick(net, (2, 8)))


_SIGNED, _ALL = "int8 int16", "int8 int16 uint8"

# The step, and the types of input that tflite-micro and LiteRT take it in.
STEPS = [
    (_moving("TILE", _tile), "", _ALL),
    (_moving("MIRROR_PAD", _mirror), "int8", _ALL),
    (_moving("STRIDED_SLICE", _strided), _SIGNED, _ALL),
    (_moving("SLICE", _slice), _SIGNED, _ALL),
    (_moving("GATHER", _gather), "int8", _ALL),
    (_moving("GATHER_ND", _gather_pixels), "int8", _ALL),
    (_moving("DYNAMIC_UPDATE_SLICE", _update), _SIGNED, _ALL),
    (_moving("TRANSPOSE", _transpose), _SIGNED, _ALL),
    (_moving("RESIZE_NEAREST_NEIGHBOR", _resize), _SIGNED, _ALL),
    *[(_moving("RESIZE_BILINEAR", _resize), "int8", _ALL)] * 2,
    (_largest_pixels, "int8", "int8 uint8"),
    (_scatter, "", "int8 uint8"),
    (_concatenation, _SIGNED, _ALL),
    (_island, _SIGNED, _ALL),
    (_loop, _SIGNED, _ALL),
    (_stateful(_lstm()), _SIGNED, ""),
    (_stateful(_lstm("coupled", "peepholes", "projection", "norms")), "", "int8"),
    (_stateful(_svdf("int8", "int16")), "int8", ""),
    (_stateful(_svdf("int16")), "", "int8"),
]
