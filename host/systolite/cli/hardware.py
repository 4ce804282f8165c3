"""The commands that give Verilog and bitstreams, and that test a board."""

import dataclasses
import sys
from json import dumps
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from typer import Option

import systolite

from .options import (
    AnyRangeOption,
    ArithmeticOption,
    ConfigOption,
    FormatOption,
    InputOption,
    JsonOption,
    ManyFiles,
    MeanOption,
    OptionalConfig,
    PortOption,
    SeedOption,
    ShapeOption,
    StdOption,
    SumsOption,
    pixel_scaling,
)
from .progress import showing_progress

commands = typer.Typer()

TopOption = Annotated[
    str | None, Option(metavar="NAME", help="The top module's name. [default: systolite]")
]
BlockOption = Annotated[
    str | None, Option(metavar="NAME", help="Take one block, such as pe, array or dot_product.")
]


@commands.command(
    cls=ManyFiles, epilog="Example: systolite verilog --config 16x16 --top npu -o build/rtl"
)
def verilog(
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to fill.")],
    config: ConfigOption = "8x8",
    testbench: Annotated[
        Path | None,
        Option(metavar="MODEL", help="Add a testbench that runs this model: make -C DIR test."),
    ] = None,
    inputs: InputOption = None,
    shape: ShapeOption = None,
    pixel_mean: MeanOption = None,
    pixel_std: StdOption = None,
    any_range: AnyRangeOption = False,
    host: Annotated[
        str, Option(metavar="axi|pcie", help="pcie adds an adapter for UltraScale+'s hard block.")
    ] = "axi",
    silicon: Annotated[
        bool, Option("--silicon", help="Give nothing an initial value, as on a chip.")
    ] = False,
    format: FormatOption = None,
    arithmetic: ArithmeticOption = None,
    sums: SumsOption = None,
    top: TopOption = None,
    block: BlockOption = None,
    lut_multipliers: Annotated[
        bool, Option("--lut-multipliers", help="Leave the DSP blocks to the requantisers.")
    ] = False,
) -> None:
    """Export a core as Verilog, for an SoC or a PCIe card.

    It comes with timing constraints, a description and a C header. The training core's
    configurations are train, train-4x4 and tpuv2.
    """
    with showing_progress() as progress:
        paths = systolite.export_verilog(
            output,
            config=config,
            format=format,
            arithmetic=arithmetic,
            sums=sums,
            top=top,
            block=block,
            host=host,
            lut_multipliers=lut_multipliers,
            silicon=silicon,
            testbench=testbench,
            inputs=inputs,
            shape=shape,
            scaling=pixel_scaling(pixel_mean, pixel_std),
            any_range=any_range,
            progress=progress,
        )
    print(f"Wrote {', '.join(path.name for path in paths)} in {output}.", file=sys.stderr)


