"""Prints what quantising a model cost."""

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ..names import shortened
from . import Quantised

_MOST_SHOWN = 8
_OTHER_COLUMNS = 36
"""The letters that they take, beside a layer's name and its operator."""


def show_quantised(result: Quantised) -> None:
    samples = f"{result[0].samples} held-out sample{'s' * (result[0].samples > 1)}"
    if not result.held_out:
        samples = "the one sample, which also calibrated it"
    print(f"{result.tensors[8]} tensors have 8 bits, and {result.tensors[16]} have 16.")
    print(f"Against the float model, on {samples}:")
    for number, drift in enumerate(result):
        where = f" in its worst part, {drift.part}" if drift.part else ""
        print(
            f"  output_{number} has an error of {drift.error:.1%}{where}, and a cosine of "
            f"{drift.cosine:.4f}. It moved by {drift.largest:.3g} at most, and by {drift.rms:.3g} "
            f"RMS beside its own {drift.float_rms:.3g}. Its largest value is in the same place in "
            f"{drift.same_top}."
        )
    if not result.losses:
        return
    numbers = (Column(heading, justify="right") for heading in ("Error in 8 bits", "Bits"))
    table = Table(Column("Layer", overflow="fold"), "Operator", "Tensor", *numbers, box=None)
    console, shown = Console(), result.losses[:_MOST_SHOWN]
    longest = max(len(op) for op in ("Operator", *(loss.op for loss in shown)))
    width = max(console.width - _OTHER_COLUMNS - longest, 20)
    for loss in shown:
        names = (Text(shortened(name, width)) for name in (loss.layer, loss.op))
        error = f"{loss.error:.1%}" if loss.error < 1 else "over 100%"
        table.add_row(*names, loss.tensor, error, str(loss.bits))
    print("The layers that lose most, each with the rest of the model in float:")
    console.print(table)
