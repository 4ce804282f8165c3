"""The command for language models: a prompt's continuation, a chat, or a text's score."""

import json as json_format
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import systolite
from systolite_hdl.errors import SystoliteError

from .options import (
    BackendOption,
    ContextOption,
    JsonOption,
    OptionalConfig,
    PortOption,
    ReportOption,
    SeedOption,
)
from .progress import SharedLine

if TYPE_CHECKING:
    from ..language.generation import Generation, LanguageModel, Sampling

commands = typer.Typer()

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
"""A model could steer the terminal with these."""


@commands.command(
    epilog="Example: systolite generate distilbert/distilgpt2 --prompt 'It was' --backend model"
)
def generate(
    model: Annotated[
        str, Argument(metavar="MODEL", help="A Hugging Face name, a folder, or a program.")
    ],
    prompt: Annotated[
        str | None, Option(metavar="TEXT", help="The text to continue. [default: a chat]")
    ] = None,
    tokens: Annotated[
        int | None, Option(metavar="N", help="The most to make. [default: 32, or 256 in a chat]")
    ] = None,
    config: OptionalConfig = None,
    backend: BackendOption = "rtl",
    port: PortOption = None,
    context: ContextOption = None,
    temperature: Annotated[
        float, Option(metavar="T", help="0 picks the likeliest token, and more picks at random.")
    ] = 0,
    seed: SeedOption = None,
    score: Annotated[
        Path | None, Option(metavar="FILE", help="Print the perplexity of a text instead.")
    ] = None,
    json: JsonOption = False,
    page: ReportOption = None,
) -> None:
    """Continue a text with a language model, or chat with it."""
    from ..files import check_outputs, read_text
    from ..language import open_language

    if score and prompt is not None:
        raise SystoliteError("--score and --prompt are two jobs. Give one of them.")
    if (json or page) and prompt is None and not (score and not page):
        raise SystoliteError(f"{'--report' if page else '--json'} needs --prompt TEXT.")
    text = read_text(score) if score else None
    check_outputs([page], [model, config])
    with (
        SharedLine() as shown,
        open_language(model, config, backend, port, context, shown) as opened,
    ):
        from ..language.generation import Sampling

        if text is not None:
            value = opened.perplexity(text)
            shown.clear()
            print(json_format.dumps({"perplexity": value}) if json else f"perplexity {value:.4f}")
        elif prompt is None:
            _chat(opened, Sampling(256 if tokens is None else tokens, temperature, seed), shown)
        else:
            made = opened.continued(
                prompt, Sampling(32 if tokens is None else tokens, temperature, seed)
            )
            (_show_as_json if json else _show)(made, shown, backend)
            _say_if_cut_short(made, opened)
        if page:
            systolite.write_report(opened.last_run(), page, name=f"a token of {Path(model).name}")
            print(f"Wrote {page}.", file=sys.stderr)


def _chat(model: "LanguageModel", sampling: "Sampling", shown: SharedLine) -> None:
    model.require_chat()
    messages = []
    print("Type a message and press Enter. Ctrl-D ends the chat.", file=sys.stderr)
    while True:
        shown.clear()
        print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            print(file=sys.stderr)
            return
        if line.strip():
            asked = {"role": "user", "content": line.strip()}
            try:
                reply = model.reply([*messages, asked], sampling)
            except SystoliteError as error:  # The chat so far is kept.
                print(f"error: {error}", file=sys.stderr)
                continue
            _stream(reply, shown)
            _say_if_cut_short(reply, model)
            messages += [asked, {"role": "assistant", "content": reply.text}]


def _stream(made: "Generation", shown: SharedLine) -> None:
    """The progress line would be drawn over the text, so it stops at the first word."""
    for text in made:
        shown.clear(take=True)
        print(_CONTROLS.sub("?", text), end="", flush=True)
    shown.clear()
    print(flush=True)


def _show(made: "Generation", shown: SharedLine, backend: str) -> None:
    _stream(made, shown)
    each = round(sum(made.cycles) / len(made.cycles))
    print(
        f"{made.prompt_cycles:,} cycles for the prompt, then {each:,} a token"
        f"{', estimated' * (backend == 'model')}.",
        file=sys.stderr,
    )


def _show_as_json(made: "Generation", shown: SharedLine, backend: str) -> None:
    text = "".join(made)
    shown.clear()
    fields = {name: getattr(made, name) for name in ("tokens", "cycles", "prompt_cycles")}
    print(json_format.dumps({"text": text, **fields, "backend": backend}))


def _say_if_cut_short(made: "Generation", model: "LanguageModel") -> None:
    if made.is_cut_short:
        print(
            f"The context is full, so it stopped. Shorten the text{model.advice}.", file=sys.stderr
        )
