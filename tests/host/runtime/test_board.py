"""The pyserial driver, through a pseudo-terminal, against a board's top at its UART pins."""

import contextlib
import dataclasses
import os
import pty
import random
import termios
import time
from pathlib import Path

import numpy as np
import pytest
import serial

import systolite
from support.example import INPUT, MODEL, ROOT
from support.networks import Network
from support.shared import shared
from systolite.runtime import backends
from systolite.runtime.board import link
from systolite.runtime.board.machine import Attached, BoardMachine
from systolite.runtime.optional_units import OPTIONAL_UNITS
from systolite_hdl.board.boards import BOARDS
from systolite_hdl.board.links.protocol import header
from systolite_sim.machine import CoreFault, Restarted
from systolite_sim.rtl.board import SimulatedBoard

# At 4 MHz a bit takes 4 cycles, so little time goes on simulating the line.
BOARD = dataclasses.replace(BOARDS["ulx3s-12f"], clock_mhz=4)


@pytest.fixture
def board():
    with SimulatedBoard(BOARD) as simulated:
        yield simulated


def run(board, model, inputs, **options):
    return systolite.run(model, inputs, backend="board", port=board.port, **options)


def check_example(board, samples=1):
    inputs = np.load(INPUT)[:samples]
    expected = systolite.run(MODEL, inputs, backend="model").outputs[0]
    result = run(board, MODEL, inputs)
    np.testing.assert_array_equal(result.outputs[0], expected)
    return result


def check_kws(board, samples):
    folder = shared("models/mlperf-tiny/kws")
    result = run(board, folder / "model.tflite", np.load(folder / "input.npy")[:samples])
    expected = np.load(folder / "expected.npz")["output_0"][:samples]
    np.testing.assert_array_equal(result.outputs[0], expected)
    return result


def test_a_check_and_its_run_share_one_opening_of_the_port(board, command, monkeypatch):
    opened = []
    monkeypatch.setattr(backends, "Link", lambda port: opened.append(port) or link.Link(port))
    net = Network(0)
    net.conv(net.input((1, 3, 3, 2)), 2, kernel=2)
    Path("m.tflite").write_bytes(net.to_bytes())
    command("run", "m.tflite", "--check", "--backend", "board", "--port", board.port)
    assert opened == [board.port]


class Tap:
    """Counts the bytes that pass, and calls ``action`` once as the count reaches ``at``."""

    def __init__(self, at=None, action=None):
        self.count, self.at, self.action = 0, at, action

    def __call__(self, data):
        if self.at is not None and self.count < self.at <= self.count + len(data):
            self.action()
        self.count += len(data)
        return data


class Noise:
    """Drops, flips or doubles one byte in ``every``."""

    def __init__(self, every):
        self.random, self.every, self.hits = random.Random(every), every, 0

    def __call__(self, data):
        return b"".join(map(self.carry, data))

    def carry(self, byte):
        if self.random.randrange(self.every):
            return bytes([byte])
        self.hits += 1
        return bytes([[], [byte ^ 1 << self.random.randrange(8)], [byte] * 2][self.hits % 3])


def test_kws_is_compiled_for_the_board_and_its_weights_are_sent_once(board, monkeypatch):
    # On a busy machine the simulation answers late, and a repeated request would count twice.
    monkeypatch.setattr(link, "FIRST_WAIT_SECONDS", link.PATIENCE_SECONDS)
    board.to_board = sent = Tap()
    result = check_kws(board, samples=3)
    assert result.config == BOARD.config
    assert len(set(result.cycles)) == 1
    assert sum(result.counters.values()) == result.cycles[0]
    assert sum(layer.cycles for layer in result.layers) == pytest.approx(result.cycles[0], rel=0.1)
    program = systolite.compile(shared("models/mlperf-tiny/kws/model.tflite"), config=BOARD.config)
    assert len(program.image) < sent.count < 1.5 * len(program.image)


def test_kws_with_damaged_and_lost_bytes_in_both_directions(board):
    board.to_board, board.from_board = Noise(every=2000), Noise(every=150)
    check_kws(board, samples=1)
    assert board.to_board.hits >= 6
    assert board.from_board.hits >= 6


