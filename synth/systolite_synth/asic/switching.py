"""How often each net of a netlist switches while the RTL runs a model.

The testbench runs on the RTL. At some thousands of random cycles, it records every register, and
all that comes from a memory or a port, in that cycle and the next. The netlist's logic is then
worked out for all those cycles at once, as integers with a bit for each. So each gate has the very
values that it would have had, but for glitches.
"""

import operator
import re
import shutil
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.emit.tools import installed_version, run_tool
from systolite_hdl.errors import SystoliteError

from ..ip.constraints import CLOCKS
from .library import Cell, ClockGate
from .netlist import ONE, ZERO, Instance, Netlist

SAMPLES = 4000
_GATES: dict[str, Callable[..., int]] = {
    "$_NOT_": int.__invert__,
    "$_AND_": operator.and_,
    "$_OR_": operator.or_,
    "$_XOR_": operator.xor,
}

_SAMPLER = """
module sampler;
  {top}_tb tb();
  integer file;
  reg [31:0] dice = 1;
  reg taken = 0, second = 0;
  initial file = $fopen("samples.hex", "w");
  always @(tb.settled) begin
    dice = dice * 32'd1664525 + 32'd1013904223;
    second = taken;
    taken = !second && tb.running && dice[31:8] < {chance};
    if (taken || second) begin
{writes}
      $fwrite(file, "\\n");
    end
  end
endmodule
"""


class Samples(NamedTuple):
    cycles: int
    """Of the whole run, on the RTL."""
    pairs: int
    values: dict[str, int]
    """For each bit of the RTL, its first cycles in the low ``pairs`` bits, and then the second."""
    known: int
    """A bit for each pair with no X, which Icarus gives for a read past a memory's end."""


def check_simulator() -> None:
    has_one = installed_version("verilator") >= (5, 0) or shutil.which("iverilog")
    if not (has_one and shutil.which("make")):
        raise SystoliteError(
            "a model's power needs make, and Verilator 5 or Icarus Verilog, on PATH. "
            "On Debian or Ubuntu: sudo apt install make verilator"
        )


def _register(instance: Instance) -> str:
    return re.sub(r"_reg(_\d+)?$", "", instance.name)


