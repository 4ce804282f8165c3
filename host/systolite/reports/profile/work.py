"""What an instruction asks of each part of the core, counted from its operands."""

from collections import Counter

from systolite_hdl.inference.activation.slices import wide_bytes
from systolite_hdl.spec import isa
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.encoding import WORD_BYTES, word_count

Work = Counter[str]
"""The events that the energy table prices, and the least cycles that three units need."""


def work_of(job: isa.Instruction, config: Config, *, packed: bool = False) -> Work:
    """``packed`` says that a ``matmul``'s tiles shift into the array two at a time."""
    work = Counter(memory_byte=WORD_BYTES * word_count(type(job), config))
    match job:
        case isa.Transfer():
            work.update(memory_byte=job.rows * job.length, buffer_byte=job.rows * job.length)
        case isa.Fetch():
            weights = job.length * isinstance(job, isa.ReadWeights)
            work.update(memory_byte=job.length, weight_byte=weights)
        case isa.Matmul():
            tiles, vectors = job.groups * job.tiles, job.rows * job.cols
            loads = -(-tiles // 2) if packed else tiles
            work.update(
                vectors=tiles * vectors,
                shifts=max(loads * job.depth - tiles * vectors, 0),
                mac=tiles * vectors * job.depth * config.cols,
                buffer_byte=tiles * vectors * (config.cols if job.depthwise else job.depth),
                accumulator_byte=2 * 4 * tiles * job.sums * config.cols,
            )
        case isa.Requantize():
            positions, wide = job.outer * job.inner, isinstance(job, isa.Activate) and job.wide
            size = 4 if wide else 3 if isinstance(job, isa.Add) else 1
            step = wide_bytes(config) / 4 if wide else config.lanes
            work.update(
                requantisation=positions * job.channels,
                buffer_byte=positions * job.channels * size,
                slices=positions * int(-(-job.channels // step)),
            )
    return work


def bus_cycles(work: Work, config: Config) -> int:
    """The fewest in which its bytes can cross to or from memory."""
    own_port = work["weight_byte"] * config.weight_port
    return -(-max(work["memory_byte"] - own_port, own_port) // config.bus_bytes)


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
    busiest = max(array, bus, work["slices"])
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
