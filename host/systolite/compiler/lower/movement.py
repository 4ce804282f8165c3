"""Lowers transposes, gathers and scatters, for a core with ``data_movement``."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from systolite.ir import graph
from systolite.ir.tensors import Tensor
from systolite.ir.views import Strides, View
from systolite_hdl.spec.config import Config

from ..nests import BURST_CYCLES
from ..operations import Copy, IndexedCopy, Operation

FEW_COPIES = 4
ROWS_FOR_A_COPY = 32
"""Constant indices become plain copies if those are few, or have this many rows each."""
GATHER_CYCLES = 20
"""Roughly those from one ``gather`` to the next."""


def lower_transpose(number: int, layer: graph.Transpose) -> Copy:
    x, batched = _stored_once(layer.inputs[0], layer.is_batched), layer.is_batched
    axes = [*[0] * batched, *(axis + batched for axis in layer.axes)]
    strides = Strides(layer.output.shape, tuple(x.strides.steps[axis] for axis in axes))
    return Copy(layer=number, fetched=(View(x.tensor, strides),), target=View.of(layer.output))


def lower_gather(number: int, layer: graph.Gather, config: Config) -> Iterator[Operation]:
    """Sees the table as batches × outer × rows × inner. Each batch has its own indices."""
    (x, indices), y = layer.inputs, layer.output
    shared, axis = layer.batch_dims + layer.is_batched, layer.axis + layer.is_batched
    sides = (x.shape[:shared], x.shape[shared:axis], x.shape[axis : axis + 1], x.shape[axis + 1 :])
    batches, outer, count, inner = shape = tuple(map(math.prod, sides))
    table = View.of(x, shape)
    if not layer.batch_dims and (once := _stored_once(x, layer.is_batched).tensor) is not x:
        table = View(once, Strides(shape, (0, *table.strides.steps[1:])))
    listed = indices.size // batches
    target = View.of(y, (batches, outer, listed, inner))
    if copies := _plain_copies(number, layer, table, target):
        yield from copies
        return

    def gather(table: View, target: Tensor) -> IndexedCopy:
        return IndexedCopy(
            layer=number,
            sources=(View.of(indices, (indices.size, 1, 1)),),
            fetched=(table,),
            target=View.of(target, (target.size // table.shape[3], 1, table.shape[3])),
            from_end=layer.from_end,
        )

    row_beats = inner * x.dtype.nbytes / config.memory_rate
    direct = outer * (GATHER_CYCLES + listed * max(row_beats, BURST_CYCLES))
    turned = 10 * GATHER_CYCLES + 3 * outer * (count + listed) * row_beats + listed * BURST_CYCLES
    if direct <= turned:
        yield gather(table, y)
        return
    # Many short rows are quicker as a few long ones, with the outer axis brought inside.
    swap = (0, 2, 1, 3)
    before = Tensor(name=x.name, shape=(batches, count, outer, inner), dtype=x.dtype)
    after = Tensor(name=y.name, shape=(batches, listed, outer, inner), dtype=y.dtype)
    yield Copy(layer=number, fetched=(table.transposed(swap),), target=View.of(before))
    yield gather(View.of(before, (batches, 1, count, outer * inner)), after)
    yield Copy(layer=number, fetched=(View.of(after).transposed(swap),), target=target)


def lower_scatter(number: int, layer: graph.Scatter) -> Iterator[Operation]:
    """A copy of the base, and then the new rows over it.

    State that is its own base is changed in place.
    """
    (base, indices, updates), y = layer.inputs, layer.output
    batches, count = y.shape[:2] if layer.is_batched else (1, y.shape[0])
    inner = y.size // (batches * count)
    if base is not y:
        yield Copy(layer=number, fetched=(_stored_once(base, layer.is_batched),), target=View.of(y))
    yield IndexedCopy(
        layer=number,
        sources=(
            View.of(indices, (indices.size, 1, 1)),
            View.of(updates, (indices.size, 1, inner)),
        ),
        target=View.of(y, (batches, 1, count, inner)),
        from_end=layer.from_end,
    )


def _stored_once(tensor: Tensor, is_batched: bool) -> View:
    """A batch has a constant again for each sample, but memory needs it only once."""
    if tensor.data is None or not is_batched or tensor.data.strides[0]:
        return View.of(tensor)
    one = dataclasses.replace(tensor, shape=tensor.shape[1:], data=tensor.data[0])
    return View(one, Strides(tensor.shape, (0, *Strides.dense(one.shape).steps)))


def _plain_copies(number: int, layer: graph.Gather, table: View, target: View) -> list[Copy]:
    """None, unless the indices are constant, regular enough and the same in each batch."""
    if (data := layer.inputs[1].data) is None:
        return []
    (batches, outer, count, _), listed = table.shape, data.reshape(table.shape[0], -1)
    indices = listed[0].astype(np.int64) + count * layer.from_end * (listed[0] < 0)
    if (listed != listed[0]).any() or indices.min() < 0 or indices.max() >= count:
        return []
    most = max(FEW_COPIES, batches * outer * len(indices) // ROWS_FOR_A_COPY)
    runs = [whole] if (whole := _as_strides(indices)) else _even_runs(indices, most)

    def along_rows(view: View, rows: Strides) -> View:
        (a, b, _, d), (p, q, r, s) = view.shape, view.strides.steps
        steps = (p, q, *(r * step for step in rows.steps), s)
        return View(view.tensor, Strides((a, b, *rows.shape, d), steps, r * rows.offset))

    copies, done = [], 0
    for run in runs:
        put = along_rows(target, Strides.dense(run.shape, done))
        copies.append(Copy(layer=number, fetched=(along_rows(table, run),), target=put))
        done += run.size
    return copies


def _even_length(indices: NDArray[np.int64]) -> int:
    """How many of the first are evenly spaced."""
    bends = np.flatnonzero(np.diff(indices, 2))
    return int(bends[0]) + 2 if len(bends) else len(indices)


def _as_strides(indices: NDArray[np.int64]) -> Strides | None:
    """The nest of loops that gives these numbers, if one does."""
    if len(indices) == 1:
        return Strides((), (), int(indices[0]))
    length, step = _even_length(indices), int(indices[1] - indices[0])
    if len(indices) % length or (np.diff(indices.reshape(-1, length)) != step).any():
        return None
    rest = _as_strides(indices[::length])
    return rest and Strides((*rest.shape, length), (*rest.steps, step), rest.offset)


def _even_runs(indices: NDArray[np.int64], most: int) -> list[Strides]:
    """The numbers as runs that are each evenly spaced, or none if that takes over ``most``."""
    bends, runs, start = np.flatnonzero(np.diff(indices, 2)), [], 0
    while start < len(indices) and len(runs) < most:
        place = np.searchsorted(bends, start)
        run = indices[start : bends[place] + 2 if place < len(bends) else None].tolist()
        runs.append(Strides((len(run),), (run[1] - run[0] if run[1:] else 0,), run[0]))
        start += len(run)
    return runs if start == len(indices) else []
