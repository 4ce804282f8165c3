"""int4 weights: their bits, their packing, the core that is chosen for them, and their cycles."""

import json
import runpy
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import systolite
from support.configs import COMPACT, LARGE, SQUARE, TALL, TINY, WIDE
from support.example import ROOT
from support.networks import Network
from support.operators import Maker, ints, model, samples_for
from support.shared import shared
from systolite.importers.tflite import read_tflite
from systolite.reports.profile.energy import read_prices
from systolite.reports.profile.page import page_data
from systolite.runtime.optional_units import without
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec import isa
from systolite_synth.fpga.area import estimate_area
from tflite_writer import Operator, constant, write_tflite

MICRO, LITERT = "tflite-micro", "LiteRT's reference kernels"
LAYERS = {
    "conv": lambda net, x, **rest: net.conv(x, 19, 3, stride=(1, 2), **rest),
    "conv, pixels as channels": lambda net, x, **rest: net.conv(x, 1, 3, **rest),
    "depthwise": lambda net, x, **rest: net.depthwise(x, 3, **rest),
    "depthwise, dilated": lambda net, x, **rest: net.depthwise(x, multiplier=7, dilation=2, **rest),
    "dense": lambda net, x, **rest: net.dense(x, 37, **rest),
    "dense, one tile": lambda net, x, **rest: net.dense(x, 1, depth=1, **rest),
}


def with_int4(config):
    return replace(config, int4_weights=True, adder_tree=False)


def assert_exact(path, config, reference, backend="model"):
    samples = samples_for(systolite.compile(path, config=config), 4)
    check = systolite.check(path, samples, config=config, backend=backend)
    if "golden" in check.reference:
        pytest.skip("no reference runtime is installed")
    assert (check.reference, check.first_difference) == (reference, None), config


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


@pytest.fixture
def dense(path):
    """A model of 128 × 64 int4 weights."""
    net = Network(int4=True)
    net.dense(net.input((1, 128)), 64, per_channel=False)
    path.write_bytes(net.to_bytes())
    return path


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_operator(name, per_channel, path):
    net = Network(int4=True)
    LAYERS[name](net, net.input((1, 5, 7 + ("pixels" in name), 3)), per_channel=per_channel)
    assert net.operators[0].inputs[1].data.size % 2  # The file's last byte is half used.
    path.write_bytes(net.to_bytes())
    reference = LITERT if name == "dense" and per_channel else MICRO
    for config in (SQUARE, *map(with_int4, (SQUARE, TINY, TALL, WIDE, COMPACT))):
        assert_exact(path, config, reference)


def test_a_model_that_tflite_micro_refuses_follows_litert_throughout(path):
    net = Network(int4=True)
    x = net.dense(net.input((8, 40)), 60)
    net.int4 = False
    y = net.dense(x, 100)
    z = replace(y, name="z", scale=y.scale / 2)
    net.operators.append(Operator("RELU6", [y], [z]))
    path.write_bytes(net.to_bytes())
    assert_exact(path, "8x8", LITERT)


def test_packed_and_plain_layers_on_the_rtl(path):
    net = Network(int4=True)
    x = net.depthwise(net.conv(net.input((1, 6, 7, 5)), 19, 3), stride=2)
    net.int4 = False
    x = net.conv(x, 33)
    net.int4 = True
    net.dense(net.average_pool(x), 37, per_channel=False)
    path.write_bytes(net.to_bytes())
    assert_exact(path, WIDE, MICRO, "rtl")


@pytest.fixture
def anomaly(path):
    """It also saves three samples, in the folder where commands run."""
    pytest.importorskip("ai_edge_litert")
    folder = shared("models/mlperf-tiny/anomaly")
    requantised = runpy.run_path(str(ROOT / "bench/int4.py"))["with_int4_weights"]
    path.write_bytes(requantised((folder / "model.tflite").read_bytes()))
    np.save(path.with_name("x"), np.load(folder / "input.npy")[:3])
    return path


def test_anomaly_on_the_rtl(anomaly):
    assert_exact(anomaly, WIDE, MICRO, "rtl")
    assert systolite.run(anomaly, config="16x16", backend="model").cycles[0] < 11_000


@pytest.mark.slow
def test_anomaly_s_cycles_on_the_rtl(anomaly, command):
    words = ("run", anomaly, "--config", "16x16", "--input", "x.npy", "--json")
    result = json.loads(command(*words, "--check", "-o", "y.npz").out)
    assert result["backend"] == "rtl" and max(result["cycles"]) < 11_000
    assert len(np.unique(np.load("y.npz")["output_0"], axis=0)) == 3
    estimate = json.loads(command(*words, "--backend", "model").out)
    assert estimate["cycles"] == pytest.approx(result["cycles"], rel=0.02)
    assert_exact(anomaly, "16x16", MICRO, "rtl")


