"""Finds the quickest way for a copy to take, and the size of its blocks.

A block may stop in a staging area up to three times, and has a layout of its own at each stop::

    source ─► as in the source ─► across ─► as in the target ─► target

The first stop lets memory be read in long bursts, and the last lets it be written so. The middle
one serves where a single transposition cannot fill its words, as with 3 channels or a reversed
last axis: it makes some other loop the innermost, so that there are two that can.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from systolite_hdl.spec.config import Config

from .. import nests
from ..blocks import ceil_div
from ..nests import Loop, Nest, Walk

WAIT_CYCLES = 30
"""Roughly what the load unit loses when it waits for its own writes."""
SLOW = 2.5
"""Cycles a word beyond which the middle stop is tried."""


class Ends(NamedTuple):
    """Which of a copy's tensors are in memory. The others are residents."""

    source: bool
    target: bool


class Route(NamedTuple):
    ends: Ends
    loads: bool = False
    """Whether it makes the first stop. It makes the last if the target needs it."""
    across: int | None = None
    """The number of the loop that is innermost at the middle stop, if it makes that."""
    like_source: bool = False
    """Whether the other loops lie there in the source's order, and not the target's."""
    direct: bool = False
    """It stores straight from a resident."""

    @property
    def stops(self) -> bool:
        return self.loads or self.across is not None or (self.ends.target and not self.direct)

    def walks(
        self, block: Nest, sizes: Sequence[int], area: int, config: Config
    ) -> tuple[list[Walk], int]:
        """The steps that a block takes, and the bytes of staging that they use from ``area`` up.

        A block at an edge is smaller than ``sizes``, and then uses no more than a whole one.
        """
        loops, free, walks = block.loops, area, []
        place = _Place(block.source, [loop.source_step for loop in loops])
        in_memory = self.ends.source

        def hop(to: _Place) -> Nest:
            turns = (loop.turns for loop in loops)
            return Nest.of(
                place.start, to.start, block.run, map(Loop, turns, place.steps, to.steps)
            )

        if self.loads:
            whole, place, size = _as_in_source(block, sizes, free, config)
            walks.append(nests.load(whole, config))
            free, in_memory = free + size, False
        orders = [] if self.across is None else [self._order_across(loops)]
        orders += [range(len(loops))] * (self.ends.target and not self.direct)
        for order in orders:
            stop = _dense(block, order, free)
            walks.append((nests.load if in_memory else nests.move)(hop(stop), config))
            place, free, in_memory = stop, free + block.nbytes, False
        last = nests.store if self.ends.target else nests.load if in_memory else nests.move
        walks.append(last(hop(_Place(block.target, [loop.target_step for loop in loops])), config))
        return walks, free - area

    def _order_across(self, loops: Sequence[Loop]) -> list[int]:
        def rank(n: int) -> tuple[bool, int]:
            return n != self.across, abs(loops[n].source_step) if self.like_source else n

        return sorted(range(len(loops)), key=rank)


class _Place(NamedTuple):
    """Where a block's first run is, and each loop's step from there."""

    start: int
    steps: list[int]


def _dense(block: Nest, order: Sequence[int], start: int) -> _Place:
    steps, size = [0] * len(block.loops), block.run
    for n in order:
        steps[n], size = size, size * block.loops[n].turns
    return _Place(start, steps)


def _as_in_source(
    block: Nest, sizes: Sequence[int], start: int, config: Config
) -> tuple[Nest, _Place, int]:
    """The load, the layout that it gives, and its size. It reads through short gaps."""
    run, size, reach = block.run, block.run, sizes[0]
    lowest, first, loaded, steps = block.source, start, [], [0] * len(block.loops)
    for n, (turns, step, _) in sorted(enumerate(block.loops), key=lambda each: abs(each[1][1])):
        if sizes[1 + n] == 1 or not step:
            continue
        if not loaded and abs(step) <= max(reach, nests.BURST_CYCLES * config.memory_rate):
            pitch = abs(step)
            reach += (sizes[1 + n] - 1) * pitch
            run = size = run + (turns - 1) * pitch
        else:
            pitch, size = size, size * turns
            loaded.append(Loop(turns, abs(step), pitch))
        steps[n] = pitch if step > 0 else -pitch
        if step < 0:
            lowest, first = lowest + (turns - 1) * step, first + (turns - 1) * pitch
    return Nest.of(lowest, start, run, loaded), _Place(first, steps), size


class Leg(NamedTuple):
    """All or part of a copy, with addresses that count from the whole's first bytes."""

    nest: Nest
    route: Route
    sizes: tuple[int, ...]
    """Of a block: its run, and its turns of each loop."""
    cycles: float
    """Roughly, and infinite if no block fits."""


