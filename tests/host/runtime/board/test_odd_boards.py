"""A board whose replies are sound, but say what this driver cannot make sense of."""

import pytest

import systolite
from support.builder import Network
from support.fake_board import FakeBoard
from systolite_hdl.board.boards import BOARDS
from systolite_hdl.spec.operands import Unit
from systolite_hdl.spec.registers import OFFSETS, STATUS, Fault

CONFIG = BOARDS["ulx3s-12f"].config


@pytest.fixture
def run(tmp_path):
    net = Network(0)
    net.dense(net.input((1, 6)), 5)
    (path := tmp_path / "m.tflite").write_bytes(net.to_bytes())

    def run_on(board):
        with board.plugged_in():
            return systolite.run(path, backend="board", port="fake")

    return run_on


def test_the_fake_board_is_taken_for_a_sound_one(run):
    assert run(FakeBoard(CONFIG)).config == CONFIG


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({"dram": 9}, "a kind of core or of memory"),
        ({"clock_hz": 0}, "a clock of 0 Hz"),
        ({"memory_bytes": 1000}, "1,000 bytes of sdram"),
    ],
)
def test_facts_that_no_known_board_has(run, facts, cause):
    with pytest.raises(systolite.SystoliteError, match=f"reports {cause}.*upgrade Systolite"):
        run(FakeBoard(BOARDS["ulx3s-85f-sdram"].config, **facts))


@pytest.mark.parametrize("setting", ["variant", "rows"])
def test_settings_that_no_known_core_has(run, setting):
    (board := FakeBoard(CONFIG)).set(OFFSETS[f"config_{setting}"], 999)
    with pytest.raises(systolite.SystoliteError, match="reports a kind of core"):
        run(board)


def ended(unit):
    return STATUS.const({"done": 1, "fault": Fault.INDEX_OUT_OF_RANGE, "unit": unit}).as_bits()


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        (0, "the board hangs"),
        (0b11110, "reports the status 0x1e"),
        (ended(Unit.SEQUENCER), "index out of range in the sequencer unit"),
        (ended(Unit.VECTOR), "index out of range in the vector unit"),
    ],
)
def test_a_run_that_ends_oddly_or_never(run, status, cause):
    (board := FakeBoard(CONFIG)).ending = status
    with pytest.raises(systolite.SystoliteError, match=cause):
        run(board)
