"""The pyserial driver, through a pseudo-terminal, against a board's top at its UART pins."""

import binascii
import contextlib
import dataclasses
import os
import pty
import termios
import time
from pathlib import Path

import numpy as np
import pytest
import serial

import systolite
from support.boards import ON_CHIP as BOARD
from support.boards import Noise, Tap, check_example, run
from support.example import MODEL, ROOT
from support.networks import Network
from support.shared import shared
from systolite.doctor import examine
from systolite.runtime import backends
from systolite.runtime.board import line, link
from systolite.runtime.board.machine import Attached, BoardMachine
from systolite.runtime.optional_units import OPTIONAL_UNITS
from systolite_hdl.board.boards import BOARDS
from systolite_hdl.board.links.protocol import header
from systolite_sim.machine import CoreFault
from systolite_sim.rtl.board import SimulatedBoard


@pytest.fixture
def board():
    with SimulatedBoard(BOARD) as simulated:
        yield simulated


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


def test_kws_is_compiled_for_the_board_and_its_weights_are_sent_once(board, monkeypatch):
    # On a busy machine the simulation answers late, and a repeated request would count twice.
    monkeypatch.setattr(link, "FIRST_WAIT_SECONDS", line.PATIENCE_SECONDS)
    board.to_board = sent = Tap()
    result = check_kws(board, samples=3)
    assert result.config == BOARD.config
    assert len(set(result.cycles)) == 1
    assert sum(result.counters.values()) == result.cycles[0]
    assert sum(layer.cycles for layer in result.layers) == pytest.approx(result.cycles[0], rel=0.1)
    program = systolite.compile(shared("models/mlperf-tiny/kws/model.tflite"), config=BOARD.config)
    assert len(program.image) < sent.count < 1.5 * len(program.image)


def test_a_board_is_not_sent_the_weights_that_it_still_holds(board):
    def bytes_sent():
        board.to_board = sent = Tap()
        check_example(board)
        return sent.count

    image = len(systolite.compile(MODEL, config=BOARD.config).image)
    assert bytes_sent() > image > 4 * bytes_sent()
    systolite.matmul(np.ones(3, np.int8), np.ones(3, np.int8), backend="board", port=board.port)
    assert bytes_sent() > image
    board.press_reset()
    assert bytes_sent() > image


def test_a_kept_image_gets_its_state_again_and_a_half_sent_one_is_not_kept(board):
    def load(image, progress=lambda _: None):
        with contextlib.closing(link.Link(board.port)) as connection:
            machine = BoardMachine(Attached(connection), 512, progress)
            machine.load(8, image, state_bytes=2)
            held = machine.read(8, len(image))
            machine.write(8, b"run")  # Its third byte is no state, so it shows what was not sent.
            connection.flush()
            return held

    def interrupt(text):
        raise KeyboardInterrupt

    assert [load(b"first"), load(b"first"), load(b"other")] == [b"first", b"finst", b"other"]
    with pytest.raises(KeyboardInterrupt):
        load(b"first", interrupt)
    assert load(b"other") == b"other"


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
    machine.load(0, code := systolite.assemble(listing, BOARD.config))
    machine.start(0, len(code))
    return machine


def test_an_interrupted_run_does_not_disturb_the_next(board):
    connection = link.Link(board.port)
    start(connection, "matmul address=0 width=1 depth=1\nhalt")  # It never gets its weights.
    connection.line.send(line.frame(bytes(5)) + line.frame(bytes(99))[:50])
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
    with pytest.raises(
        systolite.SystoliteError, match=r"needs [\d,]+ bytes .* has 40,960. .* ulx3s-45f"
    ):
        systolite.matmul(
            np.ones(210, np.int8), np.eye(210, dtype=np.int8), backend="board", port=board.port
        )
    assert sent.count < 500


def test_a_refusal_for_memory_says_how_much_and_which_boards(tmp_path):
    net = Network(0)
    net.dense(net.input((1, 700)), 700)
    (path := tmp_path / "m.tflite").write_bytes(net.to_bytes())
    cause = r"needs about 5\d\d,\d+\. These boards have enough: ecpix5-85f, ulx3s-85f-sdram\.$"
    with pytest.raises(systolite.SystoliteError, match=cause):
        systolite.compile(path, config="icebreaker")


def test_a_port_with_no_board(monkeypatch):
    monkeypatch.setattr(line, "PATIENCE_SECONDS", 0.2)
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
START = line.frame(header(4, 4, number=0, registers=1, write=1))[2:9]
"""A start's header after its number, as it is on the line. A stop has the same."""


