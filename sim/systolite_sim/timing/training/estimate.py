"""When each bundle of a run issues, by the rules of ``systolite_hdl.spec.training.timing``."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from systolite_hdl.spec.training.config import TrainingConfig
from systolite_hdl.spec.training.isa import REGISTERS, Op, Register
from systolite_hdl.spec.training.timing import BRANCH_BUBBLES, LOAD_CYCLES, latency, occupancy
from systolite_sim.machine import Timing
from systolite_sim.transfers import Transfer

from .array import ArrayTiming
from .bus import BusTiming

END_CYCLES = 5
"""From the last result or transfer to the end of the run."""
_PORTS = {"alu0": 0, "alu1": 1, "load": 2, "pop": 3, "misc": 3}
"""The vector registers' write ports. Scalar results all take as long, so they never meet."""
_WITHOUT_RESULT = (
    *("sstore", "bz", "bnz", "vstore", "weights", "push"),
    *("transpose_in", "dma_in", "dma_out", "wait", "tag", "halt"),
)
"""Those that write no register, and whose waits this file knows. ``latency`` has the others."""
_HORIZON = 256
"""More than any latency."""


class Needs(NamedTuple):
    """All that a bundle's timing depends on. The vector registers are numbered from 32."""

    registers: tuple[int, ...]
    results: tuple[tuple[int, int], ...]
    """Each one's register and latency."""
    ports: tuple[tuple[int, int], ...]
    """Each vector result's write port and latency."""
    load: int
    """The cycles for which it occupies its unit, as are the next two."""
    store: int
    rows: int
    push: tuple[int, ...] | None
    """``swap``, ``resume`` and ``hold``, or nothing for ``weights``."""
    pop: bool
    branch: bool
    misc: str
    flag: int
    amount: int
    """A wait's count, or a tag's value."""


def needs_of(bundle: dict[str, Op], config: TrainingConfig) -> Needs:
    def index(operand: Register | int | None) -> int:
        """0 for what is always ready."""
        is_register = isinstance(operand, Register)
        return operand.number + REGISTERS * (operand.file == "v") if is_register else 0

    def occupies(slot: str) -> int:
        return unit[1] if slot in bundle and (unit := occupancy(bundle[slot], config)) else 0

    ops, misc, push = bundle.values(), bundle.get("misc", Op("")), bundle.get("push")
    if unknown := [op.name for op in ops if not op.d and op.name not in _WITHOUT_RESULT]:
        raise NotImplementedError(f"The estimator has no rule for {unknown[0]}")
    return Needs(
        registers=tuple({index(operand) for op in ops for operand in (op.d, op.a, op.b)} - {0}),
        results=tuple((index(op.d), latency(op, config)) for op in ops if index(op.d)),
        ports=tuple(
            (_PORTS[slot], latency(op, config))
            for slot, op in bundle.items()
            if index(op.d) >= REGISTERS
        ),
        load=occupies("load"),
        store=occupies("store"),
        rows=occupies("misc"),
        push=tuple(push.numbers.values()) if push else None,
        pop="pop" in bundle,
        branch=any(op.name in ("bz", "bnz") for op in ops),
        misc=misc.name,
        flag=misc.numbers.get("flag", 0),
        amount=misc.numbers.get("count", misc.numbers.get("value", 0)),
    )


def estimate(
    program: Sequence[Needs | None],
    path: Iterable[int],
    transfers: Iterable[Transfer],
    config: TrainingConfig,
    bus: BusTiming,
) -> Timing:
    """For a run that halted, given its bundles' numbers and its DMA in the order that they ran."""
    array, upcoming = ArrayTiming(config), iter(transfers)
    ready = [0] * (2 * REGISTERS)
    booked = [[0] * _HORIZON for _ in set(_PORTS.values())]
    tag_cycles: Counter[int] = Counter()
    now = memory_free = rows_free = tag = tagged_at = 0
    branch_at = None
    for pc in path:
        needs = program[pc]
        assert needs
        registers, results, ports, load, store, rows, push, pop, branch, misc, flag, amount = needs
        transfer = misc in ("dma_in", "dma_out")

        now += 1 if branch_at is None else 1 + BRANCH_BUBBLES[pc != branch_at + 1]
        now = next_at = bus.fetched(pc, now)
        for register in registers:
            if ready[register] > now:
                now = ready[register]
        if load or store or transfer:
            now = max(now, memory_free)
        if rows:
            now = max(now, rows_free)
        if push is not None:
            now = max(now, array.push_room() if push else array.weight_room())
        if pop:
            now = max(now, array.sums_ready())
        if transfer:
            now = max(now, bus.queue_room(misc))
        elif misc == "wait":
            now = max(now, next_at + 1, bus.wait(flag, amount) + 1)
        while any(booked[port][(now + late) % _HORIZON] == now + late for port, late in ports):
            now += 1

        for register, late in results:
            ready[register] = now + late
        for port, late in ports:
            booked[port][(now + late) % _HORIZON] = now + late
        if load or store:
            memory_free = now + max(load, store)
            bus.access(now, load, store)
        if rows:
            rows_free = now + rows
        if push is not None:
            array.push(now, push)
        if pop:
            array.pop(now)
        if transfer:
            bus.start(misc, now, next(upcoming))
        elif misc == "tag":
            tag_cycles[tag] += now - tagged_at
            tag, tagged_at = amount, now
        branch_at = pc if branch else None

    drained = max(now + 1, bus.drain()) + LOAD_CYCLES + config.sublanes  # For a fault to show.
    end = max(drained, memory_free, *ready) + END_CYCLES
    tag_cycles[tag] += end - tagged_at
    return Timing(cycles=end, retired={}, counters={}, tags=dict(tag_cycles))
