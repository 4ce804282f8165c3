"""Random networks of all of TFLite's arithmetic, whose types change along the way.

No runtime has every operator in every type. So each network is made for one of the two.
"""

import math

import numpy as np
import tflite

from support import flow_steps, networks
from support.arithmetic import operator
from support.builder import Network
from support.networks import _chance, _pick
from support.operators import ints
from tflite_writer import Tensor, constant

MICRO, LITERT = "tflite-micro", "LiteRT"
FIRST_WITH_FLOW = 100
"""From this seed on, half of the steps are those of ``flow_steps``."""


def varied_network(seed) -> bytes:
    """A chain of 3 to 6 steps, each of one operator or a few."""
    net = _Varied(seed, dtype=("int8", "int16")[seed % 3 == 0])
    runtime = _pick(net, [MICRO, LITERT])
    x = net.input([1, *(_pick(net, (2, 3, 5, 8, 9)) for _ in "hw"), _pick(net, (2, 3, 8, 17))])
    for _ in range(net.rng.integers(3, 7)):
        has_flow = seed >= FIRST_WITH_FLOW and _chance(net, 0.5)
        x = _step(net, x, runtime, flow_steps.STEPS if has_flow else _STEPS)
    if runtime == LITERT:
        return net.to_bytes(x, net.function("RELU_0_TO_1", net.quantise(x, "int8")))
    return net.to_bytes(x)


def _step(net, x, runtime, choices):
    net.dtype = x.dtype
    steps = [
        step
        for step, in_micro, in_litert in choices
        if x.dtype in (in_micro if runtime == MICRO else in_litert).split()
    ]
    return _pick(net, steps)(net, x)


def _softmax(x):
    terms = np.exp(x - x.max(axis=-1, keepdims=True))
    return terms / terms.sum(axis=-1, keepdims=True)


_FUNCTIONS = {
    "ABS": np.abs,
    "EXP": lambda x: np.exp(x.clip(None, 4)),
    "LOG": lambda x: np.log(x.clip(0.01)),
    "SQRT": lambda x: np.sqrt(x.clip(0)),
    "RSQRT": lambda x: x.clip(0.05) ** -0.5,
    "GELU": lambda x: x * (1 + np.tanh(0.85 * x)) / 2,
    "ELU": lambda x: np.where(x < 0, np.expm1(x.clip(None, 0)), x),
    "HARD_SWISH": lambda x: x * (x + 3).clip(0, 6) / 6,
    "LEAKY_RELU": lambda x: np.maximum(x, x / 5),
    "RELU": lambda x: x.clip(0),
    "RELU6": lambda x: x.clip(0, 6),
    "RELU_0_TO_1": lambda x: x.clip(0, 1),
    "RELU_N1_TO_1": lambda x: x.clip(-1, 1),
    "NEG": np.negative,
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": np.divide,
    "SQUARED_DIFFERENCE": lambda a, b: (a - b) ** 2,
    "PRELU": lambda x, slope: np.where(x < 0, x * slope, x),
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "FLOOR_DIV": np.divide,
    "FLOOR_MOD": np.mod,
    "ADD_N": lambda *terms: sum(terms),
    "BATCH_MATMUL": np.matmul,
}


class _Varied(Network):
    """Its real values only serve to fit scales, so they need not be exact."""

    def add_operator(self, op, inputs, values, *, like=None, dtype=None, **options):
        dtype = dtype or inputs[0].dtype
        y = self._layer(op, inputs, values, like or self._fit(values, "NONE", dtype), dtype=dtype)
        self.operators[-1] = operator(op, inputs, y, **options)
        return y

    def function(self, op, *inputs, **rest):
        with np.errstate(all="ignore"):
            samples = zip(*(self._values[x] for x in inputs), strict=True)
            values = np.stack([_FUNCTIONS[op](*sample) for sample in samples])
        return self.add_operator(op, list(inputs), np.nan_to_num(values).clip(-99, 99), **rest)

    def quantise(self, x, dtype):
        return self.add_operator("QUANTIZE", [x], self._values[x], dtype=dtype)

    def plain(self, op, inputs, shape, dtype, **options):
        """An operator whose output has no scale."""
        y = Tensor(name=f"{op.lower()}_{len(self.operators)}", shape=tuple(shape), dtype=dtype)
        self.operators.append(operator(op, inputs, y, **options))
        return y

    def reduced(self, op, x):
        """Along any axes, which are kept."""
        axes = self.rng.permutation(len(x.shape))[: self.rng.integers(1, 3)]
        function = {"MEAN": np.mean, "SUM": np.sum, "REDUCE_MAX": np.max, "REDUCE_MIN": np.min}[op]
        values = function(self._values[x], tuple(axes + 1), keepdims=True)
        like = _like(x) if op.startswith("REDUCE") else None
        return self.add_operator(op, [x, ints(axes)], values, like=like, KeepDims=True)

    def partner(self, x, **fields):
        """A constant that broadcasts to ``x``."""
        some_axes = tuple(length if _chance(self, 0.5) else 1 for length in x.shape)
        return self.constant(_pick(self, [x.shape, x.shape[-1:], (1,), some_axes]), **fields)


