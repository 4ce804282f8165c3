"""The ports that a component's signature gives its Verilog module."""

from typing import NamedTuple

from amaranth import Signal, Value
from amaranth.lib import wiring

from ..errors import SystoliteError


class Port(NamedTuple):
    name: str
    signal: Signal
    is_input: bool


def port_name(path: tuple[str | int, ...]) -> str:
    return "_".join(map(str, path))


def ports_of(component: wiring.Component) -> dict[str, tuple[Value, bool]]:
    """Each port that has any bits, and whether it is an input."""
    ports: dict[str, tuple[Value, bool]] = {}
    for name, value, is_input in _members(component):
        if name in ports:
            raise SystoliteError(
                f"two ports of {type(component).__name__} would both be called {name} in Verilog, "
                "where the parts of a name are joined by underscores. Rename one."
            )
        ports[name] = (value, is_input)
    return ports


def signal_ports(component: wiring.Component) -> list[Port]:
    """The ports that need a wire. A constant, such as a stream's fixed ``ready``, needs none."""
    return [
        Port(name, value, is_input)
        for name, value, is_input in _members(component)
        if isinstance(value, Signal)
    ]


def _members(component: wiring.Component) -> list[tuple[str, Value, bool]]:
    return [
        (port_name(path), Value.cast(value), member.flow == wiring.In)
        for path, member, value in component.signature.flatten(component)
        if len(Value.cast(value))
    ]
