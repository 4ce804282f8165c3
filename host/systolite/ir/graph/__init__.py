"""The compiler's input: layers over tensors, with every scale already turned into integers.

An importer settles all arithmetic, so nothing after it knows which runtime it must match. A layer
says what is computed, and never where. Images are NHWC, with any number of leading axes.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from ..expected import Expected
from ..tensors import Tensor
from .elementwise import (
    Add,
    Arithmetic,
    Cast,
    Dequantise,
    FlipSign,
    Function,
    Lookup,
    Multiply,
    Quantise,
)
from .floats import (
    Across,
    Along,
    Curve,
    Detections,
    FloatFunction,
    FloatPool,
    FloatReduction,
    FloatRows,
    Suppression,
)
from .layer import Folded, HostLayer, Layer, PerSample, Scale, Window
from .movement import Gather, Indexed, Pad, Rearrange, Reshape, ResizeBilinear, Scatter, Transpose
from .nonlinear import (
    FloatSoftmax,
    Formula,
    LocalResponse,
    Sides,
    Softmax,
)
from .sums import (
    ArgExtreme,
    AveragePool,
    Conv,
    Dense,
    Depthwise,
    Largest,
    MatrixProduct,
    MaxPool,
    Reduction,
    Sum,
    Upsample,
    Weighted,
)

__all__ = [
    "Across",
    "Add",
    "Along",
    "ArgExtreme",
    "Arithmetic",
    "AveragePool",
    "Cast",
    "Conv",
    "Curve",
    "Dense",
    "Depthwise",
    "Dequantise",
    "Detections",
    "FlipSign",
    "FloatFunction",
    "FloatPool",
    "FloatReduction",
    "FloatRows",
    "FloatSoftmax",
    "Folded",
    "Formula",
    "Function",
    "Gather",
    "Graph",
    "HostLayer",
    "Indexed",
    "Largest",
    "Layer",
    "LocalResponse",
    "Lookup",
    "MatrixProduct",
    "MaxPool",
    "Multiply",
    "Pad",
    "PerSample",
    "Quantise",
    "Rearrange",
    "Reduction",
    "Reshape",
    "ResizeBilinear",
    "Scale",
    "Scatter",
    "Sides",
    "Softmax",
    "Source",
    "Sum",
    "Suppression",
    "Transpose",
    "Upsample",
    "Weighted",
    "Window",
]

LARGEST_TENSOR_MIB = 256
MOST_AXES = 6
LARGEST_EXPONENT = 30
"""Of a :class:`Scale`. An importer refuses what is beyond any of these."""


@dataclass(frozen=True)
class Source:
    key: int | str
    """A tensor's number or name in the model's file."""
    axes: tuple[int, ...] = ()
    """The order in which the file's axes are stored here, if it may differ."""
    places: tuple[int, ...] = ()
    """For an image that was flattened: where each of a row's values is stored here."""


@dataclass(frozen=True, kw_only=True)
class Graph:
    """Layers in an order in which each one's inputs exist before it runs."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    layers: tuple[Layer, ...]
    batch: int = 1
    """If over 1, every computed tensor has a leading axis of this many samples."""
    sources: dict[Tensor, Source] = field(default_factory=dict)
    """What the model's file calls each tensor that an operator there computes."""
    expected: dict[Tensor, Expected] = field(default_factory=dict)
    """What the model says of each input's values."""

    def readers(self) -> defaultdict[Tensor, list[Layer]]:
        """The layers that read each tensor, in order, and once for each input that it is."""
        readers = defaultdict[Tensor, list[Layer]](list)
        for layer in self.layers:
            for tensor in layer.inputs:
                readers[tensor].append(layer)
        return readers

    @property
    def has_int4_weights(self) -> bool:
        return any(isinstance(layer, Weighted) and layer.int4 for layer in self.layers)
