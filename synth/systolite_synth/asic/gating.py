"""Gives each group of flip-flops a clock only in the cycles in which one of them changes.

The usual way gates a register's clock by its enable. That saves little here, as the gateware is
written for FPGAs: most data registers have no enable, or load whenever their stream is ready, and
so also while it is idle. A comparison of each bit with its next value finds those cycles too::

    d ─┬──────────────────────► flip-flop ─┬─► q
       └─► xor ◄───────────────────▲───────┘
            └─► any ─► and ─► clock gate
              enable ───┘

It takes about the area of the multiplexer that an enable would, and a few gates of delay.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

FEWEST, USUAL, MOST = 4, 8, 16
"""Flip-flops behind one gate. Fewer do not pay for it, and more seldom all stand still."""

Json = dict[str, Any]


def _groups(names: list[str]) -> Iterator[list[str]]:
    """Neighbouring bits of a register go together, and short registers with those of like names."""

    def in_order(name: str) -> list[str | int]:
        return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", name))]

    group: list[str] = []
    for _, bits in itertools.groupby(sorted(names, key=in_order), lambda name: name.split("[")[0]):
        group += bits
        if len(group) >= USUAL:
            count = -(-len(group) // MOST)
            yield from (
                group[len(group) * n // count : len(group) * (n + 1) // count] for n in range(count)
            )
            group = []
    if len(group) >= FEWEST:
        yield group


def gate_clocks(module: Json, gate: str) -> None:
    """Changes a module of Yosys's JSON, whose flip-flops are ``$_DFF_P_`` and ``$_DFFE_PP_``."""
    cells = module["cells"]
    used = (bit for net in module["netnames"].values() for bit in net["bits"] if type(bit) is int)
    nets = itertools.count(max(used, default=1) + 1)

    def add(kind: str, output: str, name: str = "", **inputs: int | str) -> int:
        net = next(nets)
        pins = {pin: [bit] for pin, bit in (inputs | {output: net}).items()}
        cells[name or f"$gating${net}"] = {"type": kind, "connections": pins}
        return net

    def any_of(bits: list[int]) -> int:
        if len(bits) == 1:
            return bits[0]
        return add("$_OR_", "Y", A=any_of(bits[::2]), B=any_of(bits[1::2]))

    alike = defaultdict(list)
    for name, cell in cells.items():
        if cell["type"] in ("$_DFF_P_", "$_DFFE_PP_"):
            alike[cell["connections"]["C"][0], cell["connections"].get("E", ["1"])[0]].append(name)
    for (clock, enable), names in alike.items():
        for group in _groups(names):
            pins = [cells[name]["connections"] for name in group]
            changes = any_of([add("$_XOR_", "Y", A=each["D"][0], B=each["Q"][0]) for each in pins])
            ticks = add("$_AND_", "Y", A=changes, B=enable)
            gated = add(gate, "gated", f"{group[0]}_clock", clock=clock, enable=ticks)
            for name, each in zip(group, pins, strict=True):
                cells[name] = {
                    "type": "$_DFF_P_",
                    "connections": {"C": [gated], "D": each["D"], "Q": each["Q"]},
                }
