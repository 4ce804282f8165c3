"""A board's replies, damaged, cut short, repeated or random, as the driver reads and runs."""

import contextlib
import functools
import random
from unittest import mock

import systolite
from support.builder import Network
from support.damage import damaged, odd_number
from support.fake_board import FakeBoard
from systolite.compiler import compile_graph
from systolite.importers import read_model
from systolite.runtime.board.line import frame, unframe
from systolite.runtime.board.link import Link
from systolite_hdl.board.boards import BOARDS
from systolite_hdl.board.links.protocol import END, FACTS_AT
from systolite_hdl.spec.registers import OFFSETS

_CONFIGS = [BOARDS[name].config for name in ("ulx3s-12f", "icebreaker")] * 20
_CONFIGS += [BOARDS["ulx3s-85f-sdram"].config] * 8 + [BOARDS["ecpix5-85f"].config]
"""DRAM is tested before each run, and DDR3 is levelled too, so those come less often."""


class BadLine:
    """Harms a share of the replies. With ``forges``, some of those get a sound CRC."""

    def __init__(self, rng, *, forges):
        self.rng, self.forges = rng, forges
        self.share, self.spared = rng.choice([0.01, 0.05, 0.2, 0.6, 1]), rng.choice([0, 3, 10])
        self.sent, self.stream = [], bytearray()

    def __call__(self, body):
        self.sent.append(bytes(body))
        is_spared = len(self.sent) <= self.spared or self.rng.random() > self.share
        self.stream += (data := frame(body) if is_spared else self._harmed(body))
        return data

    def _harmed(self, body):
        rng, packet = self.rng, frame(body)
        noise = rng.randbytes(rng.choice([1, 2, 8, 300]))
        if self.forges and rng.random() < 0.7:
            cut = body[: rng.randrange(len(body))]
            return frame(rng.choice([damaged(body, rng), damaged(body, rng), cut, body + noise]))
        at, earlier = rng.randrange(len(packet)), frame(rng.choice(self.sent[-20:]))
        spoilt = [damaged(packet, rng), packet[:at], packet[at:], packet[:at] + noise + packet[at:]]
        return rng.choice([*spoilt, b"", noise, packet * 3, earlier, earlier + packet])

    def passed_a_false_reply(self):
        """One damaged packet in 65,536 has a sound CRC by chance."""
        bodies = {unframe(packet) for packet in bytes(self.stream).split(bytes([END]))}
        return not bodies <= {None, *self.sent}


@functools.cache
def _program(config):
    net = Network(0)
    net.dense(net.input((1, 6)), 5)
    return compile_graph(read_model(net.to_bytes(), "model"), config)


def _reads_what_was_written(rng):
    line = BadLine(rng, forges=False)
    board = FakeBoard(_CONFIGS[0], carry=line, over_usb=rng.randrange(2))
    with board.plugged_in(), contextlib.closing(Link("fake")) as link:
        memory = bytearray(board.memory)
        for _ in range(rng.randint(1, 12)):
            start, length = rng.randrange(4096), rng.choice([1, 4, 300, 5000])
            if rng.random() < 0.5:
                memory[start : start + length] = data = rng.randbytes(length)
                link.write(start, data)
            else:
                is_right = link.read(start, length) == memory[start : start + length]
                assert is_right or line.passed_a_false_reply(), "a read gave wrong bytes"


def _runs_a_program(rng):
    """The registers may hold nonsense too, which every reply then repeats."""
    config = rng.choice(_CONFIGS)
    board = FakeBoard(config)
    if rng.random() < 0.6:
        board.carry = BadLine(rng, forges=True)
    elif rng.random() < 0.3:
        board.ending = rng.randrange(256)
    else:
        offsets = rng.choice([list(OFFSETS.values()), range(FACTS_AT, FACTS_AT + 12, 4)])
        board.set(rng.choice(offsets), odd_number(8, rng) % (1 << 32))
    with board.plugged_in():
        systolite.run(_program(config), backend="board", port="fake")


def trial(rng, folder):
    random.seed(rng.random())  # The driver draws its questions and its memory's patterns.
    with mock.patch("secrets.randbelow", random.randrange):
        rng.choice([_reads_what_was_written, _runs_a_program])(rng)
