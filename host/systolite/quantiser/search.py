"""Chooses the tensors that get 16 bits: the fewest cycles' worth that keeps the outputs near."""

import bisect
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Literal, Protocol

from numpy.typing import NDArray

from ..runtime.backends import Progress
from .quality import Judge

Sample = Sequence[NDArray]
Samples = Sequence[Sample]

GOOD_IN_INT8 = 0.10
"""A model with no more error than this in int8 stays so, and then runs on every core."""
AIM = 0.10
"""The error that any other gets 16 bits to reach. A cosine of 0.99 is 14%, so this leaves room for
inputs that are unlike the samples."""
AIM_IF_CHEAP = 0.04
_CHEAP_SHARE, _CHEAP_CYCLES = 0.005, 50_000
"""Cheap is the larger of these: a share of what 16 bits would add everywhere, or so many cycles."""
MACS_A_CYCLE = 256
"""Those of the 16×16 core, by whose cycles a choice is priced."""
_UNSEEN = 0.003
"""A loss that any tensor may have on other inputs. Those that cost next to nothing come first."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Choice:
    """A tensor that may have 8 bits or 16."""

    layer: str
    op: str
    tensor: Literal["output", "input", "weights"]
    cycles: float
    """Roughly those that 16 bits add on a 16×16 core."""


class FloatModel(Protocol):
    """A model in one of the formats."""

    def reference(self) -> tuple[bytes, Sequence[int | str]]:
        """A file that gives the float outputs, and what it calls them."""
        ...

    def on_trial(self) -> bytes:
        """In int8, with made-up ranges: its layers are right, but not their scales."""
        ...

    def calibrated(self, samples: Samples, progress: Progress, *, bits: int | None) -> "Calibrated":
        """``bits`` are those that every computed tensor will have, if that is known."""
        ...


class Calibrated(Protocol):
    """A float model whose tensors' ranges are known."""

    @property
    def choices(self) -> Sequence[Choice]: ...

    def written(self, wide: Set[Choice]) -> bytes:
        """The quantised model's file, in which those tensors have 16 bits."""
        ...

    def outputs(self, written: bytes) -> Sequence[int | str]:
        """What such a file calls its outputs."""
        ...

    def losses(self, samples: Samples, judge: Judge, progress: Progress) -> Mapping[Choice, float]:
        """The outputs' error with each tensor alone in 8 bits, on some of the first samples."""
        ...


def counting(samples: Samples, job: str, progress: Progress) -> Iterator[Sample]:
    """Each sample in turn, with a word on how far the job has come."""
    for place in range(len(samples)):
        progress(f"Running: {job}, sample {place + 1:,} of {len(samples):,}")
        yield samples[place]


def fewest_wide(
    losses: Mapping[Choice, float], error_with: Callable[[Set[Choice]], float]
) -> frozenset[Choice]:
    """Errors add as squares, so tensors are taken in the order of that gain for each cycle."""
    order = sorted(losses, key=lambda choice: -(losses[choice] ** 2 + _UNSEEN**2) / choice.cycles)
    error = functools.cache(lambda count: error_with(frozenset(order[:count])))
    least = 1.2 * error(len(order))  # What is left with all of them, no choice can mend.

    def needed(aim: float, counts: range) -> int:
        return counts[bisect.bisect(counts[:-1], False, key=lambda n: error(n) <= max(aim, least))]

    count = needed(AIM, range(len(order) + 1))
    whole = sum(choice.cycles for choice in order if choice.tensor != "weights")
    spent = list(itertools.accumulate(choice.cycles for choice in order[count:]))
    spare = bisect.bisect(spent, max(_CHEAP_SHARE * whole, _CHEAP_CYCLES))
    more = needed(AIM_IF_CHEAP, range(count, count + spare + 1))
    return frozenset(order[: more if error(more) <= max(AIM, error(count)) else count])
