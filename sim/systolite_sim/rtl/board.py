"""A board's top, simulated at its UART pins, on a pseudo-terminal.

``python -m systolite_sim.rtl.board NAME`` serves one until it is interrupted.
"""

import os
import pty
import select
import sys
import threading
import tty
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_uint32, c_uint64, c_void_p
from typing import Self

from systolite_hdl.board.boards import Board, find_board
from systolite_hdl.board.top import BoardTop
from systolite_hdl.emit.tools import ending_cleanly
from systolite_hdl.emit.verilog import TOP, emit
from systolite_hdl.errors import SystoliteError

from . import build

_SLICE_CYCLES = 500

Noise = Callable[[bytes], bytes]
"""What becomes of some bytes on the line."""


def board_design(board: Board) -> build.Design:
    settings = (board.config, board.link, board.memory, board.clock_hz)
    return build.Design(
        board.name, settings, lambda: emit(BoardTop.of(board), name=TOP), "board_harness.cc"
    )


class SimulatedBoard:
    """Inside a ``with`` block, a driver can open ``port`` as it would a real board's.

    ``to_board`` and ``from_board`` can be replaced, to damage the bytes.
    """

    def __init__(self, board: Board, announce: build.Announce = lambda _: None) -> None:
        path = build.library(
            board_design(board), simulator=build.default_simulator(), waves=False, announce=announce
        )
        self._library = build.load(
            path,
            line_new=(c_void_p, c_uint32),
            line_delete=(None, c_void_p),
            line_reset=(None, c_void_p),
            line_run=(c_int, c_void_p, c_uint64),
            line_send=(None, c_void_p, c_char_p, c_uint64),
            line_receive=(c_int, c_void_p),
        )
        self._divisor = round(board.clock_hz / board.baud)
        self.to_board: Noise = lambda data: data
        self.from_board: Noise = lambda data: data
        self._resetting = self._stopping = False

    def __enter__(self) -> Self:
        self._ours, self._theirs = pty.openpty()
        tty.setraw(self._theirs)
        self.port = os.ttyname(self._theirs)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping = True
        self._thread.join()
        os.close(self._ours)
        os.close(self._theirs)

    def press_reset(self) -> None:
        self._resetting = True

    def _serve(self) -> None:
        library, working = self._library, False
        line = library.line_new(self._divisor)
        while not self._stopping:
            if select.select([self._ours], [], [], 0 if working else 0.02)[0]:
                data = self.to_board(os.read(self._ours, 4096))
                library.line_send(line, data, len(data))
            if self._resetting:
                self._resetting = False
                library.line_reset(line)
            working = library.line_run(line, _SLICE_CYCLES)
            if reply := bytes(iter(lambda: library.line_receive(line), -1)):
                os.write(self._ours, self.from_board(reply))
        library.line_delete(line)


def main() -> None:
    try:
        board = find_board(" ".join(sys.argv[1:]))
        with (
            ending_cleanly(),
            SimulatedBoard(board, lambda text: print(text, file=sys.stderr)) as simulated,
        ):
            print(f"Run with: --backend board --port {simulated.port}", flush=True)
            threading.Event().wait()
    except SystoliteError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
