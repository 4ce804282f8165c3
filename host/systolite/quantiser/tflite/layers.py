"""The layers that multiply by constant weights, with those weights in one form for all kinds."""

import math
from dataclasses import dataclass
from typing import cast

import numpy as np
from ai_edge_litert.schema_py_generated import Conv2DOptionsT, Padding
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from .kinds import WEIGHTED
from .net import Op, Value


@dataclass(frozen=True)
class Weighted:
    """Its weights are input 1, and its bias is the last."""

    op: Op

    @classmethod
    def of(cls, op: Op) -> "Weighted | None":
        if op.kind in WEIGHTED and op.inputs[1].data is not None and op.inputs[-1].data is not None:
            return cls(op)
        return None

    @property
    def place(self) -> int:
        """Of the input that is multiplied."""
        return 2 if self.op.kind == "TRANSPOSE_CONV" else 0

    @property
    def x(self) -> Value:
        return self.op.inputs[self.place]

    @property
    def weights(self) -> NDArray:
        return np.asarray(self.op.inputs[1].data)

    @property
    def bias(self) -> NDArray:
        return np.ravel(np.asarray(self.op.inputs[-1].data))

    @property
    def axis(self) -> int:
        """Of the output's channels, in the weights."""
        return 3 if self.op.kind == "DEPTHWISE_CONV_2D" else 0

    @property
    def depth(self) -> int:
        """The input's channels."""
        return self.weights.shape[1] if self.op.kind == "FULLY_CONNECTED" else self.x.shape[-1]

    @property
    def macs(self) -> int:
        rows = self.x.size // self.depth if self.place else self.op.y.size // len(self.bias)
        return rows * self.weights.size

    def kernel(self, weights: NDArray) -> NDArray:
        """Such weights as groups × a group's outputs × its inputs × taps."""
        inputs = 1 if self.axis else weights.shape[-1]
        groups = self.depth // inputs
        by_output = np.moveaxis(weights, self.axis, 0)
        return by_output.reshape(groups, len(by_output) // groups, -1, inputs).swapaxes(2, 3)

    def as_taken(self, kernel: NDArray) -> NDArray:
        """The other way round."""
        shape = np.moveaxis(self.weights, self.axis, 0).shape
        return np.moveaxis(kernel.swapaxes(2, 3).reshape(shape), 0, self.axis)

    def windows(self, values: NDArray, most: int) -> NDArray:
        """What some of its sums multiply, spread over the input: sums × channels × taps."""
        if self.op.kind == "FULLY_CONNECTED":
            every = values.reshape(1, 1, -1, self.depth, 1, 1)
        else:
            options = cast("Conv2DOptionsT", self.op.options)
            gaps = options.dilationHFactor, options.dilationWFactor
            spans = (np.array(self.weights.shape[1:3]) - 1) * gaps + 1
            margins = [(0, 0), *((n // 2, n // 2) for n in spans), (0, 0)]
            padded = np.pad(values, margins) if options.padding == Padding.SAME else values
            every = sliding_window_view(padded, tuple(spans), (1, 2))[..., :: gaps[0], :: gaps[1]]
        count = math.prod(every.shape[:3])
        chosen = np.random.default_rng(0).choice(count, min(count, most), replace=False)
        return every[np.unravel_index(chosen, every.shape[:3])].reshape(len(chosen), self.depth, -1)

    def scale_inputs(self, factors: NDArray) -> None:
        kernel = self.kernel(self.weights)
        self._set(1, self.as_taken(kernel * factors.reshape(len(kernel), 1, -1, 1)))

    def scale_outputs(self, factors: NDArray) -> None:
        self._set(1, self.weights * self.by_output(factors))
        self._set(-1, self.bias * factors)

    def by_output(self, values: NDArray) -> NDArray:
        """One for each output channel, so that they broadcast against the weights."""
        return values.reshape(-1, *[1] * (self.weights.ndim - 1 - self.axis))

    def _set(self, place: int, values: NDArray) -> None:
        """In a new tensor, as layers may share one."""
        self.op.inputs[place] = Value.constant(self.op.inputs[place].name, values)
