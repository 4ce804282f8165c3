"""cocotb tests of an exported core on PCIe. ``test_pcie.py`` starts them, in a folder of files."""

import json
import random
from pathlib import Path

import cocotb
import numpy as np

import systolite
from systolite_hdl.spec.registers import Fault
from systolite_sim.testbenches.kit.pcie import Computer

BASE = 0x9000_0040


async def boot(dut, memory_bytes):
    computer = Computer(dut, memory_bytes, base=BASE)
    await computer.boot()
    await computer.set_limits(payload=1, read_request=2)
    computer.host.delay_ns = lambda: 1000
    return computer


@cocotb.test(timeout_time=10, timeout_unit="ms")
async def runs_a_program(dut):
    """Its completions are split, and come in any order."""
    program, rng = systolite.Program.load("program"), random.Random(1)
    computer = await boot(dut, program.memory_bytes)
    computer.host.split_on_all_rcb, computer.host.delay_ns = True, lambda: rng.uniform(500, 1000)
    memory, [given], [made] = computer.memory.mem, program.inputs, program.outputs
    memory[program.image_address : program.memory_bytes] = program.image
    memory[given.address : given.address + given.nbytes] = np.load("input.npy").tobytes()
    for step in program.steps:
        await computer.start(step.start, step.end)
        assert await computer.wait() is Fault.NONE
    Path("output").write_bytes(computer.at_interrupt[made.address :][: made.nbytes])


@cocotb.test(timeout_time=10, timeout_unit="ms")
async def streams_weights(dut):
    """One vector meets each tile, so the array takes weights as fast as they can come."""
    config = systolite.Program.load("program").config
    rows, tile, cycles = config.rows, config.rows * config.cols, {}
    computer = await boot(dut, 1024 + 768 * tile)
    for tiles in (256, 768):
        code = systolite.assemble(
            f"""read_weights memory=1024 length={tiles * tile} depth={rows}
            matmul address=0 width={rows} depth={rows} kernel_rows={tiles} kernel_row_step=0 hold=1
            halt""",
            config,
        )
        computer.memory.mem[: len(code)] = code
        await computer.start(0, len(code))
        assert await computer.wait() is Fault.NONE
        cycles[tiles] = await computer.read("cycles")
    beats = (768 - 256) * tile // config.bus_bytes
    Path("busy").write_text(json.dumps(beats / (cycles[768] - cycles[256])))
