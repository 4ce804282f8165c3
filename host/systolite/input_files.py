"""Reads samples from arrays, archives, raw bytes, pictures and folders of pictures."""

import re
import warnings
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from systolite_hdl.errors import SystoliteError

from .files import MOST_FILE_BYTES, read_array, read_file
from .program import TensorInfo
from .samples import Inputs

PICTURES = (".png", ".jpg", ".jpeg", ".bmp")


@dataclass(frozen=True, kw_only=True)
class PixelScaling:
    """The model sees ``(pixel - mean) / std``, with one value for all channels or one for each."""

    mean: Sequence[float] = (0,)
    std: Sequence[float] = (1,)


@dataclass(frozen=True)
class Samples:
    arrays: Inputs
    names: list[str] = field(default_factory=list)
    """Each sample's file, if they are pictures."""
    remark: str = ""
    """What was done to them that the user should know."""


def read_samples(
    paths: Sequence[Path], tensors: Sequence[TensorInfo], scaling: PixelScaling | None
) -> Samples:
    """Pictures and folders are all samples of the one input. Other files are one for each input."""
    if all(path.is_dir() or path.suffix.lower() in PICTURES for path in paths):
        if len(tensors) > 1:
            raise SystoliteError("the model has several inputs, so it needs arrays, not pictures.")
        return _pictures([file for path in paths for file in _listed(path)], tensors[0], scaling)
    if scaling:
        raise SystoliteError("the pixel mean and deviation are for pictures, not for arrays.")
    if len(paths) == 1 and zipfile.is_zipfile(paths[0]):
        return Samples(read_archive(paths[0]))
    arrays = [
        _raw(path, tensors[n % len(tensors)])
        if path.suffix.lower() in (".bin", ".raw")
        else read_array(path)
        for n, path in enumerate(paths)
    ]
    remarks = [
        f"The floats for {t.name!r} were quantised with scale {t.scale:.6g} "
        f"and zero point {t.zero_point}."
        for t, array in zip(tensors, arrays, strict=False)
        if array.dtype.kind == "f" and t.dtype != "float32"
    ]
    return Samples(arrays, remark=" ".join(remarks))


def read_archive(path: Path) -> dict[str, NDArray]:
    try:
        with zipfile.ZipFile(path) as archive:
            arrays, room = {}, MOST_FILE_BYTES
            for member in archive.infolist():
                if (room := room - member.file_size) < 0:
                    raise SystoliteError(f"{path} unpacks to over {MOST_FILE_BYTES >> 20} MiB.")
                with archive.open(member) as file:
                    # The array starts untouched, so a header that promises too much costs nothing.
                    arrays[member.filename.removesuffix(".npy")] = np.lib.format.read_array(file)
            return arrays
    except SystoliteError:
        raise
    except Exception:  # zipfile, zlib and numpy's header parser each have their own errors.
        raise SystoliteError(f"{path} is cut short, or no archive from numpy.savez.") from None


def _raw(path: Path, tensor: TensorInfo) -> NDArray:
    data = read_file(path)
    if not data or len(data) % tensor.nbytes:
        raise SystoliteError(
            f"{path} has {len(data):,} bytes, but a sample of {tensor.name!r}, "
            f"{tensor.dtype} of shape {tensor.sample_shape}, takes {tensor.nbytes:,}."
        )
    return np.frombuffer(data, np.dtype(tensor.dtype).newbyteorder("<")).reshape(-1, *tensor.shape)


def _listed(path: Path) -> list[Path]:
    """A folder's pictures, at any depth, with 2.png before 10.png."""
    if not path.is_dir():
        return [path]
    found = [
        p for p in path.rglob("*") if p.suffix.lower() in PICTURES and not p.name.startswith(".")
    ]
    if not found:
        raise SystoliteError(f"{path} holds no pictures: none ends in {', '.join(PICTURES)}.")
    return sorted(
        found,
        key=lambda p: [
            re.sub(r"\d+", lambda n: n[0].zfill(20), part.casefold()) for part in p.parts
        ],
    )


def _pictures(paths: list[Path], tensor: TensorInfo, scaling: PixelScaling | None) -> Samples:
    shape = tensor.sample_shape + (1,) * (len(tensor.sample_shape) == 2)
    if len(shape) != 3 or not {shape[0], shape[2]} & {1, 3}:
        raise SystoliteError(
            f"input {tensor.name!r} has shape {tensor.shape}, which is no picture's."
        )
    planar = shape[2] not in (1, 3)
    height, width, channels = (*shape[1:], shape[0]) if planar else shape
    if len(paths) * height * width * channels > MOST_FILE_BYTES // 4:
        raise SystoliteError(
            f"{len(paths):,} pictures are too many at once: they take over 1 GiB as floats."
        )
    pixels = np.stack([_picture(path, width, height, channels) for path in paths])

    if scaling is None and tensor.dtype != "float32":
        values = (pixels.astype(np.int16) - 128 * (tensor.dtype == "int8")).astype(tensor.dtype)
        low, high = (
            tensor.scale * (n - 128 * (tensor.dtype == "int8") - tensor.zero_point)
            for n in (0, 255)
        )
        rule = f"fill the input's range, {low:.4g} to {high:.4g}"
    else:
        scaling = scaling or PixelScaling(std=(255,))
        mean, std = np.array(scaling.mean, np.float32), np.array(scaling.std, np.float32)
        if not {np.size(mean), np.size(std)} <= {1, channels} or not np.all(std):
            raise SystoliteError(
                f"give 1 or {channels} values for the pixel mean and deviation, which is not 0."
            )
        values = (pixels - mean) / std
        rule = "become (pixel - {}) / {}".format(
            *(",".join(f"{v:g}" for v in vs) for vs in (scaling.mean, scaling.std))
        )
    values = values.transpose(0, 3, 1, 2) if planar else values
    remark = f"Pictures are resized to {width}×{height}. Pixels {rule}; "
    remark += "--pixel-mean and --pixel-std change that."
    return Samples(values.reshape(-1, *tensor.shape), [str(path) for path in paths], remark)


def _picture(path: Path, width: int, height: int, channels: int) -> NDArray[np.uint8]:
    """Upright, with white behind anything transparent."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            with Image.open(path, formats=("PNG", "JPEG", "BMP")) as file:
                picture = ImageOps.exif_transpose(file)
    except FileNotFoundError as error:
        raise SystoliteError(f"cannot read {path}: {error.strerror}.") from None
    except Exception as error:  # Each of Pillow's decoders has its own errors.
        raise SystoliteError(f"{path} is no PNG, JPEG or BMP that can be read: {error}.") from None
    if picture.mode.startswith("I"):  # Pillow would clip 16 bits, not scale them.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    picture = Image.alpha_composite(
        Image.new("RGBA", picture.size, "white"), picture.convert("RGBA")
    )
    picture = picture.convert("L" if channels == 1 else "RGB").resize(
        (width, height), Image.Resampling.BILINEAR
    )
    return np.asarray(picture).reshape(height, width, channels)
