"""The commands that compile and run."""

import re
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option
from typer.core import TyperCommand

import systolite
from systolite_hdl.errors import SystoliteError

from ..progress import showing_progress
from .options import BackendOption, ConfigOption, JsonOption, OptionalConfig, PortOption

commands = typer.Typer()


class _ManyInputs(TyperCommand):
    """Lets one ``--input`` take several ``.npy`` files."""

    def parse_args(self, ctx: typer.Context, args: list[str]) -> list[str]:  # pyright: ignore[reportIncompatibleMethodOverride]
        spread: list[str] = []
        for word in args:
            if spread[-2:-1] == ["--input"] and word.lower().endswith(".npy"):
                spread.append("--input")
            spread.append(word)
        return super().parse_args(ctx, spread)


@commands.command(
    cls=_ManyInputs, epilog="Example: systolite run model.tflite --input x.npy --config 16x16"
)
def run(
    model: Annotated[Path, Argument(metavar="MODEL", help="An int8 .tflite file, or a program.")],
    inputs: Annotated[
        list[Path] | None,
        Option(
            "--input",
            metavar="FILE...",
            help="A .npy file for each input: one sample or a stack. [default: a random sample]",
        ),
    ] = None,
    config: OptionalConfig = None,
    backend: BackendOption = "rtl",
    port: PortOption = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="OUT.npz", help="Save output_0, output_1, ..."),
    ] = None,
    json: JsonOption = False,
    waves: Annotated[
        Path | None,
        Option(metavar="FILE.vcd", help="Record the first sample, with a GTKWave view beside it."),
    ] = None,
    waves_layer: Annotated[
        str | None, Option(metavar="LAYER", help="Record one layer, by number or name.")
    ] = None,
    waves_cycles: Annotated[
        str | None, Option(metavar="FROM:TO", help="Record a range of cycles.")
    ] = None,
) -> None:
    """Run a model or a program, and show where the cycles went."""
    import numpy as np
    from rich.console import Console

    from .. import report
    from ..files import read_array, refuse_to_overwrite, replacing

    if not waves and (waves_layer or waves_cycles):
        raise SystoliteError("--waves-layer and --waves-cycles need --waves FILE.vcd.")
    recording = systolite.Waves(waves, waves_layer, _cycle_range(waves_cycles)) if waves else None
    arrays = [read_array(path) for path in inputs] if inputs else None
    if output:
        refuse_to_overwrite(output, [model, *(inputs or ())])
    with ExitStack() as stack:
        file = stack.enter_context(replacing(output)) if output else None
        progress = stack.enter_context(showing_progress())
        result = systolite.run(
            model,
            arrays,
            config=config,
            backend=backend,
            port=port,
            waves=recording,
            progress=progress,
        )
        if file:
            outputs = {f"output_{n}": array for n, array in enumerate(result.outputs)}
            np.savez(file, allow_pickle=False, **outputs)

    if json:
        print(report.as_json(result, random_input=not inputs))
    else:
        report.show(result, Console())
    if not inputs:
        print(
            "No --input was given, so this used a seeded random sample.",
            file=sys.stderr if json else sys.stdout,
        )
    if recording:
        print(f"Wrote {waves}. Open its view, {recording.view}, in GTKWave.", file=sys.stderr)


def _cycle_range(text: str | None) -> range | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{0,15})[:-](\d{0,15})", re.sub(r"[,_ ]", "", text))
    if not match:
        raise SystoliteError(f"--waves-cycles is {text!r}, but must be like 1000:2000.")
    return range(int(match[1] or 0), int(match[2] or sys.maxsize))


@commands.command(
    epilog="Example: systolite compile model.tflite --config 16x16 -o model.systolite"
)
def compile(
    model: Annotated[Path, Argument(metavar="MODEL", help="An int8 .tflite file.")],
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            metavar="PROGRAM",
            help="The file to write, or with --emit-c the folder.",
        ),
    ],
    config: ConfigOption = "8x8",
    emit_c: Annotated[
        bool, Option("--emit-c", help="Write C source, with a driver for firmware.")
    ] = False,
    name: Annotated[
        str, Option("--name", metavar="NAME", help="With --emit-c, the C constant is NAME_model.")
    ] = "network",
) -> None:
    """Compile a model into a program for one configuration."""
    from ..files import refuse_to_overwrite

    refuse_to_overwrite(output, [model])
    program = systolite.compile(model, config=config)
    if emit_c:
        systolite.export_c(program, output, name=name)
    else:
        program.save(output)
    print(
        f"Wrote {output}: {len(program.layers)} layers for {program.config}, "
        f"in {program.memory_bytes:,} bytes of memory.",
        file=sys.stderr,
    )


@commands.command(epilog="Example: systolite disasm model.systolite")
def disasm(
    program: Annotated[Path, Argument(metavar="PROGRAM", help="A file from systolite compile.")],
) -> None:
    """List a program's instructions."""
    print(systolite.Program.load(program).disassemble(), end="")


@commands.command(epilog="Example: systolite matmul A.npy B.npy --output D.npy")
def matmul(
    a: Annotated[Path, Argument(metavar="A.npy", help="Integers from -128 to 127.")],
    b: Annotated[Path, Argument(metavar="B.npy", help="Integers from -128 to 127.")],
    output: Annotated[Path, Option("--output", "-o", metavar="D.npy", help="The int32 result.")],
    add: Annotated[Path | None, Option(metavar="C.npy", help="int32 values to add.")] = None,
    config: OptionalConfig = None,
    backend: BackendOption = "rtl",
    port: PortOption = None,
) -> None:
    """Compute A @ B + C exactly, by numpy's shape rules."""
    import numpy as np

    from .. import report
    from ..files import read_array, replacing

    with replacing(output) as file, showing_progress() as progress:
        product = systolite.matmul(
            read_array(a),
            read_array(b),
            add=read_array(add) if add else None,
            config=config,
            backend=backend,
            port=port,
            progress=progress,
        )
        np.save(file, product.value)
    print(
        f"Wrote {output}, of shape {product.value.shape}: {product.macs:,} MACs in "
        f"{product.cycles:,} cycles on {product.config}, {report.source_of_cycles(backend)}; "
        f"utilisation {report.utilisation(product.macs, product.cycles, product.config)}."
    )
