"""The cycle report and the trace."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import systolite
from support.configs import SQUARE
from support.example import MODEL
from support.networks import Network
from systolite.reports.pages import figure
from systolite.reports.profile import timeline
from systolite.reports.profile.energy import read_prices
from systolite.reports.profile.page import page_data
from systolite_hdl.spec import isa

NAME = '</script><img src=x onerror="alert(1)">{{7*7}}'
ESTIMATE = re.compile(r"\best(\.|imated)", re.I)


def data_of(model, **options):
    result = systolite.run(model, **options)
    return result, page_data(result, read_prices(), "")


def saved(net, folder):
    (folder / "model.tflite").write_bytes(net.to_bytes())
    return folder / "model.tflite"


def test_the_layers_split_the_rtl_s_counters_exactly():
    result, data = data_of(MODEL)
    assert data["split"] == list(result.counters.values())
    assert data["work"]["vectors"] == result.counters["array_active"]
    for layer, shown in zip(result.layers, data["layers"], strict=True):
        assert sum(shown.split) == shown.cycles == layer.cycles
    moving = result.timings[0].trace["moving"]
    beats = sum(np.count_nonzero(moving >> unit & 1) for unit in (0, 1, 2, 5, 6))
    code = result.program.instructions(result.program.steps[0])
    control = sum(8 for job in code if isinstance(job, isa.Tag | isa.Sync | isa.Halt))
    padding = 28 * 4 + 10 * 4 + 6  # The input's rows, ten exponentials and the scores fill no beat.
    indices = 10  # The load unit also moves when it reads one.
    assert data["work"]["memory_byte"] + control + padding == 8 * (beats - indices)


@pytest.mark.parametrize(
    ("shape", "layer", "sentence"),
    [
        ((1, 16, 16, 32), lambda n, x: n.conv(x, 32, kernel=3), "The array's size"),
        ((1, 32, 32, 8), lambda n, x: n.conv(x, 8, kernel=1), "The requantisers"),
        ((1, 32, 32, 8), lambda n, x: n.depthwise(x, kernel=5), "The array's shape"),
        ((1, 512), lambda n, x: n.dense(x, 512), "Memory"),
        ((4, 256), lambda n, x: n.dense(x, 256), "Loading weights"),
        ((1, 4), lambda n, x: n.dense(x, 4), "Waiting"),
    ],
)
def test_the_sentence_names_the_limit(tmp_path, shape, layer, sentence):
    net = Network()
    layer(net, net.input(shape))
    config = systolite.Config(lanes=2, bus_bytes=32 if "Loading" in sentence else 8)
    _, data = data_of(saved(net, tmp_path), config=config, backend="model")
    assert data["layers"][0].limit.startswith(sentence)


def test_occupancy_lasts_from_a_write_to_the_last_read():
    def copy(kind, buffer, length, start):
        return timeline.Span(
            kind(memory=0, buffer=buffer, length=length), 0, range(start, start + 5)
        )

    load, store = isa.ReadHostMemory, isa.WriteHostMemory
    ran = [copy(load, 0, 64, 10), copy(load, 64, 32, 20), copy(store, 0, 64, 30)]
    ran += [copy(load, 0, 16, 40), copy(store, 0, 96, 50)]
    held = [(10, 64), (20, 96), (35, 80), (40, 96), (55, 0)]
    assert timeline.occupancy(ran, SQUARE) == held


def test_the_trace_has_each_instruction_and_no_overlap_on_a_track(command):
    cycles = json.loads(command("run", MODEL, "--json", "--trace", "t.json").out)["cycles"][0]
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    tracks = {e["args"]["name"]: e["tid"] for e in events if e["name"] == "thread_name"}
    slices = {k: [e for e in events if e["ph"] == "X" and e["tid"] == n] for k, n in tracks.items()}
    assert sum(each["dur"] for each in slices["layers"]) == cycles
    assert len(slices["matrix"]) == systolite.compile(MODEL).disassemble().count("\nmatmul ")
    for track in slices.values():
        edges = [at for each in track for at in (each["ts"], each["ts"] + each["dur"])]
        assert edges == sorted(edges)
        assert 0 <= edges[0] < edges[-1] <= cycles


def test_the_page(command, visit):
    net = Network()
    net.softmax(net.dense(net.conv(net.input((1, 8, 8, 8)), 8, kernel=3), 4))
    net.operators[0].outputs[0].name = NAME
    Path("prices.toml").write_bytes(b"\xef\xbb\xbfmac = 1000\r\n")
    words = ("--json", "--report", "r.html", "--energy", "prices.toml")
    run = json.loads(command("run", saved(net, Path()), *words).out)
    page = visit(Path("r.html"), "dark")
    assert NAME in page.inner_text("#layers")
    assert page.locator("img").count() == 0
    assert f"array active {run['counters']['array_active']:,}" in page.inner_text("#totals")
    cells = page.locator("#energy tbody tr").first.locator("td").all_inner_texts()
    macs = f"{sum(layer['macs'] for layer in run['layers']):,}"
    assert cells[1:] == [macs, "1,000", macs]

    whole = f"Cycles 0 to {run['cycles'][0]:,}"
    views = []
    for key in ("+", "ArrowRight", "Home"):
        page.keyboard.press(key)
        views.append(page.inner_text("#view"))
    assert len(set(views)) == 3
    assert views[-1] == whole
    page.press("[data-layer='0']", "Enter")
    assert page.inner_text("#view") == f"Cycles 0 to {run['layers'][0]['cycles']:,}"
    assert NAME in page.inner_text("#pointed")


def test_an_estimate_is_called_one_and_a_host_only_model_has_a_page(command, visit):
    net = Network()
    net.softmax(net.input((1, 4)))
    for model in (MODEL, saved(net, Path())):
        command("run", model, "--backend", "model", "--batch", 2, "--report", "r.html")
        page = visit(Path("r.html"))
        text = page.inner_text("main")
        labels = "h1, h2, #view, #layers th, .plot text[transform]"
        unmarked = [t for t in page.locator(labels).all_text_contents() if not ESTIMATE.search(t)]
        assert unmarked == ["#", "Layer", "MACs"]
        page.hover("canvas", position={"x": 600, "y": 256})
        assert page.inner_text("#pointed").startswith("An estimated")
        assert "a batch of 2 on 8x8, estimated" in text
        assert "Weight stall" not in text


@pytest.fixture
def example_page(command, visit):
    command("run", MODEL, "--backend", "model", "--report", "r.html")
    return visit(Path("r.html"))


def test_zooming_at_the_limit_stays_put(example_page):
    views = []
    for _ in range(14):
        example_page.keyboard.press("+")
        views.append(example_page.inner_text("#view"))
    first, last = (int(n.replace(",", "")) for n in re.findall(r"[\d,]+", views[-1]))
    assert (last - first, views[-3:]) == (20, [views[-1]] * 3)
    example_page.hover("canvas", position={"x": 600, "y": 30})
    assert "estimated cycles" in example_page.inner_text("#pointed")


def test_the_table_sorts_and_marks_the_slowest_layer(example_page):
    def cycles():
        cells = example_page.locator("#layers td:nth-child(3)").all_inner_texts()
        return [int(cell.replace(",", "")) for cell in cells]

    in_order = cycles()
    example_page.press("#layers th:nth-child(3) button", "Enter")
    assert cycles() == sorted(in_order, reverse=True)
    assert example_page.locator("#layers mark").count() == 1
    assert example_page.inner_text("#layers tbody tr:first-child mark") == "slowest"
    example_page.press("#layers th:nth-child(3) button", "Enter")
    assert cycles() == sorted(in_order)
    example_page.press("#layers th:first-child button", "Enter")
    assert cycles() == in_order


def test_the_energy_of_the_layers_and_of_the_events_add_up(example_page):
    def total(cells):
        texts = example_page.locator(cells).all_inner_texts()
        return sum(float(text.replace(",", "")) for text in texts)

    stated = float(re.search(r"About (\S+) µJ", example_page.inner_text("main"))[1]) * 1000
    assert total("#energy td:last-child") == pytest.approx(stated, rel=0.01)
    assert total("#layer-energy td:nth-child(3)") == pytest.approx(stated, rel=0.01)


def test_a_figure_has_no_exponent():
    values = (1260.4, 21.84, 0.0000456, 100, 0)
    assert list(map(figure, values)) == ["1,260", "21.8", "0.0000456", "100", "0"]


@pytest.mark.parametrize("columns", [40, 80])
def test_a_fused_layer_goes_by_its_first_part(command, visit, monkeypatch, columns):
    net = Network()
    net.conv(net.input((1, 8, 8, 8)), 8, kernel=3)
    net.operators[0].outputs[0].name = "model/" * 20 + "own/Relu;" + "model/other/Conv2D;" * 9
    model = saved(net, Path())
    monkeypatch.setenv("COLUMNS", str(columns))
    words = ("--backend", "model", "--report", "r.html", "--trace", "t.json")
    table, page = command("run", model, *words).out, visit(Path("r.html"))
    assert re.search(r" 36,864 +[\d,]+ +[\d.]+%", table)
    assert "Est. cycles Est. util." in table
    page.click("[data-layer='0']")
    for text in (table, command("inspect", model).out.split("Total")[0], page.inner_text("main")):
        assert "/own/Relu" in text
        assert "Conv2D" not in text
    assert "Conv2D" not in Path("t.json").read_text()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("mac = -1", "must be picojoules"),
        ('mac = "0,3"', "must be picojoules"),
        ("macs = 1", "no event 'macs'"),
        ("mac = 0,3", "not TOML"),
        ("", "gives no event"),
    ],
)
def test_a_bad_energy_table(command, table, message):
    Path("e.toml").write_text(table)
    assert message in command("run", MODEL, "--report", "r", "--energy", "e.toml", status=2).err


def test_outputs_are_checked_before_the_run(command):
    assert "cannot write" in command("run", MODEL, "--report", "no/r.html", status=2).err
    assert "two outputs" in command("run", MODEL, "--report", "r", "--trace", "r", status=2).err
    assert "one of the inputs" in command("run", MODEL, "--trace", MODEL, status=2).err
    assert not list(Path().iterdir())