def test_a_stored_program_runs_under_the_settings_that_once_named_the_board_s_core(board, tmp_path):
    settings = {k: v for k, v in vars(BOARD.config).items() if k not in OPTIONAL_UNITS}
    net = Network(0)
    net.dense(net.input((3, 6)), 5)
    (path := tmp_path / "m").write_bytes(net.to_bytes())
    for core in (BOARD.config, systolite.Config(**settings)):
        program = systolite.compile(path, config=core)
        result = run(board, program, None, config=systolite.Config(**settings))
        assert result.config == BOARD.config
        expected = systolite.run(program, backend="model").outputs[0]
        np.testing.assert_array_equal(result.outputs[0], expected)


@pytest.mark.slow
def test_a_program_of_format_1_on_its_board_by_its_bare_size():
    path = ROOT / "tests/released/fashion-v1.systolite"
    stored = np.load(path.with_suffix(".npz"))
    with SimulatedBoard(dataclasses.replace(BOARDS["ulx3s-85f"], clock_mhz=4)) as board:
        result = run(board, path, stored["input_0"][:1], config="8x8")
    np.testing.assert_array_equal(result.outputs[0], stored["output_0"][:1])


@pytest.mark.slow
def test_the_smallest_board_runs_the_example():
    with SimulatedBoard(dataclasses.replace(BOARDS["icebreaker"], clock_mhz=4)) as board:
        assert check_example(board).counters == {}


