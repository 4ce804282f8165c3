"""The decoder, against `encoding.decode` and `timing`, on bundles that are whole or damaged."""

from collections.abc import Iterable

from systolite_hdl.spec.encoding import IllegalInstruction
from systolite_hdl.spec.training import timing
from systolite_hdl.spec.training.config import TrainingConfig
from systolite_hdl.spec.training.encoding import bundle_layout, decode
from systolite_hdl.spec.training.isa import REGISTERS, SLOTS, Register
from systolite_hdl.training.decoder import Decoder

from ..kit.bench import Bench, testbench
from ..kit.bundles import (
    PORTS,
    Slots,
    bundle_bits,
    code,
    core,
    random_op,
    small_core,
    touched,
    units,
)

DESIGN = Decoder
VARIANTS = {"4x2": small_core(4, 2)}


def mask(registers: Iterable[Register]) -> int:
    return sum(1 << each.number + REGISTERS * (each.file == "v") for each in registers)


def needs(ops: Slots, config: TrainingConfig) -> dict[str, int]:
    names, needed = {op.name for op in ops.values()}, units(ops, config)
    due = {slot: 1 << timing.latency(op, config) for slot, op in ops.items() if op.d}
    return {slot: due.get(slot, 0) for slot in PORTS} | {
        "legal": 1,
        "touches": mask(touched(ops)),
        "writes": mask(op.d for op in ops.values() if op.d),
        "branches": bool(names & {"bz", "bnz"}),
        "halts": "halt" in names,
        "needs_memory": "memory" in needed,
        "holds_memory": any(timing.is_slow(ops[s], config) for s in ops.keys() & {"load", "store"}),
        "needs_rows": "rows" in needed,
    }


async def check(bench: Bench, bundle: int) -> None:
    try:
        expected = needs(decode(code([bundle]), core(bench)), core(bench))
    except IllegalInstruction:
        expected = {"legal": 0}
    bench.set(i=bundle)
    await bench.tick()
    bench.expect(o=expected)


@testbench(cycles=400)
async def decodes_any_mix_of_operations(bench: Bench) -> None:
    """Few registers make for bundles that write one twice."""
    random = bench.random
    for _ in range(200):
        registers = random.choice([4, REGISTERS])
        ops = {s: random_op(bench, s, registers=registers) for s in SLOTS if random.chance(0.6)}
        await check(bench, bundle_bits(bench, ops))


@testbench(cycles=2000)
async def notices_flipped_bits(bench: Bench) -> None:
    random, layout = bench.random, bundle_layout(core(bench))
    for bit in range(8):
        await check(bench, bundle_bits(bench, {}) ^ 1 << bit)
    for slot, forms in SLOTS.items():
        field = range(layout[slot].offset, layout[slot].offset + layout[slot].width)
        for form in forms:
            bundle = bundle_bits(bench, {slot: random_op(bench, slot, form.name)})
            # Any of its numbers' bits may matter, and else only the code and the source.
            bits = field if form.numbers else [random.choice(field[:5]), *field[-2:]]
            await check(bench, bundle)
            for bit in bits:
                await check(bench, bundle ^ 1 << bit)
