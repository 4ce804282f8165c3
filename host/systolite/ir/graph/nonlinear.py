"""Layers whose arithmetic takes several steps: softmax, normalisation and an LSTM's gates."""

from dataclasses import dataclass, field
from typing import ClassVar

from ..formula import Step, Term, flattened
from ..tensors import Tensor
from .layer import PerSample, Scale


@dataclass(frozen=True, eq=False, kw_only=True)
class Formula(PerSample):
    """The values of its last step, in order, cut or widened to the output's type as C does it."""

    steps: tuple[Step, ...] = field(repr=False)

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


@dataclass(frozen=True, eq=False, kw_only=True)
class LstmGates(PerSample):
    """Part of one step of an LSTM, in tflite-micro's fixed point.

    The inputs are the products of the whole sequence, those of the last hidden state, and the cell.
    Products are Q3.12. Their last axis has four gates: input, forget, cell and output.
    """

    time_axis: int
    step: int
    """The place along that axis of the first input."""


@dataclass(frozen=True, eq=False, kw_only=True)
class LstmCell(LstmGates):
    """The next cell: ``logistic(forget) * cell + logistic(input) * tanh(cell gate)``."""

    kept_scale: Scale
    admitted_scale: Scale
    """These two turn the products into the cell's steps."""
    clip: int | None
    """The largest size of a result."""


@dataclass(frozen=True, eq=False, kw_only=True)
class LstmOutput(LstmGates):
    """The next hidden state: ``scale * logistic(output) * tanh(cell)``, plus its zero point."""

    cell_shift: int
    """Bits to the left that make the cell Q3.12."""
    scale: Scale
