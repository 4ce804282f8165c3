"""The commands that show how an array works, and which core to build."""

import dataclasses
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option
from typer.models import OptionInfo

import systolite
from systolite_hdl.errors import SystoliteError

from .options import DataflowOption, KeepOption, ShapeOption
from .progress import showing_progress

commands = typer.Typer()
_MATRIX_HELP = 'A .npy file, or rows typed as "1,2;3,4".'


@commands.command(
    context_settings={"ignore_unknown_options": True},  # A matrix may start with a minus sign.
    epilog='Example: systolite animate "1,2,3;5,6,7" "11,12;13,14;15,16" -o array.html',
)
def animate(
    a: Annotated[str, Argument(metavar="A", help=_MATRIX_HELP)],
    b: Annotated[str, Argument(metavar="B", help=_MATRIX_HELP)],
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .html, .gif or .txt file. [default: print text]",
        ),
    ] = None,
    dataflow: DataflowOption = None,
) -> None:
    """Show A @ B moving through the array's RTL, cycle by cycle."""
    from ..files import check_outputs
    from ..reports.animation import read_matrix

    check_outputs([output], [a, b])
    animation = systolite.animate(read_matrix(a), read_matrix(b), dataflow=dataflow or "weight")
    if output:
        animation.save(output)
        print(f"Wrote {output}: {animation.scene.cycles} cycles.", file=sys.stderr)
    else:
        print(animation.text(), end="")


def _values(meaning: str, default: str) -> OptionInfo:
    return Option(metavar="N,N,...", help=f"{meaning} [default: {default}]")


@commands.command(epilog="Example: systolite explore model.tflite --rows 8,16 --cols 8,16 --verify")
def explore(
    models: Annotated[
        list[Path], Argument(metavar="MODEL...", help="Quantised models. Their cycles are added.")
    ],
    output: Annotated[
        Path, Option("--output", "-o", metavar="DIR", help="For the CSV, the plot and resuming.")
    ] = Path("build/explore"),
    rows: Annotated[str | None, _values("The array's rows.", "4,8,16,32")] = None,
    cols: Annotated[str | None, _values("The array's columns.", "4,8,16,32")] = None,
    buffer_kib: Annotated[str | None, _values("The unified buffer's size.", "16,64")] = None,
    accumulator_rows: Annotated[str | None, _values("Vectors summed at once.", "256")] = None,
    bus_bytes: Annotated[str | None, _values("The memory's bytes a cycle.", "4,8,16")] = None,
    depthwise_rows: Annotated[
        str | None, _values("Rows for depthwise layers: 3, 6, 9, 12 or 15.", "by rows")
    ] = None,
    lanes: Annotated[str | None, _values("Requantisers.", "by cols")] = None,
    int16_activations: Annotated[
        str | None, _values("1 takes int16 values, 0 does not.", "0")
    ] = None,
    vector_lanes: Annotated[
        str | None, _values("Lanes of the vector unit, or 0 for none.", "0")
    ] = None,
    data_movement: Annotated[
        str | None, _values("1 has copies and transposes, 0 has not.", "0")
    ] = None,
    board: Annotated[
        str | None, Option(metavar="NAME", help="One that systolite boards lists.")
    ] = None,
    shape: ShapeOption = None,
    keep_dead_channels: KeepOption = False,
    verify: Annotated[bool, Option("--verify", help="Run the best three on the RTL.")] = False,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask cluster, in place of this machine.")
    ] = None,
) -> None:
    """Estimate cycles and area for many cores, and list the best.

    With --board, every core has that board's DRAM, if it has any, and its own core is one of them.
    """
    from ..reports.exploration.outputs import as_text

    texts = {"rows": rows, "cols": cols, "buffer_kib": buffer_kib, "bus_bytes": bus_bytes}
    texts |= {"accumulator_rows": accumulator_rows, "vector_lanes": vector_lanes}
    texts |= {"depthwise_rows": depthwise_rows, "lanes": lanes}
    switches = {"int16_activations": int16_activations, "data_movement": data_movement}
    sweep = dataclasses.replace(
        systolite.Sweep(board=board),
        **{k: _numbers(k, v) for k, v in texts.items() if v is not None},
        **{k: _switches(k, v) for k, v in switches.items() if v is not None},
    )
    with showing_progress() as progress:
        designs = systolite.explore(
            models,
            output,
            shape=shape,
            sweep=sweep,
            keep_dead_channels=keep_dead_channels,
            verify=verify,
            scheduler=scheduler,
            progress=progress,
        )
    print(as_text(designs))
    print(f"Wrote designs.csv and pareto.html in {output}.", file=sys.stderr)


def _numbers(name: str, text: str) -> list[int]:
    try:
        return [int(word) for word in text.replace(",", " ").split()]
    except ValueError:
        option = name.replace("_", "-")
        raise SystoliteError(f"--{option} is {text!r}, but must be like 8,16,32.") from None


def _switches(name: str, text: str) -> list[bool]:
    meanings = {"0": False, "false": False, "1": True, "true": True}
    try:
        return [meanings[word] for word in text.lower().replace(",", " ").split()]
    except KeyError:
        option = name.replace("_", "-")
        raise SystoliteError(f"--{option} is {text!r}, but must be 0, 1 or 0,1.") from None
