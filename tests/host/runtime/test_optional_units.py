"""Programs on cores with more or fewer units, and what is said of layers left to the host."""

import dataclasses
import json
import re
from pathlib import Path

import numpy as np
import pytest

import systolite
from support.configs import LARGE
from support.example import MODEL, ROOT
from support.networks import Network
from systolite import Config
from systolite.runtime.backends import CoreChoice
from systolite.runtime.optional_units import OPTIONAL_UNITS, without
from systolite_hdl.spec import isa, registers
from systolite_hdl.spec.encoding import encode

FORMAT_1 = ROOT / "tests/released/fashion-v1.systolite"
FIRST_RELEASE = "8x8,int16_activations=false,vector_lanes=0,data_movement=false"


@pytest.mark.parametrize(
    ("config", "backend", "ran_on"),
    [
        (None, "model", FIRST_RELEASE),
        ("8x8", "model", FIRST_RELEASE),
        ("ulx3s-85f", "model", Config.parse("ulx3s-85f")),
        ("8x8,vector_lanes=0", "model", "8x8,vector_lanes=0"),
        ("rows=8,cols=8", "model", "8x8"),
        (Config(), "model", "8x8"),
        (Path("core.toml"), "model", "8x8"),
        (Path("core.toml"), "rtl", "8x8"),
    ],
    ids=str,
)
def test_format_1_runs_under_each_name_that_its_core_had(
    config, backend, ran_on, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("core.toml").write_text("rows = 8\ncols = 8\n")
    stored = np.load(FORMAT_1.with_suffix(".npz"))
    result = systolite.run(FORMAT_1, stored["input_0"], config=config, backend=backend)
    assert result.config == Config.parse(ran_on)
    np.testing.assert_array_equal(result.outputs[0], stored["output_0"])


@pytest.mark.parametrize("config", ["16x16", "8x8,lanes=2", "ulx3s-25f"])
def test_any_other_difference_is_refused(config):
    with pytest.raises(systolite.SystoliteError, match="compiled for the configuration 8x8"):
        systolite.run(FORMAT_1, config=config, backend="model")


def test_a_program_runs_without_a_unit_only_if_it_does_not_use_it(tmp_path):
    net = Network(0)
    net.dense(net.input((3, 6)), 5)
    (path := tmp_path / "m").write_bytes(net.to_bytes())
    program = systolite.compile(path)
    results = [systolite.run(program, config=c, backend="model") for c in (None, FIRST_RELEASE)]
    assert [each.config for each in results] == [Config(), Config.parse(FIRST_RELEASE)]
    np.testing.assert_array_equal(results[0].outputs[0], results[1].outputs[0])

    with_softmax = systolite.compile(MODEL)
    for config in (FIRST_RELEASE, "8x8,vector_lanes=2"):
        with pytest.raises(systolite.SystoliteError, match="compiled for the configuration"):
            systolite.run(with_softmax, config=config, backend="model")


@pytest.mark.parametrize("config", ["16x16", "rows=16,cols=16", "16x16,depthwise_rows=9,lanes=4"])
def test_a_banked_core_runs_the_code_of_one_that_is_not(config):
    program = systolite.compile(MODEL, config="16x16,depthwise_rows=3")
    own, other = (systolite.run(program, config=c, backend="model") for c in (None, config))
    assert other.config == (program.config if config == "16x16" else Config.parse(config))
    np.testing.assert_array_equal(own.outputs[0], other.outputs[0])


@pytest.mark.parametrize(("depth", "least"), [(0, 3), (1, 6), (6, 6), (7, 9), (9, 9), (15, 15)])
def test_a_program_needs_the_rows_of_its_deepest_stencil(depth, least):
    program = systolite.compile(MODEL, config="16x16,depthwise_rows=3")
    jobs = [isa.Stencil(address=0, width=1, depthwise=1, depth=depth)] if depth else []
    code, start = encode([*jobs, isa.Halt()], LARGE), program.image_address
    step = dataclasses.replace(program.device_steps[0], start=start, end=start + len(code))
    program = dataclasses.replace(program, config=LARGE, image=code, steps=(step,))
    for rows in (3, 6, 9, 12, 15):
        fitted = CoreChoice.parse(f"16x16,depthwise_rows={rows}").fitted(program)
        assert bool(fitted) == (rows >= least)


def test_a_core_of_the_first_release_is_known_by_its_registers():
    """It reads 0 past its last register."""
    values = registers.setting_values(Config()) | {f"config_{n}": 0 for n in OPTIONAL_UNITS}
    assert (core := registers.config_from(values)) == Config.parse("ulx3s-85f,depthwise_rows=3")
    assert all(CoreChoice.parse(name).allows(core) for name in ("8x8", "rows=8", "ulx3s-85f"))
    assert not CoreChoice.parse("ulx3s-85f").allows(Config())
    earlier = without(Config.parse("16x16,depthwise_rows=3"))
    assert registers.setting_values(earlier)["config_depthwise_rows"] == 0
    assert CoreChoice.parse("16x16").allows(earlier)


@pytest.mark.parametrize(("settings", "lanes"), [("format=bf16", 0), ("vector_lanes=64", 64)])
def test_a_preset_has_only_the_units_that_are_given_after_it(settings, lanes):
    assert Config.parse(f"tpuv1,{settings}").vector_lanes == lanes
    assert without(config := Config.parse("icebreaker,compact=false")) == config


@pytest.mark.parametrize("config", ["ulx3s-85f", "icebreaker", "4x8,vector_lanes=0"])
def test_the_setting_that_is_advised_takes_the_host_s_layers(command, config):
    options = MODEL, "--config", config
    said = command("inspect", *options).out
    assert "The host runs 1 layer, and its time is not counted" in said
    [advised] = re.findall(r"A core with vector_lanes would run it: --config (\S+)", said)
    assert "host" not in command("inspect", MODEL, "--config", advised).out

    ran = command("run", *options, "--backend", "model", "--report", "r.html").out
    for text in (ran, Path("r.html").read_text(encoding="utf-8")):
        assert "its time is not counted" in text and advised in text
    found = json.loads(command("run", *options, "--backend", "model", "--json").out)
    assert (found["uncounted_host_layers"], found["config_for_host_layers"]) == ([12], advised)


def test_a_sweep_keeps_a_core_that_spares_the_host(command):
    sweep = (
        "--rows 4 --cols 4 --buffer-kib 16 --bus-bytes 4 --vector-lanes 0,2 --int16-activations 1"
    )
    said = command("explore", MODEL, *sweep.split(), "-o", "out").out
    cores = [Config.parse(text) for text in re.findall(r"--config (\S+)", said)]
    usual = Config(rows=4, cols=4, buffer_bytes=16384, data_movement=False)
    assert set(cores) == {dataclasses.replace(usual, vector_lanes=n) for n in (0, 2)}
    assert "The time of layers on the host is not counted." in said
    assert "The area leaves out the optional units" in said
