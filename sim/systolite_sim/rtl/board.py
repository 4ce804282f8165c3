"""A board's top, simulated at its pins, with each of its serial ports on a pseudo-terminal.

``python -m systolite_sim.rtl.board NAME`` serves one until it is interrupted.
"""

import contextlib
import ctypes
import os
import pty
import select
import sys
import threading
import tty
from collections.abc import Callable, Sequence
from ctypes import c_char_p, c_int, c_uint64, c_void_p
from typing import Self

import numpy as np

from systolite_hdl.board.boards import Board, find_board
from systolite_hdl.board.links.usb import HighSpeedUsb, Usb
from systolite_hdl.board.memories.dram import OffChip
from systolite_hdl.board.top import BoardTop
from systolite_hdl.emit.tools import ending_cleanly
from systolite_hdl.emit.verilog import TOP, emit
from systolite_hdl.errors import SystoliteError

from . import build
from .dram import Defects, Window, dram_setup, refuse_violation, with_foreign_modules
from .usb_host import UsbHost

_SLICE_CYCLES = 500
_PICOSECONDS = 10**12

Noise = Callable[[bytes], bytes]
"""What becomes of some bytes on the line."""


class BoardSetup(ctypes.Structure):
    _fields_ = [(name, c_uint64) for name in ("divisor", "period", "usb_period")]
    _fields_ += [("dram", c_void_p)]


def board_design(board: Board) -> build.Design:
    def verilog() -> str:
        top = emit(BoardTop.of(board), name=TOP)
        return with_foreign_modules(top, board.memory.foreign_verilog(board.clock_hz))

    settings = (board.config, board.link, board.memory, board.clock_hz)
    return build.Design(board.name, settings, verilog, "board_harness.cc", ("training", "pod"))


class _Terminal:
    """Our end of a pseudo-terminal. What the driver has not read yet waits here."""

    def __init__(self) -> None:
        self.ours, self.theirs = pty.openpty()
        tty.setraw(self.theirs)
        os.set_blocking(self.ours, False)
        self._unread = b""

    def read(self) -> bytes:
        with contextlib.suppress(BlockingIOError):
            return os.read(self.ours, 4096)
        return b""

    def write(self, data: bytes) -> None:
        self._unread += data
        with contextlib.suppress(BlockingIOError):
            self._unread = self._unread[os.write(self.ours, self._unread) :]

    def close(self) -> None:
        os.close(self.ours)
        os.close(self.theirs)


class SimulatedBoard:
    """Inside a ``with`` block, a driver can open ``port`` as it would a real board's.

    That is USB's if the board has it, and ``uart_port`` is always the UART's. ``to_board`` and
    ``from_board`` can be replaced, to damage the bytes. ``windows`` are those of DDR3's PHY, and
    ``usb_error`` is how far USB's clock is from its frequency, as a share. If the DRAM or the USB
    host finds a rule broken, the board falls silent, and the block ends with that error.
    """

    def __init__(
        self,
        board: Board,
        announce: build.Announce = lambda _: None,
        *,
        windows: Sequence[Window] = (Window(1, 2, 5), Window(2, 3, 6)),
        defects: Defects | None = None,
        usb_error: float = 1e-4,
    ) -> None:
        self._has_usb, simulator = isinstance(board.link, Usb), build.default_simulator()
        if self._has_usb and simulator != "verilator":
            raise SystoliteError(
                f"the {board.name} has several clocks, so its top needs Verilator 5 on PATH. "
                f"Without that, simulate its core and DRAM: --config {board.name}"
            )
        self._library = build.load(
            build.library(board_design(board), simulator=simulator, waves=False, announce=announce),
            board_new=(c_void_p, c_void_p),
            board_delete=(None, c_void_p),
            board_reset=(None, c_void_p),
            board_idle=(None, c_void_p, c_uint64),
            board_time=(c_uint64, c_void_p),
            board_is_quiet=(c_int, c_void_p),
            board_stir=(None, c_void_p),
            board_violation=(c_char_p, c_void_p),
            uart_send=(None, c_void_p, c_char_p, c_uint64),
            uart_receive=(c_int, c_void_p),
        )
        usb_hz = (60e6 if isinstance(board.link, HighSpeedUsb) else 48e6) * (1 + usb_error)
        periods = _PICOSECONDS // board.clock_hz, round(_PICOSECONDS / usb_hz) * self._has_usb
        self._setup = BoardSetup(round(board.clock_hz / board.baud), *periods)
        if isinstance(board.memory, OffChip):
            self.dram = np.zeros(board.memory.chip.size, np.uint8)
            self._dram_setup = dram_setup(board.memory, board.clock_hz, self.dram, windows)
            self._dram_setup.defects = defects or Defects()
            self._setup.dram = ctypes.addressof(self._dram_setup)
        self.to_board: Noise = lambda data: data
        self.from_board: Noise = lambda data: data
        self._resetting = self._stopping = False
        self._error: SystoliteError | None = None

    def __enter__(self) -> Self:
        self._board = self._library.board_new(ctypes.byref(self._setup))
        self.usb = UsbHost(self._library, self._board) if self._has_usb else None
        self._uart, self._usb, self._for_usb = _Terminal(), _Terminal(), b""
        self.uart_port = os.ttyname(self._uart.theirs)
        self.port = os.ttyname(self._usb.theirs) if self.usb else self.uart_port
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopping = True
        self._thread.join()
        self._library.board_delete(self._board)
        self._uart.close()
        self._usb.close()
        if self._error:
            raise self._error

    def press_reset(self) -> None:
        self._resetting = True

    def wait(self) -> None:
        """Returns only if a rule is broken."""
        self._thread.join()

    def _serve(self) -> None:
        """Simulated time stands still while nothing happens."""
        library, board = self._library, self._board
        try:
            while not self._stopping:
                if self._resetting:
                    self._resetting = False
                    library.board_reset(board)
                    library.board_stir(board)
                moved = self._serve_uart() | self._serve_usb()
                if moved:
                    library.board_stir(board)
                elif library.board_is_quiet(board):
                    select.select([self._uart.ours, self._usb.ours], [], [], 0.02)
                else:
                    library.board_idle(board, _SLICE_CYCLES * self._setup.period)
                refuse_violation(library.board_violation(board))
        except SystoliteError as error:
            self._error = error

    def _serve_uart(self) -> bool:
        if data := self._uart.read():
            changed = self.to_board(data)
            self._library.uart_send(self._board, changed, len(changed))
        reply = bytes(iter(lambda: self._library.uart_receive(self._board), -1))
        self._uart.write(reply and self.from_board(reply))
        return bool(data)

    def _serve_usb(self) -> bool:
        if not self.usb:
            return False
        while data := self._usb.read():  # At the simulation's pace, a write would time out.
            self._for_usb += self.to_board(data)
        if not self._for_usb and self._library.board_is_quiet(self._board):
            self._usb.write(b"")
            return False
        if sending := bool(self._for_usb):
            self._for_usb = self._for_usb[self.usb.write(self._for_usb) :]
        reply = self.usb.read()
        self._usb.write(reply and self.from_board(reply))
        return sending or bool(reply)


def main() -> None:
    try:
        board = find_board(" ".join(sys.argv[1:]))
        with (
            ending_cleanly(),
            SimulatedBoard(board, lambda text: print(text, file=sys.stderr)) as simulated,
        ):
            print(f"Run with: --backend board --port {simulated.port}", flush=True)
            if simulated.usb:
                print(f"That is its USB. Its UART is {simulated.uart_port}.", flush=True)
            simulated.wait()
    except SystoliteError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
