"""Models for the TFLite operators that move values, keep state, call subgraphs or stay float."""

import ml_dtypes
import numpy as np
import tflite
from flatbuffers import flexbuffers

from support.operators import POOL, Maker, ints, moving, resize
from support.operators import samples_for as uniform
from systolite.importers.tflite.operators import FLOAT_READERS, READERS
from tflite_writer import Operator, Subgraph, Tensor, constant, write_tflite

EVERY_TYPE = ("int8", "uint8", "int16", "int32", "int64", "bool")
QUANTISED = ("int8", "uint8", "int16")
DETECTION = "TFLite_Detection_PostProcess"


def op(name, inputs, outputs, **options):
    outputs = outputs if isinstance(outputs, list) else [outputs]
    reader = READERS.get(name) or FLOAT_READERS.get(name)
    return Operator(name, inputs, outputs, options, reader and reader.options)


def network(*operators, outputs=None):
    """Its inputs are the tensors that nothing makes, and its outputs those that nothing reads."""
    read = dict.fromkeys(t for each in operators for t in each.inputs if t)
    made = [t for each in operators for t in each.outputs]
    inputs = [t for t in read if t not in made and t.data is None and not t.variable]
    return write_tflite(
        operators, inputs=inputs, outputs=outputs or [t for t in made if t not in read]
    )


def indices(*shape, below, dtype="int32"):
    """An input. Its name says which values are valid, for ``samples_for``."""
    return Tensor(name=f"below {below}", shape=shape, dtype=dtype)


def plain(*shape, dtype="int32"):
    return Tensor(name="plain", shape=shape, dtype=dtype)


def samples_for(program, count, seed=0):
    rng, samples = np.random.default_rng(seed), uniform(program, count, seed)
    for n, tensor in enumerate(program.inputs):
        if tensor.name.startswith("below"):
            limits = [int(word) for word in tensor.name.strip("below ()").split(",") if word]
            samples[n] = rng.integers(0, limits, samples[n].shape).astype(tensor.dtype)
    return samples


def sliced(shape, starts, stops, steps, result, **masks):
    return moving("STRIDED_SLICE", shape, [starts, stops, steps], result, **masks)


def indexed(name, shape, places, result, **options):
    return lambda m: network(op(name, [x := m.t(*shape), places], m.t(*result, like=x), **options))


def scatter(places, updates, result):
    return lambda m: network(
        op("SCATTER_ND", [places, x := m.t(*updates), ints(result)], m.t(*result, like=x))
    )


def update(starts, part):
    def build(m):
        x = m.t(2, 6, 5)
        return network(
            op("DYNAMIC_UPDATE_SLICE", [x, m.t(*part, like=x), starts], m.t(2, 6, 5, like=x))
        )

    return build


def filled(name):
    """A constant that is made from a shape, beside a computed tensor so that there is work."""

    def build(m):
        x = m.t(2, 3)
        made, shape = m.t(2, 3, like=x), plain(2)
        maker = [op("ZEROS_LIKE", [x], made)]
        if name == "FILL":
            maker = [op("SHAPE", [x], shape, OutType=2), op(name, [shape, m.c(like=x)], made)]
        return network(*maker, op("CONCATENATION", [x, made], m.t(2, 6, like=x), Axis=1))

    return build


def broadcast_by_shapes(m):
    x, shape = m.t(3, 1, 4), plain(3)
    return network(
        op("BROADCAST_ARGS", [ints([3, 1, 4]), ints([2, 1])], shape),
        op("BROADCAST_TO", [x, shape], m.t(3, 2, 4, like=x)),
    )


def embedding(table):
    def build(m):
        rows = table(m)
        y = m.t(7, 6, like=rows) if rows.dtype == m.dtype else m.t(7, 6, dtype="float32")
        lookup = op("EMBEDDING_LOOKUP", [indices(7, below=9), rows], y)
        return network(lookup, *[op("QUANTIZE", [y], m.t(7, 6))] * (y.dtype != m.dtype))

    return build


def one_hot(m):
    on = m.c()
    operands = [indices(3, 4, below=6), ints(5), on, m.c(like=on)]
    off = operands[3]
    on.data, off.data = np.array(1, on.dtype), np.array(0, on.dtype)
    return network(op("ONE_HOT", operands, m.t(3, 5, 4, like=on), Axis=1))


