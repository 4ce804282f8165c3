"""Reading and writing the user's files, so that a failure loses nothing."""

import errno
import functools
import io
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from systolite_hdl.errors import SystoliteError

MOST_FILE_BYTES = 1 << 30


def read_file(path: Path) -> bytes:
    return read_start(path, MOST_FILE_BYTES)


def read_text(path: Path) -> str:
    """Its lines end as they do on Unix, however it was saved."""
    try:
        return io.TextIOWrapper(io.BytesIO(read_file(path)), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise SystoliteError(f"{path} is not text in UTF-8. Save it again as that.") from None


def read_start(path: Path, count: int) -> bytes:
    """The first bytes of a file that is within the limit."""
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > MOST_FILE_BYTES:
                raise SystoliteError(f"{path}: over the limit of {MOST_FILE_BYTES >> 20} MiB.")
            return file.read(count)
    except OSError as error:
        raise SystoliteError(f"cannot read {path}: {error.strerror}.") from None


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[str | Path | None]) -> None:
    """Refuses, before a long job, outputs that could not be written or would overwrite an input.

    An option that was left out is ``None``, and one that names no file does no harm.
    """
    # os.path.isfile also takes text that is too long for a file's name.
    sources = [each for each in inputs if each and os.path.isfile(each)]  # noqa: PTH113
    seen = set()
    for path in filter(None, outputs):
        if path.exists() and any(map(path.samefile, sources)):
            raise SystoliteError(f"{path} is one of the inputs. Give the output another name.")
        if os.path.realpath(path) in seen:
            raise SystoliteError(f"{path} is given for two outputs. Give each its own name.")
        seen.add(os.path.realpath(path))
        partial, file = _open_beside(path)
        file.close()
        partial.unlink()


def _open_beside(path: Path) -> tuple[Path, BinaryIO]:
    """A new file, which nobody can read who cannot read the one that it is to replace."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise SystoliteError(f"cannot write {path}: it is not a plain file.")
    if target.exists() and not os.access(target, os.W_OK):
        raise SystoliteError(f"cannot write {path}: it is read-only.")
    partial = target.with_name(f".systolite-{secrets.token_hex(4)}.part")
    opener = functools.partial(os.open, mode=0o600 if target.exists() else 0o666)
    try:
        return partial, open(partial, "xb", opener=opener)
    except OSError as error:
        raise SystoliteError(f"cannot write {path}: {error.strerror}.") from None


def _inherit(partial: Path, target: Path) -> None:
    """Gives the new file the old one's mode, and its owner and group as far as is allowed."""
    if target.exists():
        old = target.stat()
        for owners in ((-1, old.st_gid), (old.st_uid, -1)) if os.name == "posix" else ():
            with suppress(PermissionError):
                os.chown(partial, *owners)
        shutil.copymode(target, partial)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of ``path`` only once it is complete."""
    partial, file = _open_beside(path)
    try:
        with file:
            yield file
        _inherit(partial, target := Path(os.path.realpath(path)))
        partial.replace(target)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise SystoliteError(f"cannot write {path}: {error.strerror}.") from None
    finally:
        partial.unlink(missing_ok=True)


def write_files(folder: Path, texts: dict[str, str]) -> list[Path]:
    """Makes the folder if need be. No file is replaced until all are written."""
    try:
        for each in {folder} | {(folder / name).parent for name in texts}:
            each.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SystoliteError(f"cannot make the folder {folder}: {error.strerror}.") from None
    with ExitStack() as stack:
        for name, text in texts.items():
            file = stack.enter_context(replacing(folder / name))
            file.write(text.encode())
            file.flush()
    return [folder / name for name in texts]
