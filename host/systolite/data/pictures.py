"""Finds pictures, and makes pixels of an input's shape from them."""

import mimetypes
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from systolite_hdl.errors import SystoliteError

from . import PICTURE_SUFFIXES

Picture = Path | Image.Image
_FORMATS = ("PNG", "JPEG", "BMP", "DIB", "GIF", "WEBP", "TIFF", "AVIF", "JPEG2000", "PPM", "TGA")
"""Pillow reads more, but some of those by starting other programs."""


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How a picture lies in an input."""

    height: int
    width: int
    channels: int
    is_planar: bool
    """Channels come first, as in PyTorch."""

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> "Layout | None":
        """None if a sample of this shape is no picture."""
        match shape:
            case (height, width):
                return cls(height=height, width=width, channels=1, is_planar=False)
            case (height, width, 1 | 3 as channels):
                return cls(height=height, width=width, channels=channels, is_planar=False)
            case (1 | 3 as channels, height, width):
                return cls(height=height, width=width, channels=channels, is_planar=True)
            case _:
                return None


def is_picture(path: Path) -> bool:
    """By its name. One of a kind that cannot be read, such as HEIC, counts, and so is refused."""
    kind = mimetypes.guess_type(f"x{path.suffix}")[0] or ""
    return path.suffix.lower() in PICTURE_SUFFIXES or kind.startswith("image/")


def search(folder: Path) -> tuple[list[Path], list[Path]]:
    """A folder's pictures at any depth, with 2.png before 10.png, and its other files."""
    files = sorted(
        _files(folder, ()),
        key=lambda path: [
            re.sub(r"\d+", lambda digits: digits[0].zfill(20), part.casefold())
            for part in path.parts
        ],
    )
    pictures = [path for path in files if is_picture(path)]
    return pictures, [path for path in files if not is_picture(path)]


def _files(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Follows links, but not round in a circle. Hidden files and folders hold no samples."""
    if (real := folder.resolve()) in above:
        return
    try:
        entries = [path for path in folder.iterdir() if not path.name.startswith(".")]
    except OSError as error:
        raise SystoliteError(f"cannot read {folder}: {error.strerror}.") from None
    for path in entries:
        if path.is_dir():
            yield from _files(path, (*above, real))
        elif path.exists():
            yield path
        else:
            raise SystoliteError(f"{path} is a link that leads nowhere. Mend it, or remove it.")


@contextmanager
def _opened(picture: Picture) -> Iterator[Image.Image]:
    name = picture if isinstance(picture, Path) else "the image"
    try:
        if isinstance(picture, Image.Image):
            yield picture
        else:
            Image.init()
            formats = [each for each in _FORMATS if each in Image.OPEN]
            with Image.open(picture, formats=formats) as image:
                yield image
    except FileNotFoundError as error:
        raise SystoliteError(f"cannot read {name}: {error.strerror}.") from None
    except Exception as error:  # Each of Pillow's decoders has its own errors.
        raise SystoliteError(
            f"{name} is no picture that can be read: {error}. Save it as an 8-bit PNG or JPEG."
        ) from None


def check(picture: Picture) -> bool:
    """Refuses a picture by its header, before a long run. Says whether it has several frames."""
    with warnings.catch_warnings(action="ignore"), _opened(picture) as image:
        if image.width * image.height > (Image.MAX_IMAGE_PIXELS or np.inf):
            raise ValueError(f"it has over {Image.MAX_IMAGE_PIXELS:,} pixels")
        if image.mode == "F" or (image.mode == "I" and image.format not in ("PNG", "PPM")):
            raise ValueError("its pixels have 32 bits, so their range is unknown")
        # A camera's MPO is a JPEG with previews behind it.
        return getattr(image, "is_animated", False) and image.format != "MPO"


def size(picture: Picture) -> tuple[int, int]:
    """Its height and width, when it is upright."""
    check(picture)
    with _opened(picture) as stored:
        image = ImageOps.exif_transpose(stored)
        return image.height, image.width


def pixels(picture: Picture, layout: Layout) -> NDArray[np.uint8]:
    """Upright, with white behind anything transparent, and with channels last."""
    with _opened(picture) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I"):  # Pillow would clip 16 bits, not scale them.
            if 0 < (levels := np.asarray(image)).max() < 1 << 12:
                raise ValueError("only 12 or fewer of its 16 bits are used, so white is unknown")
            image = Image.fromarray((levels >> 8).astype(np.uint8))
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("L" if layout.channels == 1 else "RGB")
    image = image.resize((layout.width, layout.height), Image.Resampling.BILINEAR)
    return np.asarray(image).reshape(layout.height, layout.width, layout.channels)
