"""Simulates the emitter's Verilog beside Amaranth's own, with the same random inputs."""

import re

from amaranth.back import verilog

from systolite_hdl.emit.tools import run_tool
from systolite_hdl.emit.verilog import emit, emit_for_people


def ports_in(text, module):
    body = re.search(rf"^module {module}\(.*?^endmodule", text, re.M | re.S)[0]
    found = re.findall(
        r"^  (input|output|inout) (?:reg )?(?:signed )?(?:\[(\d+):0\] )?(\S+) ?;", body, re.M
    )
    return {name.replace("__", "_"): (kind, int(top or 0) + 1, name) for kind, top, name in found}


def random_bits(bits):
    return "{" + ", ".join(["$random(seed)"] * -(-bits // 32)) + "}"


def testbench(ours, flat, moves, steps, stimulus):
    """Data changes between the clocks' edges, and each clock ticks at random."""
    wires, data, clocks, outputs = [], [], [], []
    pins = {"ours": [], "flat": []}
    for name, (kind, bits, _) in ours.items():
        for side, ports in (("ours", ours), ("flat", flat)):
            wire = f"in_{name}" if kind == "input" else f"{side}_{name}"
            pins[side].append(f".{ports[name][2]}({wire})")
        if kind != "input":
            wires.append(f"wire [{bits - 1}:0] ours_{name}, flat_{name};")
            outputs.append(name)
        if kind == "inout":
            wires += [f"assign (weak1, weak0) {side}_{name} = in_{name};" for side in pins]
        if kind != "output":
            wires.insert(0, f"reg [{bits - 1}:0] in_{name};")
            usual = "$random(seed) % 32 == 0" if name.endswith("rst") else random_bits(bits)
            change = f"in_{name} = {stimulus.get(name, usual)};"
            (clocks if name.endswith("clk") else data).append(change)
    checks = "\n".join(
        f'if (ours_{n} !== flat_{n}) begin $display("{n} differs at step %0d: %h, not %h", step, '
        f"ours_{n}, flat_{n}); $finish; end"
        for n in outputs
    )
    wires += [f"reg [{ours[n][1] - 1}:0] last_{n}; integer moves_{n} = 0;" for n in moves]
    counts = [
        f"if (flat_{n} != last_{n}) moves_{n} = moves_{n} + 1; last_{n} = flat_{n};" for n in moves
    ]
    enough = [f'if (moves_{n} < 6) $display("{n} hardly moved");' for n in moves]
    return f"""
        module tb;
          integer seed = 1, step;
          {" ".join(wires)}
          ours ours({", ".join(pins["ours"])});
          flat flat({", ".join(pins["flat"])});
          initial begin
            for (step = 0; step < {steps}; step = step + 1) begin
              #1 {" ".join(data)}
              #1 {checks}
              {" ".join(clocks)}
              #1 {checks}
              {" ".join(counts)}
            end
            {" ".join(enough)}
            $display("the same");
          end
        endmodule
    """


def assert_same_as_flat(make, folder, *, moves, library="", steps=400, stimulus=None):
    """The outputs in ``moves`` must keep changing, or little would have been compared.

    ``library`` defines the modules that the design instantiates. ``stimulus`` gives some inputs a
    Verilog expression, in place of random bits.
    """
    flat = verilog.convert(make(), name="flat", emit_src=False)
    for form in (emit, emit_for_people):
        # Amaranth's memories show X until their first read.
        ours = form(make(), name="ours").replace("initial word = 0;", "")
        ports = [ports_in(ours, "ours"), ports_in(flat, "flat")]
        shapes = [{name: port[:2] for name, port in side.items()} for side in ports]
        assert shapes[0] == shapes[1]
        bench = testbench(*ports, moves, steps, stimulus or {})
        (folder / "tb.v").write_text("\n".join([bench, ours, flat, library]))
        run_tool("iverilog", ["iverilog", "-s", "tb", "-o", "tb", "tb.v"], folder=folder)
        said = run_tool("vvp", ["vvp", "tb"], folder=folder)
        assert said == "the same\n", f"{form.__name__}: {said}"
