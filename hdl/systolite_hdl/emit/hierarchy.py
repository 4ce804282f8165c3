"""Turns a design into RTLIL with one module for each distinct block.

Left alone, Amaranth makes a module for every instance, with whichever signals cross its edge as
ports. Here each block is converted by itself, with its signature as its ports, and its parent gets
an instance. Blocks that come out the same share a definition. A submodule that is no block, such as
one that shares a signal or a pad with the outside, is left in its parent for Amaranth to convert.
"""

import copy
import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from amaranth import Const, Signal, Value
from amaranth.lib import wiring

from ..errors import SystoliteError
from ..lib.sram import NO_CONTENTS
from .boundaries import Block, clock_ports, driven_by, find_blocks
from .elaboration import Held, elaborate, origin, parts_of, walk
from .internals import (
    ClockDomain,
    DomainLowerer,
    Fragment,
    FragmentTransformer,
    Instance,
    MemoryInstance,
)
from .ports import Port, ports_of
from .ram import is_ram, ram_instance
from .wide_blocks import to_rtlil

_UNNAMED = "$block"


@dataclass(frozen=True)
class _Definition:
    number: int
    component: type
    place: str
    """Its first instance."""

    @property
    def kind(self) -> str:
        return re.sub(r"(?<=.)(?=[A-Z])", "_", self.component.__name__).lower()


class Converted(NamedTuple):
    name: str
    component: type
    rtlil: str


def convert(top: wiring.Component, name: str) -> str:
    return "".join(each.rtlil for each in modules(top, name))


def modules(top: wiring.Component, name: str, *, ram: str | None = None) -> list[Converted]:
    """Every module but the top is called ``name``, then its class or else its place.

    With ``ram``, each memory that has no contents is an instance of the module of that name.
    """
    root = FragmentTransformer()(elaborate(top))  # A copy, as resolving the domains changes it.
    clocks = clock_ports(root._propagate_domains(ClockDomain))
    root = DomainLowerer()(root)
    ports = _top_ports(top, clocks)
    foreign = {each.type for each in walk(root) if isinstance(each, Instance)}

    converter = _Converter(find_blocks(root, ports), ram)
    converter.define(root, top, ports, ())
    names = _module_names(list(converter.definitions.values()), name, foreign | {ram or ""})

    def named(text: str, own: int) -> str:
        return re.sub(
            rf"^(module|  cell) \\{re.escape(_UNNAMED)}(\d*)",
            lambda match: f"{match[1]} \\{names[int(match[2] or own)]}",
            text,
            flags=re.M,
        )

    return [
        Converted(names[each.number], each.component, named(text, each.number))
        for text, each in converter.definitions.items()
    ]


def _top_ports(top: wiring.Component, clocks: list[Port]) -> list[Port]:
    ports, members = [], ports_of(top)
    for name, (value, is_input) in members.items():
        if isinstance(value, Const):  # Such as the `ready` of a stream that never stalls.
            value = Signal(value.shape(), init=value.value)
        if not isinstance(value, Signal):
            raise SystoliteError(
                f"port {name} of {type(top).__name__} is an expression. Make it a signal, and "
                "assign to that."
            )
        ports.append(Port(name, value, is_input))
    if clashes := [port.name for port in clocks if port.name in members]:
        raise SystoliteError(
            f"{type(top).__name__} has a port called {clashes[0]}, as does a clock domain that it "
            "uses and does not define. Rename the port, or define the domain and drive it."
        )
    return ports + clocks


def _module_names(definitions: list[_Definition], top: str, foreign: set[str]) -> list[str]:
    """The top comes last. No other takes the name of a module that the design instantiates."""
    kinds = Counter(each.kind for each in definitions)
    names: list[str] = []
    for each in definitions[:-1]:
        name = f"{top}_{each.kind if kinds[each.kind] == 1 else each.place}"
        while name in names or name in foreign:
            name += f"_{each.number}"
        names.append(name)
    return [*names, top]


class _Converter:
    def __init__(self, blocks: dict[Fragment, Block], ram: str | None) -> None:
        self._blocks, self._ram = blocks, ram
        self._converted: dict[Fragment, _Definition] = {}
        self.definitions: dict[str, _Definition] = {}
        """By their text."""

    def define(
        self, fragment: Fragment, component: object, ports: list[Port], path: tuple[str, ...]
    ) -> _Definition:
        self._cut(fragment, path)
        text = to_rtlil(fragment, ports, _UNNAMED)
        text = re.sub(_EMPTY_CONTENTS, "", text, flags=re.M)
        fragment.statements, fragment.subfragments = {}, []  # Frees the memory.
        if not path:
            text += "\n"  # The top is a module of its own, even if some block is the same.
        new = _Definition(len(self.definitions), type(component), "_".join(path))
        return self.definitions.setdefault(text, new)

    def _cut(self, parent: Fragment, path: tuple[str, ...]) -> None:
        """Puts an instance in the place of each block, and takes in the logic of each helper."""
        children, parent.subfragments = parent.subfragments, []
        for number, (child, name, where) in enumerate(children):
            place = (*path, name or f"u{number}")
            if child in self._blocks or origin(child, Held):
                child = self._instance(child, place)
            elif isinstance(child, MemoryInstance) and NO_CONTENTS in child._attrs:
                name_of_ram = self._ram if is_ram(child) else None
                child = ram_instance(name_of_ram, child, parent) if name_of_ram else _emptied(child)
            elif _is_helper(child, parent):
                for domain, statements in child.statements.items():
                    parent.add_statements(domain, statements)
                continue
            else:
                self._cut(child, place)
            parent.add_subfragment(child, name, src_loc=where)

    def _instance(self, fragment: Fragment, path: tuple[str, ...]) -> Instance:
        resets: dict[int, Value] = {}
        if origin(fragment, Held):
            fragment, name, when = parts_of(fragment)
            if (domain := fragment.domains.get(name)) and domain.rst is not None:
                resets[id(domain.rst)] = domain.rst | when
        block = self._blocks[fragment]
        if block.model is None:
            ports = block.ports + block.clocks
            self._converted[fragment] = self.define(fragment, block.component, ports, path)
        definition = self._converted[block.model or fragment]

        pins = [("i", name, resets.get(id(signal), signal)) for name, signal, _ in block.clocks]
        for name, signal, is_input in block.ports:
            signal.name = f"{path[-1]}_{name}"
            pins.append(("i" if is_input else "o", name, signal))
        return Instance(f"{_UNNAMED}{definition.number}", *pins)


def _is_helper(child: Fragment, parent: Fragment) -> bool:
    """Plain logic with no signature, which means the same when it is part of its parent."""
    return (
        type(child) is Fragment
        and origin(child, wiring.Component) is None
        and not child.subfragments
        and dict(child.domains) == dict(parent.domains)
        and driven_by(child).isdisjoint(driven_by(parent))
    )


_EMPTY_CONTENTS = r"^  cell \$meminit_v2 .*\n(?:    .*\n)*?    connect \\DATA \{  \}\n.*\n  end\n"


def _emptied(memory: MemoryInstance) -> MemoryInstance:
    """Before the conversion, in which Amaranth would take a second for each megabit."""
    memory._data = data = copy.copy(memory._data)
    data._init = copy.copy(data._init)
    data._init._raw = []
    return memory
