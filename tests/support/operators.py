"""Models of one operator each, with awkward shapes and random scales."""

import numpy as np
import tflite

from systolite.importers.tflite.operators import READERS
from tflite_writer import Operator, Tensor, constant, write_tflite


class Maker:
    def __init__(self, seed, dtype="int8"):
        self.rng, self.dtype, self.count = np.random.default_rng(seed), dtype, 0

    def t(self, *shape, like=None, gain=1.0, dtype=None, **fields):
        """A computed tensor."""
        self.count += 1
        dtype = dtype or (like.dtype if like else self.dtype)
        if like:
            fields = {"scale": like.scale, "zero_point": like.zero_point} | fields
        elif dtype in ("int8", "uint8"):
            zero = int(self.rng.integers(-50, 50)) + 128 * (dtype == "uint8")
            fields = {"scale": gain * self.rng.uniform(0.02, 0.06), "zero_point": zero} | fields
        elif dtype == "int16":
            fields = {"scale": gain * self.rng.uniform(0.02, 0.06) / 256} | fields
        return Tensor(name=f"t{self.count}", shape=shape, dtype=dtype, **fields)

    def c(self, *shape, **fields):
        """A constant."""
        tensor = self.t(*shape, **fields)
        tensor.data = random_values(self.rng, shape, tensor.dtype)
        return tensor

    def weights(self, *shape, axis=0):
        if self.dtype == "uint8":
            return self.c(*shape, gain=0.1, zero_point=int(self.rng.choice([0, 255, 97, 140])))
        scales = self.rng.uniform(0.002, 0.004, shape[axis])
        return constant(
            f"w{self.count}", self.rng.integers(-127, 128, shape, np.int8), scales, axis=axis
        )

    def bias(self, x, weights, channels):
        reach, dtype = (3000 << 8, "int64") if x.dtype == "int16" else (3000, "int32")
        values = self.rng.integers(-reach, reach, channels, dtype)
        return constant("bias", values, x.scale * np.asarray(weights.scale))

    def fixed(self, *shape, scale, zero_point):
        """An output whose int8 scale is laid down. In int16, those all span -1 to 1."""
        if self.dtype == "int16":
            return self.t(*shape, scale=2**-15)
        return self.t(*shape, scale=scale, zero_point=zero_point + 128 * (self.dtype == "uint8"))


def random_values(rng, shape, dtype):
    """Over all of a type of 8 or 16 bits. Wider integers are small enough to multiply."""
    if dtype == "float32":
        return np.asarray(rng.normal(size=shape), dtype)
    if dtype in ("int8", "uint8"):
        return rng.integers(0, 256, shape, np.uint8).view(dtype)
    reach = 2**15 if dtype == "int16" else 2**14
    return rng.integers(*((0, 2) if dtype == "bool" else (-reach, reach)), shape).astype(dtype)


def ints(*values):
    return constant("ints", np.array(values[0] if len(values) == 1 else values, np.int32))


def model(op, inputs, outputs, **options):
    outputs = outputs if isinstance(outputs, list) else [outputs]
    computed = [t for t in dict.fromkeys(inputs) if t and t.data is None and not t.variable]
    operator = Operator(op, inputs, outputs, options, READERS[op].options)
    return write_tflite([operator], inputs=computed, outputs=outputs)


def unary(op, **options):
    return lambda m: model(op, [m.t(2, 700)], m.t(2, 700), **options)


def binary(op, a, b, *, constant=None, gain=2, **options):
    def build(m):
        inputs = [(m.c if n == constant else m.t)(*shape) for n, shape in enumerate((a, b))]
        output = m.t(*np.broadcast_shapes(a, b), gain=gain)
        return model(op, inputs, output, FusedActivationFunction=0, **options)

    return build


def moving(op, shape, operands, result, **options):
    return lambda m: model(
        op, [x := m.t(*shape), *map(ints, operands)], m.t(*result, like=x), **options
    )


def conv(shape, weights, result, op="CONV_2D", **options):
    def build(m):
        x, w = m.t(*shape), m.weights(*weights, axis=3 * op.startswith("DEPTH"))
        inputs = [ints(result), w, x] if op == "TRANSPOSE_CONV" else [x, w]
        settings = {"StrideH": 1, "StrideW": 1} | options
        return model(op, [*inputs, m.bias(x, w, result[3])], m.t(*result, gain=2), **settings)

    return build