def test_weights_stay_packed_and_the_report_counts_them_so(dense):
    sizes, shifts = [], []
    for config in (LARGE, with_int4(LARGE)):
        result = systolite.run(dense, config=config, backend="model")
        code = result.program.instructions(result.program.device_steps[0])
        fetched = sum(job.length for job in code if isinstance(job, isa.ReadWeights))
        sizes.append((fetched, result.program.memory_bytes - fetched))
        shifts.append(page_data(result, read_prices(), "")["work"]["shifts"])
    assert sizes == [(128 * 64, sizes[0][1]), (128 * 64 // 2, pytest.approx(sizes[0][1], abs=16))]
    assert shifts == [32 * (16 - 1), 16 * (16 - 2)]


def test_a_bare_size_gets_int4_weights_if_the_model_has_them(dense, command, caplog):
    bare, chosen = ("--config", "16x16"), "16x16 (int4_weights=true)"
    assert "8x8 (int4_weights=true)" in command("inspect", dense).out
    assert chosen in command("compile", dense, *bare, "-o", "p").err
    for source in (dense, "p"):
        assert chosen in command("run", source, *bare, "--backend", "model").out
    assert f"{chosen}, not 8x8" in command("run", "p", "--config", "8x8", status=2).err
    assert not caplog.records

    net = Network()
    net.dense(net.input((1, 4)), 2)
    dense.write_bytes(net.to_bytes())
    assert systolite.compile(dense, config="16x16").config == LARGE


def test_any_other_configuration_is_taken_literally(dense, tmp_path, caplog):
    (file := tmp_path / "core.toml").write_text("rows = 16\ncols = 16\n")
    packed = systolite.compile(dense, config="16x16")
    for given, meant in ((str(file), LARGE), (LARGE, LARGE), ("icebreaker", COMPACT)):
        caplog.clear()
        assert systolite.compile(dense, config=given).config == meant
        assert "widened to int8" in caplog.text
        with pytest.raises(SystoliteError, match="was compiled for"):
            systolite.run(packed, config=given, backend="model")
    widened = systolite.compile(dense, config=LARGE)
    assert systolite.run(widened, config="16x16", backend="model").config == LARGE


def test_a_sweep_s_cores_take_the_weights_packed(dense, tmp_path, caplog):
    sweep = systolite.Sweep(rows=[16], cols=[16], buffer_kib=[64], bus_bytes=[16])
    [design] = systolite.explore(dense, tmp_path, sweep=sweep)
    assert design.config == without(with_int4(LARGE))
    assert [design.total] == systolite.run(dense, config="16x16", backend="model").cycles
    assert design.area.luts > estimate_area(LARGE).luts
    assert not caplog.records


def int4(*shape):
    return constant("four", np.ones(shape, ml_dtypes.int4), 0.1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": np.ones(7, np.int8)}, r"holds 7 bytes, but int4 of shape \(3, 5\) needs 8"),
        ({"data": np.ones(15, np.int8)}, "holds 15 bytes"),
        ({"shape": (3, 6)}, "holds 8 bytes"),
        ({"zero_point": 1}, "zero point other than 0"),
        ({"scale": [1, 1]}, "2 scales for 3 output channels"),
    ],
)
def test_damaged_weights(changes, message):
    m = Maker(0)
    data = model("FULLY_CONNECTED", [m.t(1, 5), replace(int4(3, 5), **changes)], m.t(1, 3))
    with pytest.raises(SystoliteError, match=message):
        read_tflite(data, "m")


def test_int4_anywhere_else_is_refused():
    m, unsigned = Maker(0), Maker(0, "uint8")
    x, y, image = m.t(1, 4), m.t(1, 4), m.t(1, 2, 2, 1)
    narrow = m.t(1, 4, dtype="int4", scale=0.1)
    for op, inputs, output in (
        ("ADD", [x, int4(1, 4)], y),
        ("BATCH_MATMUL", [x, int4(4, 4)], y),
        ("FULLY_CONNECTED", [x, int4(4, 4), int4(4)], y),
        ("FULLY_CONNECTED", [x, int4(4, 4)], narrow),
        ("FULLY_CONNECTED", [narrow, int4(4, 4)], y),
        ("FULLY_CONNECTED", [unsigned.t(1, 4), int4(4, 4)], unsigned.t(1, 4)),
        ("TRANSPOSE_CONV", [ints(1, 2, 2, 1), int4(1, 1, 1, 1), image], m.t(1, 2, 2, 1)),
    ):
        computed = [tensor for tensor in inputs if tensor.data is None]
        data = write_tflite([Operator(op, inputs, [output])], inputs=computed, outputs=[output])
        with pytest.raises(SystoliteError, match=r"is int4, where .*\n.*Only weights may be int4"):
            read_tflite(data, "m")
