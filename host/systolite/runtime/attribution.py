"""Shares a run's cycles among its layers.

Layers overlap: one is still being requantised and stored while the next already multiplies. Each
cycle goes to one layer, so that they add up to the total. A layer's turn ends when its last
instruction completes, or when a later layer's first vector enters the array, if that is sooner.
Every vector so lies in its own layer's turn.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from systolite_hdl.spec import isa
from systolite_hdl.spec.registers import CYCLE_KINDS
from systolite_sim.machine import Timing

from .program import Program


@dataclass
class _Tagged:
    """The instructions from one ``tag`` to the next. Layers that share strips have many each."""

    layer: int
    done: int
    """When these, and all before them, had completed."""
    vectors: range | None = None
    """From the first vector that they sent through the array to the last."""


def matmul_spans(code: Sequence[isa.Instruction], timing: Timing) -> list[range]:
    """For each ``matmul``, the cycles from its first vector's entering the array to its last's."""
    if timing.trace is None:
        return timing.matmuls
    entered = np.flatnonzero(timing.trace["kind"] == CYCLE_KINDS.index("array_active"))
    spans, before = [], 0
    for count in (job.vectors for job in code if job.vectors):
        spans.append(range(int(entered[before]), int(entered[before + count - 1]) + 1))
        before += count
    return spans


def layer_turns(program: Program, timings: Sequence[Timing]) -> Iterator[tuple[int, range]]:
    """Each turn's layer and cycles, in order. Together they cover a batch's cycles once."""
    for elapsed, cycles, run in _runs(program, timings):
        ends, next_vector = [], cycles
        for tagged in reversed(run):
            ends.append(min(tagged.done, next_vector))
            next_vector = tagged.vectors.start if tagged.vectors else next_vector
        start = 0
        for tagged, end in zip(run, reversed(ends), strict=True):
            yield tagged.layer, range(elapsed + start, elapsed + end)
            start = end


def layer_spans(program: Program, timings: Sequence[Timing]) -> dict[int, range]:
    """The cycles in which each layer worked, to the end of its last instruction. They overlap."""
    spans: dict[int, range] = {}
    for elapsed, _, run in _runs(program, timings):
        array_free = 0
        for tagged in run:
            start = spans[tagged.layer].start if tagged.layer in spans else elapsed + array_free
            spans[tagged.layer] = range(start, elapsed + tagged.done)
            array_free = tagged.vectors.stop if tagged.vectors else array_free
    return spans


def layer_cycles(program: Program, timings: Sequence[Timing]) -> list[int]:
    """Each layer's cycles, for a whole batch."""
    cycles = [0] * len(program.layers)
    for layer, turn in layer_turns(program, timings):
        cycles[layer] += len(turn)
    return cycles


def sample_cycles(program: Program, timings: Sequence[Timing]) -> list[int]:
    """One sample's share of each layer's cycles, in whole numbers that add up to its total.

    No share is rounded to fewer cycles than the layer's MACs need.
    """
    exact = np.array(layer_cycles(program, timings), np.int64) / program.batch
    needed = [
        -(-(each.macs // program.batch) // program.config.products) for each in program.layers
    ]
    # A damaged program may claim any number of MACs.
    least = np.array(list(map(min, needed, np.ceil(exact).tolist())), np.int64)
    shares = np.maximum(exact.astype(np.int64), least)
    total = -(-sum(timing.cycles for timing in timings) // program.batch) if exact.any() else 0
    while shares.sum() < total:
        shares[np.argmax(exact - shares)] += 1
    while shares.sum() > total:
        shares[np.argmax(shares - least)] -= 1
    return shares.tolist()


def _runs(program: Program, timings: Sequence[Timing]) -> Iterator[tuple[int, int, list[_Tagged]]]:
    """For each run of the core: the cycles before it, its own, and its tagged parts."""
    elapsed = 0
    for step, timing in zip(program.device_steps, timings, strict=True):
        yield elapsed, timing.cycles, _tagged(program.instructions(step), timing)
        elapsed += timing.cycles


def _tagged(code: Sequence[isa.Instruction], timing: Timing) -> list[_Tagged]:
    retired = {unit: iter(cycles) for unit, cycles in timing.retired.items()}
    matmuls = iter(matmul_spans(code, timing))
    found: list[_Tagged] = []
    done = 0
    for job in code:
        if isinstance(job, isa.Halt):
            break
        if isinstance(job, isa.Tag):
            found.append(_Tagged(job.value, done))
        elif job.runs_on in retired:
            vectors = next(matmuls) if job.vectors else None
            done = max(done, next(retired[job.runs_on]), vectors.stop if vectors else 0)
            if found:
                found[-1].done = done
            if found and vectors:
                found[-1].vectors = range((found[-1].vectors or vectors).start, vectors.stop)
    if found:
        found[-1].done = timing.cycles
    return found
