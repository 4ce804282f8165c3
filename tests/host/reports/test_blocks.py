"""A transformer's layers are shown by block."""

import json
import re
from pathlib import Path

import pytest

from support.example import MODEL
from support.float_tflite import FloatNetwork
from systolite.importers import Model
from systolite.quantiser import on_trial
from systolite.reports.blocks import find_blocks
from systolite.runtime.program import LayerInfo

STEM = [("Gather", 0), ("Add", 0)]
BLOCK = [("Norm", 0), *[("MatMul", 90)] * 3, ("MatMul", 20), ("Softmax", 0), ("MatMul", 20)]
BLOCK += [("MatMul", 90), ("Add", 0), ("Norm", 0), ("MatMul", 300), ("MatMul", 300), ("Add", 0)]
HEAD = [("Norm", 0), ("MatMul", 50), ("Softmax", 0)]


def layers_of(steps, name):
    return [
        LayerInfo(name=name.format(n), op=op, where="device", macs=macs)
        for n, (op, macs) in enumerate(steps)
    ]


def spans(layers):
    return [(name, own.start, own.stop) for name, own in find_blocks(layers)]


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("layers.#.part_{}", "layers.#"),
        ("/encoder/layer.#/part_{}/node", "encoder/layer.#"),
        ("stages.0.blocks.#.part", "stages.0.blocks.#"),
        ("timm.models.vit.Block_#/torch.nn.Linear_fc{};fused", "Block_#"),
        ("node_#{}", "Block #"),
    ],
)
def test_blocks_are_found_whatever_their_names(name, found):
    layers = layers_of(STEM, "stem")
    for number in range(12):
        layers += layers_of(BLOCK, name.replace("#", str(number)))
    assert spans(layers + layers_of(HEAD, "head")) == [
        ("Before the blocks", 0, 2),
        *((found.replace("#", str(n)), 2 + 13 * n, 15 + 13 * n) for n in range(12)),
        ("After the blocks", 158, 161),
    ]


def test_nameless_blocks_need_not_be_quite_alike():
    rescaled = [*BLOCK[:1], ("Mul", 3), *BLOCK[1:9], ("Quantize", 0), *BLOCK[9:]]
    by_head = [*BLOCK[:4], *[("MatMul", 10), ("Softmax", 0), ("MatMul", 10)] * 2, *BLOCK[7:]]
    layers = layers_of([*BLOCK, *rescaled, *by_head, *BLOCK], "")
    assert [span[1:] for span in spans(layers)] == [(0, 13), (13, 28), (28, 44), (44, 57)]


def test_other_models_have_no_blocks(command):
    assert not spans(layers_of([*STEM, *BLOCK, *HEAD], "layers.0.{}"))
    assert not spans(layers_of([("Conv", 90), ("Softmax", 0), ("Conv", 90)] * 9, "layers.{}.x"))
    assert "by block" not in command("inspect", MODEL).out
    assert "blocks" not in json.loads(command("inspect", MODEL, "--json").out)


def test_each_report_has_the_blocks_and_they_add_up(command, visit):
    pytest.importorskip("ai_edge_quantizer")
    net, names = FloatNetwork(), [f"<img src=x onerror=alert(1)>[b]h.{n}" for n in range(3)]
    x = net.dense(net.input("x", 1, 4, 6), 8)
    for name in names:
        first, x = len(net.operators), net.block(x)
        for op in net.operators[first:]:
            op.outputs[0].name = f"{name}/{op.outputs[0].name}"
    Path("m").write_bytes(on_trial(Model(net.to_bytes(x), "m")).data)
    run = "run", "m", "--backend", "model"
    result = json.loads(command(*run, "--json").out)
    assert [block["name"] for block in result["blocks"]] == ["Before the blocks", *names]
    spans = [range(block["first_layer"], block["last_layer"] + 1) for block in result["blocks"]]
    cycles = [sum(result["layers"][n]["cycles"] for n in span) for span in spans]
    assert sum(cycles) == result["cycles"][0]

    said = command(*run, "--report", "r.html", "--trace", "t.json").out
    assert re.search(rf"{spans[2][0]}-{spans[2][-1]} .*\[b\]h\.1 .* {cycles[2]:,} ", said)
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    assert sum(each["dur"] for each in events if each["name"] == names[1]) == cycles[2]

    page = visit(Path("r.html"))
    rows = [row.split("\t") for row in page.locator("#blocks tbody tr").all_inner_texts()]
    assert [row[1:3] for row in rows[1:]] == [
        [n, f"{c:,}"] for n, c in zip(names, cycles[1:], strict=True)
    ]
    assert not page.locator("img").count() and not page.locator("[data-layer]:visible").count()
    page.locator(".block summary").nth(2).click()
    assert page.locator("[data-layer]:visible").all_inner_texts() == [*map(str, spans[2])]
    page.locator("[data-block='2']").click()
    assert page.locator("#pointed").inner_text() == f"{names[1]}."