def _like(x):
    return x.scale, x.zero_point


def _of_one(op, **options):
    return lambda net, x: net.function(op, x, **options)


def _root(op):
    """The reference stops at a negative input."""

    def step(net, x):
        return net.function(op, net.function("RELU", x))

    return step


def _hard_swish(net, x):
    """The reference refuses an output whose steps are 128 times finer than its input's."""
    y = net.function("HARD_SWISH", x)
    y.scale = max(y.scale, x.scale / 127)
    return y


def _of_two(op, **options):
    def step(net, x):
        other = net.reduced("MEAN", x) if _chance(net, 0.5) else net.partner(x)
        return net.function(op, *_pick(net, [(x, other), (other, x)]), **options)

    return step


def _fused(op):
    return lambda net, x: _of_two(op, FusedActivationFunction=_pick(net, [0, 0, 1, 3]))(net, x)


def _extreme(net, x):
    other = net.partner(x, scale=x.scale, zero_point=x.zero_point)
    return net.function(_pick(net, ["MAXIMUM", "MINIMUM"]), x, other, like=_like(x))


def _quotient(op, **options):
    def step(net, x):
        divisor = net.partner(x, zero_point=0)
        divisor.data = np.where(abs(divisor.data.astype(int)) < 2, 5, divisor.data)
        return net.function(op, x, divisor, **options)

    return step


def _prelu(net, x):
    net.dtype = x.dtype.replace("16", "8")
    return net.function("PRELU", x, net.partner(x, scale=0.004))


def _spread(op):
    """Takes a reduction off its input."""
    return lambda net, x: net.function("SUB", x, net.reduced(op, x), FusedActivationFunction=0)


def _choice(*comparisons, joins=("LOGICAL_AND", "LOGICAL_OR"), reductions, select="SELECT_V2"):
    def step(net, x):
        first, second = (
            net.plain(_pick(net, comparisons), [x, net.partner(x)], x.shape, "bool") for _ in "ab"
        )
        if _chance(net, 0.5):
            operands, shape = [second, ints([-1])], (*x.shape[:-1], 1)
            second = net.plain(_pick(net, reductions), operands, shape, "bool", KeepDims=True)
        second = net.plain("LOGICAL_NOT", [second], second.shape, "bool")
        both = net.plain(_pick(net, joins), [first, second], x.shape, "bool")
        other = net.constant(x.shape, scale=x.scale, zero_point=x.zero_point)
        rest = {"like": _like(x), "dtype": x.dtype}
        return net.add_operator(select, [both, x, other], net._values[x], **rest)

    return step


def _in_int32(net, x):
    """The place of the largest value or the smallest, doubled, is added to the integers."""
    axis = int(net.rng.integers(2))
    op, kind = _pick(net, ["ARG_MAX", "ARG_MIN"]), tflite.TensorType.INT32
    shape = (*x.shape[:axis], *x.shape[axis + 1 :])
    places = net.plain(op, [x, ints(axis)], shape, "int32", OutputType=kind)
    y = net.plain("CAST", [x], x.shape, "int32")
    for op, other in [("MUL", ints([3])), ("ADD", places), ("SUB", ints([5])), ("DIV", ints([-4]))]:
        y = net.plain(op, [y, other], x.shape, "int32", FusedActivationFunction=0)
    return net.add_operator("CAST", [y], net._values[x], like=_like(x), dtype=x.dtype)


def _rows(op, function, scale, zero_point, dtype=None, **options):
    def step(net, x):
        like = scale, zero_point + 128 * (x.dtype == "uint8" and not dtype)
        return net.add_operator(
            op, [x], function(net._values[x]), like=like, dtype=dtype, **options
        )

    return step


def _wide_softmax(net, x):
    y = _rows("SOFTMAX", _softmax, 2**-16, -(2**15), "int16", Beta=1.0)(net, x)
    return net.quantise(y, "int16")


def _cumulative_sum(net, x):
    axis = int(net.rng.integers(len(x.shape)))
    options = {name: _chance(net, 0.5) for name in ("Exclusive", "Reverse")}
    return net.add_operator("CUMSUM", [x, ints(axis)], net._values[x].cumsum(axis + 1), **options)


def _attention(net, x):
    values = net._values[x] @ net._values[x].swapaxes(-1, -2)
    scores = net.add_operator("BATCH_MATMUL", [x, x], values, AdjY=True)
    return net.function("BATCH_MATMUL", scores, x, AdjX=_chance(net, 0.5))