MOVES = {
    "fill": filled("FILL"),
    "fill, computed": lambda m: network(
        op("RESHAPE", [x := m.t(1), ints(np.zeros(0))], value := m.t(like=x)),
        op("FILL", [ints([3, 5]), value], m.t(3, 5, like=x)),
    ),
    "zeros like": filled("ZEROS_LIKE"),
    "broadcast": broadcast_by_shapes,
    "tile": moving("TILE", (2, 3, 5), [[2, 1, 3]], (4, 3, 15)),
    "reflect": moving(
        "MIRROR_PAD", (1, 4, 5, 3), [[[0, 0], [3, 1], [0, 2], [1, 0]]], (1, 8, 7, 4), Mode=0
    ),
    "mirror": moving("MIRROR_PAD", (3, 4), [[[3, 1], [2, 4]]], (7, 10), Mode=1),
    "reverse": moving("REVERSE_V2", (2, 5, 3), [[1]], (2, 5, 3)),
    "reverse two axes": moving("REVERSE_V2", (2, 5, 3), [[1, 2]], (2, 5, 3)),
    "new axis": sliced((3, 5, 4), [0, 0, 1], [3, 0, 4], [1, 1, 2], (3, 1, 2, 4), NewAxisMask=2),
    "ellipsis": sliced(
        (3, 5, 4), [0, -1], [0, 0], [1, 1], (3, 5), EllipsisMask=1, ShrinkAxisMask=2
    ),
    "offset": sliced((3, 6), [1, 2], [2, 3], [1, 1], (2, 3), Offset=True),
    "slice, computed": lambda m: network(
        op(
            "SLICE",
            [x := m.t(4, 6, 3), indices(3, below=(3, 4, 1)), ints(2, 3, 3)],
            m.t(2, 3, 3, like=x),
        )
    ),
    "gather, computed": indexed("GATHER", (2, 6, 3), indices(1, 4, below=6), (2, 1, 4, 3), Axis=1),
    "gather by int64": indexed(
        "GATHER", (6, 3), indices(5, below=6, dtype="int64"), (5, 3), Axis=0
    ),
    "gather in batches": indexed(
        "GATHER", (2, 3, 6, 2), indices(2, 4, below=6), (2, 3, 4, 2), Axis=-2, BatchDims=-1
    ),
    "gather nd": indexed("GATHER_ND", (4, 5, 3), indices(2, 3, 2, below=(4, 5)), (2, 3, 3)),
    "gather nd, constant": indexed("GATHER_ND", (4, 5), ints([[3, 1], [0, 4]]), (2,)),
    "gather nd, rows": indexed("GATHER_ND", (4, 5), indices(6, 1, below=4), (6, 5)),
    "scatter": scatter(indices(7, 2, below=(3, 2)), (7, 4), (3, 2, 4)),
    "scatter, constant": scatter(ints([[4], [0], [4]]), (3,), (6,)),
    "scatter, no repeats": scatter(ints([[4], [0], [2]]), (3, 2), (6, 2)),
    "update": update(ints(-1, 2, 9), (1, 3, 2)),
    "update, computed": update(indices(3, below=9), (2, 2, 5)),
    "update a box": update(indices(3, below=6), (1, 3, 2)),
    "embedding": embedding(lambda m: m.c(9, 6)),
    "one hot": one_hot,
}


def alone(build, *, litert=False):
    """The model of one operator. With ``litert``, it has another that tflite-micro lacks."""

    def model(m):
        [y] = (layer := build(m)).outputs
        return network(layer, *[op("RELU_N1_TO_1", [y], m.t(*y.shape, like=y))] * litert)

    return model


