"""Layers that a converter left in float32, and the decoding of a detector's boxes."""

import enum
from dataclasses import dataclass

from .layer import PerSample, Window


class Curve(enum.StrEnum):
    """The functions that ``Arithmetic`` lacks. Program files store these names."""

    RELU = "relu"
    """The value itself, for its ``bounds`` to clamp."""
    LEAKY_RELU = "leaky_relu"
    """The second input is the slope below zero."""
    HARD_SWISH = "hard_swish"
    RSQRT = "rsqrt"
    SIGN = "sign"
    SQUARED_DIFFERENCE = "squared_difference"
    FLOOR_DIV = "floor_div"
    FLOOR_MOD = "floor_mod"
    ADD_N = "add_n"
    SELECT = "select"
    """The second input where the first is true, and elsewhere the third."""
    EXP = "exp"
    ERF = "erf"
    LOG = "log"
    SIN = "sin"
    COS = "cos"
    POW = "pow"
    ATAN2 = "atan2"
    TANH = "tanh"
    LOGISTIC = "logistic"
    ELU = "elu"
    GELU = "gelu"
    GELU_BY_TANH = "gelu_by_tanh"

    @property
    def is_exact(self) -> bool:
        """Whether IEEE 754 fixes every bit. The others' last bits depend on the C library."""
        members = list(Curve)
        return members.index(self) < members.index(Curve.EXP)


class Across(enum.StrEnum):
    """What is made of several values. Sums are taken in order."""

    SUM = "sum"
    MEAN = "mean"
    PRODUCT = "product"
    LARGEST = "largest"
    SMALLEST = "smallest"
    ROOT_MEAN_SQUARE = "root_mean_square"


class Along(enum.StrEnum):
    """What is made of each value of a row, with the others in view."""

    SOFTMAX = "softmax"
    LOG_SOFTMAX = "log_softmax"
    L2_NORMALISE = "l2_normalise"
    RUNNING_SUM = "running_sum"
    SUM_BEFORE = "sum_before"


@dataclass(frozen=True, eq=False, kw_only=True)
class FloatFunction(PerSample):
    """Makes each output from the inputs at the same place. They broadcast."""

    function: Curve
    bounds: tuple[float, float] | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class FloatRows(PerSample):
    """Works along ``axis``, and keeps the shape."""

    function: Along
    axis: int
    backwards: bool = False
    gain: float = 1
    """A softmax's inputs are multiplied by this."""


@dataclass(frozen=True, eq=False, kw_only=True)
class FloatReduction(PerSample):
    function: Across
    axes: tuple[int, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class FloatPool(PerSample):
    """Of the unpadded values under the window."""

    function: Across
    window: Window
    bounds: tuple[float, float] | None = None


@dataclass(frozen=True, kw_only=True)
class Suppression:
    """How the best of the boxes that overlap are chosen."""

    least_score: float
    most_overlap: float
    """Of the intersection over the union."""
    most_boxes: int
    classes: int
    """The last so many of each box's scores count. One before them is the background's."""
    classes_per_box: int
    most_per_class: int | None
    """If given, each class is thinned out alone. If not, a box goes by its best class."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Detections(PerSample):
    """From offsets, scores and anchors: corners, then classes, then scores, and last their count.

    Offsets and anchors are (y, x, height, width). Places beyond the count hold zeros.
    """

    divisors: tuple[float, ...]
    """Of the four offsets."""
    suppression: Suppression
