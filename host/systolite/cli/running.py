"""The command that runs a model: its options, and what it prints."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from typer import Argument, Option

import systolite
from systolite_hdl.errors import SystoliteError

from .options import (
    AnyRangeOption,
    BackendOption,
    BatchOption,
    InputOption,
    JsonOption,
    KeepOption,
    ManyFiles,
    MeanOption,
    OptionalConfig,
    PortOption,
    ReportOption,
    ShapeOption,
    StdOption,
    pixel_scaling,
)
from .progress import showing_progress

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ..workload import Workload

commands = typer.Typer()


@commands.command(
    cls=ManyFiles, epilog="Example: systolite run model.tflite --input x.npy --config 16x16"
)
def run(
    model: Annotated[
        Path, Argument(metavar="MODEL", help="A quantised .tflite or .onnx file, or a program.")
    ],
    inputs: InputOption = None,
    config: OptionalConfig = None,
    backend: BackendOption = "rtl",
    port: PortOption = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="OUT.npz", help="Save output_0, output_1, ..."),
    ] = None,
    json: JsonOption = False,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="Each sample's class, to count right answers.")
    ] = None,
    class_names: Annotated[
        Path | None, Option(metavar="FILE", help="A name on each line, in class order.")
    ] = None,
    label_offset: Annotated[
        int | None, Option(metavar="N", help="Add N to each label that is a number.")
    ] = None,
    check: Annotated[
        bool, Option("--check", help="Compare each layer with the reference runtime.")
    ] = False,
    shape: ShapeOption = None,
    batch: BatchOption = None,
    keep_dead_channels: KeepOption = False,
    reset_every: Annotated[
        int | None, Option(metavar="N", help="Reset the model's state after each N samples.")
    ] = None,
    pixel_mean: MeanOption = None,
    pixel_std: StdOption = None,
    any_range: AnyRangeOption = False,
    page: ReportOption = None,
    energy: Annotated[
        Path | None, Option(metavar="FILE.toml", help="Picojoules for the report's estimate.")
    ] = None,
    trace: Annotated[
        Path | None, Option(metavar="FILE.json", help="Write the timeline for Perfetto.")
    ] = None,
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
    from ..data.labels import check_alignment, read_class_names
    from ..reports import tables
    from ..runtime.backends import open_backend
    from ..workload import Workload

    recording = _recording(waves, waves_layer, waves_cycles)
    names = read_class_names(class_names) if class_names else []
    if label_offset is not None and not labels:
        raise SystoliteError("--label-offset needs --labels FILE.")
    scaling = pixel_scaling(pixel_mean, pixel_std)
    _check_energy(energy, page)
    with showing_progress() as progress, open_backend(backend, config, port, progress) as opened:
        workload = Workload(
            opened,
            model,
            inputs or None,
            shape=shape,
            batch=batch,
            reset_every=reset_every,
            scaling=scaling,
            any_range=any_range,
            keep_dead_channels=keep_dead_channels,
            waves=recording,
        )
        workload.check_outputs([output, page, trace], also_read=[labels, class_names, energy])
        classes, answers = _answers(workload, labels, names, label_offset or 0)
        checked = workload.check() if check else None
        result = workload.run()
    if output:
        _save_outputs(result, output)
    if page:
        systolite.write_report(result, page, energy=energy, name=model.name)
    if trace:
        systolite.write_trace(result, trace)
    if answers is not None and label_offset is None:  # Last, as the outputs are right either way.
        check_alignment(tables.classes(result), answers, classes)

    notes = tables.Notes(workload.samples.names, names, answers, checked)
    if json:
        print(tables.as_json(result, notes, random_input=not inputs))
    else:
        tables.show(result, notes, Console())
    unasked = "No --input was given, so this used a seeded random sample."
    if remark := workload.samples.remark if inputs else unasked:
        print(remark, file=sys.stderr if json else sys.stdout)
    for path in filter(None, [page, trace]):
        print(f"Wrote {path}.", file=sys.stderr)
    if recording:
        print(f"Wrote {waves}. Open its view, {recording.view}, in GTKWave.", file=sys.stderr)
    if checked and checked.first_difference:
        raise typer.Exit(1)


def _check_energy(energy: Path | None, page: Path | None) -> None:
    """A bad table is refused before the run."""
    if energy:
        from ..reports.profile.energy import read_prices

        if not page:
            raise SystoliteError("--energy needs --report FILE.html.")
        read_prices(energy)


def _answers(
    workload: "Workload", labels: Path | None, names: list[str], offset: int
) -> tuple[int, "NDArray | None"]:
    """How many classes the model has, if that matters, and each sample's right one."""
    from ..data.labels import LabelReader, count_classes

    program, samples = workload.program, workload.samples
    scores = program.for_one_sample(program.outputs)[0].sample_shape
    classes = count_classes(scores, names) if names or labels else 0
    if not labels:
        return classes, None
    reader = LabelReader(
        path=labels,
        samples=len(samples),
        classes=classes,
        sample_names=samples.names,
        class_names=names,
        offset=offset,
    )
    return classes, reader.read()


def _save_outputs(result: "systolite.Result", path: Path) -> None:
    import numpy as np

    from ..files import replacing

    outputs = {f"output_{n}": array for n, array in enumerate(result.outputs)}
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, **outputs)


def _recording(
    path: Path | None, layer: str | None, cycles: str | None
) -> "systolite.Waves | None":
    if not path and (layer or cycles):
        raise SystoliteError("--waves-layer and --waves-cycles need --waves FILE.vcd.")
    return systolite.Waves(path, layer, _cycle_range(cycles)) if path else None


def _cycle_range(text: str | None) -> range | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{0,15})[:-](\d{0,15})", re.sub(r"[,_ ]", "", text))
    if not match:
        raise SystoliteError(f"--waves-cycles is {text!r}, but must be like 1000:2000.")
    return range(int(match[1] or 0), int(match[2] or sys.maxsize))
