"""Feeds tokens to a language model's program, and keeps track of what its cache holds."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ..runtime.backends import Backend
from ..runtime.batches import result_of
from ..runtime.program import Program
from ..runtime.runner import Result


class Decoding:
    """A program on a machine. Each method takes a whole text, and feeds only what is new of it."""

    def __init__(self, backend: Backend, program: Program) -> None:
        assert program.language
        self._backend, self._entries = backend, program.language.entries
        self._context = program.language.context
        self._block = max(entry.tokens for entry in self._entries)
        self._cached: list[int] = []
        self._doing = "loading"
        self._runner = backend.load(program, self._running)
        self._outputs: list[NDArray] = []

    def prepare(self, tokens: Sequence[int]) -> int:
        """Puts them in the cache, a block at a time, and gives the cycles that took."""
        same = [old == new for old, new in zip(self._cached, tokens, strict=False)]
        kept, cycles = [*same, False].index(False), 0
        for start in range(kept, len(tokens), self._block):
            self._doing = f"token {start + 1} of the prompt's {len(tokens) + 1}"
            self._feed(tokens, start, 1 if start + 1 == len(tokens) else self._block)
            cycles += self._runner.cycles
        return cycles

    def next_logits(self, tokens: Sequence[int], doing: str) -> tuple[NDArray, int]:
        """And their cycles. All the tokens but the last must be in the cache."""
        self._doing = doing
        return self._real(self._feed(tokens, len(tokens) - 1, 1))[0], self._runner.cycles

    def all_logits(self, tokens: Sequence[int]) -> Iterator[NDArray]:
        """Those that follow each token in turn."""
        for start in range(0, len(tokens), self._block):
            self._doing = f"token {start + 1} of {len(tokens)}"
            made = self._feed(tokens, start, self._block)
            if self._block > 1:
                made = self._run(self._block, 0, [made])
            yield from self._real(made)[: len(tokens) - start]

    def take_cache_from(self, other: "Decoding") -> None:
        """So that the RTL can go on from a long text which the numpy model has read."""
        start, size = self._runner.program.image_address, self._runner.program.state_bytes
        self._runner.machine.write(start, other._runner.machine.read(start, size))
        self._cached = other._cached.copy()

    def last_run(self) -> Result:
        return result_of(self._backend, self._runner, self._outputs)

    def _feed(self, tokens: Sequence[int], start: int, count: int) -> NDArray:
        """A short block is filled up. What that puts in the cache is replaced before use."""
        stop = min(start + count, len(tokens))
        places = np.arange(start, start + count, dtype=np.int32)
        ids = np.array(tokens[start:stop], np.int32).take(places - start, mode="clip")
        del self._cached[start:]
        made = self._run(count, stop, [ids, places.clip(0, self._context - 1)])
        self._cached += tokens[start:stop]
        return made

    def _run(self, count: int, span: int, inputs: list[NDArray]) -> NDArray:
        fitting = (each for each in self._entries if each.tokens == count and each.span >= span)
        self._runner.enter(min(fitting, key=lambda each: each.span))
        self._running("starting")
        self._outputs = self._runner.run(inputs)
        return self._outputs[0]

    def _real(self, codes: NDArray) -> NDArray:
        return codes * self._runner.program.outputs[0].scale

    def _running(self, text: str) -> None:
        self._backend.progress(f"Running: {self._doing}, {text}")