def lstm(*, steps=2, time_major=False, cell_scale=2**-11, clip=0.0, extras=(), width=12):
    """``extras`` may have ``coupled``, ``peepholes``, ``projection`` and ``norms``."""

    def build(m):
        units, is_wide = 12, m.dtype == "int16"
        order = (steps, 2) if time_major else (2, steps)
        x = m.t(*order, 7)
        y = m.t(*order, width, scale=2**-15 if is_wide else 0.0079, zero_point=0 if is_wide else -3)
        inputs = [x, *[None] * 23]
        for gate in range("coupled" in extras, 4):
            for first, depth, gain in ((1, 7, 0.15), (5, width, 0.3)):
                inputs[first + gate] = m.c(units, depth, gain=gain, dtype="int8", zero_point=0)
            inputs[12 + gate] = m.bias(x, inputs[1 + gate], units)
            if "peepholes" in extras and gate != 2:
                inputs[9 + min(gate, 2)] = m.c(units, dtype="int16", gain=0.3)
            if "norms" in extras:
                inputs[20 + gate] = m.c(units, dtype="int16", gain=0.4)
        inner = m.t(0, scale=0.008, zero_point=5) if "projection" in extras else m.t(0, like=y)
        if "projection" in extras:
            inputs[16] = m.c(width, units, gain=0.2, zero_point=0)
            inputs[17] = m.bias(inner, inputs[16], width)
        inputs[18] = m.t(2, width, like=y, variable=True)
        inputs[19] = m.t(2, units, dtype="int16", scale=cell_scale, variable=True)
        options = {"FusedActivationFunction": 4, "CellClip": clip, "ProjClip": clip}
        layer = op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, y, TimeMajor=time_major, **options)
        layer.intermediates = [*(m.t(0, dtype="int16", gain=4) for _ in range(4)), inner]
        return layer

    return build


def svdf(state, rank, memory=5):
    def build(m):
        x, filters = m.t(2, 9), 6 * rank
        features, taps = (
            m.c(filters, 9, gain=0.2, zero_point=0),
            m.c(filters, memory, dtype=state, gain=0.1, zero_point=0),
        )
        kept = m.t(2, filters * memory, dtype=state, gain=2, variable=True)
        biases = constant("bias", m.rng.integers(-3000, 3000, 6, np.int32), kept.scale * taps.scale)
        y = m.t(2, 6, gain=2)
        layer = op(
            "SVDF", [x, features, taps, biases, kept], y, Rank=rank, FusedActivationFunction=1
        )
        return layer

    return build


def circular_buffer(period, flag=False):
    def build(m):
        x = m.t(1, 1, 2, 3)
        outputs = [y := m.t(1, 4, 2, 3, like=x, variable=True), *[plain(1, dtype="bool")] * flag]
        return network(
            op("CIRCULAR_BUFFER", [x], outputs, cycles_max=period),
            op("RESHAPE", [y, ints(1, 24)], m.t(1, 24, like=x)),
        )

    return build


def dense(m, x, y):
    weights = m.weights(y.shape[-1], x.shape[-1])
    sums = getattr(tflite.TensorType, "INT64" if x.dtype == "int16" else "INT32")
    bias = m.bias(x, weights, y.shape[-1])
    return op("FULLY_CONNECTED", [x, weights, bias], y, QuantizedBiasType=sums)


def loop(count):
    """Keras's recurrence: it reads a row of the input, and adds one to a list, in each step."""

    def build(m):
        x = m.t(4, 6)
        first = m.c(1, 6, like=x)

        def carried(rows):
            return [plain(), m.t(1, 6, like=x), m.t(4, 6, like=x), m.t(*rows, like=x)]

        i, *_ = given = carried((4, 6))
        asks = op("LESS", [i, ints(count)], truth := plain(dtype="bool"))
        condition = Subgraph([asks], given, [truth])
        i, state, rows, results = given = carried((4, 6))
        row, both, new = m.t(6, like=x), m.t(1, 6, gain=2), m.t(1, 6, like=x)
        after, at, corner, size, rest = plain(), plain(1), plain(2), plain(2), plain(2)
        head, tail, joined = (m.t(1, 6, like=x, signature=(-1, 6)) for _ in range(3))
        steps = [
            op("ADD", [i, ints(1)], after, FusedActivationFunction=0),
            op("GATHER", [rows, i], row, Axis=0),
            op("ADD", [state, row], both, FusedActivationFunction=0),
            dense(m, both, new),
            op("RESHAPE", [i, ints([1])], at),
            op("CONCATENATION", [at, ints([6])], size, Axis=0),
            op("SLICE", [results, ints(0, 0), size], head),
            op("PACK", [after, ints(0)], corner, ValuesCount=2),
            op("FILL", [ints([2]), ints(-1)], rest),
            op("SLICE", [results, corner, rest], tail),
            op("CONCATENATION", [head, new, tail], joined, Axis=0),
        ]
        body = Subgraph(steps, given, [after, new, rows, joined])
        ends = carried((4, 6))
        starts = [ints(0), first, x, m.c(4, 6, like=x)]
        whole = Operator(
            "WHILE", starts, ends, {"CondSubgraphIndex": condition, "BodySubgraphIndex": body}
        )
        return network(whole, outputs=[ends[1], ends[3]])

    return build