def product(a, b, result, *, constant=False, **options):
    def build(m):
        inputs = [m.t(*a), (m.c if constant else m.t)(*b)]
        return model("BATCH_MATMUL", inputs, m.t(*result, gain=12), **{"AdjX": False} | options)

    return build


def mean(shape, axes, result, op="MEAN", gain=0.3, **options):
    return lambda m: model(
        op, [m.t(*shape), ints(axes)], m.t(*result, gain=gain), **{"KeepDims": False} | options
    )


def concatenation(axis, shapes, result):
    def build(m):
        y = m.t(*result)
        parts = [m.t(*shape, like=None if m.dtype == "uint8" else y) for shape in shapes]
        return model("CONCATENATION", parts, y, Axis=axis)

    return build


def split_v(m):
    x = m.t(2, 9, 5)
    parts = [m.t(2, n, 5, like=x) for n in (2, 4, 3)]
    return model("SPLIT_V", [x, ints([2, -1, 3]), ints(1)], parts, NumSplits=3)


def lstm(steps, time_major, clip, cell_scale):
    def build(m):
        order = (steps, 2) if time_major else (2, steps)
        x, y = m.t(*order, 7), m.t(*order, 5, scale=1 / 128, zero_point=-3)
        weights = [m.c(5, depth, gain=0.15, zero_point=0) for depth in [7] * 4 + [5] * 4]
        biases = [m.bias(x, w, 5) for w in weights[:4]]
        cell = m.t(2, 5, dtype="int16", scale=cell_scale, variable=True)
        inputs = [
            x,
            *weights,
            *[None] * 3,
            *biases,
            None,
            None,
            m.t(2, 5, like=y, variable=True),
            cell,
        ]
        options = {"FusedActivationFunction": tflite.ActivationFunctionType.TANH, "CellClip": clip}
        return model(
            "UNIDIRECTIONAL_SEQUENCE_LSTM", inputs + [None] * 4, y, TimeMajor=time_major, **options
        )

    return build


def floats(op, count=2, result="float32", **options):
    """A tail of floats, behind a tensor that is dequantised."""

    def build(m):
        x, y = m.t(1, 2, 3, 9), m.t(1, 2, 3, 9, dtype=result)
        inputs = [m.t(*shape, dtype="float32") for shape in (x.shape, (9,))[:count]]
        operators = [Operator("DEQUANTIZE", [x], inputs[:1]), Operator(op, inputs, [y], options)]
        return write_tflite(operators, inputs=[x, *inputs[1:]], outputs=[y])

    return build


def resize(op, size, **options):
    return moving(op, (1, 6, 5, 3), [size], (1, *size, 3), **{"AlignCorners": False} | options)


VALID = tflite.Padding.VALID
POOL = {"FilterHeight": 2, "FilterWidth": 3, "StrideH": 2, "StrideW": 2}