def quickest(nest: Nest, ends: Ends, room: int, config: Config) -> tuple[Leg, ...]:
    """The route and size of block for a copy, or for each of two parts of it.

    ``room`` is the size of each staging area.
    """
    return _quickest(nest._replace(source=0, target=0), ends, room, config)


def cycles_of(legs: Sequence[Leg]) -> float:
    return sum(leg.cycles for leg in legs)


@functools.lru_cache(4096)
def _quickest(nest: Nest, ends: Ends, room: int, config: Config) -> tuple[Leg, ...]:
    options: list[tuple[Leg, ...]] = [(_plain(nest, ends, room, config),)]
    side = config.word_bytes // nest.run
    if side > 1 and options[0][0].cycles > SLOW * nest.nbytes / config.word_bytes + 4 * WAIT_CYCLES:
        for main, rest, across in _with_a_loop_to_spare(nest, side):
            others = (_plain(rest, ends, room, config),) if rest else ()
            for like_source in (False, True):
                route = Route(ends, loads=ends.source, across=across, like_source=like_source)
                options.append((_in_blocks(main, route, room, config), *others))
    return min(options, key=cycles_of)


def _plain(nest: Nest, ends: Ends, room: int, config: Config) -> Leg:
    routes = [Route(ends)]
    if nest.loops and ends.source:
        routes.append(Route(ends, loads=True))
    if ends.target and not ends.source:
        routes.append(Route(ends, direct=True))
    return min(
        (_in_blocks(nest, route, room, config) for route in routes), key=lambda leg: leg.cycles
    )


def _with_a_loop_to_spare(nest: Nest, side: int) -> Iterator[tuple[Nest, Nest | None, int]]:
    """Forms of the nest, each with what it leaves over and the loop to put innermost.

    That is one with neighbours on neither side, or the outer half of a long one that has.
    """
    for n, (turns, source_step, target_step) in enumerate(nest.loops):
        before, after = nest.loops[:n], nest.loops[n + 1 :]
        if nest.run not in (abs(source_step), target_step):
            yield nest, None, n
        elif turns >= 4 * side:
            words, left = divmod(turns, side)
            halves = (
                Loop(side, source_step, target_step),
                Loop(words, side * source_step, side * target_step),
            )
            starts = (turns - left) * source_step, (turns - left) * target_step
            rest = Nest.of(*starts, nest.run, (*before, Loop(left, *halves[0][1:]), *after))
            yield nest._replace(loops=(*before, *halves, *after)), rest if left else None, n + 1


def _in_blocks(nest: Nest, route: Route, room: int, config: Config) -> Leg:
    """From a block of one byte, it doubles whichever side gains most, for as long as one fits."""
    whole = nest.sizes

    def priced(sizes: tuple[int, ...]) -> Leg:
        return Leg(nest, route, sizes, _cycles(nest, route, sizes, room, config))

    if not route.stops:
        return priced(whole)
    leg = best = priced((min(nest.run, config.word_bytes), *[1] * len(nest.loops)))
    while leg.cycles < math.inf and leg.sizes != whole:
        sizes = leg.sizes
        larger = (
            priced((*sizes[:n], min(2 * size, whole[n]), *sizes[n + 1 :]))
            for n, size in enumerate(sizes)
            if size < whole[n]
        )
        leg = min(larger, key=lambda leg: leg.cycles)
        best = min(best, leg, key=lambda leg: leg.cycles)
    return best


def _cycles(nest: Nest, route: Route, sizes: tuple[int, ...], room: int, config: Config) -> float:
    """The store unit works on one block while the load unit works on the next."""
    loops = (loop._replace(turns=size) for loop, size in zip(nest.loops, sizes[1:], strict=True))
    block = Nest(0, 0, sizes[0], tuple(loops))
    walks, used = route.walks(block, sizes, 0, config)
    if used > room:
        return math.inf
    count, share = math.prod(map(ceil_div, nest.sizes, sizes)), nest.nbytes / block.nbytes
    times = [walk.work * share + (walk.cycles - walk.work) * count for walk in walks]
    storing = times.pop() if route.ends.target else 0
    # Moves and stores take turns on the buffer's read port.
    reading = sum(times[route.ends.source :]) + bool(storing) * nest.nbytes / config.memory_rate
    loading = sum(times) + WAIT_CYCLES * count * (len(times) - (not storing) if times else 0)
    return max(loading, storing, reading) + min(loading, storing) / count
