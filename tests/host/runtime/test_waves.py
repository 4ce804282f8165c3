import re

import numpy as np
import pytest

import systolite
from support.configs import COMPACT, TINY
from support.networks import Network
from systolite_hdl.spec.operands import QUEUED_UNITS
from systolite_sim.wave_view import GROUPS, read_header


@pytest.fixture
def model(tmp_path):
    net = Network(0)
    net.max_pool(net.conv(net.conv(net.input((1, 4, 4, 2)), 3, kernel=2), 2))
    (tmp_path / "m.tflite").write_bytes(net.to_bytes())
    return tmp_path / "m.tflite"


def record(model, config=COMPACT, **limits):
    """The run's result, the waveform's path, and the cycles that it covers."""
    path = model.with_name("my waves.vcd")
    result = systolite.run(model, config=config, waves=systolite.Waves(path, **limits))
    times = [int(time) for time in re.findall(r"^#(\d+)$", path.read_text(), re.M)]
    return result, path, range(times[0] // 2, times[-1] // 2)


def test_recording_changes_nothing_and_covers_the_run(model):
    result, _, cycles = record(model)
    plain = systolite.run(model, config=COMPACT)
    np.testing.assert_array_equal(result.outputs[0], plain.outputs[0])
    assert result.cycles == plain.cycles
    assert cycles == range(plain.cycles[0])


def test_the_view_groups_signals_and_names_opcodes(model):
    _, path, _ = record(model, cycles=range(10))
    view = path.with_suffix(".gtkw").read_text()
    assert all(f"-{group}\n" in view for group in ("sequencer", "matrix unit", "accumulators"))
    assert "my waves.opcodes.txt" in view
    assert "0a matmul\n" in path.with_suffix(".opcodes.txt").read_text()


@pytest.mark.slow
def test_a_core_with_every_unit_has_each_signal_of_the_view(model):
    """Its simulator takes minutes to build."""
    _, path, _ = record(model, TINY, cycles=range(10))
    names, _ = read_header(path)
    view = path.with_suffix(".gtkw").read_text()
    for group, patterns in GROUPS.items():
        assert f"-{group}\n" in view
        for pattern in patterns:
            assert any(re.fullmatch(pattern, name) for name in names), pattern


def test_the_view_shows_every_unit_s_queue():
    patterns = " ".join(pattern for group in GROUPS.values() for pattern in group)
    assert [unit for unit in QUEUED_UNITS if f".{unit.name.lower()}_queue" not in patterns] == []


def test_a_range_of_cycles(model):
    assert record(model, cycles=range(50, 80))[2] == range(50, 80)
    with pytest.raises(systolite.SystoliteError, match="has no cycle 1,000,000"):
        record(model, cycles=range(10**6, 10**7))


def test_one_layer_by_number_or_by_name(model):
    result, _, cycles = record(model, layer=1)
    first, second, _ = (layer.cycles for layer in result.layers)
    assert 0 < cycles.start <= first
    assert first + second <= cycles.stop < result.cycles[0]
    assert record(model, layer="conv_2d_1")[2] == cycles
