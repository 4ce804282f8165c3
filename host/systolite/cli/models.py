"""The commands that get a model ready: inspect, quantize, compile and disasm."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import systolite

from .options import (
    BatchOption,
    ConfigOption,
    ContextOption,
    JsonOption,
    KeepOption,
    ManyFiles,
    MeanOption,
    OptionalConfig,
    ShapeOption,
    StdOption,
    pixel_scaling,
)
from .progress import showing_progress

commands = typer.Typer()
ModelArgument = Annotated[
    Path,
    Argument(
        metavar="MODEL",
        help="A quantised .tflite or .onnx file, or a language model's folder or name.",
    ),
]


@commands.command(epilog="Example: systolite inspect model.tflite --config icebreaker")
def inspect(
    model: Annotated[
        Path, Argument(metavar="MODEL", help="A .tflite or .onnx file, quantised or float.")
    ],
    config: OptionalConfig = None,
    shape: ShapeOption = None,
    batch: BatchOption = None,
    keep_dead_channels: KeepOption = False,
    json: JsonOption = False,
) -> None:
    """Say which layers the core runs, and what memory it needs."""
    from rich.console import Console

    from ..importers import Model
    from ..quantiser import on_trial
    from ..reports import tables
    from ..runtime.backends import CoreChoice
    from ..workload import open_model, program_for

    choice, source = CoreChoice.parse(config or None), open_model(model, shape)
    is_float = isinstance(source, Model) and source.has_float_activations
    if isinstance(source, Model) and is_float:
        with showing_progress() as progress:
            source = on_trial(source, progress)
    program = program_for(source, choice, batch, str(model), keep_dead_channels=keep_dead_channels)
    if json:
        print(tables.program_as_json(program))
    else:
        tables.show_program(program, Console())
    if is_float:
        print(
            f"{model} is a float model, and this is how it would run once quantised: "
            "systolite quantize MODEL --samples inputs.npy -o OUT",
            file=sys.stderr if json else sys.stdout,
        )


@commands.command(
    cls=ManyFiles, epilog="Example: systolite quantize float.tflite --samples x.npy -o int8.tflite"
)
def quantize(
    model: Annotated[Path, Argument(metavar="MODEL", help="A float32 .tflite or .onnx file.")],
    samples: Annotated[
        list[Path],
        Option(metavar="FILE...", help="Typical inputs, in any form that run --input takes."),
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="OUT", help="The model to write.")],
    bits: Annotated[
        int | None,
        Option(metavar="8|16", help="Give every tensor so many bits. [default: chosen for each]"),
    ] = None,
    shape: ShapeOption = None,
    pixel_mean: MeanOption = None,
    pixel_std: StdOption = None,
) -> None:
    """Quantise a float model, and say how far its outputs moved."""
    from ..quantiser import QualityLost
    from ..quantiser.summary import show_quantised

    scaling = pixel_scaling(pixel_mean, pixel_std)
    try:
        with showing_progress() as progress:
            result = systolite.quantize(
                model, samples, output, bits=bits, shape=shape, scaling=scaling, progress=progress
            )
    except QualityLost as lost:
        show_quantised(lost.result)
        print(f"error: {lost}", file=sys.stderr)
        raise typer.Exit(1) from None
    print(f"Wrote {output}.")
    show_quantised(result)


@commands.command(
    epilog="Example: systolite compile model.tflite --config 16x16 -o model.systolite"
)
def compile(
    model: ModelArgument,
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
    shape: ShapeOption = None,
    batch: BatchOption = None,
    context: ContextOption = None,
    keep_dead_channels: KeepOption = False,
    emit_c: Annotated[
        bool, Option("--emit-c", help="Write C source, with a driver for firmware.")
    ] = False,
    name: Annotated[
        str, Option("--name", metavar="NAME", help="With --emit-c, the C constant is NAME_model.")
    ] = "network",
) -> None:
    """Compile a model into a program for one configuration."""
    from ..api import prepared
    from ..files import check_outputs
    from ..language import names_a_checkpoint
    from ..runtime.backends import CoreChoice
    from ..runtime.firmware import NO_LANGUAGE

    if emit_c and names_a_checkpoint(model):
        raise systolite.SystoliteError(NO_LANGUAGE)
    choice = CoreChoice.parse(config)
    with showing_progress() as progress:
        files, make = prepared(
            model,
            choice,
            1 if batch is None else batch,
            shape,
            context,
            progress,
            keep_dead_channels=keep_dead_channels,
        )
        if not emit_c:
            check_outputs([output], [model, config, *files])
        program = make()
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
