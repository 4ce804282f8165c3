"""A language model on a backend: it continues a text, replies in a chat, and scores a text."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.errors import SystoliteError

from ..runtime.backends import Backend
from ..runtime.runner import Result
from .decoding import Decoding
from .sources import Compiled, Uncompiled
from .text import Message


@dataclass(frozen=True)
class Sampling:
    """How many tokens to make at most, and how each is picked."""

    tokens: int
    temperature: float = 0
    seed: int | None = None

    def __post_init__(self) -> None:
        if self.tokens < 1:
            raise SystoliteError(f"the number of tokens is {self.tokens}, but must be 1 or more.")
        if not 0 <= self.temperature < math.inf:
            raise SystoliteError(f"the temperature is {self.temperature}, but must be 0 or more.")
        if (self.seed or 0) < 0:
            raise SystoliteError(f"the seed is {self.seed}, but must be 0 or more.")

    @functools.cached_property
    def _random(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def pick(self, logits: NDArray) -> int:
        """Gumbel's noise makes the largest logit a sample of their softmax."""
        noise = self._random.gumbel(size=len(logits)) if self.temperature else 0
        return int(np.argmax(logits + self.temperature * noise))


class Generation(Iterator[str]):
    """Yields text as it comes. Its attributes say what has been made so far."""

    text: str
    tokens: list[int]
    cycles: list[int]
    """For each new token. They are estimates on the ``model`` backend."""
    prompt_cycles: int
    """For all of the prompt but its last token, from which the first new one is made."""
    is_cut_short: bool
    """Whether it stopped because the context was full."""

    def __init__(self, steps: Callable[["Generation"], Iterator[str]]) -> None:
        self.text, self.tokens, self.cycles, self.prompt_cycles = "", [], [], 0
        self.is_cut_short = False
        self._steps = steps(self)

    def __next__(self) -> str:
        return next(self._steps)


class LanguageModel:
    def __init__(self, source: Compiled | Uncompiled, backend: Backend) -> None:
        self._source, self._backend, self._tokeniser = source, backend, source.tokeniser
        self.context = source.context
        self.advice = source.for_more and f", or {source.for_more} a longer --context"
        """It ends a sentence about a text that does not fit."""

    @functools.cached_property
    def _decoding(self) -> Decoding:
        return Decoding(self._backend, self._source.program)

    def continued(self, prompt: str, sampling: Sampling) -> Generation:
        tokens = self._tokeniser.tokens(prompt, special=True)
        if not tokens:
            raise SystoliteError("the prompt is empty, so there is nothing to continue.")
        return self._generation(tokens, sampling)

    def require_chat(self) -> None:
        if not self._tokeniser.has_template:
            raise SystoliteError(
                f"{self._source.name} has no chat template. Give it a text: --prompt TEXT"
            )

    def reply(self, messages: Sequence[Message], sampling: Sampling) -> Generation:
        """The oldest turns are forgotten, if the reply would have too little room."""
        room = self.context - min(sampling.tokens, self.context // 4)
        while len(tokens := self._tokeniser.chat(messages)) > room and len(messages) > 2:
            messages = messages[2:]
        return self._generation(tokens, sampling)

    def perplexity(self, text: str) -> float:
        """A text that is longer than the context is scored in windows that overlap by half."""
        tokens, surprises = self._tokeniser.tokens(text), []
        if len(tokens) < 2:
            raise SystoliteError(
                "the text has fewer than two tokens, so there is nothing to score."
            )
        while len(surprises) < len(tokens) - 1:
            start = max(len(surprises) - self.context // 2, 0)
            window = tokens[start : start + self.context + 1]
            for place, logits in enumerate(self._decoding.all_logits(window[:-1]), start):
                if place == len(surprises):
                    surprises.append(np.logaddexp.reduce(logits) - logits[tokens[place + 1]])
        return math.exp(np.mean(surprises))

    def last_run(self) -> Result:
        return self._decoding.last_run()

    def _generation(self, prompt: list[int], sampling: Sampling) -> Generation:
        if len(prompt) > self.context:
            raise SystoliteError(
                f"the prompt has {len(prompt):,} tokens, and the context is {self.context:,}.\n"
                f"Shorten it{self.advice}."
            )
        return Generation(functools.partial(self._steps, prompt, sampling))

    def _steps(self, prompt: list[int], sampling: Sampling, made: Generation) -> Iterator[str]:
        made.prompt_cycles = self._decoding.prepare(prompt[:-1])
        before, is_last = self._tokeniser.text(prompt), False
        while not is_last:
            doing = f"new token {len(made.tokens) + 1}"
            logits, cycles = self._decoding.next_logits(prompt + made.tokens, doing)
            made.tokens.append(sampling.pick(logits))
            made.cycles.append(cycles)
            is_done = made.tokens[-1] in self._tokeniser.ends or len(made.tokens) == sampling.tokens
            made.is_cut_short = not is_done and len(prompt) + len(made.tokens) > self.context
            is_last = is_done or made.is_cut_short
            # A token's text depends on those before it, and may be only a part of a character.
            text = self._tokeniser.text(prompt + made.tokens)[len(before) :]
            if new := (text if is_last else text.rstrip("\ufffd"))[len(made.text) :]:
                made.text += new
                yield new
