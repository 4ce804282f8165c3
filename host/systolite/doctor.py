"""Tests a board step by step, so that the first step to fail points at the cause."""

import contextlib
import random
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from systolite_hdl.board.boards import in_units
from systolite_hdl.board.links.protocol import FACTS_AT, LANES, PAGE_BYTES
from systolite_hdl.errors import SystoliteError

from .products import multiply_on
from .runtime.backends import Backend, CoreChoice, silent
from .runtime.board.finding import find_port
from .runtime.board.link import Link
from .runtime.board.machine import Attached
from .runtime.board.memory_check import test_memory

STEPS = ("link", "memory", "product")
LINK_PACKETS = 8
SIDE = 24
"""Of the matrices that are multiplied, unless the array is larger."""


class Finding(NamedTuple):
    step: str
    passed: bool
    detail: str


def examine(port: str | None) -> Iterator[Finding]:
    """Stops after a step that fails. The board's memory is overwritten."""
    step = STEPS[0]
    try:
        with contextlib.closing(Link(port or find_port())) as link:
            board = Attached(link)
            for step, test in zip(STEPS, (_link, _memory, _product), strict=True):
                yield Finding(step, True, test(board))
    except SystoliteError as error:
        yield Finding(step, False, str(error))


def _link(board: Attached) -> str:
    """Long packets go each way. These bytes choose no lane, so the memory ignores them."""
    link = board.link
    for _ in range(LINK_PACKETS):
        noise = bytes(byte >> LANES << LANES for byte in random.randbytes(PAGE_BYTES))
        link.write(FACTS_AT, noise, registers=True)
        link.read(0, PAGE_BYTES, registers=True)
    trouble = f" It had to recover {link.recoveries} times: check the cable." * bool(
        link.recoveries
    )
    return (
        f"{link.port} reaches {board.config} at {board.clock_hz / 1e6:g} MHz, over "
        f"{'USB' if link.facts.over_usb else 'a UART'}.{trouble}"
    )


def _memory(board: Attached) -> str:
    board.stop()
    board.set("size", 0)  # No program is there any more.
    settings = board.level_reads()
    test_memory(board.link, board.memory_bytes)
    lanes = "".join(
        f" Lane {lane} reads with slip {slip} and delay {delay}."
        for lane, (slip, delay) in enumerate(settings)
    )
    return f"every data, mask and address wire of its {in_units(board.memory_bytes)} works.{lanes}"


def _product(board: Attached) -> str:
    """Every cell of the array takes part."""
    side = max(SIDE, board.config.rows, board.config.cols)
    a, b = np.random.default_rng(0).integers(-128, 128, (2, side, side), np.int8)
    backend = Backend("board", CoreChoice(board.config, is_literal=True), silent, board)
    product = multiply_on(backend, a, b)
    if wrong := np.count_nonzero(product.value != a.astype(int) @ b):
        raise SystoliteError(
            f"{wrong} of a product's {side * side} values are wrong, though the link and memory "
            "work. The likely cause is a weak power supply, or a clock that this chip does not "
            "meet: build with a lower --clock-mhz."
        )
    return f"a {side}×{side} product is exact, in {product.cycles:,} cycles."
