"""The boards with DRAM, whole but for their core's size, through a model of the USB host."""

import contextlib
import random
import re

import numpy as np
import pytest

import systolite
from support.boards import Noise, Tap, run, with_a_small_core
from support.checkpoints import Tiny
from support.networks import Network
from support.tools import needs
from systolite.doctor import examine
from systolite.runtime.board import link
from systolite.runtime.board.memory_check import level_reads
from systolite_hdl.board.boards import BOARDS
from systolite_sim.rtl.board import SimulatedBoard
from systolite_sim.rtl.dram import Defects, Window
from systolite_sim.rtl.usb_host import Device

pytestmark = needs("verilator")
SDRAM, DDR3 = map(with_a_small_core, ("ulx3s-85f-sdram", "ecpix5-85f"))
each_board = pytest.mark.parametrize("entry", [SDRAM, DDR3], ids=lambda board: board.name)


@pytest.fixture
def model(tmp_path):
    net = Network(0)
    net.dense(net.conv(net.input((1, 5, 5, 3)), 4, kernel=3), 6)
    (path := tmp_path / "m.tflite").write_bytes(net.to_bytes())
    return path


def check(board, model):
    result = run(board, model, None)
    np.testing.assert_array_equal(
        result.outputs[0], systolite.run(model, backend="model").outputs[0]
    )
    return result


@each_board
def test_it_enumerates_and_runs_a_model_over_usb_and_then_over_its_uart(entry, model):
    with SimulatedBoard(entry) as board:
        high_speed = entry is DDR3
        assert board.usb.device == Device(
            0x1209, 1, "Systolite", high_speed, 512 if high_speed else 64
        )
        assert check(board, model).config == entry.config
        board.port, board.to_board = board.uart_port, (sent := Tap())
        check(board, model)
        assert sent.count < 1000  # It holds the weights, and its memory has been tested.


@pytest.mark.parametrize(
    ("entry", "error"), [(SDRAM, -2e-3), (DDR3, 0.31), (DDR3, -0.43)], ids=["full", "fast", "slow"]
)
def test_the_memory_s_end_over_a_bad_line_at_unrelated_clocks(entry, error):
    """A ULPI PHY brings its own clock, so there the error can be as large as we like."""
    data = random.Random(0).randbytes(20_000 if entry is DDR3 else 8000)
    with (
        SimulatedBoard(entry, usb_error=error, windows=[Window(0, 0, 0)] * 2) as board,
        contextlib.closing(link.Link(board.port)) as connection,
    ):
        board.to_board, board.from_board = Noise(len(data) // 2), Noise(len(data) // 2 + 3)
        connection.write(start := entry.memory_bytes - len(data), data)
        assert connection.read(start, len(data)) == data == board.dram[start:].tobytes()
        assert board.to_board.hits + board.from_board.hits


@pytest.mark.parametrize("seed", range(3))
def test_read_levelling_finds_the_middle_of_a_random_window(seed):
    choose = random.Random(seed).randrange
    windows = [Window(choose(4), first := choose(8), choose(first, 8)) for _ in range(2)]
    with (
        SimulatedBoard(DDR3, windows=windows) as board,
        contextlib.closing(link.Link(board.port)) as connection,
    ):
        for (slip, delay), good in zip(level_reads(connection), windows, strict=True):
            assert slip == good.slip
            assert abs(delay - (good.first_delay + good.last_delay) / 2) <= 1
        connection.write(0, data := random.randbytes(4096))
        assert connection.read(0, len(data)) == data


@pytest.mark.parametrize(
    ("entry", "fault", "cause"),
    [
        (DDR3, {"windows": [Window(1, 2, 5), Window(0, 1, 0)]}, "byte lane 1 cannot be read"),
        (SDRAM, {"defects": Defects(dead_data=1 << 11)}, "data bit 11 reads wrongly"),
        (SDRAM, {"defects": Defects(dead_address=1 << 12)}, "addresses that differ in bit 24"),
    ],
    ids=["no window", "data wire", "address wire"],
)
def test_a_faulty_dram_is_named_and_nothing_runs_on_it(entry, fault, cause, model, monkeypatch):
    monkeypatch.setattr("systolite.runtime.board.machine.BoardMachine.start", None)
    with SimulatedBoard(entry, **fault) as board:
        passed, failed = examine(board.port)
        assert (passed[:2], failed[:2]) == (("link", True), ("memory", False))
        assert cause in failed.detail
        with pytest.raises(systolite.SystoliteError, match=f"nothing ran .*{cause}"):
            run(board, model, None)


def test_the_doctor_passes_a_sound_board_and_a_reset_is_survived(command, model):
    with SimulatedBoard(DDR3) as board:
        said = command("doctor", "--port", board.port).out
        assert re.fullmatch(r"ok +link: .*USB.*\nok +memory: .*slip 2.*\nok +product: .*\n", said)
        board.to_board = Tap(1000, board.press_reset)  # In the middle of the levelling.
        check(board, model)


@pytest.mark.slow
def test_a_language_model_on_the_ecpix_5(tmp_path):
    folder = Tiny.of("llama").save(tmp_path)
    asked = {"prompt": "A ferry", "tokens": 3, "context": 32}
    expected = systolite.generate(folder, config="ecpix5-85f", backend="model", **asked)
    with SimulatedBoard(BOARDS["ecpix5-85f"]) as board:
        made = systolite.generate(folder, backend="board", port=board.port, **asked)
        assert (list(made), made.tokens) == (list(expected), expected.tokens)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ulx3s-85f-sdram", "ecpix5-85f"])
def test_with_its_own_core(name, model):
    with SimulatedBoard(BOARDS[name]) as board:
        assert all(finding.passed for finding in examine(board.port))
        assert check(board, model).config == BOARDS[name].config
