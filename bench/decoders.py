"""Measures `generate` at 16x16: its first start, its perplexity beside transformers', its cycles.

The texts are three pages of Python's own manual, none of which calibrates anything.
The RTL takes the cache over from the numpy model, and both then run the same step.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import systolite
from systolite.language.building import block_of
from systolite.language.decoding import Decoding
from systolite.language.text import Tokeniser
from systolite.runtime.backends import open_backend, silent
from systolite_synth.ip.markdown import table

MODELS = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "distilgpt2": "distilbert/distilgpt2"}
TEXTS = [" ".join(topics[page].split())[:1200] for page in ("objects", "exceptions", "naming")]
CONTEXT, PROMPT = 256, 64


def first_start(name: str, cache: Path) -> tuple[float, float]:
    """Seconds of the processor and peak GB, with an empty cache. The program stays in that."""
    words = ["generate", name, "--prompt", "The capital of France is", "--tokens", "8"]
    command = [sys.executable, "-m", "systolite", *words, "--config", "16x16", "--backend", "model"]
    process = subprocess.Popen(command, env=os.environ | {"SYSTOLITE_CACHE": str(cache)})
    _, status, used = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"error: {name} did not start.")
    return used.ru_utime + used.ru_stime, used.ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    ) / 1e9


@contextlib.contextmanager
def both_decodings(program: systolite.Program) -> Iterator[tuple[Decoding, Decoding]]:
    """On the numpy model, and on the RTL."""
    with (
        open_backend("model", program.config, None, silent) as numpy_backend,
        open_backend("rtl", program.config, None, silent) as rtl_backend,
    ):
        yield Decoding(numpy_backend, program), Decoding(rtl_backend, program)


def last_token(model: Decoding, rtl: Decoding, tokens: list[int]) -> tuple[float, int, int]:
    """For the context's last: the model's seconds, the RTL's cycles, and the estimator's."""
    model.prepare(tokens[: CONTEXT - 2])
    model.next_logits(tokens[: CONTEXT - 1], "a token")
    rtl.take_cache_from(model)
    began = time.process_time()
    wanted, estimated = model.next_logits(tokens[:CONTEXT], "a token")
    seconds = time.process_time() - began
    logits, counted = rtl.next_logits(tokens[:CONTEXT], "a token")
    if not np.array_equal(logits, wanted):
        sys.exit("error: the RTL and the model differ.")
    return seconds, counted, estimated


def on_both(program: systolite.Program, tokens: list[int]) -> tuple[float, int, int]:
    """The model's seconds for a token, and the RTL's cycles for one and for a prompt's block."""
    with both_decodings(program) as (model, rtl):
        model.prepare(tokens[: PROMPT - block_of(program.config)])
        rtl.take_cache_from(model)
        block = rtl.prepare(tokens[:PROMPT])
        model.prepare(tokens[:PROMPT])
        if not np.array_equal(rtl.last_run().outputs[0], model.last_run().outputs[0]):
            sys.exit("error: the RTL and the model differ.")
        seconds, cycles, _ = last_token(model, rtl, tokens)
    return seconds, cycles, block


def float_perplexities(name: str, texts: list[list[int]]) -> list[float]:
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    with torch.no_grad():
        return [model(ids := torch.tensor([t]), labels=ids).loss.exp().item() for t in texts]


def measure(name: str) -> list[str]:
    with tempfile.TemporaryDirectory() as cache:
        start, peak = first_start(name, Path(cache))
        program = systolite.Program.load(*Path(cache).glob("language/*"))
    tokeniser = Tokeniser(program.language.vocabulary, name)
    ours = [systolite.perplexity(program, text, backend="model") for text in TEXTS]
    floats = float_perplexities(name, [tokeniser.tokens(text) for text in TEXTS])
    seconds, cycles, block = on_both(program, tokeniser.tokens(" ".join(TEXTS)))
    return [
        name,
        ", ".join(f"{value:.2f}" for value in floats),
        ", ".join(f"{a / b - 1:+.1%}" for a, b in zip(ours, floats, strict=True)),
        f"{cycles:,}",
        f"{block // block_of(program.config):,}",
        f"{seconds:.1f}",
        f"{start:.0f}",
        f"{peak:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    names = parser.parse_args().names or MODELS
    rows = [measure(name) for short, name in MODELS.items() if short in names]
    heading = f"Model | Float perplexities | Ours | RTL cycles at {CONTEXT} | For a prompt's token"
    print(table(f"{heading} | Model's s a token | First start, CPU s | Peak GB", rows))


if __name__ == "__main__":
    main()