@commands.command(
    cls=ManyFiles,
    epilog="Example: systolite asic --config 4x4 --liberty cells.lib --model model.tflite -o chip",
)
def asic(
    liberty: Annotated[
        Path, Option(metavar="FILE", help="The standard cells, as a .lib or a .lib.gz.")
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to fill.")],
    config: ConfigOption = "8x8",
    model: Annotated[
        Path | None, Option("--model", metavar="MODEL", help="Also find the power for this model.")
    ] = None,
    inputs: InputOption = None,
    shape: ShapeOption = None,
    pixel_mean: MeanOption = None,
    pixel_std: StdOption = None,
    any_range: AnyRangeOption = False,
    top: TopOption = None,
    block: BlockOption = None,
    um2_per_bit: Annotated[
        float | None,
        Option(metavar="UM2", help="The area of a bit of memory. [default: 17.4, for 130 nm]"),
    ] = None,
    clock_gating: Annotated[bool, Option(help="Stop the clocks of registers that hold.")] = True,
    json: JsonOption = False,
) -> None:
    """Map a core to standard cells, for its area, clock and power.

    Every figure is from before layout.
    """
    from systolite_synth.asic.timing import INSTALL

    from ..reports.silicon import as_json, show

    with showing_progress() as progress:
        found = systolite.asic(
            output,
            liberty=liberty,
            config=config,
            model=model,
            inputs=inputs,
            shape=shape,
            scaling=pixel_scaling(pixel_mean, pixel_std),
            any_range=any_range,
            top=top,
            block=block,
            um2_per_bit=um2_per_bit,
            clock_gating=clock_gating,
            progress=progress,
        )
    if json:
        print(as_json(found))
    else:
        show(found, Console())
    if not found.timing:
        print(INSTALL, file=sys.stderr)
    print(f"Wrote the RTL, the netlist and a page with a floor plan in {output}.", file=sys.stderr)


@commands.command(epilog="Example: systolite build --board ulx3s-85f --program")
def build(
    board: Annotated[str, Option(metavar="NAME", help="One that systolite boards lists.")],
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="DIR",
            help="For the bitstream and logs. [default: build/NAME]",
        ),
    ] = None,
    config: OptionalConfig = None,
    memory_kib: Annotated[
        int | None, Option(metavar="KIB", help="On-chip memory for models. [default: the board's]")
    ] = None,
    clock_mhz: Annotated[
        float | None, Option(metavar="MHZ", help="The clock to meet. [default: the board's]")
    ] = None,
    baud: Annotated[
        int | None,
        Option(
            metavar="RATE",
            help="The UART's rate: 1000000, 460800, 230400 or 115200. [default: 1000000]",
        ),
    ] = None,
    seed: SeedOption = None,
    native: Annotated[
        bool, Option("--native", help="Use yosys and nextpnr from PATH, not YoWASP's.")
    ] = False,
    program: Annotated[bool, Option("--program", help="Load the board afterwards.")] = False,
    json: JsonOption = False,
) -> None:
    """Build a bitstream for an FPGA board.

    One bitstream runs any model that fits the board's memory.
    """
    from systolite_hdl.board.boards import find_board, in_units

    spec = find_board(board)
    with showing_progress() as progress:
        built = systolite.build(
            board,
            output or Path("build") / spec.name,
            config=config,
            memory_kib=memory_kib,
            clock_mhz=clock_mhz,
            baud=baud,
            seed=seed,
            native=native,
            program=program,
            progress=progress,
        )
    if json:
        print(dumps(dataclasses.asdict(built), default=str))
        return
    print(
        f"Wrote {built.bitstream}: {built.config} with {in_units(built.memory_bytes)} of memory, "
        f"at {built.baud:,} baud.\n"
        f"It meets timing at {built.clock_mhz:g} MHz. Fmax is {built.fmax_mhz:.1f} MHz; "
        f"{built.multiplier_timing}.\n"
        f"{built.luts:,} of {spec.holds['luts']:,} LUTs, {built.dsps} of {spec.holds['dsps']} "
        f"DSPs, {built.brams} of {spec.holds['brams']} block RAMs."
    )


@commands.command(epilog="Example: systolite boards")
def boards() -> None:
    """List the boards, and the core that each gets."""
    from systolite_hdl.board.boards import BOARDS, in_units

    wide = max(map(len, BOARDS))
    print(f"{'Board':{wide}}{'Array':>6}{'Clock':>9}{'Memory':>9}{'Buffer':>9}  Link")
    for board in BOARDS.values():
        config = board.config
        print(
            f"{board.name:{wide}}{f'{config.rows}x{config.cols}':>6}{board.clock_mhz:5g} MHz"
            f"{in_units(board.memory_bytes):>9}{in_units(config.buffer_bytes):>9}"
            f"  {board.link.KIND}"
        )


@commands.command(epilog="Example: systolite doctor --port /dev/ttyACM0")
def doctor(port: PortOption = None) -> None:
    """Test a board's link, then its memory, then a known product.

    It stops at the first step that fails, names the likely cause, and exits with status 1.
    """
    from ..doctor import examine

    for finding in examine(port):
        print(
            f"{'ok' if finding.passed else 'FAILED':7}{finding.step}: {finding.detail}", flush=True
        )
        if not finding.passed:
            raise typer.Exit(1)
