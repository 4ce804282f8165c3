"""The options that several commands share, so that each means the same everywhere."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option
from typer.core import TyperCommand

import systolite
from systolite_hdl.errors import SystoliteError

from ..data import PICTURE_SUFFIXES, RAW_SUFFIXES

if TYPE_CHECKING:
    from .. import PixelScaling

_CONFIG_HELP = (
    "A size such as 16x16, tpuv1, a board's name, settings such as 16x16,bus_bytes=8, "
    "or a TOML file."
)
ConfigOption = Annotated[str, Option("--config", metavar="C", help=_CONFIG_HELP)]
OptionalConfig = Annotated[
    str | None,
    Option(
        "--config", metavar="C", help=f"{_CONFIG_HELP} [default: a program's or board's, else 8x8]"
    ),
]
BackendOption = Annotated[
    str,
    Option(
        metavar="rtl|model|board",
        help="rtl simulates the core. model gives the same bits sooner, and estimates cycles. "
        "board is an FPGA board.",
    ),
]
DataflowOption = Annotated[
    str | None,
    Option(
        metavar="weight|output|tree",
        help="The array: weights stay, sums stay, or adder trees. [default: weight]",
    ),
]
FormatOption = Annotated[
    str | None,
    Option(
        "--format",
        metavar="NAME",
        help="Use a tensor core for int8, int4, int1, e4m3, e5m2, bf16, fp16, tf32, fp32 or fp64.",
    ),
]
ArithmeticOption = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="For floats: ieee, v100, a100, ada, h100 or b200. For int1: and, or xor. "
        "[default: ieee, and]",
    ),
]
SumsOption = Annotated[
    str | None, Option(metavar="NAME", help="fp16 has a GPU's arithmetic sum fp16 in fp16.")
]
PortOption = Annotated[
    str | None,
    Option(
        "--port",
        metavar="PORT",
        help="A board's serial port, such as /dev/ttyUSB0. [default: the board that is plugged in]",
    ),
]
ContextOption = Annotated[
    int | None,
    Option(
        metavar="N", help="The most tokens that a language model holds. [default: 1024 at most]"
    ),
]
InputOption = Annotated[
    list[Path] | None,
    Option(
        "--input",
        metavar="FILE...",
        help="A .npy or .bin file for each input, one .npz, or pictures and folders of them. "
        "[default: a random sample]",
    ),
]
SeedOption = Annotated[int | None, Option(metavar="N", help="Fixes the random choices.")]
ReportOption = Annotated[
    Path | None,
    Option("--report", metavar="FILE.html", help="Write a page on where the cycles went."),
]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else.")]
BatchOption = Annotated[
    int | None, Option("--batch", metavar="N", help="Run N samples together, to share weights.")
]
KeepOption = Annotated[
    bool,
    Option("--keep-dead-channels", help="Also compute channels that cannot change the outputs."),
]
ShapeOption = Annotated[
    list[str] | None,
    Option(
        "--shape",
        metavar="[NAME=]N,N,...",
        help="Lengths for an input's open axes, or for the axis of that name. May be repeated. "
        "[default: the samples', if any]",
    ),
]
MeanOption = Annotated[
    str | None,
    Option("--pixel-mean", metavar="M[,M,M]", help="The model sees (pixel - mean) / std."),
]
StdOption = Annotated[
    str | None, Option("--pixel-std", metavar="S[,S,S]", help="The std of --pixel-mean's formula.")
]

AnyRangeOption = Annotated[
    bool, Option("--any-range", help="Run values that mostly miss the model's range.")
]

_DATA_SUFFIXES = (".npy", *RAW_SUFFIXES, *PICTURE_SUFFIXES)


class ManyFiles(TyperCommand):
    """Lets one ``--input`` or ``--samples`` take several files."""

    def parse_args(self, ctx: Context, args: list[str]) -> list[str]:  # pyright: ignore[reportIncompatibleMethodOverride]
        spread: list[str] = []
        for word in args:
            option = "".join(spread[-2:-1])
            if option in ("--input", "--samples") and not word.startswith("-"):
                spread += [option] * (word.lower().endswith(_DATA_SUFFIXES) or Path(word).is_dir())
            spread.append(word)
        return super().parse_args(ctx, spread)


def pixel_scaling(mean: str | None, std: str | None) -> "PixelScaling | None":
    if mean is None and std is None:
        return None
    try:
        means, stds = (
            [float(word) for word in text.split(",")] for text in (mean or "0", std or "1")
        )
    except ValueError:
        raise SystoliteError(
            "--pixel-mean and --pixel-std take numbers, as 127.5 or 124,116,104."
        ) from None
    return systolite.PixelScaling(mean=means, std=stds)
