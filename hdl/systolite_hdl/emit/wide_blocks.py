"""Converts a block that has more than 65,536 bits of inputs, or an instance with as many outputs.

No cell of Amaranth's netlist may drive more bits than that, and a module's inputs count as one
cell. The TPUv2's vector unit has several ports of 32,768 bits. So Amaranth is given such an
instance in several pieces, and such inputs as the outputs of an instance, and the RTLIL is then
put right.
"""

import re

from amaranth import Value

from .elaboration import walk
from .internals import Design, Fragment, Instance, PortDirection, convert_fragment
from .ports import Port

_MOST_BITS = (1 << 16) - 2
"""Two of a module's input bits stand for the constants."""
_MORE, _INPUTS = "$more_pins", "$inputs"


def to_rtlil(fragment: Fragment, ports: list[Port], name: str) -> str:
    """The fragment's domains are already resolved."""
    inputs = [port for port in ports if port.is_input]
    for port in (*ports, *inputs):
        port.signal.name = port.name
    if sum(len(port.signal) for port in inputs) > _MOST_BITS:
        fragment.add_subfragment(Instance(_INPUTS, *(("o", p.name, p.signal) for p in inputs)))
        outputs = [port for port in ports if not port.is_input]
        ports = [port._replace(is_input=False) for port in inputs + outputs]
    else:
        inputs = []
    for each in walk(fragment):
        each.subfragments = [
            (piece, None if n else called, where)
            for child, called, where in each.subfragments
            for n, piece in enumerate(_pieces(child))
        ]
    directions = {True: PortDirection.Input, False: PortDirection.Output}
    edge = [(port.name, port.signal, directions[port.is_input]) for port in ports]
    text, _ = convert_fragment(Design(fragment, edge, hierarchy=(name,)), emit_src=False)

    text = re.sub(rf"^  end\n\n  cell \\{re.escape(_MORE)} .*\n", "", text, flags=re.M)
    if inputs:
        text = re.sub(
            rf"^  cell \\{re.escape(_INPUTS)} .*\n(    .*\n)+  end\n", "", text, flags=re.M
        )
        # They are the first ports of the first module.
        text = re.sub(
            r"^(  wire width \d+) output ", r"\1 input ", text, count=len(inputs), flags=re.M
        )
    return text


def _pieces(fragment: Fragment) -> list[Fragment]:
    if not isinstance(fragment, Instance):
        return [fragment]
    pins, fragment.ports = fragment.ports, {}
    pieces: list[Instance] = [fragment]
    bits = 0
    for name, (value, kind) in pins.items():
        width = len(value) if kind == "o" and isinstance(value, Value) else 0
        if bits and bits + width > _MOST_BITS:
            pieces.append(Instance(_MORE))
            bits = 0
        pieces[-1].ports[name] = (value, kind)
        bits += width
    return list(pieces)
