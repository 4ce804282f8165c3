"""The misc slot's vector operations, overlapping as closely as the rules allow."""

import numpy as np

from systolite_hdl.spec.training.isa import REDUCTIONS, SLOTS
from systolite_hdl.spec.training.timing import latency
from systolite_hdl.training.misc_unit import MiscUnit
from systolite_sim.training.arithmetic import FUNCTIONS, reduce

from ..kit.bench import Bench, testbench
from ..kit.bundles import IDLING, Issuer, bits, core, random_op, small_core, words
from ..kit.streams import Pulse

DESIGN = MiscUnit
VARIANTS = {"2x2": small_core(2, 2)}
ACROSS = ["reduce", "permute", "transpose_in", "transpose_out"]


@testbench(cycles=800, stalls=IDLING)
async def gives_each_result_when_it_is_due(bench: Bench) -> None:
    random, config = bench.random, core(bench)
    issuer, results = Issuer(bench, junk=["operand"]), Pulse(bench, "o")
    lanes, sublanes = config.lanes, config.sublanes
    square = np.zeros((lanes, lanes), np.uint32)
    names = [form.name for form in SLOTS["misc"]] * 2 + ACROSS * 4
    for name in ["transpose_in"] * (lanes // sublanes) + random.shuffled(names):
        op, a, result = random_op(bench, "misc", name), words(random, sublanes, lanes), None
        cycle = await issuer.issue(misc=op)
        bench.set_at(cycle + 1, operand=bits(a))
        if name in FUNCTIONS:
            result = FUNCTIONS[name](a)
        elif name == "reduce":
            result = reduce(a, REDUCTIONS[op.numbers["by"]])
        elif name == "permute":
            result = a[:, (op.numbers["start"] + op.numbers["step"] * np.arange(lanes)) % lanes]
        elif name == "transpose_in":
            square = np.vstack([square[sublanes:], a])
        elif name == "transpose_out":
            result = square[:, :sublanes].T
            square = np.hstack([square[:, sublanes:], np.zeros_like(result.T)])
        if result is not None:
            results.due[cycle + latency(op, config) - 1] = bits(result)
    await bench.until(lambda: not results.due)
    await bench.finish()
