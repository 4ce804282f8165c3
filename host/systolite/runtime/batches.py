"""Runs all of a job's samples, a batch at a time, on as many machines as will help."""

import os
import queue
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from .backends import Backend
from .program import MOST_MEMORY, Program
from .runner import Result, Runner, layer_results

Recorder = Callable[[Runner, Sequence[NDArray]], list[NDArray]]
"""Does what ``Runner.run`` does, and writes a waveform of it."""


class Batches(Protocol):
    def __len__(self) -> int: ...

    def batch(self, first: int, size: int, /) -> list[NDArray]: ...


class _Outcome(NamedTuple):
    outputs: list[NDArray]
    cycles: int


def run_batches(
    backend: Backend,
    program: Program,
    samples: Batches,
    *,
    reset_every: int | None = None,
    record: Recorder | None = None,
) -> Result:
    """``record`` runs the first batch, if it is given."""
    count, done = len(samples), 0
    firsts = range(0, count, program.batch)
    threads = _Threads(1 if record else _machines(backend, program, len(firsts)))

    def running(text: str) -> None:
        threads.check()
        backend.progress(f"Running: sample {min(done + 1, count)} of {count}, {text}")

    def take(runner: Runner, first: int) -> _Outcome:
        nonlocal done
        running("starting")
        if reset_every and first % reset_every == 0:
            runner.reset()
        some = samples.batch(first, program.batch)
        outputs = record(runner, some) if record and not first else runner.run(some)
        done += program.batch
        return _Outcome(outputs, runner.cycles)

    runners = [backend.load(program, running, waves=bool(record)) for _ in range(threads.size)]
    outcomes = threads.map(take, runners, firsts)
    return _result(backend, max(runners, key=lambda each: len(each.timings)), outcomes, count)


def _machines(backend: Backend, program: Program, batches: int) -> int:
    """Simulators to run side by side. Each has its own memory, so state would not carry over."""
    if backend.name != "rtl" or program.state_bytes:
        return 1
    return min(os.cpu_count() or 1, batches, MOST_MEMORY // program.memory_bytes)


def result_of(backend: Backend, runner: Runner, outputs: list[NDArray]) -> Result:
    """That of the runner's last sample, which gave those outputs."""
    return _result(backend, runner, [_Outcome(outputs, runner.cycles)], 1)


def _result(backend: Backend, runner: Runner, outcomes: Sequence[_Outcome], count: int) -> Result:
    """The last batch may have been filled up past ``count`` samples."""
    program, timings = runner.program, runner.detailed_timings()
    counters: Counter[str] = Counter()
    for timing in runner.timings:
        counters.update(timing.counters)
    tensors = program.for_one_sample(program.outputs)
    shares = (-(-each.cycles // program.batch) for each in outcomes)
    return Result(
        backend=backend.name,
        config=program.config,
        batch=program.batch,
        outputs=[
            np.stack([each.outputs[n] for each in outcomes]).reshape(-1, *t.sample_shape)[:count]
            for n, t in enumerate(tensors)
        ],
        output_tensors=tensors,
        cycles=[share for share in shares for _ in range(program.batch)][:count],
        layers=layer_results(program, timings),
        counters=dict(counters),
        program=program,
        timings=timings,
    )


class _Threads:
    """One for each runner. A compiled simulator lets go of Python's lock while it runs."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._stopped = threading.Event()

    def check(self) -> None:
        """A long run calls this now and then, so that an error or Ctrl-C ends it too."""
        if self._stopped.is_set():
            raise CancelledError

    def map(
        self, take: Callable[[Runner, int], _Outcome], runners: list[Runner], firsts: Iterable[int]
    ) -> list[_Outcome]:
        """Takes each batch on a runner that no other thread has. The outcomes are in order."""
        if self.size == 1:
            return [take(runners[0], first) for first in firsts]
        free: queue.SimpleQueue[Runner] = queue.SimpleQueue()
        for runner in runners:
            free.put(runner)

        def borrow_and_take(first: int) -> _Outcome:
            runner = free.get()
            try:
                return take(runner, first)
            finally:
                free.put(runner)

        with ThreadPoolExecutor(self.size) as pool:
            try:
                return list(pool.map(borrow_and_take, firsts))
            finally:
                self._stopped.set()
