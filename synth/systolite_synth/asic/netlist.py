"""A mapped design, flat: its cells, and the nets that join them."""

import re
from collections import deque
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from systolite_hdl.errors import SystoliteError

from ..ip.constraints import CLOCKS
from .library import Cell, Library

ZERO, ONE = "$false", "$true"


class Instance(NamedTuple):
    name: str
    """Its path from the top. A flip-flop is called after the RTL's bit, with ``_reg``."""
    cell: Cell
    pins: dict[str, str]
    """The net at each."""


@dataclass(frozen=True, kw_only=True)
class Netlist:
    """The memories are cut out, so their pins are among the inputs and the outputs."""

    instances: list[Instance]
    inputs: dict[str, str]
    """The net at each bit, by that bit's path in the RTL, such as ``core.x.words.read_data[3]``."""
    outputs: dict[str, str]
    ports: frozenset[str]
    """Those of these bits that are the top's own."""

    @cached_property
    def units(self) -> list[str]:
        """For each instance. Logic has lost its name, so it goes with what it most nearly feeds."""
        drivers = {
            each.pins.get(pin): number
            for number, each in enumerate(self.instances)
            for pin in each.cell.outputs
        }
        units = {
            n: unit_of(each.name) for n, each in enumerate(self.instances) if each.name[0] != "$"
        }
        nets = deque(
            (net, unit_of(bit)) for bit, net in self.outputs.items() if bit not in self.ports
        )
        nets += (
            (net, unit) for n, unit in units.items() for net in self.instances[n].pins.values()
        )
        nets += ((net, "") for net in self.outputs.values())
        while nets:
            net, unit = nets.popleft()
            if (number := drivers.get(net)) is not None and number not in units:
                units[number] = unit
                nets += ((net, unit) for net in self.instances[number].pins.values())
        return [units.get(number, "") for number in range(len(self.instances))]

    @property
    def flip_flops(self) -> list[Instance]:
        return [each for each in self.instances if each.cell.is_flip_flop]

    @property
    def gated_flip_flops(self) -> int:
        clocks = {net for bit, net in self.inputs.items() if bit in CLOCKS}
        return sum(clocks.isdisjoint(each.pins.values()) for each in self.flip_flops)


def read_blif(text: str, library: Library, ram: str) -> Netlist:
    """Yosys's, in which a ``.names`` is only ever another name for a net."""
    same = {new: old for old, new in re.findall(r"^\.names (\S+) (\S+)$", text, flags=re.M)}
    inputs, outputs = (
        {
            name: same.get(name, name)
            for name in "".join(re.findall(rf"^\.{way}( .*)", text, flags=re.M)).split()
        }
        for way in ("inputs", "outputs")
    )
    ports, instances = frozenset(inputs | outputs), []
    for kind, listed, name in re.findall(r"^\.subckt (\S+)(.*)\n\.cname (\S+)", text, flags=re.M):
        pins = dict(pair.split("=", 1) for pair in listed.split())
        path = name.replace("$flatten", "").replace("\\", "")
        if kind in library.cells:
            instances.append(Instance(path, library.cells[kind], pins))
        elif ram in kind:
            for pin, net in pins.items():
                if pin != "clk":
                    (inputs if pin.startswith("read_data") else outputs)[f"{path}.{pin}"] = net
        else:
            raise SystoliteError(f"{library.name} has no cell that Yosys can make its {kind} of.")
    return Netlist(instances=instances, inputs=inputs, outputs=outputs, ports=ports)


def unit_of(path: str) -> str:
    """The block of the core that something lies in, or "" for the logic between those."""
    inside = re.match(r"core\.(\w+)\.", path)
    return inside[1] if inside else ""
