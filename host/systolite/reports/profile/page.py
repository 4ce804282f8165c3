"""Gathers what the report page shows."""

import heapq
from collections import Counter
from dataclasses import dataclass

import numpy as np

from systolite.names import shortened
from systolite.runtime import host_layers
from systolite.runtime.attribution import layer_turns
from systolite.runtime.program import LayerInfo
from systolite.runtime.runner import Result
from systolite_hdl.spec import isa
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.operands import queued_units
from systolite_hdl.spec.registers import CYCLE_KINDS

from ..blocks import Block, find_blocks
from ..pages.plot import Plot, Point
from .energy import Prices
from .timeline import block_turns, cycle_kinds, occupancy, spans
from .work import Work, bus_cycles, limit, work_of

NAME_LETTERS = 80
MOST_ROWS = 300
"""With more layers than this, the tables have the slowest, and each operator's totals."""
NAMED_POINTS = 12
"""The roofline numbers this many layers: the slowest."""


@dataclass(frozen=True, kw_only=True)
class _Layer(LayerInfo):
    number: int
    short_name: str
    cycles: int
    split: list[int]
    """Its cycles, by the counter that each went to."""
    work: Work
    limit: str


@dataclass(frozen=True, kw_only=True)
class _Block:
    name: str
    layers: range
    listed: list[_Layer]
    cycles: int
    macs: int
    work: Work

    @classmethod
    def of(cls, block: Block, layers: list[_Layer]) -> "_Block":
        own = layers[block.layers.start : block.layers.stop]
        return cls(
            name=shortened(block.name, NAME_LETTERS),
            layers=block.layers,
            listed=_slowest(own),
            cycles=sum(each.cycles for each in own),
            macs=sum(each.macs for each in own),
            work=sum((each.work for each in own), Counter()),
        )


def page_data(result: Result, prices: Prices, name: str) -> dict[str, object]:
    program, timings, config = result.program, result.timings, result.config
    ran, kinds = spans(program, timings), cycle_kinds(timings)
    turns = list(layer_turns(program, timings))
    works: list[Work] = [Counter() for _ in program.layers]
    packed = False
    for job, layer, _ in ran:
        if job.runs_on is isa.Unit.WEIGHTS:
            packed = isinstance(job, isa.ReadWeights) and bool(job.packed)
        works[layer].update(work_of(job, config, packed=packed))
    cycles, split = [0] * len(works), np.zeros((len(works), len(CYCLE_KINDS)), np.int64)
    for layer, turn in turns:
        cycles[layer] += len(turn)
        if kinds is not None:
            split[layer] += np.bincount(kinds[turn.start : turn.stop], minlength=len(CYCLE_KINDS))

    layers = [
        _Layer(
            **vars(layer),
            number=n,
            cycles=cycles[n],
            short_name=shortened(layer.name, NAME_LETTERS),
            work=works[n],
            split=split[n].tolist(),
            limit=limit(works[n], layer.macs, cycles[n], config)
            if layer.where == "device"
            else "It runs on the host, and is not counted.",
        )
        for n, layer in enumerate(program.layers)
    ]
    opcodes = sorted({span.job.opcode.name.lower() for span in ran})
    tracks = {"layers": [(turn.start, turn.stop, layer) for layer, turn in turns if turn]} | {
        unit.name.lower(): [
            (at.start, at.stop, layer, opcodes.index(job.opcode.name.lower()))
            for job, layer, at in ran
            if job.runs_on is unit
        ]
        for unit in queued_units(config)
    }
    held, counted = occupancy(ran, config), result.backend == "rtl"
    work, macs = sum(works, Counter()), sum(layer.macs for layer in program.layers)
    blocks = find_blocks(program.layers)
    if blocks:
        tracks = {"blocks": block_turns(blocks, turns)} | tracks
    summed = [_Block.of(block, layers) for block in blocks]
    return {
        "title": f"Where the cycles go in {name}" + ", estimated" * (not counted),
        "config": config,
        "batch": result.batch,
        "counted": counted,
        "kinds": [kind.replace("_", " ") for kind in CYCLE_KINDS],
        "split": split.sum(axis=0).tolist(),
        "layers": layers,
        "operators": _operators(layers) if blocks or len(layers) > MOST_ROWS else [],
        "blocks": summed,
        "listed": _slowest(layers),
        "host_remarks": host_layers.remarks(program),
        "cycles": sum(cycles),
        "roofline": _roofline(layers, config, counted=counted),
        "prices": prices,
        "work": work,
        "macs": macs,
        "events": _events(work, macs, prices),
        "fullest": max((size for _, size in held), default=0),
        "timeline": {
            "cycles": max(sum(cycles), 1),
            "counted": counted,
            "names": [layer.short_name for layer in layers],
            "blocks": [block.name for block in summed],
            "opcodes": opcodes,
            "tracks": tracks,
            "held": held,
            "capacity": config.buffer_bytes,
        },
    }


def _slowest(layers: list[_Layer]) -> list[_Layer]:
    """As many as a table has room for, in their own order."""
    slowest = heapq.nlargest(MOST_ROWS, layers, key=lambda each: each.cycles)
    return sorted(slowest, key=lambda each: each.number)


def _operators(layers: list[_Layer]) -> list[tuple[str, int, int, int]]:
    """Each one's name and place, and its layers, cycles and MACs. The slowest comes first."""
    kinds: dict[str, list[_Layer]] = {}
    for layer in layers:
        kinds.setdefault(f"{layer.op}, {layer.where}", []).append(layer)
    rows = [
        (kind, len(some), sum(each.cycles for each in some), sum(each.macs for each in some))
        for kind, some in kinds.items()
    ]
    return sorted(rows, key=lambda row: -row[2])


def _events(work: Work, macs: int, prices: Prices) -> list[tuple[str, int, float]]:
    """The energy table's rows. The array also multiplies where the layers count no MAC."""
    each = prices.picojoules
    return [
        ("mac: the layers' MACs", macs, each["mac"]),
        ("mac: filling up tiles, starting filters, and pooling", work["mac"] - macs, each["mac"]),
        *((event, work[event], price) for event, price in each.items() if event != "mac"),
    ]


def _roofline(layers: list[_Layer], config: Config, *, counted: bool) -> Plot:
    working = [each for each in layers if each.macs and each.cycles]
    points = [
        Point(
            x=each.macs / each.work["memory_byte"],
            y=each.macs / max(each.cycles, bus_cycles(each.work, config)),
            about=f"{each.number}: {each.short_name}",
            label=str(each.number) * (rank < NAMED_POINTS),
            strong=rank < NAMED_POINTS,
        )
        for rank, each in enumerate(sorted(working, key=lambda each: -each.cycles))
    ]
    peak, bandwidth = config.rows * config.cols, config.peak_rate * (1 + config.weight_port)
    ridge, xs = peak / bandwidth, [point.x for point in points]
    line = [(x, min(peak, x * bandwidth)) for x in (min(ridge / 4, *xs, ridge), ridge)]
    line.append((max(4 * ridge, *xs, ridge), peak))
    speed = "MACs a cycle" if counted else "Estimated MACs a cycle"
    return Plot("MACs a byte of memory traffic", speed, points, line)
