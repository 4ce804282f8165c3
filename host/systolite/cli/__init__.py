"""The ``systolite`` command: a thin layer over the Python API, which it imports only when run."""

import io
import sys
import warnings

import typer

from systolite_hdl.emit.tools import ending_cleanly
from systolite_hdl.errors import SystoliteError

from . import hardware, language, learning, models, products, running

app = typer.Typer(
    help="Run quantised models on an open tensor processing unit.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

app.add_typer(running.commands)
app.add_typer(language.commands)
app.add_typer(products.commands)
app.add_typer(models.commands)
app.add_typer(learning.commands)
app.add_typer(hardware.commands)


def main() -> None:
    # Ctrl-C leaves a design half built, and Amaranth would warn of each of its parts.
    warnings.filterwarnings("ignore", message=".* created but never used")
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with ending_cleanly():
            app(prog_name="systolite")
    except (SystoliteError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
