"""The power-up sequencer: each command lasts one cycle, and comes on time."""

from systolite_hdl.board.memories.power_up import NO_OPERATION, PowerUp, Step

from ..kit.bench import Bench, testbench

STEPS = [
    Step({"cke": 0, "reset_n": 1, **NO_OPERATION}, 9),
    Step({"cke": 1, "reset_n": 1, "we_n": 1, "bank": 5, "address": 0x4321}, 2),
    Step({"cke": 1, "reset_n": 0, "ras_n": 1, "bank": 2, "address": 0x0400}, 17),
]
DESIGN = PowerUp
VARIANTS = {"three-steps": {"steps": STEPS}}


@testbench(cycles=100)
async def follows_its_steps(bench: Bench) -> None:
    await bench.tick()
    bench.expect(command={"cke": 0, **NO_OPERATION}, done=0)
    for pins, cycles in STEPS:
        for cycle in range(cycles):
            await bench.tick()
            command = dict.fromkeys(NO_OPERATION, 0) | pins
            bench.expect(command=command | NO_OPERATION if cycle else command, done=0)
    for _ in range(30):
        await bench.tick()
        bench.expect(command=NO_OPERATION, done=1)
