"""What a core would be as a chip."""

import tempfile
from pathlib import Path

from systolite_hdl.cores import AnyConfig, parse_any
from systolite_synth.asic import UM2_PER_BIT, Silicon, check_figure, implement
from systolite_synth.asic.library import load_library, read_liberty
from systolite_synth.ip import Export

from .data.samples import Source
from .exports import Stimulus, check_replaceable, with_model, write_export
from .files import write_files
from .ir.expected import PixelScaling
from .ir.shapes import Shapes
from .reports.silicon import page
from .runtime.backends import ConfigLike, Progress, silent
from .runtime.program import Program

__all__ = ["Silicon", "asic"]


def asic(
    folder: str | Path,
    *,
    liberty: str | Path,
    config: ConfigLike | AnyConfig = "8x8",
    model: str | Path | Program | None = None,
    inputs: Source | None = None,
    shape: Shapes | None = None,
    scaling: PixelScaling | None = None,
    any_range: bool = False,
    top: str | None = None,
    block: str | None = None,
    um2_per_bit: float | None = None,
    clock_gating: bool = True,
    progress: Progress = silent,
) -> Silicon:
    """Maps a core, or one block, to the cells of a Liberty file. Each figure is before layout.

    With ``model``, the energy is that of the first sample of ``inputs``, or of a random one.
    ``folder`` gets the export for silicon, the netlist, models of its cells, and a page.
    """
    folder, um2_per_bit = Path(folder), UM2_PER_BIT if um2_per_bit is None else um2_per_bit
    check_figure(um2_per_bit)
    export = Export(config=parse_any(config), name=top, block=block)
    cells = read_liberty(Path(liberty))
    script, operations, samples = None, 0, 1
    stimulus = Stimulus(inputs, shape, scaling, any_range)
    if model is None:
        stimulus.refuse_without("--model")
    else:
        export, program, script = with_model(export, config, model, stimulus, progress)
        macs = sum(layer.macs for layer in program.layers if layer.where == "device")
        operations, samples = 2 * macs // program.batch, program.batch

    with tempfile.TemporaryDirectory(prefix="systolite-") as work:
        progress("Reading the cells")
        library = load_library(cells, str(liberty), Path(work))
        progress("Writing Verilog")
        own = [f"{export.top}{end}" for end in (".sdc", "_netlist.v", "_cells.v", ".html")]
        check_replaceable(folder, [*export.files(script=script), *own])
        write_files(folder, {})  # Mapping takes minutes, so a folder that cannot be is refused now.
        silicon, files = implement(
            export,
            library,
            Path(work),
            gated=clock_gating,
            um2_per_bit=um2_per_bit,
            script=script,
            operations=operations,
            samples=samples,
            progress=progress,
        )
    write_export(folder, files | {f"{export.top}.html": page(silicon)})
    return silicon
