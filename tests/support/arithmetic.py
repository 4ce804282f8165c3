"""TFLite's arithmetic: one operator for each case, with the types that some runtime has it in.

A case makes an operator and no model, so that many can lie side by side in one file.
"""

import ml_dtypes
import numpy as np
import tflite

from support.operators import POOL, Maker, ints, random_values
from systolite.importers.tflite.operators import READERS
from tflite_writer import Operator, constant, write_tflite

RELU = {"FusedActivationFunction": tflite.ActivationFunctionType.RELU}
NONE = {"FusedActivationFunction": tflite.ActivationFunctionType.NONE}


def operator(op, inputs, output, **options):
    return Operator(op, inputs, [output], options, READERS[op].options)


def limited(tensor, limit):
    """Marks an input that the reference takes only some values of."""
    tensor.name += f" {limit}"
    return tensor


def spread(m):
    """A factor for a scale, so that multipliers get many exponents."""
    return 2 ** m.rng.uniform(-2, 2)


def unary(op, gain=1, limit="", **options):
    def build(m):
        x, y = m.t(m.length, gain=spread(m)), m.t(m.length, gain=gain * spread(m))
        return operator(op, [limited(x, limit)], y, **options)

    return build


def fixed(op, scale, zero_point, shape=None, input_scale=None, **options):
    """The output's scale is laid down."""

    def build(m):
        x = m.t(*(shape or [m.length]), gain=spread(m))
        x.scale = input_scale or x.scale
        return operator(op, [x], m.fixed(*x.shape, scale=scale, zero_point=zero_point), **options)

    return build


def binary(op, a=(3, 40, 9), b=(40, 1), *, const=None, gain=2, result=None, limit="", **options):
    def build(m):
        inputs = [
            (m.c if n == const else m.t)(*shape, gain=spread(m)) for n, shape in enumerate((a, b))
        ]
        limited(inputs[1], limit)
        if const == 1:
            inputs[1].data = within(inputs[1], inputs[1].data)
        output = m.t(*np.broadcast_shapes(a, b), gain=gain * spread(m), dtype=result)
        return operator(op, inputs, output, **options)

    return build


def alike(op, count=2, **options):
    """Every tensor has the same scale."""

    def build(m):
        y = m.t(7, 50)
        return operator(op, [m.t(7, 50, like=y) for _ in range(count)], y, **options)

    return build


def in_powers_of_two(op, *exponents, **options):
    def build(m):
        a, b, y = (m.t(2, 500, scale=2.0**exponent) for exponent in exponents)
        return operator(op, [a, b], y, **NONE, **options)

    return build


def prelu(slopes, make="c"):
    def build(m):
        alpha = getattr(m, make)(*slopes, dtype=m.dtype.replace("16", "8"), gain=0.2)
        return operator("PRELU", [m.t(2, 9, 8, 7), alpha], m.t(2, 9, 8, 7))

    return build


def choice(op, condition, a, b):
    def build(m):
        y = m.t(*np.broadcast_shapes(a, b))
        return operator(op, [m.t(*condition, dtype="bool"), m.t(*a, like=y), m.t(*b, like=y)], y)

    return build


def reduction(op, shape, axes, gain=None, keep=False):
    def build(m):
        x = m.t(*shape)
        result = np.zeros(shape).sum(tuple(axes), keepdims=keep).shape
        y = m.t(*result, gain=gain) if gain else m.t(*result, like=x)
        return operator(op, [x, ints(axes)], y, KeepDims=keep)

    return build


def arg(op, axis, dtype="int32"):
    def build(m):
        y = m.t(*np.zeros((4, 30, 5)).sum(axis).shape, dtype=dtype)
        kind = getattr(tflite.TensorType, dtype.upper())
        return operator(op, [m.t(4, 30, 5), ints(axis)], y, OutputType=kind)

    return build


def cumsum(axis, **options):
    return lambda m: operator(
        "CUMSUM", [m.t(3, 11, 4), ints(axis)], m.t(3, 11, 4, gain=6), **{"Reverse": False} | options
    )


def quantise(result):
    def build(m):
        x, y = m.t(m.length), m.t(m.length, dtype=result, gain=spread(m))
        for tensor in (x, y):
            if tensor.dtype == "int32":
                tensor.scale, tensor.zero_point = m.rng.uniform(1e-4, 2e-4), 77
        return operator("QUANTIZE", [x], y)

    return build


def pool(op):
    return lambda m: operator(op, [x := m.t(1, 7, 6, 9)], m.t(1, 4, 3, 9, like=x), **POOL, **RELU)


