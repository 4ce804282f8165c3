"""Checks the user's inputs against a program's, and stacks them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.errors import SystoliteError

from .program import Program, TensorInfo

RANDOM_SEED = 0


def stack_samples(program: Program, inputs: NDArray | Sequence[NDArray] | None) -> list[NDArray]:
    """For each input, an array with one row a sample. ``None`` gives one seeded random sample."""
    if inputs is None:
        random = np.random.default_rng(RANDOM_SEED)
        return [random.integers(-128, 128, (1, *t.shape), np.int8) for t in program.inputs]
    arrays = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
    if len(arrays) != len(program.inputs):
        names = ", ".join(repr(tensor.name) for tensor in program.inputs)
        raise SystoliteError(
            f"the model needs one array for each of its inputs ({names}), but got {len(arrays)}."
        )
    stacks = [_stack(t, np.asarray(a)) for t, a in zip(program.inputs, arrays, strict=True)]
    if len({len(stack) for stack in stacks}) > 1:
        counts = " and ".join(str(len(stack)) for stack in stacks)
        raise SystoliteError(f"the inputs hold different numbers of samples: {counts}.")
    return stacks


def _stack(tensor: TensorInfo, array: NDArray) -> NDArray:
    if array.dtype != tensor.dtype:
        raise SystoliteError(
            f"input {tensor.name!r} must be {tensor.dtype}, but the array is {array.dtype}. "
            f"Quantise real values x with: np.clip(np.round(x / {tensor.scale:.9g}) "
            f"{'-' if tensor.zero_point < 0 else '+'} {abs(tensor.zero_point)}, -128, 127)"
            ".astype(np.int8)"
        )
    shapes = (tensor.sample_shape, tensor.shape)
    if array.shape in shapes:
        return array[None]
    if array.shape[1:] not in shapes:
        stacked = ", ".join(map(str, ("N", *tensor.sample_shape)))
        raise SystoliteError(
            f"input {tensor.name!r} must have shape {tensor.sample_shape}, or ({stacked}) for "
            f"N samples, but the array has shape {array.shape}."
        )
    if not len(array):
        raise SystoliteError(f"the array for input {tensor.name!r} holds no samples.")
    return array
