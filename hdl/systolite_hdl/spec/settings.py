"""What every kind of configuration shares: reading one, and checking its numbers."""

import dataclasses
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from ..errors import SystoliteError

Value = int | bool | str

DERIVED: Any = None
"""The default of a setting that follows from the others. It is a number once the core is made."""


def array_size(text: str) -> tuple[int, int] | None:
    """The rows and columns of a bare size, such as ``16x8``."""
    size = re.fullmatch(r"\s*(\d{1,9}) *[xX×] *(\d{1,9})\s*", text)
    return (int(size[1]), int(size[2])) if size else None


def _read(path: str | Path) -> dict[str, object]:
    return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))


def _is_file(text: str | Path) -> bool:
    return os.path.isfile(text)  # noqa: PTH113, as Path.is_file raises for a long name.


def _is_inline(text: str | Path) -> bool:
    return isinstance(text, str) and "=" in text and not _is_file(text)


def _split(text: str) -> tuple[str, dict[str, Value]]:
    """Takes ``16x16,bus_bytes=8`` apart: its size or preset, if it has one, and its settings."""
    parts = [part.strip() for part in text.lower().split(",")]
    base = "" if "=" in parts[0] else parts.pop(0)
    settings: dict[str, Value] = {}
    for part in parts:
        name, _, value = (word.strip() for word in part.partition("="))
        if not (name and value):
            raise SystoliteError(f"{part!r} is no setting. Write each as in bus_bytes=8.")
        if name in settings:
            raise SystoliteError(f"{name} is given twice.")
        is_number = re.fullmatch(r"-?\d(_?\d){0,999}", value)
        switch = {"true": True, "false": False}
        settings[name] = int(value) if is_number else switch.get(value, value)
    return base, settings


@dataclass(frozen=True)
class Settings:
    SIZE: ClassVar[tuple[str, str]]
    """The settings that a size's two numbers stand for."""

    @classmethod
    def presets(cls) -> Mapping[str, Self]:
        raise NotImplementedError

    @classmethod
    def size_settings(cls, rows: int, cols: int) -> dict[str, int]:
        """Those of the usual core with such an array."""
        raise NotImplementedError

    def _require_power_of_two(self, name: str, low: int, high: int) -> None:
        value = getattr(self, name)
        if type(value) is not int or value & (value - 1) or not low <= value <= high:
            raise SystoliteError(
                f"{name} is {value!r}, but must be a power of two from {low} to {high}."
            )

    def _require_within(self, name: str, low: int, high: int) -> None:
        value = getattr(self, name)
        if type(value) is not int or not low <= value <= high:
            raise SystoliteError(f"{name} is {value!r}, but must be from {low} to {high}.")

    @classmethod
    def parse(cls, text: "str | Path | Self") -> Self:
        """Reads a size such as ``16x16``, a preset's name, or a TOML file of settings.

        Settings may also be inline: alone, or after a size or preset, as in ``16x16,bus_bytes=8``.
        """
        if isinstance(text, cls):
            return text
        source = text if isinstance(text, Path) else str(text)
        name, presets = str(text).strip().lower(), cls.presets()
        try:
            if name in presets:
                return presets[name]
            if size := array_size(name):
                return cls.from_dict(cls.size_settings(*size))
            if _is_inline(source):
                return cls._from_inline(*_split(name))
            if not _is_file(source):
                raise SystoliteError(
                    f"this is no size (such as 16x16), no preset ({', '.join(presets)}), no list "
                    "of settings (such as 16x16,bus_bytes=8) and no TOML file."
                )
            return cls.from_dict(_read(source))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise SystoliteError(f"configuration {text}: not TOML in UTF-8: {error}.") from None
        except SystoliteError as error:
            raise SystoliteError(f"configuration {text}: {error}") from None

    @classmethod
    def _from_inline(cls, base: str, settings: dict[str, Value]) -> Self:
        presets = cls.presets()
        if base in presets:
            return cls.from_dict(dataclasses.asdict(presets[base]) | settings)
        if size := array_size(base):
            if twice := [name for name in cls.SIZE if name in settings]:
                raise SystoliteError(f"{twice[0]} is given twice, as the size sets it too.")
            return cls.from_dict(cls.size_settings(*size) | settings)
        if base:
            raise SystoliteError(
                f"{base!r} is no size (such as 16x16) and no preset ({', '.join(presets)})."
            )
        return cls.from_dict(settings)

    @classmethod
    def is_meant_by(cls, text: str | Path, *, rather_than: "type[Settings]") -> bool:
        """Whether it names one of this kind's presets, or has one of its own settings."""
        name = str(text).split(",")[0] if _is_inline(text) else str(text)
        if name.strip().lower() in cls.presets():
            return True
        own, other = ({f.name for f in dataclasses.fields(kind)} for kind in (cls, rather_than))
        try:
            settings = _split(str(text))[1] if _is_inline(text) else _read(text)
        except (OSError, ValueError, SystoliteError):
            return False
        return bool((own - other) & set(settings))

    @classmethod
    def from_dict(cls, settings: Mapping[str, object]) -> Self:
        known = [field.name for field in dataclasses.fields(cls)]
        if not settings:
            raise SystoliteError(f"it has no settings. They are {', '.join(known)}.")
        if unknown := [name for name in settings if name not in known]:
            raise SystoliteError(
                f"unknown setting {', '.join(unknown)}. The settings are {', '.join(known)}."
            )
        if quoted := [k for k, v in settings.items() if isinstance(v, str) and v.isdigit()]:
            raise SystoliteError(f"{quoted[0]} is in quotes. Write a number without them.")
        return cls(**settings)