def weighted(op, *, weights="int8", bias="int64", scales=6, computed=False, result=None, **options):
    """Makes six channels."""
    x, w, y, usual = {
        "CONV_2D": ((1, 7, 6, 5), (6, 3, 2, 5), (1, 4, 6, 6), {"StrideH": 2, "StrideW": 1}),
        "DEPTHWISE_CONV_2D": (
            *[(1, 9, 8, 3), (1, 3, 3, 6), (1, 9, 8, 6)],
            {"StrideH": 1, "StrideW": 1, "DepthMultiplier": 2},
        ),
        "TRANSPOSE_CONV": ((1, 4, 5, 3), (6, 3, 3, 3), (1, 8, 10, 6), {"StrideH": 2, "StrideW": 2}),
        "FULLY_CONNECTED": ((2, 30, 21), (6, 21), (60, 6), {"KeepNumDims": False}),
    }[op]
    offset = options.pop("zero_point", 0)

    def build(m):
        image, kind = m.t(*x), "uint8" if m.dtype == "uint8" else weights
        values = random_values(m.rng, w, "int8" if kind == "int4" else kind)
        values = (values >> 4).astype(ml_dtypes.int4) if kind == "int4" else values
        scale = m.rng.uniform(0.3, 0.6, scales) / {"int4": 8, "int16": 2**15}.get(kind, 128)
        zero_point = offset + 128 * (kind == "uint8")
        filters = constant("w", values, scale, zero_point=zero_point, axis=3 * (w[0] == 1))
        if computed:
            filters.data = None
        inputs = [ints(y), filters, image] if op == "TRANSPOSE_CONV" else [image, filters]
        if bias:
            inputs.append(m.bias(image, filters, 6))
            inputs[-1].dtype = bias if m.dtype == "int16" else "int32"
            inputs[-1].data = inputs[-1].data.astype(inputs[-1].dtype)
        return operator(op, inputs, m.t(*y, gain=2, dtype=result), **usual | options)

    return build


def product(a, b, y, *, const=False, second=None, result=None, **options):
    def build(m):
        inputs = [m.t(*a), (m.c if const else m.t)(*b, dtype=second)]
        for x in inputs if second or result else ():
            x.zero_point = 0
        output = m.t(*y, gain=12, dtype=result)
        return operator("BATCH_MATMUL", inputs, output, **{"AdjX": False} | options)

    return build


COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
FILTERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED")
DENSE = "FULLY_CONNECTED"