BOTH_TYPES = {
    "conv": conv((1, 7, 6, 5), (9, 3, 2, 5), (1, 4, 6, 9), StrideH=2),
    "dilated conv": conv((1, 7, 9, 3), (4, 3, 3, 3), (1, 7, 9, 4), DilationWFactor=3),
    "depthwise": conv(
        (1, 7, 6, 3), (1, 3, 3, 6), (1, 7, 6, 6), "DEPTHWISE_CONV_2D", DepthMultiplier=2
    ),
    "average pool": moving("AVERAGE_POOL_2D", (1, 7, 6, 9), [], (1, 4, 3, 9), **POOL),
    "max pool": moving("MAX_POOL_2D", (1, 7, 6, 9), [], (1, 4, 3, 9), **POOL),
    "add": binary("ADD", (1, 20, 30), (30,)),
    "sub": binary("SUB", (1, 20, 30), (1, 20, 30)),
    "sub from a constant": binary("SUB", (20, 1), (1, 20, 30), constant=0),
    "sub a scalar": binary("SUB", (1, 600), (1,), constant=1),
    "mul": binary("MUL", (1, 5, 7, 9), (1, 5, 7, 9)),
    "mul by channel": binary("MUL", (2, 1, 1, 11), (2, 5, 7, 11)),
    "mul by pixel": binary("MUL", (1, 5, 7, 3), (1, 5, 7, 1)),
    "mul both ways": binary("MUL", (1, 6, 1), (1, 1, 5)),
    "mul by a constant": binary("MUL", (1, 5, 7, 9), (9,), constant=1),
    "mul by a scalar": binary("MUL", (), (1, 600), constant=0),
    "mean of an image": mean((2, 7, 5, 9), [1, 2], (2, 9)),
    "mean of the last axis": mean((1, 6, 13), [-1], (1, 6, 1), KeepDims=True),
    "mean of axes apart": mean((3, 4, 5), [0, 2], (4,)),
    "largest of an image": moving("REDUCE_MAX", (2, 7, 5, 9), [[1, 2]], (2, 9), KeepDims=False),
    "largest of a row": moving("REDUCE_MAX", (1, 6, 70), [[-1]], (1, 6, 1), KeepDims=True),
    "largest of axes apart": moving("REDUCE_MAX", (3, 4, 5), [[0, 2]], (4,), KeepDims=False),
    "pad": moving("PAD", (1, 4, 5, 3), [[[0, 0], [2, 0], [1, 3], [0, 0]]], (1, 6, 9, 3)),
    "pad channels": moving("PAD", (2, 4, 3), [[[1, 0], [0, 1], [2, 2]]], (3, 5, 7)),
    "concatenate channels": concatenation(-1, [(1, 9, 7, 3), (1, 9, 7, 6)], (1, 9, 7, 9)),
    "concatenate rows": concatenation(1, [(2, 1, 5), (2, 300, 5), (2, 2, 5)], (2, 303, 5)),
    "split": lambda m: model(
        "SPLIT", [ints(2), x := m.t(1, 5, 6)], [m.t(1, 5, 3, like=x) for _ in "ab"], NumSplits=2
    ),
    "split by sizes": split_v,
    "pack": lambda m: model(
        "PACK", [x := m.t(3, 4), m.t(3, 4, like=x)], m.t(3, 2, 4, like=x), ValuesCount=2, Axis=1
    ),
    "unpack": lambda m: model(
        "UNPACK", [x := m.t(3, 2, 4)], [m.t(3, 4, like=x) for _ in "ab"], Num=2, Axis=1
    ),
    "slice": moving("SLICE", (2, 6, 7), [[0, 2, 1], [-1, 3, 4]], (2, 3, 4)),
    "strided slice": moving(
        "STRIDED_SLICE",
        (3, 9, 7),
        [[1, 1, -2], [2, 0, 0], [1, 3, -2]],
        (3, 3),
        EndMask=2,
        ShrinkAxisMask=1,
    ),
    "nearest, doubled": resize("RESIZE_NEAREST_NEIGHBOR", (12, 10)),
    "nearest, corners": resize("RESIZE_NEAREST_NEIGHBOR", (11, 3), AlignCorners=True),
    "nearest, centres": resize("RESIZE_NEAREST_NEIGHBOR", (9, 15), HalfPixelCenters=True),
    "bilinear": resize("RESIZE_BILINEAR", (13, 4)),
    "bilinear, corners": resize("RESIZE_BILINEAR", (11, 17), AlignCorners=True),
    "bilinear, centres": resize("RESIZE_BILINEAR", (12, 15), HalfPixelCenters=True),
    "space to batch": moving(
        "SPACE_TO_BATCH_ND", (2, 5, 4, 3), [[2, 3], [[1, 0], [0, 2]]], (12, 3, 2, 3)
    ),
    "space to batch, 1-D": moving("SPACE_TO_BATCH_ND", (1, 9, 5), [[3], [[2, 1]]], (3, 4, 5)),
    "batch to space": moving(
        "BATCH_TO_SPACE_ND", (12, 3, 2, 3), [[2, 3], [[1, 0], [0, 2]]], (2, 5, 4, 3)
    ),
    "depth to space": moving("DEPTH_TO_SPACE", (1, 2, 3, 12), [], (1, 4, 6, 3), BlockSize=2),
    "space to depth": moving("SPACE_TO_DEPTH", (1, 6, 3, 2), [], (1, 2, 1, 18), BlockSize=3),
    "transpose": moving("TRANSPOSE", (2, 3, 4, 5), [[0, 3, 1, 2]], (2, 5, 3, 4)),
    "gather": moving("GATHER", (2, 6, 3), [[5, 0, 2, 2]], (2, 4, 3), Axis=1),
    "arg max": lambda m: model(
        "ARG_MAX", [m.t(4, 90, 5), ints(1)], m.t(4, 5, dtype="int32"), OutputType=2
    ),
    "softmax": lambda m: model(
        "SOFTMAX", [m.t(30, 9)], m.fixed(30, 9, scale=1 / 256, zero_point=-128), Beta=1.0
    ),
    "logistic": lambda m: model(
        "LOGISTIC", [m.t(1, 999)], m.fixed(1, 999, scale=1 / 256, zero_point=-128)
    ),
    "tanh": lambda m: model("TANH", [m.t(1, 999)], m.fixed(1, 999, scale=1 / 128, zero_point=0)),
    "l2": lambda m: model(
        "L2_NORMALIZATION", [m.t(90, 3)], m.fixed(90, 3, scale=1 / 128, zero_point=0)
    ),
    "relu": unary("RELU"),
    "relu6": unary("RELU6"),
    "leaky relu": unary("LEAKY_RELU", Alpha=0.2),
    "hard swish": unary("HARD_SWISH"),
    "requantise": unary("QUANTIZE"),
    "quantise": lambda m: model("QUANTIZE", [m.t(1, 999, dtype="float32")], m.t(1, 999, gain=0.1)),
    "dequantise": lambda m: model("DEQUANTIZE", [m.t(1, 999)], m.t(1, 999, dtype="float32")),
    "cast": lambda m: model("CAST", [m.t(1, 99)], m.t(1, 99, dtype="float32")),
    "dense": lambda m: model(
        "FULLY_CONNECTED",
        [x := m.t(40, 33), w := m.weights(50, 33), m.bias(x, w, 50)],
        m.t(40, 50, gain=2),
    ),
}