def test_a_reset_while_loading(board):
    image = len(systolite.compile(MODEL, config=BOARD.config).image)
    board.to_board = sent = Tap(image // 2, board.press_reset)
    check_example(board)
    assert sent.count > 2 * image


def test_a_reset_that_wipes_the_memory_in_the_middle_of_a_run(board, monkeypatch):
    wait, waits = BoardMachine.wait, []

    def wait_through_a_reset(machine):
        waits.append(machine)
        if len(waits) == 2:
            board.press_reset()
            machine._link.write(4096, bytes(8192))
        return wait(machine)

    monkeypatch.setattr(BoardMachine, "wait", wait_through_a_reset)
    check_example(board, samples=2)
    assert len(waits) == 3


def start(connection, listing):
    machine = BoardMachine(Attached(connection), 256, lambda _: None)
    machine.write(0, code := systolite.assemble(listing, BOARD.config))
    machine.start(0, len(code))
    return machine


def test_an_interrupted_run_does_not_disturb_the_next(board):
    connection = link.Link(board.port)
    start(connection, "matmul address=0 width=1 depth=1\nhalt")  # It never gets its weights.
    connection._serial.write(link.frame(bytes(5)) + link.frame(bytes(99))[:50])
    connection.close()
    check_example(board)


def test_a_fault_is_named(board):
    machine = start(link.Link(board.port), "read_host_memory memory=250 buffer=0 length=9\nhalt")
    with pytest.raises(CoreFault, match="address out of range in the load unit"):
        machine.wait()


def test_matmul(board):
    a = np.arange(-30, 30, dtype=np.int8).reshape(6, 10)
    product = systolite.matmul(a, a.T, backend="board", port=board.port)
    np.testing.assert_array_equal(product.value, a.astype(int) @ a.T)


def test_what_the_board_cannot_run_is_refused_before_anything_is_sent(board):
    board.to_board = sent = Tap()
    with pytest.raises(systolite.SystoliteError, match=r"is 4x4 \(ulx3s-12f\), not 8x8"):
        run(board, MODEL, None, config="8x8")
    with pytest.raises(systolite.SystoliteError, match="compiled for the configuration 8x8"):
        run(board, systolite.compile(MODEL), None)
    with pytest.raises(systolite.SystoliteError, match=r"needs [\d,]+ bytes .* has 40,960"):
        systolite.matmul(
            np.ones(210, np.int8), np.eye(210, dtype=np.int8), backend="board", port=board.port
        )
    assert sent.count < 500


def test_a_port_with_no_board(monkeypatch):
    monkeypatch.setattr(link, "PATIENCE_SECONDS", 0.2)
    _, silent = pty.openpty()
    with pytest.raises(systolite.SystoliteError, match=r"gives no reply.*--program"):
        systolite.run(MODEL, backend="board", port=os.ttyname(silent))


COUNTER = """
    read_host_memory memory=200 buffer=0 length=8
    sync unit=store on=load count=1
    write_host_memory memory=201 buffer=0 length=8
    halt
"""
"""Each run moves the bytes at 200 up by one."""
START = link.frame(header(4, 9, tag=0, registers=1, write=1))[2:7]
"""A start's header after its tag, as it is on the line."""


def runs_counted(board, starts):
    with contextlib.closing(link.Link(board.port)) as connection:
        machine = BoardMachine(Attached(connection), 256, lambda _: None)
        machine.write(200, bytes([1, *[0] * 8]))
        machine.write(0, code := systolite.assemble(COUNTER, BOARD.config))
        for _ in range(starts):
            machine.start(0, len(code))
            machine.wait()
        return sum(machine.read(201, 8))


class Mishap:
    """Befalls every second packet that is a start, or the reply to one."""

    def __init__(self, change):
        self.change, self.starts, self.pending = change, 0, b""

    def __call__(self, data):
        whole, end, self.pending = (self.pending + data).rpartition(b"\xc0")
        packets = [each + end for each in whole.split(end)] if end else []
        return b"".join(map(self.carry, packets))

    def carry(self, packet):
        self.starts += (is_start := START in packet)
        return self.change(packet) if is_start and self.starts % 2 else packet


def late(packet):
    time.sleep(2.5 * link.FIRST_WAIT_SECONDS)
    return packet


MISHAPS = {
    "lost": lambda packet: b"",
    "damaged": lambda packet: b"?" + packet,
    "late": late,
    "doubled": lambda packet: 2 * packet,
}


@pytest.mark.parametrize("mishap", ["lost", "damaged", "late"])
def test_a_run_happens_once_whatever_befalls_the_reply_to_its_start(board, mishap):
    board.from_board = Mishap(MISHAPS[mishap])
    assert runs_counted(board, 3) == 3
    assert board.from_board.starts == 3


@pytest.mark.parametrize("mishap", MISHAPS)
def test_a_run_happens_once_whatever_befalls_its_start(board, mishap):
    board.to_board = Mishap(MISHAPS[mishap])
    assert runs_counted(board, 3) == 3
    assert board.to_board.starts >= 3


def test_a_start_that_lost_its_end_acts_when_the_next_request_comes(board):
    board.to_board = Mishap(lambda packet: packet[:-1])
    assert runs_counted(board, 3) == board.to_board.starts == 3


def repeat_after_a_pause(monkeypatch, wanted):
    """Each wanted request reaches the board again, once the board has answered it."""
    write = serial.Serial.write

    def write_twice(port, data):
        if wanted(data):
            answered, deadline = port.in_waiting + 8, time.monotonic() + 1
            write(port, data)
            while port.in_waiting < answered and time.monotonic() < deadline:
                time.sleep(0.001)
            time.sleep(0.02)
        return write(port, data)

    monkeypatch.setattr(serial.Serial, "write", write_twice)


def test_every_other_request_may_act_twice(board, monkeypatch):
    repeat_after_a_pause(monkeypatch, lambda data: START not in data)
    assert runs_counted(board, 2) == 2


def test_a_start_that_the_line_itself_repeats_is_found_out(board, monkeypatch):
    repeat_after_a_pause(monkeypatch, lambda data: START in data)
    with pytest.raises(Restarted, match="delivered a start twice"):
        runs_counted(board, 1)


def test_the_port_is_never_reconfigured_once_the_board_is_found(board, monkeypatch):
    with contextlib.closing(link.Link(board.port)) as connection:
        monkeypatch.setattr(serial.Serial, "_reconfigure_port", lambda *_: pytest.fail("it was"))
        board.from_board = Noise(every=40)
        connection.write(0, data := bytes(range(200)))
        assert b"".join(connection.read(at, 10) for at in range(0, 200, 10)) == data
    assert board.from_board.hits


@pytest.mark.skipif(not hasattr(termios, "B1000000"), reason="only Linux's terminals have the rate")
def test_the_driver_finds_a_lower_baud_rate_past_one_that_the_adapter_refuses(board, monkeypatch):
    def refuse_the_fastest(port, when, settings):
        if settings[5] == termios.B1000000:
            raise termios.error(22, "Invalid argument")
        set_attributes(port, when, settings)

    def in_tune(data):
        return data if termios.tcgetattr(board._theirs)[5] == termios.B230400 else b""

    set_attributes, board.to_board = termios.tcsetattr, in_tune
    monkeypatch.setattr(termios, "tcsetattr", refuse_the_fastest)
    assert runs_counted(board, 1) == 1
