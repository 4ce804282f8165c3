"""The shapes of each operator's outputs, as LiteRT works them out from its inputs."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
from tflite.Padding import Padding

from systolite.ir.shapes import Shape

from ..file import DETECTION
from .call import Call
from .values import VIEWS, range_length

Rule = Callable[[Call], Shape | list[Shape]]
RULES: dict[str, Rule] = {}


def _rule(*ops: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


@_rule(*VIEWS)
def _of_a_view(call: Call) -> list[Shape]:
    made = VIEWS[call.op](dataclasses.replace(call, is_dry=True))
    return list(map(np.shape, made if isinstance(made, list) else [made]))


@_rule("ABS", "CAST", "CEIL", "COS", "CUMSUM", "DEQUANTIZE", "DYNAMIC_UPDATE_SLICE", "ELU", "EXP")
@_rule("FLOOR", "GELU", "HARD_SWISH", "L2_NORMALIZATION", "LEAKY_RELU", "LOG", "LOGICAL_NOT")
@_rule("LOCAL_RESPONSE_NORMALIZATION", "LOGISTIC", "LOG_SOFTMAX", "NEG", "QUANTIZE", "RELU")
@_rule("RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "ROUND", "RSQRT", "SIGN", "SIN", "SOFTMAX", "SQRT")
@_rule("SQUARE", "TANH")
def _kept(call: Call) -> Shape:
    return call.shape()


@_rule("ADD", "ADD_N", "ATAN2", "BITWISE_XOR", "DIV", "EQUAL", "FLOOR_DIV", "FLOOR_MOD", "GREATER")
@_rule("GREATER_EQUAL", "LESS", "LESS_EQUAL", "LOGICAL_AND", "LOGICAL_OR", "MAXIMUM", "MINIMUM")
@_rule("MUL", "NOT_EQUAL", "POW", "PRELU", "RIGHT_SHIFT", "SELECT_V2", "SQUARED_DIFFERENCE", "SUB")
def _broadcast(call: Call) -> Shape:
    return np.broadcast_shapes(*map(call.shape, range(call.count)))


@_rule("SELECT")
def _selected(call: Call) -> Shape:
    return call.shape(1)


@_rule("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL")
@_rule("ARG_MAX", "ARG_MIN")
def _reduced(call: Call) -> Shape:
    shape = call.shape()
    axes = {range(len(shape))[axis] for axis in call.integers(1)} if shape else ()
    if call.option("KeepDims"):
        return tuple(1 if axis in axes else length for axis, length in enumerate(shape))
    return tuple(length for axis, length in enumerate(shape) if axis not in axes)


def _slid(call: Call, kernel: Shape, channels: int) -> Shape:
    items, *sizes, _ = call.shape()
    lengths = []
    for size, taps, axis in zip(sizes, kernel, "HW", strict=True):
        span = (taps - 1) * call.option(f"Dilation{axis}Factor", 1) + 1
        starts = size if call.option("Padding") == Padding.SAME else size - span + 1
        if min(starts, span, stride := call.option(f"Stride{axis}")) < 1:
            raise ValueError("the window does not fit")
        lengths.append(-(-starts // stride))
    return (items, *lengths, channels)


@_rule("CONV_2D", "DEPTHWISE_CONV_2D")
def _convolved(call: Call) -> Shape:
    weights = call.shape(1)
    return _slid(call, weights[1:3], weights[0 if call.op == "CONV_2D" else 3])


@_rule("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def _pooled(call: Call) -> Shape:
    return _slid(call, (call.option("FilterHeight"), call.option("FilterWidth")), call.shape()[3])


@_rule("TRANSPOSE_CONV")
def _as_first_input_says(call: Call) -> Shape:
    return tuple(call.integers(0))


@_rule("FULLY_CONNECTED")
def _dense(call: Call) -> Shape:
    (channels, depth), shape = call.shape(1), call.shape()
    if call.option("KeepNumDims"):
        return (*shape[:-1], channels)
    rows, recorded = math.prod(shape) // depth, tuple(call.output().shape.tolist())
    # Older converters spread the rows over several axes without setting the option.
    is_spread = recorded[-1:] == (channels,) and math.prod(recorded[:-1]) == rows
    has_rest = math.prod(shape) % depth  # The operator's reader says what is wrong.
    return recorded if is_spread or has_rest else (rows, channels)


@_rule("BATCH_MATMUL")
def _product(call: Call) -> Shape:
    a, b = call.shape(0), call.shape(1)
    rows, cols = a[-1 if call.option("AdjX") else -2], b[-2 if call.option("AdjY") else -1]
    return (*np.broadcast_shapes(a[:-2], b[:-2]), rows, cols)


@_rule("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _recurrent(call: Call) -> Shape:
    return (*call.shape()[:-1], call.shape(8)[1])


@_rule("SVDF")
def _svdf(call: Call) -> Shape:
    return call.shape()[0], call.shape(1)[0] // call.option("Rank")


@_rule("CONCATENATION")
def _concatenated(call: Call) -> Shape:
    shape, axis = list(call.shape()), call.option("Axis")
    shape[axis] = sum(call.shape(position)[axis] for position in range(call.count))
    return tuple(shape)


def _inserted(shape: Shape, axis: int, length: int) -> Shape:
    axis = range(len(shape) + 1)[axis]
    return (*shape[:axis], length, *shape[axis:])


@_rule("PACK")
def _packed(call: Call) -> Shape:
    return _inserted(call.shape(), call.option("Axis"), call.count)


@_rule("ONE_HOT")
def _one_hot(call: Call) -> Shape:
    return _inserted(call.shape(), call.option("Axis"), *call.integers(1))


def _margins(call: Call, position: int) -> list[int]:
    """For each axis, what is added or dropped at both ends together."""
    ends = call.integers(position)
    return [before + after for before, after in zip(ends[::2], ends[1::2], strict=True)]


@_rule("PAD", "PADV2", "MIRROR_PAD")
def _padded(call: Call) -> Shape:
    return tuple(map(sum, zip(call.shape(), _margins(call, 1), strict=True)))


@_rule("TILE")
def _tiled(call: Call) -> Shape:
    return tuple(map(math.prod, zip(call.shape(), call.integers(1), strict=True)))


@_rule("GATHER")
def _gathered(call: Call) -> Shape:
    x, indices = call.shape(0), call.shape(1)
    axis = range(len(x))[call.option("Axis")]
    return (*x[:axis], *indices[call.option("BatchDims") :], *x[axis + 1 :])


@_rule("GATHER_ND")
def _gathered_by_coordinates(call: Call) -> Shape:
    *places, coordinates = call.shape(1)
    return (*places, *call.shape()[coordinates:])


@_rule("SCATTER_ND")
def _scattered(call: Call) -> Shape:
    return tuple(call.integers(2))


@_rule("EMBEDDING_LOOKUP")
def _embedded(call: Call) -> Shape:
    return (*call.shape(0), *call.shape(1)[1:])


@_rule("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _resized(call: Call) -> Shape:
    items, _, _, channels = call.shape()
    return (items, *call.integers(1), channels)


@_rule("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def _shuffled(call: Call) -> Shape:
    (items, rows, cols, channels), block = call.shape(), call.option("BlockSize")
    if call.op == "DEPTH_TO_SPACE":
        return items, rows * block, cols * block, channels // block**2
    return items, rows // block, cols // block, channels * block**2


@_rule("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def _phases(call: Call) -> Shape:
    (items, *sizes, channels), blocks = call.shape(), call.integers(1)
    axes = list(zip(sizes, blocks, _margins(call, 2), strict=True))
    if call.op == "SPACE_TO_BATCH_ND":
        return (items * math.prod(blocks), *((n + more) // b for n, b, more in axes), channels)
    return (items // math.prod(blocks), *(n * b - less for n, b, less in axes), channels)


@_rule("RANGE")
def _range(call: Call) -> Shape:
    return (range_length(call),)


@_rule("WHERE")
def _where(call: Call) -> Shape:
    return int(np.count_nonzero(call.value())), len(call.shape())


@_rule(DETECTION)
def _detections(call: Call) -> list[Shape]:
    most = int(call.option("max_detections") * call.option("max_classes_per_detection"))
    return [(1, most, 4), (1, most), (1, most), ()]  # The count's one axis is the batch.