def branch(condition):
    def build(m):
        x, y = m.t(2, 6), m.t(2, 5)
        bodies = {}
        for name in ("Then", "Else"):
            a, b = m.t(2, 6, like=x), m.t(2, 5, like=y)
            bodies[f"{name}SubgraphIndex"] = Subgraph([dense(m, a, b)], [a], [b])
        return network(Operator("IF", [condition, x], [y], bodies))

    return build


def composite(m):
    x, y = m.t(2, 6), m.t(2, 5)
    a, b = m.t(2, 6, like=x), m.t(2, 5, like=y)
    options = {
        "Name": "own.dense",
        "CompositeAttributes": bytes(flexbuffers.Dumps({})),
        "DecompositionSubgraphIndex": Subgraph([dense(m, a, b)], [a], [b]),
    }
    return network(Operator("STABLEHLO_COMPOSITE", [x], [y], options, "StableHLOCompositeOptions"))


def tensordot(m):
    """How the converter writes a dense layer on a sequence, when the batch is open."""
    x = m.t(1, 5, 6, signature=(-1, 5, 6))
    shape, outer, rows, flat, last = plain(3), plain(2), plain(), plain(2), plain(3)
    a, b = m.t(1, 6, like=x, signature=(-1, 6)), m.t(1, 4, signature=(-1, 4))
    return network(
        op("SHAPE", [x], shape, OutType=2),
        op("RANGE", [ints(0), ints(2), ints(1)], axes := plain(1)),
        op("GATHER", [shape, axes], outer, Axis=0),
        op("REDUCE_PROD", [outer, ints([0])], rows),
        op("PACK", [rows, ints(6)], flat, ValuesCount=2),
        op("RESHAPE", [x, flat], a),
        dense(m, a, b),
        op("CONCATENATION", [outer, ints([4])], last, Axis=0),
        op("RESHAPE", [b, last], m.t(1, 1, 4, like=b, signature=(-1, -1, 4))),
    )


def upsampling(m):
    """Keras's, whose size is computed. Every shape after it is recorded as 1×1."""
    x, shape, size, doubled = m.t(1, 3, 4, 2), plain(4), plain(2), plain(2)
    large, weights = m.t(1, 1, 1, 2, like=x), m.weights(3, 3, 3, 2)
    y, pooled = m.t(1, 1, 1, 3, gain=2), m.t(1, 3)
    return network(
        op("SHAPE", [x], shape, OutType=2),
        op("STRIDED_SLICE", [shape, ints([1]), ints([3]), ints([1])], size, BeginMask=0),
        op("MUL", [size, ints(2, 2)], doubled, FusedActivationFunction=0),
        op("RESIZE_BILINEAR", [x, doubled], large, HalfPixelCenters=True),
        op("CONV_2D", [large, weights, m.bias(x, weights, 3)], y, StrideH=2, StrideW=1),
        op("MEAN", [y, ints(1, 2)], pooled, KeepDims=False),
    )


def on_constants(m):
    """An unrolled LSTM's first step works on a state that FILL made."""
    x = m.t(1, 5)
    state, made, twice, squared = m.t(1, 4), m.t(1, 5), m.t(1, 5, gain=2), m.t(1, 5, gain=4)
    return network(
        op("FILL", [ints(1, 4), m.c(like=state)], state),
        dense(m, state, made),
        op("ADD", [made, made], twice, FusedActivationFunction=0),
        op("MUL", [made, twice], squared, FusedActivationFunction=0),
        op("ADD", [x, squared], m.t(1, 5, gain=4), FusedActivationFunction=0),
    )


