"""A checksum beside each cached file, so that a damaged one is made again and never run."""

import hashlib
import shutil
from pathlib import Path

SUFFIX = ".sha256"


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def record_of(path: Path) -> Path:
    return path.with_name(path.name + SUFFIX)


def is_intact(path: Path) -> bool:
    """Whether the file is there, and is as it was when its checksum was recorded."""
    try:
        return record_of(path).read_bytes() == checksum(path).encode()
    except FileNotFoundError:
        return False


def record(path: Path) -> None:
    record_of(path).write_bytes(checksum(path).encode())


def store(source: Path, path: Path) -> None:
    """Copies a file into a cache. The caller holds a lock on ``path``."""
    partial = path.with_suffix(".part")
    try:
        shutil.copy(source, partial)
        partial.replace(path)  # A process that has the old file mapped keeps it whole.
        record(path)
    finally:
        partial.unlink(missing_ok=True)