_BY_TYPES = {
    "int8 uint8 int16": {
        "gelu": unary("GELU", Approximate=False),
        "gelu by tanh": unary("GELU", Approximate=True),
        "relu": unary("RELU"),
        "relu6": unary("RELU6"),
        "relu6 that only clamps": alike("RELU6", 1),
        "leaky relu": unary("LEAKY_RELU", Alpha=0.17),
        "logistic": fixed("LOGISTIC", 1 / 256, -128),
        "tanh": fixed("TANH", 1 / 128, 0),
        "prelu": prelu((1, 1, 7)),
        "prelu of one slope": prelu((1,)),
        "prelu of computed slopes": prelu((8, 7), make="t"),
        "add": binary("ADD", **RELU),
        "add alike": alike("ADD", **NONE),
        "add a scalar": binary("ADD", b=(), const=1, **NONE),
        "sub": binary("SUB", **NONE),
        "sub alike": alike("SUB", **NONE),
        "sub from a scalar": binary("SUB", (1,), (9, 50), const=0, **RELU),
        "mul": binary("MUL", gain=4, **NONE),
        "mul by a scalar": binary("MUL", b=(1,), const=1, gain=4, **NONE),
        "div": binary("DIV", limit="not 0", **NONE),
        "div by constants": binary("DIV", const=1, limit="not 0", **RELU),
        "div of a scalar": binary("DIV", (1,), (9, 50), const=0, limit="not 0", **NONE),
        "mean": reduction("MEAN", (2, 7, 5, 9), [1, 2], gain=0.3),
        "mean of axes apart": reduction("MEAN", (3, 14, 5), [0, 2], gain=0.3, keep=True),
        "to int8": quantise("int8"),
        "to int16": quantise("int16"),
    },
    "int8 uint8 int16 int32": {
        "maximum": alike("MAXIMUM"),
        "minimum": binary("MINIMUM"),
        "maximum with a scalar": binary("MAXIMUM", b=(), const=1),
        "largest": reduction("REDUCE_MAX", (3, 4, 25), [1]),
        "smallest": reduction("REDUCE_MIN", (3, 4, 25), [1], keep=True),
        "smallest of axes apart": reduction("REDUCE_MIN", (3, 14, 5), [0, -1]),
    },
    "int8 uint8 int16 int32 int64": {
        **{op.lower(): binary(op, (90, 1), (2, 1, 80), result="bool") for op in COMPARISONS},
        "less than a scalar": binary("LESS", b=(), const=1, result="bool"),
        "select": choice("SELECT", (5, 9), (5, 9), (5, 9)),
        "select rows": choice("SELECT", (5,), (5, 9), (5, 9)),
        "select, broadcast": choice("SELECT_V2", (6, 1), (2, 1, 9), (6, 9)),
    },
    "int8 uint8 int16 int32 bool": {
        f"cast to {dtype}": lambda m, dtype=dtype: operator("CAST", [m.t(99)], m.t(99, dtype=dtype))
        for dtype in ("int8", "uint8", "int16", "int32", "int64", "bool")
    },
    "int8 int16": {
        "abs": unary("ABS"),
        "exp": unary("EXP", 10),
        "log": unary("LOG"),
        "sqrt": unary("SQRT", limit="not below 0"),
        "rsqrt": unary("RSQRT", limit="not below 0"),
        "to int32": quantise("int32"),
        "dequantise": lambda m: operator("DEQUANTIZE", [m.t(99)], m.t(99, dtype="float32")),
        "sum": reduction("SUM", (12, 7, 9), [1], gain=3),
        "matmul, broadcast": product((3, 1, 4, 16), (2, 16, 5), (3, 2, 4, 5)),
        "matmul, transposed": product((2, 9, 5), (2, 7, 9), (2, 5, 7), AdjX=True, AdjY=True),
        "matmul by a constant": product((2, 15, 9), (4, 9), (2, 15, 4), const=True, AdjY=True),
        "conv of computed weights": weighted("CONV_2D", scales=1, computed=True, DilationWFactor=2),
        "depthwise of computed weights": weighted(FILTERS[1], scales=1, computed=True, **RELU),
        "dense of computed weights": weighted(DENSE, scales=1, computed=True, **RELU),
    },
    "int8 int16 int32": {
        "negate": unary("NEG"),
        "squared difference": binary("SQUARED_DIFFERENCE", gain=10),
        "squared difference from a scalar": binary("SQUARED_DIFFERENCE", b=(1,), const=1, gain=10),
        "floor div": binary("FLOOR_DIV", limit="small, and no code 0"),
        "floor mod": binary("FLOOR_MOD", limit="small, and no code 0"),
        "floor mod by constants": binary("FLOOR_MOD", const=1, limit="small, and no code 0"),
    },
    "int8 uint8": {
        "log softmax": fixed("LOG_SOFTMAX", 1 / 16, 127, (60, 11)),
        "log softmax of long rows": fixed("LOG_SOFTMAX", 1 / 16, 127, (2, 5000), 0.1),
        "l2": fixed("L2_NORMALIZATION", 1 / 128, 0, (200, 2)),
        "l2 of long rows": fixed("L2_NORMALIZATION", 1 / 128, 0, (3, 700)),
        "softmax to int16": lambda m: operator(
            "SOFTMAX",
            [m.t(60, 9, gain=spread(m))],
            m.t(60, 9, dtype="int16", scale=2**-16, zero_point=-(2**15)),
            Beta=0.8,
        ),
        "to uint8": quantise("uint8"),
    },
    "int8 uint8 int32": {
        "arg max": arg("ARG_MAX", 0),
        "arg min": arg("ARG_MIN", -1),
        "arg max to int64": arg("ARG_MAX", 1, "int64"),
    },
    "int8 int32": {
        "add many": alike("ADD_N", 3),
        "cumsum": cumsum(1),
        "cumsum, exclusive": cumsum(-1, Exclusive=True),
        "cumsum, backwards": cumsum(1, Reverse=True, Exclusive=True),
    },
    "int8": {
        "dense with a zero point": weighted(DENSE, scales=1, zero_point=9),
        "dense of computed weights with a zero point": weighted(
            DENSE, scales=1, computed=True, zero_point=-21
        ),
        "matmul to int32": product((2, 5, 19), (2, 19, 11), (2, 5, 11), result="int32"),
    },
    "int16": {
        **{op.lower(): weighted(op, **RELU) for op in FILTERS},
        **{
            f"{op.lower()} with an int32 bias": weighted(op, bias="int32", QuantizedBiasType=2)
            for op in ("CONV_2D", "TRANSPOSE_CONV", DENSE)
        },
        **{f"{op.lower()} with no bias": weighted(op, bias=None) for op in FILTERS[1:]},
        **{
            f"{op.lower()} with int32 sums": weighted(op, bias=None, QuantizedBiasType=2)
            for op in FILTERS[2:]
        },
        "conv of int4": weighted("CONV_2D", weights="int4"),
        "dense of int4": weighted(DENSE, weights="int4"),
        "dense of int16": weighted(DENSE, weights="int16", bias="int32"),
        "dense with one scale": weighted(DENSE, scales=1, QuantizedBiasType=4),
        "matmul by int8": product((2, 5, 19), (19, 11), (2, 5, 11), const=True, second="int8"),
        "average pool": pool("AVERAGE_POOL_2D"),
        "max pool": pool("MAX_POOL_2D"),
        "softmax": fixed("SOFTMAX", 0, 0, (100, 9), Beta=1.3),
        "softmax of long rows": fixed("SOFTMAX", 0, 0, (2, 3000), Beta=1.0),
        "logistic of Q3.12": fixed("LOGISTIC", 0, 0, input_scale=1.0004 * 2**-12),
        "tanh of Q4.11": fixed("TANH", 0, 0, input_scale=0.9996 * 2**-11),
        "add in powers of two": in_powers_of_two("ADD", -14, -11, -11),
        "sub in powers of two": in_powers_of_two("SUB", -12, -11, -11),
        "sub of less, in powers of two": in_powers_of_two("SUB", -11, -13, -11),
        "add as if not in powers of two": in_powers_of_two(
            "ADD", -11, -12, -11, PotScaleInt16=False
        ),
    },
    "int32": {
        "plain abs": unary("ABS"),
        "plain add": binary("ADD", **RELU),
        "plain sub": binary("SUB", **NONE),
        "plain mul": binary("MUL", **NONE),
        "plain div": binary("DIV", limit="small, and no code 0", **NONE),
        "plain sum": reduction("SUM", (12, 7, 9), [1]),
        "plain mean": reduction("MEAN", (12, 7, 9), [1]),
        "int32 to int8": quantise("int8"),
        "int32 to int16": quantise("int16"),
    },
    "bool": {
        "and": binary("LOGICAL_AND"),
        "or": binary("LOGICAL_OR"),
        "not": unary("LOGICAL_NOT"),
        "equal truths": binary("EQUAL"),
        "all": reduction("REDUCE_ALL", (9, 2, 8), [1]),
        "any": reduction("REDUCE_ANY", (2, 30, 2), [0, 2], keep=True),
    },
}
CASES = {
    (name, dtype): build
    for types, builders in _BY_TYPES.items()
    for name, build in builders.items()
    for dtype in types.split()
}


