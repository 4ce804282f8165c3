"""The record of a pod's run, from which its races are found afterwards."""

from array import array
from typing import NamedTuple

from ..transfers import Rows, Transfer


class Start(NamedTuple):
    core: int
    accesses: int
    """The core's loads and stores so far."""
    name: str
    transfer: Transfer
    target: int | None
    """The core that it writes to, if it is remote."""


class Wait(NamedTuple):
    core: int
    accesses: int
    flag: int
    amount: int


Event = Start | Wait


class Journal:
    """One core's loads and stores."""

    def __init__(self) -> None:
        self.shapes: dict[tuple[str, Rows], int] = {}
        self.accesses = array("I")
        """For each in turn: the number of its shape, its first word and its bundle."""

    @property
    def count(self) -> int:
        return len(self.accesses) // 3

    def shape(self, name: str, rows: Rows) -> int:
        return self.shapes.setdefault((name, rows._replace(first=0)), len(self.shapes))
