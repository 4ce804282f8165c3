"""What an instruction asks of each part of the core, counted from its operands."""

import math
from collections import Counter
from typing import assert_never

from systolite_hdl.inference.activation.slices import vector_steps
from systolite_hdl.spec import isa
from systolite_hdl.spec.accesses import Space
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.encoding import WORD_BYTES, word_count

Work = Counter[str]
"""The events that the energy table prices, and the least cycles that three units need."""
_BYTE_EVENTS = {Space.MEMORY: "memory_byte", Space.BUFFER: "buffer_byte"}


def work_of(job: isa.Instruction, config: Config, *, packed: bool = False) -> Work:
    """``packed`` says that a ``matmul``'s tiles shift into the array two at a time."""
    work = Counter(memory_byte=WORD_BYTES * word_count(type(job), config))
    for access in job.accesses(config):
        work[_BYTE_EVENTS[access.space]] += access.traffic
    assert isinstance(job, isa.InferenceJob | isa.Control), "a tensor core runs no models"
    if isinstance(job, isa.Movement):
        return work
    match job:
        case isa.ReadWeights():
            work.update(weight_byte=job.length)
        case isa.Matmul():
            tiles = job.groups * job.tiles
            loads = -(-tiles // 2) if packed else tiles
            work.update(
                vectors=job.vectors,
                shifts=max(loads * job.depth - job.vectors, 0),
                mac=job.vectors * job.depth * config.cols,
                accumulator_byte=2 * 4 * tiles * job.sums * config.cols,
            )
        case isa.Activate() | isa.Activate16() | isa.Add() | isa.Multiply():
            positions, group = job.outer * job.inner, job.group(config)
            whole, rest = divmod(job.channels, group)
            full, last = (vector_steps(config, n, job.value_bytes) for n in (group, rest))
            work.update(
                requantisation=positions * job.channels, slices=positions * (whole * full + last)
            )
        case isa.Vector():
            work.update(requantisation=job.rows * job.length, vector_steps=job.steps(config))
        case isa.LoadVectorTable():
            work.update(vector_steps=job.words)
        case isa.ReadMatrix():
            pass  # Its matmul counts the cycles in which tiles shift in.
        case isa.ReadHostMemory() | isa.WriteHostMemory() | isa.ReadParameters() | isa.LoadTable():
            pass  # They only move bytes.
        case isa.Sync() | isa.Tag() | isa.Interrupt() | isa.Nop() | isa.Halt():
            pass
        case _:
            assert_never(job)
    return work


def bus_cycles(work: Work, config: Config) -> int:
    """The fewest in which its bytes can cross to or from memory."""
    own_port = work["weight_byte"] * config.weight_port
    return math.ceil(max(work["memory_byte"] - own_port, own_port) / config.peak_rate)


def limit(work: Work, macs: int, cycles: int, config: Config) -> str:
    """One sentence on what kept a layer from being faster."""
    if not work["buffer_byte"]:
        return "It gives the core no work."

    def overlap(needed: int) -> str:
        """The bus and the requantisers work ahead and behind, so they may outlast the layer."""
        return f" At least {needed - cycles:,} of those cycles overlap other layers." * (
            needed > cycles
        )

    array, bus = work["vectors"] + work["shifts"], bus_cycles(work, config)
    busiest = max(array, bus, work["slices"], work["vector_steps"])
    if 2 * busiest < cycles and config.compact:
        return "The compact core limits it, as that moves one value at a time."
    if 2 * busiest < cycles:
        return (
            f"Waiting limits it: its busiest unit has only {busiest:,} cycles of work, and the "
            "rest is latency and taking turns."
        )
    if busiest == bus or (work["shifts"] > work["vectors"] and bus >= 0.9 * array):
        return (
            f"Memory limits it: its {work['memory_byte']:,} bytes take the bus "
            f"{bus:,} cycles.{overlap(bus)}"
        )
    if busiest == work["vector_steps"]:
        return (
            f"The vector unit limits it: its {config.vector_lanes} lanes take {busiest:,} "
            f"cycles.{overlap(busiest)}"
        )
    if busiest > array:
        return (
            f"The requantisers limit it: {config.lanes} of them take {busiest:,} cycles over its "
            f"{work['requantisation']:,} values.{overlap(busiest)}"
        )
    if work["shifts"] > work["vectors"] / 3:
        return (
            f"Loading weights limits it: a tile serves so few vectors that shifting tiles in "
            f"takes {work['shifts']:,} cycles.{overlap(work['shifts'])}"
        )
    if not macs:
        return f"The array limits it: its window takes {work['vectors']:,} vectors through it."
    useful = macs / (work["vectors"] * config.rows * config.cols)
    what = "size" if useful >= 0.75 else "shape"
    return (
        f"The array's {what} limits it: it takes {work['vectors']:,} vectors, which give "
        f"{useful:.0%} of the cells a useful product."
    )
