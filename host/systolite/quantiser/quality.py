"""Measures how far a quantised model's outputs lie from the float model's."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Outputs = Sequence[NDArray]
"""For each of a model's outputs, a row for each sample."""

_UNLIKE = 8
"""Values that are this many times another's in size belong to another part of the output."""
_MOST_PARTS = 4


@dataclass(frozen=True, kw_only=True)
class Loss:
    """What one tensor of a layer costs the outputs, if it alone is rounded to 8 bits."""

    layer: str
    op: str
    tensor: str
    """``output``, ``input`` or ``weights``."""
    error: float
    bits: int
    """Those that it was given."""


@dataclass(frozen=True, kw_only=True)
class Drift:
    """How far one output moved from the float model's."""

    samples: int
    largest: float
    rms: float
    float_rms: float
    """The size of the float model's own output."""
    same_top: int
    """Samples whose largest value is in the same place."""
    cosine: float
    """The mean over the samples."""
    error: float
    """The RMS error of its worst part, over that part's own standard deviation. For probabilities
    that is the mean over the samples, and for integers it is the share that differ."""
    part: str
    """That part, as numpy would index one sample. It is empty if the output is one whole."""


class Judge:
    """Compares outputs with the float model's, part by part.

    A detector's boxes are hundreds of times its scores. Over the whole output, scores that had
    collapsed to two values would not show.
    """

    def __init__(self, exact: Outputs) -> None:
        self._exact = exact
        self._parts = [list(_parts(each)) for each in exact]

    def error(self, outputs: Outputs) -> float:
        """The worst of any output. There may be rows for only the first few samples."""
        return max(self._worst(number, each)[0] for number, each in enumerate(outputs))

    def drifts(self, outputs: Outputs) -> list[Drift]:
        return [self._drift(number, each) for number, each in enumerate(outputs)]

    def _worst(self, number: int, output: NDArray) -> tuple[float, tuple[slice, ...]]:
        exact = self._exact[number]
        found = output.reshape(-1, *exact.shape[1:])

        def error(part: tuple[slice, ...]) -> float:
            gaps = found[part].astype(float) - exact[: len(found)][part]
            if exact.dtype.kind != "f":
                return float(np.mean(gaps != 0))
            # One close call can swing a sample's probabilities, and would outweigh all the others.
            are_shares = exact[part].min() >= 0 and exact[part].max() <= 1
            moved = float(np.mean([*map(_rms, gaps)])) if are_shares else _rms(gaps)
            spread = float(exact[part].std(dtype=float)) or _rms(exact[part]) or 1
            return float(np.nan_to_num(moved / spread, nan=np.inf))

        return max(((error(part), part) for part in self._parts[number]), key=lambda at: at[0])

    def _drift(self, number: int, output: NDArray) -> Drift:
        error, part = self._worst(number, output)
        exact, found = (
            each.reshape(len(output), -1).astype(float)
            for each in (self._exact[number][: len(output)], output)
        )
        lengths = np.linalg.norm(exact, axis=1) * np.linalg.norm(found, axis=1)
        cosines = (exact * found).sum(axis=1) / np.where(lengths, lengths, 1)
        ranges = (":" if s.stop is None else f"{s.start}:{s.stop}" for s in part[1:])
        return Drift(
            samples=len(exact),
            largest=float(np.abs(found - exact).max()),
            rms=_rms(found - exact),
            float_rms=_rms(exact),
            same_top=int((exact.argmax(axis=1) == found.argmax(axis=1)).sum()),
            cosine=float(np.where((exact == found).all(axis=1), 1, cosines).mean()),
            error=error,
            part=f"[{', '.join(ranges)}]" if part else "",
        )


def by_output(rows: Sequence[Sequence[NDArray]]) -> Outputs:
    """From a list of outputs for each sample."""
    return [np.stack(each) for each in zip(*rows, strict=True)]


def _rms(values: NDArray) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=float))))


def _parts(exact: NDArray) -> Iterator[tuple[slice, ...]]:
    """The whole, and the runs along any axis whose values differ widely in size.

    Places that hold only values from 0 to 1 may be scores. Those are all of one size, as a class
    that no sample has is not a part of its own.
    """
    yield ()
    if exact.dtype.kind != "f":
        return
    for axis in range(1, exact.ndim):
        others = tuple(n for n in range(exact.ndim) if n != axis)
        low, high = exact.min(axis=others).astype(float), exact.max(axis=others).astype(float)
        sizes = np.where((low >= 0) & (high <= 1), 1, np.maximum(-low, high))
        in_order = np.sort(sizes)
        gaps = in_order[1:][in_order[1:] > _UNLIKE * in_order[:-1]]
        edges = np.flatnonzero(np.diff(np.searchsorted(gaps, sizes, side="right"))) + 1
        if 0 < len(edges) < _MOST_PARTS:
            for start, stop in itertools.pairwise([0, *edges.tolist(), len(sizes)]):
                part = (*[slice(None)] * axis, slice(start, stop))
                if exact[part].std():
                    yield part
