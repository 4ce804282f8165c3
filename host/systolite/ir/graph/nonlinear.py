"""Layers whose arithmetic takes several steps: formulas, softmax and normalisation."""

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from ..formula import Step, Term, flattened
from ..tensors import Tensor
from .layer import PerSample, Scale


@dataclass(frozen=True, eq=False, kw_only=True)
class Sides:
    """A PReLU of int8, as a table above the input's zero point and a product below it."""

    rising: NDArray[np.int8] = field(repr=False)
    """The output for each code, and its zero point for those on the other side."""
    slopes: Tensor
    """An int8 constant, which broadcasts."""
    scale: Scale
    """From the product of the input and a slope, each less its zero point, to the output."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Formula(PerSample):
    """The values of its last step, in order, cut or widened to the output's type as C does it."""

    steps: tuple[Step, ...] = field(repr=False)
    sides: Sides | None = None
    """Another way to the same values, from its one input that is not a constant."""

    @classmethod
    def of(cls, result: Term, *, name: str, op: str, output: Tensor, **_: object) -> "Formula":
        """Takes any layer's fields. Its inputs are the tensors that ``result`` reads."""
        steps, inputs = flattened(result)
        return cls(name=name, op=op, inputs=inputs, output=output, steps=steps)


@dataclass(frozen=True, eq=False, kw_only=True)
class Softmax(PerSample):
    """Over the last axis, in TensorFlow Lite's fixed point. The output's codes span 0 to 1."""

    INPUT_BITS: ClassVar[int] = 5
    """Bits before the point in the argument of the exponential."""

    scale: Scale
    """Turns a difference of two inputs into that argument."""


@dataclass(frozen=True, eq=False, kw_only=True)
class FloatSoftmax(PerSample):
    """Over the input's ``axis``. The output may have its values in another shape."""

    axis: int


@dataclass(frozen=True, eq=False, kw_only=True)
class LocalResponse(PerSample):
    """``x / (bias + alpha * sum(x**2))**beta`` on floats, summed over a window of channels."""

    before: int
    after: int
    """The window takes in that many channels on each side."""
    bias: float
    alpha: float
    beta: float
