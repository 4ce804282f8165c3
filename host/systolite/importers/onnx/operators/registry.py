"""The list of operators."""

from collections.abc import Callable
from typing import NamedTuple

from numpy.typing import NDArray

from ..node import Node, Value, Weights

Read = Callable[[Node], Value | Weights | NDArray | list[Value]]


class Reader(NamedTuple):
    """``function``'s docstring, if it has one, is the operator's entry in the manual."""

    function: Read
    where: str


READERS: dict[str, Reader] = {}


def reads(*ops: str, where: str = "core") -> Callable[[Read], Read]:
    """Registers a reader. It must read every attribute that its node has."""

    def register(function: Read) -> Read:
        READERS.update(dict.fromkeys(ops, Reader(function, where)))
        return function

    return register
