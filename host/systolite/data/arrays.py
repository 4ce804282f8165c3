"""Reads arrays from ``.npy``, ``.npz`` and raw files."""

import zipfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.errors import SystoliteError

from ..files import MOST_FILE_BYTES, read_file, read_start
from ..runtime.program import TensorInfo

NPY_MAGIC = np.lib.format.MAGIC_PREFIX
ZIP_MAGIC = b"PK"


def read_array(path: Path) -> NDArray:
    """Maps a ``.npy`` file, so that a header that promises too much costs no memory."""
    start = read_start(path, 256)
    if not start.startswith(NPY_MAGIC):
        kind = "an archive, not a" if start.startswith(ZIP_MAGIC) else "no"
        raise SystoliteError(f"{path} is {kind} .npy file. Write one array with numpy.save.")
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except Exception:  # numpy parses the header with several tools, each with its own errors.
        if b"f1'" in start:
            cause = "holds float8_e5m2, which numpy cannot read back. Save it as float32"
        elif b"|O'" in start:
            cause = "holds Python objects. Save an array of numbers, all of one shape"
        else:
            cause = "is cut short or damaged. Write it again with numpy.save"
        raise SystoliteError(f"{path} {cause}.") from None


def read_archive(path: Path) -> dict[str, NDArray]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_FILE_BYTES:
                raise SystoliteError(f"{path} unpacks to over {MOST_FILE_BYTES >> 20} MiB.")
            arrays = {}
            for member in archive.infolist():
                with archive.open(member) as file:
                    # The array starts untouched, so a header that promises too much costs nothing.
                    arrays[member.filename.removesuffix(".npy")] = np.lib.format.read_array(file)
            return arrays
    except SystoliteError:
        raise
    except Exception:  # zipfile, zlib and numpy's header parser each have their own errors.
        raise SystoliteError(f"{path} is cut short, or no archive from numpy.savez.") from None


def read_raw(path: Path, tensor: TensorInfo) -> NDArray:
    """Whole samples in the tensor's type, little-endian."""
    data = read_file(path)
    if not data or len(data) % tensor.nbytes:
        raise SystoliteError(
            f"{path} has {len(data):,} bytes, but a sample of {tensor.name!r}, "
            f"{tensor.dtype} of shape {tensor.sample_shape}, takes {tensor.nbytes:,}."
        )
    return np.frombuffer(data, np.dtype(tensor.dtype).newbyteorder("<")).reshape(-1, *tensor.shape)
