"""Gives a straight run of operations its vector registers, and packs it into bundles."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.training import timing
from systolite_hdl.spec.training.config import TrainingConfig
from systolite_hdl.spec.training.encoding import slots_for
from systolite_hdl.spec.training.isa import REGISTERS, Bundle, Op, Register

_IN_ORDER = {
    "matrix": ("weights", "push", "pop"),
    "transposer": ("transpose_in", "transpose_out"),
    "scalar memory": ("sload", "sstore"),
    "DMA": ("dma_in", "dma_out", "wait"),
}
"""Operations that share a state, and so keep their order."""
_STATE_OF = {name: state for state, names in _IN_ORDER.items() for name in names}


def _reads(op: Op) -> list[Register]:
    return [each for each in (op.a, op.b) if isinstance(each, Register)]


def allocate(ops: Sequence[Op], free: Iterable[int]) -> list[Op]:
    """Replaces each vector register numbered from 32 up, which is written once, with a real one.

    A result takes the place of an operand that dies in it, or else the register that has been free
    the longest. That keeps the turns of an unrolled loop apart, so that they can overlap.
    """
    last_use = {r: n for n, op in enumerate(ops) for r in (op.d, *_reads(op))}
    pool = deque(Register("v", number) for number in free)
    real: dict[Register, Register] = {}
    found = []
    for n, op in enumerate(ops):
        a, b = (real.get(x, x) if isinstance(x, Register) else x for x in (op.a, op.b))
        dying = [real.pop(r) for r in dict.fromkeys(_reads(op)) if r in real and last_use[r] == n]
        d = op.d
        if op.d and op.d.number >= REGISTERS:
            if not dying and not pool:
                raise SystoliteError("it needs more than the 32 vector registers.")
            d = real[op.d] = dying.pop(0) if dying else pool.popleft()
            dying += [real.pop(op.d)] if last_use[op.d] == n else []
        pool += dying
        found.append(replace(op, d=d, a=a, b=b))
    return found


def pack(ops: Sequence[Op], config: TrainingConfig) -> list[Bundle]:
    """Puts each operation in the first cycle that has its operands, a slot and a write port.

    The core waits by itself, so empty cycles are left out. A branch must be the last operation.
    Stores must not overlap each other, nor any load but one of the same address before them.
    """
    cycles: dict[int, dict[str, Op]] = defaultdict(dict)
    # When each register, state or address can next be touched, and when it can be overwritten.
    written: dict[Hashable, int] = defaultdict(int)
    read: dict[Hashable, int] = defaultdict(int)
    taken: set[tuple[str, int]] = set()
    for op in ops:
        place, state = (op.b, op.numbers.get("offset")), _STATE_OF.get(op.name)
        cycle = max(written[each] for each in (op.d, *_reads(op), state))
        cycle = max(cycle, read[op.d], read[place] if op.name == "vstore" else 0)
        if op.name in ("bz", "bnz", "halt"):
            cycle = max([cycle, *cycles])
        while not (choice := _room(op, cycle, taken, config)):
            cycle += 1
        slot, needs = choice
        cycles[cycle][slot] = op
        taken |= needs
        for each in _reads(op):
            read[each] = max(read[each], cycle)
        if op.name == "vload":
            read[place] = max(read[place], cycle + 1)
        if op.d:
            written[op.d] = cycle + timing.latency(op, config)
        if state:
            written[state] = cycle + 1
    return [tuple(op for _, op in sorted(cycles[n].items())) for n in sorted(cycles)]


def _room(
    op: Op, cycle: int, taken: set[tuple[str, int]], config: TrainingConfig
) -> tuple[str, set[tuple[str, int]]] | None:
    """A slot for an operation in this cycle, and the resources that it takes, with their cycles."""
    shared = set()
    if busy := timing.occupancy(op, config):
        unit, length = busy
        # A load and a store can start together. Neither can while the other lasts.
        users = ("vload", "vstore") if unit == "memory" else ()
        shared = {(op.name if users else unit, cycle)}
        shared |= {(each, cycle + n) for each in users or (unit,) for n in range(1, length)}
    for slot, form in slots_for(op):
        needs = shared | {(slot, cycle)}
        if slot in ("push", "misc") and form.a == "v":
            needs.add(("shared read port", cycle))
        if op.d:
            port = "misc" if slot == "pop" else slot
            needs.add((f"{port} write port", cycle + timing.latency(op, config)))
        if not needs & taken:
            return slot, needs
    return None