def sample(netlist: Netlist, top: str, folder: Path, *, cycles: int) -> Samples:
    """``folder`` has the export with its testbench, whose run takes about so many ``cycles``."""
    bits = [name for name in netlist.inputs if name not in CLOCKS]
    bits += map(_register, netlist.flip_flops)
    places = {bit: (bit.partition("[")[0], bit.partition("[")[2][:-1] or "0") for bit in bits}
    signals = list(dict.fromkeys(signal for signal, _ in places.values()))
    paths = (".".join(f"\\{part} " for part in each.split(".")) for each in signals)
    writes = "\n".join(f'      $fwrite(file, "%h ", tb.dut.{path});' for path in paths)
    chance = min(round(SAMPLES / cycles * 2**24), 2**24)
    (folder / "sampler.v").write_text(_SAMPLER.format(top=top, chance=chance, writes=writes))
    log = run_tool(
        "the testbench", ["make", "test", "TOP=sampler", f"RTL={top}.v sampler.v"], folder=folder
    )

    lines = (folder / "samples.hex").read_text().splitlines()
    pairs = len(lines) // 2
    rows = [line.split() for line in (*lines[0 : 2 * pairs : 2], *lines[1::2])]
    columns = dict(zip(signals, zip(*rows, strict=True), strict=True))
    tables: dict[str, NDArray[np.uint8]] = {}
    values = {}
    for bit, (signal, place) in places.items():
        if signal not in tables:
            text = re.sub(
                "[xzXZ]",
                "0",
                "".join(word.zfill(-(-len(word) // 2) * 2) for word in columns.pop(signal)),
            )
            octets = np.frombuffer(bytes.fromhex(text), np.uint8).reshape(2 * pairs, -1)
            unpacked = np.unpackbits(octets[:, ::-1], axis=1, bitorder="little")
            tables[signal] = np.packbits(unpacked.T, axis=1, bitorder="little")
        values[bit] = int.from_bytes(tables[signal][int(place)].tobytes(), "little")
    [counted] = re.findall(r"^PASS, in (\d+) cycles", log, flags=re.M)
    unknown = {number // 2 for number, line in enumerate(lines) if re.search("[xzXZ]", line)}
    known = sum(1 << pair for pair in range(pairs) if pair not in unknown)
    return Samples(int(counted), pairs, values, known)


def _outputs(cell: Cell, inputs: Mapping[str, int], stored: int | None = None) -> dict[str, int]:
    """A cell with storage is taken to hold what ``stored``, or else its own input, put there."""
    nets: dict[int | str, int] = {"0": 0, "1": -1}
    nets |= {
        net: inputs.get(pin, 0) if stored is None else stored for pin, net in cell.inputs.items()
    }
    drivers = {g["connections"][p][0]: g for g in cell.gates for p in "YQ" if p in g["connections"]}

    def value(net: int | str) -> int:
        if net not in nets:
            kind, pins = drivers[net]["type"], drivers[net]["connections"]
            operands = [value(pins[pin][0]) for pin in ("A", "B", "D") if pin in pins]
            nets[net] = _GATES[kind](*operands) if kind in _GATES else operands[0]
        return nets[net]

    return {pin: value(net) for pin, net in cell.outputs.items()}


class Evaluation:
    """The netlist in the sampled cycles, as it is when the ``clock`` has just risen or fallen.

    A gated clock is 1, at a rise, in the cycles that end with one of its edges.
    """

    def __init__(
        self, netlist: Netlist, gate: ClockGate | None, samples: Samples, *, clock: int = 1
    ) -> None:
        self._netlist, self._gate, self._samples = netlist, gate, samples
        self._values = {ZERO: 0, ONE: -1}
        self._values |= {
            net: samples.values.get(bit, -clock) for bit, net in netlist.inputs.items()
        }
        self._drivers = {
            each.pins[pin]: each
            for each in netlist.instances
            for pin in each.cell.outputs
            if pin in each.pins
        }
        self._first = (1 << samples.pairs) - 1

    def value(self, net: str) -> int:
        if net not in self._values:
            instance = self._drivers[net]
            cell, pins, gate = instance.cell, instance.pins, self._gate
            if cell.is_flip_flop:
                outputs = _outputs(cell, {}, self._samples.values[_register(instance)])
            elif gate and cell.name == gate.cell:
                outputs = {gate.gated: self.value(pins[gate.enable]) & self.value(pins[gate.clock])}
            else:
                outputs = _outputs(cell, {pin: self.value(pins[pin]) for pin in cell.inputs})
            self._values |= {pins[pin]: value for pin, value in outputs.items() if pin in pins}
        return self._values[net]

    def _pin(self, instance: Instance, name: str) -> int:
        return self.value(instance.pins[instance.cell.pin_for(name)])

    def check(self) -> None:
        """Each flip-flop must go on to the value that the RTL's register did."""
        for each in self._netlist.flip_flops:
            held, ticks = self._samples.values[_register(each)], self._pin(each, "C")
            following = self._pin(each, "D") & ticks | held & ~ticks
            if (following ^ held >> self._samples.pairs) & self._samples.known:
                raise SystoliteError(f"the netlist differs from the RTL at {_register(each)}.")

    def _share(self, cycles: int) -> float:
        return (cycles & self._first).bit_count() / self._samples.pairs

    def _output(self, instance: Instance) -> int:
        return self.value(
            next(instance.pins[p] for p in instance.cell.outputs if p in instance.pins)
        )

    def toggles(self, instance: Instance) -> float:
        """The share of the cycles in which its output changes."""
        value = self._output(instance)
        return self._share(value ^ value >> self._samples.pairs)

    def clocked(self, flip_flop: Instance) -> float:
        """The share in which its clock ticks."""
        return self._share(self._pin(flip_flop, "C"))

    def pulses(self, instance: Instance) -> float:
        """The share in which its output follows the clock."""
        return self._share(self._output(instance) ^ self._at_fall._output(instance))

    @cached_property
    def _at_fall(self) -> "Evaluation":
        return Evaluation(self._netlist, self._gate, self._samples, clock=0)
