"""The ``systolite`` command: a thin layer over the Python API, which it imports only when run."""

import io
import sys
import warnings
from typing import TYPE_CHECKING, Annotated

import typer
from typer.core import TyperGroup

from systolite_hdl.emit.tools import ending_cleanly
from systolite_hdl.errors import SystoliteError

from . import hardware, language, learning, models, products, running

if TYPE_CHECKING:
    from typer._click import Context, HelpFormatter

_JOBS = {
    "Run a model": ("run", "generate", "quantize"),
    "Make hardware": ("build", "verilog", "asic", "boards", "doctor"),
    "Work with programs": ("inspect", "compile", "disasm"),
    "Learn and compare": ("animate", "matmul", "explore"),
}


class _ByJob(TyperGroup):
    """Lists the commands under the job that each serves, ahead of the options."""

    def format_options(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        for job, names in _JOBS.items():
            with formatter.section(job):
                lines = [(f"{n:8}", self.commands[n].get_short_help_str(80)) for n in names]
                formatter.write_dl(lines)
        with formatter.section("Options"):
            records = (each.get_help_record(ctx) for each in self.get_params(ctx))
            formatter.write_dl([record for record in records if record])


app = typer.Typer(
    cls=_ByJob,
    help="Run quantised models and language models on an open tensor processing unit.",
    epilog="Start with: systolite run model.tflite. Each command has its own --help.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"systolite {version('systolite')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the release and exit.")
    ] = False,
) -> None:
    pass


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
