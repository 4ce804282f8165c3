"""Turns a tree of components into RTLIL with one module for each distinct block.

Left alone, Amaranth makes a module for every instance, with whichever signals cross its edge as
ports. Here each component is converted by itself, with its signature as its ports, and its parent
gets an instance. Blocks that come out the same share a definition, and one that is made with the
same arguments as another is not even elaborated.
"""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from amaranth import ClockSignal, Fragment, Instance, ResetSignal, Signal, Value
from amaranth.back import rtlil  # pyright: ignore[reportAttributeAccessIssue]
from amaranth.hdl._ir import PortDirection
from amaranth.lib import memory, wiring

from ..lib.held_in_reset import HeldInReset
from .wide_blocks import wide_blocks

_UNNAMED = "unnamed_block_"


def port_name(path: tuple[str | int, ...]) -> str:
    return "_".join(map(str, path))


def ports_of(component: Any) -> dict[str, tuple[Any, bool]]:
    """Each port that has any bits, and whether it is an input."""
    return {
        port_name(path): (Value.cast(value), member.flow == wiring.In)
        for path, member, value in component.signature.flatten(component)
        if len(Value.cast(value))
    }


@dataclass(frozen=True)
class _Definition:
    number: int
    kind: str
    """The component's class, in snake case."""
    place: str
    """Its first instance."""
    clocked: bool


def convert(top: Any, name: str) -> str:
    """Every module but the top is called ``name``, then its class or else its place."""
    definitions: dict[str, _Definition] = {}
    with wide_blocks():
        root = _define(top, (), definitions, {})
    kinds = Counter(each.kind for each in definitions.values())
    names = [
        name if each is root else f"{name}_{each.kind if kinds[each.kind] == 1 else each.place}"
        for each in definitions.values()
    ]
    names = [n if names.index(n) == k else f"{n}_{k}" for k, n in enumerate(names)]
    text = "".join(
        body.replace(f"module \\{_UNNAMED}\n", f"module \\{_UNNAMED}{each.number}\n")
        for body, each in definitions.items()
    )
    return re.sub(rf"{_UNNAMED}(\d+)", lambda match: names[int(match[1])], text)


def _define(
    component: Any,
    path: tuple[str, ...],
    known: dict[str, _Definition],
    made: dict[str, _Definition],
) -> _Definition:
    """``known`` has the definitions by their text, and ``made`` by what they were made from."""
    component._MustUse__used = True
    private = {k: v for k, v in vars(component).items() if re.match("_[a-z]", k)}
    if (recipe := repr((type(component), component.signature, private))) in made:
        return made[recipe]
    module = component.elaborate(None)
    submodules = module._named_submodules
    inlined = [submodules.pop(n)[0] for n in list(submodules) if _is_helper(submodules[n][0])]
    has_rom = False
    for name, (child, where) in submodules.items():
        reset: Any = ResetSignal()
        if isinstance(child, HeldInReset):
            child._MustUse__used = True  # pyright: ignore[reportAttributeAccessIssue]
            child, reset = child.block, reset | child.when
        if isinstance(child, memory.Memory):
            # Only a ROM needs power-up contents, and Amaranth takes a second for each megabit.
            if not (has_rom := "rom_style" in child.attrs):
                child.data.init._raw = []  # pyright: ignore[reportAttributeAccessIssue]
        else:
            definition = _define(child, (*path, name), known, made)
            submodules[name] = (_instance(child, name, reset, definition), where)

    fragment: Any = Fragment.get(module, None)
    for helper in inlined:
        inner: Any = Fragment.get(helper, None)
        for domain, statements in inner.statements.items():
            fragment.add_statements(domain, statements)
    ports: Any = {}
    for name, (value, is_input) in ports_of(component).items():
        value.name = name
        ports[name] = (value, PortDirection.Input if is_input else PortDirection.Output)
    text, _ = rtlil.convert_fragment(fragment, ports, _UNNAMED, emit_src=False)
    if not has_rom:
        text = re.sub(r"^  cell \$meminit_v2 .*\n(?:    .*\n)+  end\n", "", text, flags=re.M)

    kind = re.sub(r"(?<=.)(?=[A-Z])", "_", type(component).__name__).lower()
    clocked = bool(re.search(r"input \d+ +\\clk$", text, re.M))
    made[recipe] = known.setdefault(text, _Definition(len(known), kind, "_".join(path), clocked))
    return made[recipe]


def _is_helper(submodule: Any) -> bool:
    """Plain logic with no signature, which belongs in its parent."""
    return not isinstance(submodule, wiring.Component | HeldInReset)


def _instance(child: Any, called: str, reset: Value, definition: _Definition) -> Instance:
    pins: list[Any] = [("i", "clk", ClockSignal()), ("i", "rst", reset)] * definition.clocked
    for name, (value, is_input) in ports_of(child).items():
        assert isinstance(value, Signal)
        value.name = f"{called}_{name}"
        pins.append(("i" if is_input else "o", name, value))
    return Instance(f"{_UNNAMED}{definition.number}", *pins)
