"""The types that gateware is annotated with, where Amaranth has none.

A stream is a ``stream.Interface``, a struct or an array a ``data.View``, and plain bits a ``Value``
or a ``Signal``. What only has to cast to a value or a shape is ``amaranth.hdl``'s ``ValueLike`` or
``ShapeLike``.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol, TypeAlias

from amaranth import Value
from amaranth.lib import data, wiring

if TYPE_CHECKING:
    from amaranth.hdl._ast import Statement

Wire: TypeAlias = Value | data.View
"""Plain bits, or a struct or an array of them: whatever has a shape and can be assigned."""

Statements: TypeAlias = "Statement | Iterable[Statements]"
"""What ``m.d.comb +=`` takes."""


class Port(Protocol):
    """A bundle of signals that ``wiring.connect`` takes.

    A function builds each kind's signature, as the widths vary. Beside it stands a protocol that
    names the members::

        class SramRead(Port, Protocol):
            enable: Signal
    """

    @property
    def signature(self) -> wiring.Signature: ...