def runs_counted(board, starts):
    with contextlib.closing(link.Link(board.port)) as connection:
        machine = BoardMachine(Attached(connection), 256, lambda _: None)
        machine.load(0, code := systolite.assemble(COUNTER, BOARD.config))
        machine.write(200, bytes([1, *[0] * 8]))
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


@pytest.mark.parametrize("mishap", MISHAPS)
def test_a_run_happens_once_whatever_befalls_the_reply_to_its_start(board, mishap):
    board.from_board = Mishap(MISHAPS[mishap])
    assert runs_counted(board, 3) == 3
    assert board.from_board.starts >= 3


@pytest.mark.parametrize("mishap", MISHAPS)
def test_a_run_happens_once_whatever_befalls_its_start(board, mishap):
    board.to_board = Mishap(MISHAPS[mishap])
    assert runs_counted(board, 3) == 3
    assert board.to_board.starts >= 3


def test_a_start_that_lost_its_end_acts_when_the_next_request_comes(board):
    board.to_board = Mishap(lambda packet: packet[:-1])
    assert runs_counted(board, 3) == 3


@pytest.mark.parametrize("replies", ["kept", "lost"])
def test_every_request_may_come_again_later(board, monkeypatch, replies):
    """So a start is repeated after its run has ended."""
    write, earlier = serial.Serial.write, [b""]

    def write_with_an_old_one(port, data):
        earlier.append(data)
        return write(port, data + earlier[max(len(earlier) - 4, 0)])

    monkeypatch.setattr(serial.Serial, "write", write_with_an_old_one)
    if replies == "lost":
        board.from_board = Mishap(MISHAPS["lost"])
    assert runs_counted(board, 3) == 3


def test_many_packets_are_in_flight_and_stay_in_order_on_a_bad_line(board):
    data = np.random.default_rng(0).bytes(3000)
    with contextlib.closing(link.Link(board.port)) as connection:
        waits = connection.turnarounds
        board.to_board, board.from_board = Noise(every=900), Noise(every=700)
        for shift in (0, 5):  # The second covers most of the first.
            connection.write(shift, data)
        assert connection.read(0, 3005) == data[:5] + data
        assert connection.turnarounds == waits + 1
        assert connection.recoveries >= 4


def test_a_slow_board_is_waited_for_as_long_as_it_answers(board):
    delays = [2.2] * 4  # Together, longer than the driver waits for a silent board.

    def slowly(data):
        if delays and data.endswith(b"\xc0"):
            time.sleep(delays.pop())
        return data

    with contextlib.closing(link.Link(board.port)) as connection:
        board.from_board = slowly
        connection.write(0, data := np.random.default_rng(0).bytes(1500))
        assert connection.read(0, 1500) == data
    assert not delays


def test_a_line_that_loses_every_long_packet(board, monkeypatch):
    monkeypatch.setattr(link, "MOST_RECOVERIES", 3)
    with contextlib.closing(link.Link(board.port)) as connection:
        board.to_board = lambda data: data.replace(b"long", b"")
        connection.write(0, b"long" * 9)
        with pytest.raises(systolite.SystoliteError, match="loses nearly every long packet"):
            connection.flush()


def test_a_bitstream_of_0_1_0_is_told_by_its_protocol(board):
    """Its bridge answers a read of ``identity`` so, and hears nothing of today's packets."""
    asked, answer = (
        body + binascii.crc_hqx(body, 0xFFFF).to_bytes(2) + b"\xc0"
        for body in (b"\0\0\x40\0\3", b"\0\0\x40\0\3TSYS")
    )
    board.to_board = lambda data: board._uart.write(answer * (asked in data)) or b""
    with pytest.raises(systolite.SystoliteError, match=r"from Systolite 0\.1\.0.*systolite build"):
        run(board, MODEL, None)


def test_the_doctor_names_a_wrong_product(board, command, monkeypatch):
    assert command("doctor", "--port", board.port).out.count("ok ") == 3
    read = BoardMachine.read
    monkeypatch.setattr(BoardMachine, "read", lambda *asked: b"?" + read(*asked)[1:])
    *passed, last = examine(board.port)
    assert [each.passed for each in (*passed, last)] == [True, True, False]
    assert last.detail.startswith("1 of a product's 576 values are wrong")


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
        return data if termios.tcgetattr(board._uart.theirs)[5] == termios.B230400 else b""

    set_attributes, board.to_board = termios.tcsetattr, in_tune
    monkeypatch.setattr(termios, "tcsetattr", refuse_the_fastest)
    assert runs_counted(board, 1) == 1
