"""Language models, from their checkpoints to text. They need the ``generate`` extra.

===============  ===========================================================
``families``     what each architecture's ``config.json`` means
``checkpoint``   the files, from a folder or the Hub
``text``         tokens and chat templates
``pieces``       the model as float ONNX, cut at each attention
``calibration``  takes those through the quantiser
``attention``    the layers between them, with the cache
``building``     compiles it all into one program
``sources``      opens a checkpoint or a program, and keeps what it builds
``decoding``     feeds tokens to a program
``generation``   prompts, replies and scores
===============  ===========================================================
"""

import contextlib
import os
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ..importers import require_extra
from ..runtime.backends import ConfigLike, CoreChoice, Progress, open_backend, silent
from ..runtime.program import MOST_MEMORY, Program

if TYPE_CHECKING:
    from .generation import Generation, LanguageModel
    from .sources import Uncompiled

_FILES = (".tflite", ".onnx", ".systolite")
_EXTRA = ("huggingface_hub", "safetensors", "tokenizers", "onnx", "onnxruntime")


def generate(
    model: str | Path | Program,
    prompt: str,
    *,
    tokens: int = 32,
    config: ConfigLike | None = None,
    backend: str = "rtl",
    port: str | None = None,
    context: int | None = None,
    temperature: float = 0,
    seed: int | None = None,
    progress: Progress = silent,
) -> "Generation":
    """Yields the text that follows ``prompt`` as it comes, up to so many tokens or the model's end.

    ``model`` is a name on the Hugging Face Hub, a folder, or a program compiled from either. It
    picks the likeliest token, unless ``temperature`` is over 0.
    """
    with contextlib.ExitStack() as stack:
        opened = stack.enter_context(open_language(model, config, backend, port, context, progress))
        from .generation import Sampling

        generation = opened.continued(prompt, Sampling(tokens, temperature, seed))
        weakref.finalize(generation, stack.pop_all().close)
    return generation


def perplexity(
    model: str | Path | Program,
    text: str,
    *,
    config: ConfigLike | None = None,
    backend: str = "rtl",
    port: str | None = None,
    context: int | None = None,
    progress: Progress = silent,
) -> float:
    """That of the text's tokens after the first, with no template or special token added."""
    with open_language(model, config, backend, port, context, progress) as opened:
        return opened.perplexity(text)


@contextlib.contextmanager
def open_language(
    model: str | Path | Program,
    config: ConfigLike | None,
    backend: str,
    port: str | None,
    context: int | None,
    progress: Progress,
) -> Iterator["LanguageModel"]:
    require_extra("generate", "a language model", *_EXTRA)
    from .generation import LanguageModel
    from .sources import Compiled

    with open_backend(backend, config, port, progress) as opened:
        if isinstance(model, Program) or _names_a_file(Path(model)):
            source = Compiled(model, opened.choice, context)
        else:
            room = opened.board.memory_bytes if opened.board else MOST_MEMORY
            source = open_checkpoint(model, opened.choice, context, progress, room)
        yield LanguageModel(source, opened)


def names_a_checkpoint(model: str | Path) -> bool:
    """Whether it is a folder, or has the form ``owner/name`` and is no mistyped file's name."""
    path = Path(model)
    is_a_name = len(path.parts) == 2 and not path.parent.exists()
    return os.path.isdir(path) or (is_a_name and path.suffix.lower() not in _FILES)  # noqa: PTH112


def _names_a_file(path: Path) -> bool:
    """One that is there, or a mistyped one. Anything else is a folder or a name on the Hub."""
    is_there = os.path.exists(path) or path.suffix.lower() in _FILES  # noqa: PTH110
    return is_there and not os.path.isdir(path)  # noqa: PTH112


def open_checkpoint(
    model: str | Path,
    choice: CoreChoice,
    context: int | None,
    progress: Progress,
    room: int = MOST_MEMORY,
) -> "Uncompiled":
    require_extra("generate", f"{model} is no file. Reading it as a language model", *_EXTRA)
    from .sources import Uncompiled

    return Uncompiled(model, choice.core(int4_weights=False), context, room, progress)
