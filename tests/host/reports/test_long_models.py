"""A model with hundreds of layers is shown by operator, and by its busiest layers."""

import json
import re
from pathlib import Path

from support.networks import Network


def test_the_tables_stay_short_and_add_up(command):
    net = Network(0)
    x = net.dense(net.input((1, 4)), 4)
    for step in range(160):
        x = net.tanh(net.dense(x, 300 if step == 77 else 4))
    Path("m").write_bytes(net.to_bytes())
    run = "run", "m", "--backend", "model"
    layers = json.loads(command(*run, "--json").out)["layers"]
    slowest = max(range(len(layers)), key=lambda n: layers[n]["cycles"])
    cycles = sum(layer["cycles"] for layer in layers if layer["op"] == "TANH")
    assert len(layers) == 321

    said = command(*run, "--report", "r.html").out
    assert len(said.splitlines()) < 40
    assert re.search(rf"All 160 +TANH +device +- +{cycles:,} ", said)
    assert re.search(rf"^ *{slowest} .* {layers[slowest]['cycles']:,} ", said, re.M)
    assert re.search(r"All 161 +FULLY_CONNECTED", command("inspect", "m").out)

    page = Path("r.html").read_text(encoding="utf-8")
    assert page.count("<button data-layer=") == 300 and f'data-layer="{slowest}"' in page
    assert f"<td>160</td><td>{cycles:,}</td>" in page
