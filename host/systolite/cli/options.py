"""The options that several commands share, so that each means the same everywhere."""

from typing import Annotated

from typer import Option

_CONFIG_HELP = "A size such as 16x16, tpuv1, a board's name, or a TOML file."
ConfigOption = Annotated[str, Option("--config", metavar="C", help=_CONFIG_HELP)]
OptionalConfig = Annotated[
    str | None,
    Option(
        "--config", metavar="C", help=f"{_CONFIG_HELP} [default: the program's, the board's or 8x8]"
    ),
]
BackendOption = Annotated[
    str,
    Option(
        metavar="rtl|model|board",
        help="rtl simulates the core. model gives the same bits sooner, and estimates cycles. "
        "board is the one on --port.",
    ),
]
PortOption = Annotated[
    str | None,
    Option("--port", metavar="PORT", help="A board's serial port, such as /dev/ttyUSB0."),
]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else.")]
