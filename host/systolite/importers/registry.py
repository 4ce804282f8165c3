"""The readers of a format's operators, and the checks that every one of them gets."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

from ..ir.graph import Layer
from ..names import LONGEST_NAME, printable
from .node import Node

Given = TypeVar("Given", bound=Node)
Made = TypeVar("Made")


@dataclass(frozen=True)
class Reader(Generic[Given, Made]):
    function: Callable[[Given], Made]
    """Its docstring, if it has one, is the operator's note in the manual."""
    makes: tuple[type[Layer], ...]
    """The kinds of layer that do the operator's work. The manual's "where" follows from them."""
    inputs: int | None
    """The most that it takes, unless the format's own checker knows."""
    options: str | None
    """The table in the format's schema that has its options, if the format has such tables."""
    ignores: tuple[str, ...]
    """Options that change no result. Any other that is set must be read."""

    @contextmanager
    def checking(self, node: Given) -> Iterator[None]:
        """Refuses too many inputs first, and at the end any option that was not read."""
        if self.inputs is not None and len(node.operands) > self.inputs:
            node.refuse(f"has {len(node.operands)} inputs, but takes at most {self.inputs}")
        yield
        if unread := sorted(node.options.unread - set(self.ignores)):
            names = ", ".join(printable(name[:LONGEST_NAME]) for name in unread)
            way_out = f"{node.format.verb} it without that."
            node.refuse(f"sets {names}, which is not supported", way_out)


class Registry(dict[str, Reader[Given, Made]]):
    """By each operator's name in its format."""

    def reads(
        self,
        *ops: str,
        makes: tuple[type[Layer], ...],
        inputs: int | None = None,
        options: str | None = None,
        ignores: tuple[str, ...] = (),
    ) -> Callable[[Callable[[Given], Made]], Callable[[Given], Made]]:
        """Marks the function that reads those operators. :class:`Reader` explains the rest."""

        def register(function: Callable[[Given], Made]) -> Callable[[Given], Made]:
            self.update(dict.fromkeys(ops, Reader(function, makes, inputs, options, ignores)))
            return function

        return register
