"""The memories in an export, as its Verilog has them."""

import functools
import re
from collections import Counter
from typing import NamedTuple

from systolite_hdl.emit.ram import ram_name

_MODULE = re.compile(r"^module (\w+)\(.*?^endmodule", re.M | re.S)
_INSTANCE = re.compile(r"^  (\w+) (?:#\((.*?)^  \) )?(\S+) +\($", re.M | re.S)


class Shape(NamedTuple):
    """The parameters of the memory's module."""

    depth: int
    width: int
    address_bits: int
    enables: int
    reads: int

    @property
    def bits(self) -> int:
        return self.depth * self.width


class Memories(NamedTuple):
    """Those of one shape whose places differ only in a number, such as a lane's."""

    place: str
    """The instances' path from the top, with ``*`` for each such number."""
    shape: Shape
    copies: int

    @property
    def bits(self) -> int:
        return self.copies * self.shape.bits


def memories_in(verilog: str, top: str) -> list[Memories]:
    """The largest come first."""
    bodies = {found[1]: found[0] for found in _MODULE.finditer(verilog)}

    @functools.cache
    def within(module: str) -> Counter[tuple[str, Shape]]:
        found: Counter[tuple[str, Shape]] = Counter()
        for kind, parameters, name in _INSTANCE.findall(bodies[module]):
            name = re.sub(r"\d+", "*", name.removeprefix("\\"))
            if kind == ram_name(top):
                values = re.findall(r"\.(\w+)\(32'd(\d+)\)", parameters)
                found[name, Shape(**{key.lower(): int(value) for key, value in values})] += 1
            elif kind in bodies:
                found.update({(f"{name}.{at}", each): n for (at, each), n in within(kind).items()})
        return found

    listed = [Memories(place, shape, copies) for (place, shape), copies in within(top).items()]
    return sorted(listed, key=lambda each: (-each.bits, each.place))
