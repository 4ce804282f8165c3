"""Sweeps: their front, their files, resuming, and Dask."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from distributed import LocalCluster

import systolite
from support.example import MODEL, ROOT
from systolite_synth.fpga.area import estimate_area

SWEEP = systolite.Sweep(rows=[8, 16], cols=[8, 16], buffer_kib=[64], bus_bytes=[4, 16])


def test_a_board_brings_its_dram_and_its_own_core(command):
    command("explore", MODEL, "--board", "ulx3s-85f-sdram", "--rows", 4, "--cols", 4, "-o", "out")
    with Path("out/designs.csv").open() as file:
        cores = [systolite.Config.parse(row["config"]) for row in csv.DictReader(file)]
    assert [(core.dram, core.bus_bytes) for core in cores] == [("sdram", 2)] * 3
    assert systolite.Config.parse("ulx3s-85f-sdram") in cores


def test_a_board_s_own_core_may_be_compact(tmp_path):
    sweep = systolite.Sweep(rows=[4], cols=[4], buffer_kib=[16], bus_bytes=[4], board="icebreaker")
    [own] = (d for d in systolite.explore(MODEL, tmp_path, sweep=sweep) if d.config.compact)
    assert [own.total] == systolite.run(MODEL, config=own.config, backend="model").cycles


def test_the_front_and_resuming_after_an_interruption(tmp_path):
    def interrupt(text):
        if "3 of 8" in text:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        systolite.explore(MODEL, tmp_path, sweep=SWEEP, progress=interrupt)
    designs = systolite.explore(MODEL, tmp_path, sweep=SWEEP, progress=(said := []).append)
    assert said[0] == "Resuming: 3 of 8 trials are done"
    assert len(said) == 1 + 5
    for design in designs:
        assert [design.total] == systolite.run(MODEL, config=design.config, backend="model").cycles
        beaten = any(
            other.area.share <= design.area.share and other.total < design.total
            for other in designs
        )
        assert design.on_front != beaten
    assert 1 < sum(design.on_front for design in designs) < 8


def test_a_small_array_gets_as_many_depthwise_rows_and_lanes_as_it_can_have():
    rest = {"cols": [8], "buffer_kib": [64], "bus_bytes": [8]}
    sweep = systolite.Sweep(rows=[4, 8, 16], depthwise_rows=[3, 9], lanes=[2, 8, 16], **rest)
    found = [(each.rows, each.depthwise_rows, each.lanes) for each in sweep.configs()]
    sizes = [(4, 3), (8, 3), (8, 6), (16, 3), (16, 9)]
    assert found == [(*size, lanes) for size in sizes for lanes in (2, 8)]


def test_a_dask_cluster_does_the_work(tmp_path):
    with LocalCluster(n_workers=1, processes=False, dashboard_address=None) as cluster:
        [worker] = cluster.workers.values()
        address = cluster.scheduler_address
        designs = systolite.explore(MODEL, tmp_path, sweep=SWEEP, scheduler=address)
        assert worker.state.executed_count == 8
    assert [designs[0].total] == systolite.run(
        MODEL, config=designs[0].config, backend="model"
    ).cycles


def test_verify_and_names_that_stay_text(command, visit):
    name = "=1+<img src=x onerror=alert(1)>,é.tflite"
    shutil.copy(MODEL, name)
    sweep = ("--rows", 8, "--cols", 8, "--bus-bytes", 8, "--buffer-kib", "64, 1024")
    table = command("explore", name, MODEL, *sweep, "--verify", "-o", "out").out
    counted = 2 * systolite.run(MODEL, config="ulx3s-85f,depthwise_rows=3").cycles[0]
    assert table.splitlines()[2].split()[-2] == f"{counted:,}"
    rows = list(csv.DictReader(Path("out/designs.csv").read_text("utf-8").splitlines()))
    assert [row["model"] for row in rows] == [f"'{name}", str(MODEL)] * 2
    assert [row["rtl_total_cycles"] for row in rows] == [str(counted)] * 2 + [""] * 2

    page = visit(Path("out/pareto.html"))
    assert name in page.inner_text("main")
    parts = ("circle:visible", "circle.strong:visible", "img")
    assert [page.locator(what).count() for what in parts] == [2, 1, 0]
    page.press("summary", "Enter")
    assert "1,048,576" in page.inner_text("details")


def test_each_design_says_how_to_get_it_and_whether_it_fits(command, visit):
    sweep = ("--rows", 16, "--cols", "16,32", "--bus-bytes", "8,16", "--buffer-kib", 64)
    lines = command("explore", MODEL, *sweep, "-o", "out").out.splitlines()
    headings = lines[1].split()
    texts = [line.split(maxsplit=1)[1] for line in lines if "--config" in line]
    assert "--config 16x16,int16_activations=false,vector_lanes=0,data_movement=false" in texts
    for line, text in zip(lines[2:], texts, strict=False):
        row = dict(zip(headings, line.replace(",", "").split(), strict=False))
        ran = json.loads(command("run", MODEL, *text.split(), "--backend", "model", "--json").out)
        assert [int(row["cycles"])] == ran["cycles"]
        assert all(int(row[name]) == ran["config"][name] for name in headings[1:6])
        assert line.endswith("*") == (row["cols"] == "32")
    assert "* does not fit that chip." in lines

    rows = list(csv.DictReader(Path("out/designs.csv").read_text().splitlines()))
    assert [row["fits"] for row in rows] == ["1", "1", "0", "0"]
    page = visit(Path("out/pareto.html"))
    page.press("summary", "Enter")
    names = [name.strip() for name in page.locator("details td.name").all_inner_texts()]
    assert names == [row["config"] + " does not fit" * (row["fits"] == "0") for row in rows]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--rows", ""), "the sweep is empty, as it has no rows"),
        (("--cols", "8,x"), "must be like 8,16,32"),
        (("--depthwise-rows", "7"), "depthwise_rows is 7, but"),
        (("--lanes", "48"), "lanes is 48, but must be a power of two"),
        (("--rows", "12"), "rows is 12, but must be a power of two"),
        (("--buffer-kib", " ".join(map(str, range(1, 3000)))), "the limit is 100,000"),
        (("absent.tflite",), "cannot read absent.tflite"),
    ],
)
def test_refusals(command, words, message):
    assert message in command("explore", MODEL, *words, status=2).err
    assert not list(Path().iterdir())


def test_the_area_estimate_on_runs_that_it_was_not_fitted_to():
    runs = csv.DictReader((ROOT / "bench/area.csv").read_text().splitlines())
    unseen = [{k: int(v) for k, v in r.items()} for r in runs if r.pop("use") == "check"]
    assert len(unseen) >= 4
    for run in unseen:
        counts = [run.pop(name) for name in ("luts", "dsps", "brams")]
        config = systolite.Config(**run | {"int4_weights": bool(run["int4_weights"])})
        assert estimate_area(config) == (pytest.approx(counts[0], rel=0.04), *counts[1:])


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("8x8", systolite.Config.parse("tang-primer-20k-8x8")),
        ("rows=8,cols=8", systolite.Config()),
    ],
)
def test_only_a_bare_size_takes_a_board_s_settings(tmp_path, monkeypatch, text, meant):
    monkeypatch.setattr(
        "systolite_synth.fpga.bitstream.build", lambda board, *_, **__: board.config
    )
    assert systolite.build("tang-primer-20k", tmp_path, config=text) == meant