def _dense_of_computed_weights(net, x):
    """They are the input's own rows."""
    rows = net.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))
    if rows.shape[0] > 40:
        return x
    step = np.abs(net._values[rows]).max() / 127 or 1
    weights = net.add_operator("QUANTIZE", [rows], net._values[rows], like=(step, 0), dtype="int8")
    values = np.stack([a @ b.T for a, b in zip(net._values[x], net._values[weights], strict=True)])
    return net.add_operator("FULLY_CONNECTED", [x, weights], values, KeepNumDims=True)


def _transposed_conv(net, x):
    stride, (_, height, width, depth) = int(net.rng.integers(1, 3)), x.shape
    shape = (1, stride * height, stride * width, 3)
    if math.prod(shape) > 600:
        return x
    values = net.rng.integers(-127, 128, (3, 3, 2, depth), np.int8)
    weights = constant("weights", values, net.rng.uniform(0.002, 0.004, 3))
    spread = net._values[x].std() * math.sqrt(depth) / 2
    sums = net.rng.normal(0, spread, (len(net._values[x]), *shape))
    options = {"StrideH": stride, "StrideW": stride, "dtype": x.dtype}
    return net.add_operator("TRANSPOSE_CONV", [ints(shape), weights, x], sums, **options)


def _conv(net, x):
    """LiteRT needs a bias."""
    options = networks._weighting(net) | {"bias": True}
    return net.conv(x, _pick(net, (3, 8, 9)), **networks._window(net, x, dilated=True), **options)


def _dense(net, x):
    return net.dense(x, _pick(net, (2, 7, 16)), keep_num_dims=True, **networks._weighting(net))


def _retyped(dtype):
    return lambda net, x: net.quantise(x, dtype)


_ORDERS = ("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "NOT_EQUAL", "EQUAL")
_SIGNED, _ALL = "int8 int16", "int8 int16 uint8"

# The step, and the types of input that tflite-micro and LiteRT take it in.
_STEPS = [
    *[(_conv, _SIGNED, _SIGNED), (_dense, _SIGNED, _SIGNED)] * 2,
    *[(_retyped("int16"), "int8", "int8"), (_retyped("int8"), "int16", "int16 uint8")] * 3,
    *[(_retyped("uint8"), "", "int8")] * 2,
    (networks._depthwise, _SIGNED, _SIGNED),
    (networks._pool, _SIGNED, _ALL),
    (networks._table, _SIGNED, _ALL),
    (_transposed_conv, _SIGNED, _SIGNED),
    (_attention, _SIGNED, _SIGNED),
    (_dense_of_computed_weights, _SIGNED, _SIGNED),
    *[(_fused(op), _SIGNED, _ALL) for op in ("ADD", "SUB", "MUL")],
    (_of_two("SQUARED_DIFFERENCE"), _SIGNED, "int8"),
    (_quotient("DIV", FusedActivationFunction=0), "int8", _ALL),
    *[(_quotient(op), "", _SIGNED) for op in ("FLOOR_DIV", "FLOOR_MOD")],
    (lambda net, x: net.function("ADD_N", x, x, x), "int8", ""),
    (_cumulative_sum, "int8", ""),
    (_extreme, _SIGNED, _ALL),
    (_prelu, _SIGNED, "int8 uint8"),
    (_of_one("ABS"), _SIGNED, _SIGNED),
    *[(_of_one(op), "", _SIGNED) for op in ("EXP", "LOG", "NEG")],
    (_root("SQRT"), "", _SIGNED),
    (_root("RSQRT"), _SIGNED, _SIGNED),
    *[(_of_one("GELU", Approximate=flag), "", _ALL) for flag in (False, True)],
    (_of_one("ELU"), "int8", ""),
    (_hard_swish, "int8", "int8 uint8"),
    (_of_one("LEAKY_RELU", Alpha=0.2), _SIGNED, _ALL),
    (_of_one("RELU6"), "", _ALL),
    (_of_one("RELU_N1_TO_1"), "", "int8 uint8"),
    (_spread("SUM"), _SIGNED, ""),
    *[(_spread(op), "int8", _ALL) for op in ("REDUCE_MAX", "REDUCE_MIN")],
    (_choice(*_ORDERS, reductions=["REDUCE_ALL"]), "int8", ""),
    (_choice(*_ORDERS, reductions=["REDUCE_ANY"], select="SELECT"), "", _ALL),
    (_in_int32, "int8", "int8 uint8"),
    (lambda net, x: net.softmax(x), _SIGNED, _ALL),
    (_wide_softmax, "int8", ""),
    (_rows("LOG_SOFTMAX", lambda x: np.log(_softmax(x) + 1e-9), 1 / 16, 127), "int8", "int8 uint8"),
    (_rows("L2_NORMALIZATION", np.tanh, 1 / 128, 0), "int8", "int8 uint8"),
]