def case(name, dtype, seed, length=256):
    """``length`` is that of the input of a function of one value."""
    maker = Maker(seed, dtype)
    maker.length = length
    return CASES[name, dtype](maker)


def inputs_of(operators):
    return [x for each in operators for x in each.inputs if x.data is None]


def side_by_side(operators):
    outputs = [each.outputs[0] for each in operators]
    return write_tflite(operators, inputs=inputs_of(operators), outputs=outputs)


def only_in_litert():
    """An operator that makes LiteRT the reference of any file that has it."""
    m = Maker(0)
    return operator("RELU_0_TO_1", [m.t(16)], m.t(16))


def within(tensor, values):
    """Moves values to where the reference has a result for them."""
    zero = np.array(tensor.zero_point, tensor.dtype)
    if tensor.name.endswith("not below 0"):
        return np.maximum(values, zero)
    if tensor.name.endswith("not 0"):
        return np.where(values == zero, zero + 1, values)
    if tensor.name.endswith("no code 0"):
        return np.where(abs(small := values >> values % 8) > 1, small, 3).astype(tensor.dtype)
    return values


def sample_for(operators, seed):
    """One value for each input. One that has room for every code of its type gets them all."""
    rng = np.random.default_rng(seed)

    def values(x):
        if x.dtype in ("int8", "uint8", "int16") and x.shape == (
            256 ** np.dtype(x.dtype).itemsize,
        ):
            return np.arange(x.shape[0]).astype(x.dtype)
        return random_values(rng, x.shape, x.dtype)

    return [within(x, values(x)) for x in inputs_of(operators)]
