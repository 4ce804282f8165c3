"""One input's samples, each made ready for the model only when it is used."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.errors import SystoliteError

from ..ir.expected import STEPS, Expected, PixelScaling, misfit
from ..ir.fixed_point import round_half_away
from ..runtime.program import TensorInfo
from . import pictures
from .pictures import Layout, Picture

USUAL_SCALINGS = (
    "Give the scaling that it was trained with. The usual ones are --pixel-std 1 for 0 to 255, "
    "--pixel-std 255 for 0 to 1, --pixel-mean 127.5 --pixel-std 127.5 for -1 to 1, and "
    "--pixel-mean 123.675,116.28,103.53 --pixel-std 58.395,57.12,57.375 for ImageNet's. "
    "In Python, that is scaling=PixelScaling(mean=..., std=...)."
)
_PROBED_VALUES = 1 << 22
_PROBED_SAMPLES = 256
"""A stack's range is judged by this many, spread evenly over it."""


@dataclass(frozen=True, kw_only=True)
class Stack:
    """An input's samples. Item ``n`` has the input's shape and type."""

    tensor: TensorInfo
    count: int
    values: Callable[[int], NDArray]
    """Makes a sample: floats are real values, and integers are the model's own."""
    remark: str = ""
    """What is done to them that the user should know."""

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[NDArray]:
        return (self[number] for number in range(self.count))

    def __getitem__(self, number: int) -> NDArray:
        tensor, values = self.tensor, self.values(number).reshape(self.tensor.shape)
        with np.errstate(over="ignore"):
            if values.dtype.kind == "f" and _is_quantised(tensor):
                steps = values.astype(np.float32) / np.float32(tensor.scale)
                steps = steps.clip(-(1 << 17), 1 << 17)
                codes = np.iinfo(tensor.dtype)
                values = (round_half_away(steps) + tensor.zero_point).clip(codes.min, codes.max)
            elif values.dtype == np.bool_:  # A raw file's byte may be any number.
                values = values.view(np.uint8) != 0
            return np.ascontiguousarray(values, tensor.dtype)

    def check_size(self, largest: int | None) -> None:
        """Refuses integers that the program would get wrong."""
        if largest is None:
            return
        for values in self:
            if (beyond := values[(values < -largest) | (values > largest)]).size:
                raise SystoliteError(
                    f"input {self.tensor.name!r} holds {beyond[0]:,}, but must stay within "
                    f"±{largest:,}, as the core computes with it in 32 bits.\nGive smaller "
                    "values, or do that arithmetic before the model."
                )

    def check_range(self, limits: tuple[float, float] | None) -> None:
        """Refuses real values that are on another scale than the model's."""
        if limits is None or self.values(0).dtype.kind != "f":
            return
        most = min(self.count, _PROBED_SAMPLES, -(-_PROBED_VALUES // np.prod(self.tensor.shape)))
        chosen = np.linspace(0, self.count - 1, most).astype(int).tolist()
        values = np.concatenate([self.values(number).ravel() for number in chosen])
        are_pictures = len(self.tensor.sample_shape) == 3 and Layout.of(self.tensor.sample_shape)
        steps = (1 << 16) - 1 if self.tensor.dtype.endswith("int16") else STEPS
        if harm := misfit(values, limits, are_pictures=bool(are_pictures), steps=steps):
            raise SystoliteError(
                f"the values for input {self.tensor.name!r} run from {values.min():.4g} to "
                f"{values.max():.4g}, but the model's range is {limits[0]:.4g} to {limits[1]:.4g}, "
                f"so {harm}.\nScale them as in training; --pixel-mean and --pixel-std give the "
                "model (value - mean) / std. To run them as they are, add --any-range."
            )


def _is_quantised(tensor: TensorInfo) -> bool:
    return tensor.dtype in ("int8", "uint8", "int16", "uint16")


def random_stack(tensor: TensorInfo, expected: Expected, random: np.random.Generator) -> Stack:
    if tensor.dtype == "float32":
        values = random.uniform(*expected.limits or (-1, 1), tensor.shape)
    elif tensor.dtype in ("int16", "uint16"):
        values = random.integers(0, 1 << 16, tensor.shape) + np.iinfo(tensor.dtype).min
    elif _is_quantised(tensor):
        values = random.integers(-128, 128, tensor.shape, np.int8).view(tensor.dtype)
    else:  # They may be indices.
        values = random.integers(0, 2, tensor.shape)
    return Stack(tensor=tensor, count=1, values=lambda _: values)


def array_stack(tensor: TensorInfo, array: NDArray, scaling: PixelScaling | None) -> Stack:
    """With ``scaling`` the array holds pixels. Without, it holds what the model is to see."""
    rows = _rows(tensor, array)
    # An extreme is not finite if any value is not, and finding it takes no copy of the array.
    if rows.dtype.kind == "f" and not np.isfinite([rows.min(), rows.max()]).all():
        raise SystoliteError(f"the array for input {tensor.name!r} has values that are not finite.")
    if scaling is None:
        _check_type(tensor, rows)
        is_rounded = rows.dtype.kind == "f" and _is_quantised(tensor)
        remark = (
            f"The floats for {tensor.name!r} were quantised with scale {tensor.scale:.6g} "
            f"and zero point {tensor.zero_point}."
        )
        return Stack(
            tensor=tensor, count=len(rows), values=rows.__getitem__, remark=remark * is_rounded
        )

    _require_real_values(tensor)
    if rows.dtype.kind not in "iuf" or rows.dtype == np.int8:
        raise SystoliteError(
            f"the array for input {tensor.name!r} is {rows.dtype}, so it holds no pixels to scale. "
            "Leave out the pixel mean and deviation, or give values from 0 to 255."
        )
    layout = Layout.of(tensor.sample_shape)
    mean, std = scaling.arrays(layout.channels if layout else 1)
    rule = _rule(mean, std)
    if layout and layout.is_planar:
        mean, std = mean[:, None, None], std[:, None, None]
    return Stack(
        tensor=tensor,
        count=len(rows),
        values=lambda number: (rows[number].astype(np.float32) - mean) / std,
        remark=f"The array's values {rule}.",
    )


def _rows(tensor: TensorInfo, array: NDArray) -> NDArray:
    shapes = (tensor.sample_shape, tensor.shape)
    if array.shape not in shapes and array.shape[1:] not in shapes:
        stacked = ", ".join(map(str, ("N", *tensor.sample_shape)))
        raise SystoliteError(
            f"input {tensor.name!r} must have shape {tensor.sample_shape}, or ({stacked}) for "
            f"N samples, but the array has shape {array.shape}."
        )
    if not array.size:
        raise SystoliteError(f"the array for input {tensor.name!r} holds no samples.")
    return array.reshape(-1, *tensor.shape)


def _check_type(tensor: TensorInfo, array: NDArray) -> None:
    wanted, subject = np.dtype(tensor.dtype), f"input {tensor.name!r}"
    if array.dtype.kind == "f" and _is_quantised(tensor):
        return
    # Bytes of the wrong type are ambiguous: they may be pixels, or values to be reinterpreted.
    kinds = {"f": "f", "b": "b"}.get(wanted.kind, "iu")
    if array.dtype.kind not in kinds or (array.itemsize == 1 and array.dtype != wanted):
        advice = f"Give {wanted} values" + ", or the real values as floats" * _is_quantised(tensor)
        if array.dtype == np.uint8 and wanted in (np.int8, np.int16, np.uint16, np.float32):
            advice += ". If these are pixels, scale them with --pixel-mean and --pixel-std"
        raise SystoliteError(
            f"{subject} must be {wanted}, but the array is {array.dtype}. {advice}."
        )
    low, high = array.min(), array.max()
    room = np.finfo(wanted) if wanted.kind == "f" else np.iinfo("uint8" if kinds == "b" else wanted)
    if not room.min <= low.item() <= high.item() <= room.max:
        raise SystoliteError(
            f"{subject} is {wanted}, which cannot hold values from {low} to {high}."
        )


def _require_real_values(tensor: TensorInfo) -> None:
    if tensor.dtype != "float32" and not _is_quantised(tensor):
        raise SystoliteError(f"input {tensor.name!r} is {tensor.dtype}, so it takes no pixels.")


def picture_stack(
    tensor: TensorInfo, expected: Expected, given: Sequence[Picture], scaling: PixelScaling | None
) -> Stack:
    """Pixels are scaled as the user says, else as the file records, else to fill the range."""
    if (layout := Layout.of(tensor.sample_shape)) is None:
        raise SystoliteError(
            f"input {tensor.name!r} has shape {tensor.shape}, which is no picture's."
        )
    _require_real_values(tensor)
    if chosen := scaling or expected.scaling:
        mean, std = chosen.arrays(layout.channels)
        rule = _rule(mean, std) + ", as the model records" * (scaling is None)
        levels = (np.arange(STEPS + 1, dtype=np.float32)[:, None] - mean) / std
    elif expected.limits:
        rule = "fill the input's range, {:.4g} to {:.4g}".format(*expected.limits)
        levels = np.linspace(*expected.limits, STEPS + 1)[:, None]
    else:
        raise SystoliteError(
            f"the model does not say how pixels are scaled for its float input {tensor.name!r}.\n"
            + USUAL_SCALINGS
        )
    levels = np.broadcast_to(levels, (STEPS + 1, layout.channels))

    def values(number: int) -> NDArray:
        image = levels[pictures.pixels(given[number], layout), np.arange(layout.channels)]
        image = image[..., ::-1] if expected.is_bgr else image
        return image.transpose(2, 0, 1) if layout.is_planar else image

    remark = f"Pictures are resized to {layout.width}×{layout.height}. Pixels {rule}; "
    remark += "--pixel-mean and --pixel-std change that."
    if moving := sum(map(pictures.check, given)):
        remark += f" Of the {moving:,} with several frames, the first frame is used."
    return Stack(tensor=tensor, count=len(given), values=values, remark=remark)


def _rule(mean: NDArray, std: NDArray) -> str:
    listed = (",".join(f"{value:g}" for value in values.tolist()) for values in (mean, std))
    return "become (pixel - {}) / {}".format(*listed)
