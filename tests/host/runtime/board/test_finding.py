"""Without --port, the board is found by what USB says of each port."""

import pytest
from serial.tools import list_ports
from serial.tools.list_ports_common import ListPortInfo

import systolite
from systolite.runtime.board.finding import find_port


def port(device, vid=None, pid=None, product=None, location=None):
    info = ListPortInfo(device, skip_link_detection=True)
    info.vid, info.pid, info.product, info.location = vid, pid, product, location
    return info


NATIVE = port("ttyACM1", 0x1209, 1, "Systolite")
ULX3S = port("ttyUSB0", 0x0403, 0x6015, "ULX3S FPGA 85K v3.0.8")
ICEBREAKER = [
    port(f"ttyUSB{n + 1}", 0x0403, 0x6010, "iCEBreaker V1.0e", f"1-2:1.{n}") for n in (0, 1)
]
OTHERS = [
    port("ttyS0"),
    port("ttyUSB7", 0x0403, 0x6010, "Lathe"),
    port("ttyACM0", 0x1209, 1, "Toy"),
]


@pytest.fixture
def plug(monkeypatch):
    return lambda *ports: monkeypatch.setattr(list_ports, "comports", lambda: [*OTHERS, *ports])


@pytest.mark.parametrize(
    ("ports", "found"),
    [([NATIVE, ULX3S], "ttyACM1"), ([ULX3S], "ttyUSB0"), (ICEBREAKER, "ttyUSB2")],
)
def test_one_board(plug, ports, found):
    plug(*ports)
    assert find_port() == found


def test_two_boards_or_none(plug, command):
    plug(ULX3S, *ICEBREAKER)
    with pytest.raises(systolite.SystoliteError, match="boards on ttyUSB0 and ttyUSB2"):
        systolite.matmul([1], [1], backend="board")
    plug()
    assert "FAILED link: no board was found" in command("doctor", status=1).out
