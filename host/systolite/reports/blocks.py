"""Finds a transformer's blocks among its layers: by their names, or else by what repeats."""

import bisect
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from ..names import own_name
from ..runtime.program import LayerInfo

_SOFTMAXES = ("softmax", "exp")
_PRODUCTS = ("matmul", "batch_matmul", "qlinearmatmul", "einsum")
_NUMBERED = re.compile(r"\d+[./]")
"""Ends a block's part of a name, as in ``layers.3.mlp`` or ``/encoder/layer.3/output``."""
_NAMED_SHARE = 0.8
"""Names mark out blocks if the layers that have them do this much of the work there."""

Layers = Sequence[LayerInfo]


class Block(NamedTuple):
    name: str
    layers: range


def find_blocks(layers: Layers) -> list[Block]:
    """They hold every layer, so the first and last may be what lies around the real blocks.

    There are none unless the model has two attentions or more.
    """
    working = [n for n, layer in enumerate(layers) if layer.macs and layer.op.lower() != "mul"]
    if len(attentions := _attentions(layers, working)) < 2:
        return []
    blocks = _by_name(layers, attentions) or _by_repeats(layers, working, attentions)
    before = Block("Before the blocks", range(blocks[0].layers.start))
    after = Block("After the blocks", range(blocks[-1].layers.stop, len(layers)))
    return [block for block in (before, *blocks, after) if block.layers]


def _attentions(layers: Layers, working: list[int]) -> list[int]:
    """Each softmax that lies between two products. Heads that run in turn count as one."""
    found, last = [], None
    for number, layer in enumerate(layers):
        if layer.op.lower() in _SOFTMAXES:
            place = bisect.bisect_left(working, number)
            around = [layers[n].op.lower() for n in working[max(place - 1, 0) : place + 1]]
            if len(around) == 2 and all(op in _PRODUCTS for op in around):
                found += [number] * (last is None or place - last > 2)
                last = place
    return found


def _by_name(layers: Layers, attentions: list[int]) -> list[Block]:
    """A block's name ends at one of the numbers in its attention's: the last that serves."""
    names = [own_name(layer.name) for layer in layers]
    options = [[names[n][: at.end()] for at in _NUMBERED.finditer(names[n])] for n in attentions]
    for depth in reversed(range(min(map(len, options)))):
        firsts: dict[str, int] = {}
        for prefixes, number in zip(options, attentions, strict=True):
            firsts.setdefault(prefixes[depth], number)
        edges = [-1, *firsts.values(), len(layers)]
        members = [
            [n for n in range(low + 1, high) if names[n].startswith(prefix)]
            for prefix, low, high in zip(firsts, edges, edges[2:], strict=False)
        ]
        starts = [*(own[0] for own in members), members[-1][-1] + 1]
        named = sum(layers[n].macs for own in members for n in own)
        if len(firsts) > 1 and named >= _NAMED_SHARE * _macs(layers, starts[0], starts[-1]):
            spans = (range(*ends) for ends in pairwise(starts))
            return [Block(p.strip("./"), span) for p, span in zip(firsts, spans, strict=True)]
    return []


def _by_repeats(layers: Layers, working: list[int], attentions: list[int]) -> list[Block]:
    """A block starts with the products that lead up to both of the first two attentions."""
    places = [bisect.bisect_left(working, number) for number in attentions]
    sizes, (first, second) = [layers[number].macs for number in working], places[:2]
    most, lead = min(first, *(b - a - 1 for a, b in pairwise(places))), 1
    while lead < most and sizes[first - lead - 1] == sizes[second - lead - 1]:
        lead += 1
    starts = [place - lead for place in places]
    # The last block does as much work as the one before it, in however many layers.
    end, left = places[-1] + 1, sum(sizes[starts[-2] : starts[-1]])
    while end < len(sizes) and sum(sizes[starts[-1] : end + 1]) <= left:
        end += 1
    bounds = [-1, *working, len(layers)]
    cuts = [_after_the_adds(layers, bounds[n] + 1, bounds[n + 1]) for n in (*starts, end)]
    return [Block(f"Block {n}", range(*ends)) for n, ends in enumerate(pairwise(cuts))]


def _after_the_adds(layers: Layers, start: int, stop: int) -> int:
    """Between two products, a block ends once its bias and its residual are added."""
    adds = [number for number in range(start, stop) if layers[number].op.lower() == "add"]
    if not adds:
        return start
    return next((a for a, b in pairwise(adds) if b > a + 1), adds[-1]) + 1


def _macs(layers: Layers, start: int, stop: int) -> int:
    return sum(layer.macs for layer in layers[start:stop])