def detection(dtype="float32", background=1, **changes):
    def build(m):
        options = {"max_detections": 6, "max_classes_per_detection": 1, "num_classes": 3}
        options |= {"nms_score_threshold": 0.5, "nms_iou_threshold": 0.4, "y_scale": 10.0}
        options |= {"x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0} | changes
        m.dtype = "uint8" if dtype == "uint8" else "int8"
        lowest = 0 if dtype == "uint8" else -128
        heads = [m.t(1, 40, 4), m.t(1, 40, 3 + background, scale=1 / 256, zero_point=lowest)]
        anchors, steps = m.rng.integers(60, 200, (40, 4), np.uint8), []
        if dtype == "uint8":
            inputs = [*heads, constant("anchors", anchors, 0.004)]
        else:
            inputs = [m.t(*head.shape, dtype=dtype) for head in heads]
            steps = [op("DEQUANTIZE", [a], b) for a, b in zip(heads, inputs, strict=True)]
            inputs.append(constant("anchors", anchors / np.float32(250)))
        most = options["max_detections"] * options["max_classes_per_detection"]
        shapes = [(1, most, 4), (1, most), (1, most), (1,)]
        outputs = [m.t(*shape * (dtype != "uint8"), dtype="float32") for shape in shapes]
        return network(*steps, op(DETECTION, inputs, outputs, **options))

    return build


def floats(name, *others, shape=(2, 5, 6, 3), result=None, positive=False, **options):
    """A tail of floats. ``others`` are constants, or shapes of further inputs."""

    def build(m):
        x = m.t(*shape, **{"zero_point": -128} if positive else {})
        real = m.t(*shape, dtype="float32")
        rest = [m.t(*each, dtype="float32") if isinstance(each, tuple) else each for each in others]
        inputs = [*rest[:1], real, *rest[1:]] if name.startswith("SELECT") else [real, *rest]
        y = m.t(*shape if result is None else result, dtype="float32")
        return network(op("DEQUANTIZE", [x], real), op(name, inputs, y, **options))

    return build


def island(*names):
    """``x * f(g(x) + 0.5)``, for example, between a DEQUANTIZE and a QUANTIZE."""

    def build(m):
        x = m.t(3, 400)
        y = m.t(3, 400, like=x if names == ("NEG",) else None)
        steps = [op("DEQUANTIZE", [x], real := m.t(3, 400, dtype="float32"))]
        for name in names:
            others = {"ADD": [constant("half", np.float32([0.5]))], "MUL": [real]}.get(name, [])
            steps.append(op(name, [*steps[-1].outputs, *others], m.t(3, 400, dtype="float32")))
        return network(*steps, op("QUANTIZE", steps[-1].outputs, y))

    return build


def bilinear(shape, size, **options):
    result = (shape[0], *size, shape[3])
    return moving("RESIZE_BILINEAR", shape, [size], result, **{"AlignCorners": False} | options)


def rescaling_concatenation(m):
    return network(op("CONCATENATION", [m.t(2, 300), m.t(2, 5)], m.t(2, 305), Axis=1))


ELEMENTWISE = ["RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH", "SIGN", "EXP", "SIN"]
ELEMENTWISE += ["COS", "TANH", "LOGISTIC", "ELU", "LOG_SOFTMAX", "L2_NORMALIZATION"]
FLOATS = {
    **{name: floats(name) for name in ELEMENTWISE},
    **{name: floats(name, positive=True) for name in ("LOG", "RSQRT")},
    **{
        name: floats(name, (6, 1))
        for name in ("PRELU", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD")
    },
    **{name: floats(name, (2, 5, 6, 3), positive=True) for name in ("POW", "ATAN2", "ADD_N")},
    **{
        name: floats(name, ints(1, -1), result=(2, 6), KeepDims=False)
        for name in ("SUM", "MEAN", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN")
    },
    **{
        name: floats(name, result=(2, 3, 3, 3), FusedActivationFunction=1, **POOL)
        for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
    },
    "LEAKY_RELU": floats("LEAKY_RELU", Alpha=0.3),
    "GELU": floats("GELU", Approximate=False),
    "GELU by tanh": floats("GELU", Approximate=True),
    "SOFTMAX": floats("SOFTMAX", Beta=0.7),
    "CUMSUM": floats("CUMSUM", ints(1), Exclusive=False),
    "CUMSUM backwards": floats("CUMSUM", ints(2), Exclusive=True, Reverse=True),
    "SELECT": floats("SELECT", plain(2, dtype="bool"), (2, 5, 6, 3)),
    "SELECT_V2": floats("SELECT_V2", plain(6, 1, dtype="bool"), (3,)),
    "PAD": floats("PAD", ints([[0, 0], [1, 0], [0, 2], [0, 0]]), result=(2, 6, 8, 3)),
    "RESIZE_BILINEAR": floats(
        "RESIZE_BILINEAR", ints(7, 9), result=(2, 7, 9, 3), AlignCorners=True
    ),
}

_FOUR_BITS = np.arange(-8, 46).reshape(9, 6).astype(ml_dtypes.int4)
_BUILDERS = [
    (EVERY_TYPE, MOVES),
    (
        QUANTISED,
        {
            "bilinear, doubled": bilinear((2, 3, 5, 4), (6, 10), HalfPixelCenters=True),
            "bilinear, sixteenths": bilinear((1, 3, 2, 5), (33, 17), AlignCorners=True),
            "bilinear, thirds": bilinear((1, 5, 4, 9), (15, 7), HalfPixelCenters=True),
            "bilinear, smaller": bilinear((1, 11, 8, 3), (4, 4)),
            "bilinear, one axis": bilinear((1, 1, 4, 9), (3, 8)),
            "bilinear, one pixel": bilinear((1, 1, 1, 9), (3, 5)),
            "nearest": resize("RESIZE_NEAREST_NEIGHBOR", (9, 15), HalfPixelCenters=True),
            "island": island("NEG"),
            "island of several": island("ADD", "LOGISTIC", "MUL"),
        },
    ),
    (
        ("int8", "int16"),
        {
            "lstm": alone(lstm()),
            "lstm, clipped": alone(lstm(time_major=True, cell_scale=2**-14, clip=0.7)),
            "lstm, fine cell": alone(lstm(cell_scale=2**-15)),
            "loop": loop(4),
            "if": branch(constant("yes", np.array([True]))),
            "else": branch(constant("no", np.array([False]))),
            "composite": composite,
            "tensordot": tensordot,
            "upsampling": upsampling,
            "on constants": on_constants,
        },
    ),
    (
        ("int8",),
        {
            "lstm in LiteRT": alone(lstm(cell_scale=2**-9), litert=True),
            "lstm, coupled": alone(lstm(extras=["coupled"], time_major=True, cell_scale=2**-15)),
            "lstm, peepholes": alone(lstm(extras=["peepholes"], clip=0.9)),
            "lstm, projection": alone(lstm(extras=["projection"], width=6, clip=0.9)),
            "lstm, norms": alone(lstm(extras=["norms"])),
            "lstm, all": alone(lstm(extras=["coupled", "peepholes", "norms", "projection"])),
            "loop that never runs": loop(0),
            "svdf": alone(svdf("int8", 1)),
            "svdf, rank 2": alone(svdf("int8", 2)),
            "svdf, no memory": alone(svdf("int8", 2, memory=1)),
            "svdf, int16 state": alone(svdf("int16", 3)),
            "svdf in LiteRT": alone(svdf("int16", 1), litert=True),
            "circular buffer": circular_buffer(1),
            "circular buffer with a flag": circular_buffer(3, flag=True),
            "embedding to floats": embedding(lambda m: m.c(9, 6, dtype="uint8", zero_point=0)),
            "embedding, scale by row": embedding(
                lambda m: constant("t", _FOUR_BITS, m.rng.random(9))
            ),
            "detection": detection(),
            "detection, few boxes": detection(background=0, nms_score_threshold=0.97),
            "detection, uint8": detection("uint8"),
            "detection, regular": detection(use_regular_nms=True, detections_per_class=3),
            "detection, regular uint8": detection("uint8", use_regular_nms=True, max_detections=50),
            "detection, two classes": detection(max_classes_per_detection=2),
            **{f"float {name}": build for name, build in FLOATS.items()},
        },
    ),
]
BUILDERS = {name: build for _, some in _BUILDERS for name, build in some.items()}
_IN_NO_RUNTIME = {("zeros like", dtype) for dtype in ("uint8", "int16", "bool")}
_IN_NO_RUNTIME |= {(name, "int16") for name in MOVES if name.startswith(("scatter", "one hot"))}
CASES = [
    (name, dtype)
    for dtypes, some in _BUILDERS
    for name in some
    for dtype in dtypes
    if (name, dtype) not in _IN_NO_RUNTIME
]


def flow_model(name, dtype="int8", seed=0):
    return BUILDERS[name](Maker(seed, dtype))