INT8_ONLY = {
    "grouped conv": conv((1, 5, 6, 6), (9, 3, 3, 2), (1, 5, 6, 9)),
    "transposed conv": conv(
        (1, 4, 5, 3), (5, 3, 3, 3), (1, 8, 10, 5), "TRANSPOSE_CONV", StrideH=2, StrideW=2
    ),
    "transposed, valid": conv(
        (2, 3, 4, 3),
        (2, 5, 2, 3),
        (2, 9, 12, 2),
        "TRANSPOSE_CONV",
        StrideH=2,
        StrideW=3,
        Padding=VALID,
    ),
    "sum": mean((2, 7, 9), [1], (2, 9), "SUM", gain=3),
    "matmul": product((2, 5, 19), (2, 19, 11), (2, 5, 11)),
    "matmul, broadcast": product((3, 1, 4, 6), (2, 6, 3), (3, 2, 4, 3)),
    "matmul, transposed": product((1, 9, 5), (1, 7, 9), (1, 5, 7), AdjX=True, AdjY=True),
    "matmul by a constant": product((2, 5, 9), (9, 4), (2, 5, 4), constant=True),
    "pad with a value": lambda m: model(
        "PADV2", [x := m.t(2, 3), ints([[1, 1], [0, 1]]), m.c(1, like=x)], m.t(4, 4, like=x)
    ),
    "arg min": lambda m: model(
        "ARG_MIN", [m.t(4, 90, 5), ints(-2)], m.t(4, 5, dtype="int32"), OutputType=2
    ),
    "elu": unary("ELU"),
    "to uint8": lambda m: model("QUANTIZE", [m.t(1, 999)], m.t(1, 999, dtype="uint8")),
    "lstm": lstm(4, False, 0.0, 2**-11),
    "lstm, time first": lstm(3, True, 0.7, 2**-14),
    "float add": floats("ADD", FusedActivationFunction=1),
    "float divide": floats("DIV", FusedActivationFunction=0),
    "float maximum": floats("MAXIMUM"),
    "float less": floats("LESS", result="bool"),
    "float negate": floats("NEG", 1),
    "local response": floats(
        "LOCAL_RESPONSE_NORMALIZATION", 1, Radius=2, Bias=1.0, Alpha=0.3, Beta=0.75
    ),
}
CASES = [(name, "int8") for name in BOTH_TYPES | INT8_ONLY] + [
    (name, "uint8") for name in BOTH_TYPES
]


def operator_model(name, dtype, seed):
    return (BOTH_TYPES | INT8_ONLY)[name](Maker(seed, dtype))


def samples_for(program, count, seed=0):
    rng = np.random.default_rng(seed)
    return [random_values(rng, (count, *t.shape), t.dtype) for t in program.inputs]
