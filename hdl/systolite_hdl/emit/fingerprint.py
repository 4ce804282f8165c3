"""A digest of everything that can be reached from some Python objects."""

import hashlib
import io
import pickle
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, ModuleType, NotImplementedType
from typing import NamedTuple

from amaranth import Signal
from amaranth.hdl import IOPort

from .internals import Fragment


class Fingerprint(NamedTuple):
    """Equal digests mean equal contents. Signals count by their properties and their order."""

    digest: bytes
    signals: list[Signal]
    """Those that were reached."""
    named: list[object]
    """The classes and code that count by their address, which this keeps from being used again."""


def fingerprint(
    *objects: object, summary: Callable[[Fragment], object] = lambda fragment: None
) -> Fingerprint | None:
    """None if something cannot be looked into. ``summary`` may give a fragment's stand-in."""
    file = io.BytesIO()
    pickler = _Pickler(file, summary)
    try:
        pickler.dump(objects)
    except Exception:  # An object may refuse in any way that it likes.
        return None
    return Fingerprint(hashlib.sha256(file.getbuffer()).digest(), pickler.signals, pickler.named)


class _Pickler(pickle.Pickler):
    """Nothing is ever loaded: pickle is here because it can walk any object."""

    def __init__(self, file: io.BytesIO, summary: Callable[[Fragment], object]) -> None:
        super().__init__(file)
        self._summary = summary
        self.signals: list[Signal] = []
        self.named: list[object] = []

    def reducer_override(
        self, obj: object, /
    ) -> tuple[type, tuple[()], object] | NotImplementedType:
        state: object
        if obj is tuple:
            return NotImplemented
        if isinstance(obj, type | ModuleType | CodeType):
            self.named.append(obj)
            state = id(obj)
        elif isinstance(obj, FunctionType):
            given = (obj.__defaults__, obj.__kwdefaults__, obj.__closure__, vars(obj))
            state = (obj.__code__, id(obj.__globals__), given)
        elif isinstance(obj, CellType):
            state = ("cell", obj.cell_contents)
        elif isinstance(obj, Signal):
            self.signals.append(obj)
            state = ("signal", len(obj), obj.shape().signed, obj.init, obj.reset_less, obj.attrs)
        elif isinstance(obj, Fragment):
            parts = {k: v for k, v in vars(obj).items() if k not in ("origins", "generated")}
            state = (type(obj), self._summary(obj) or parts)
        elif isinstance(obj, IOPort):
            raise TypeError("a pad belongs to one block")
        else:
            return NotImplemented
        return tuple, (), state
