// What lies around a board's top, behind a C API.

#include "pins.h"
#include "board.h"
#if defined(HAS_ulpi_dir)
#include "usb_ulpi.h"
#elif defined(HAS_usb_pullup)
#include "usb_wires.h"
#else
struct UsbBoard : Board {  // It has no USB, so time just passes.
  using Board::Board;
  void idle(uint64_t time) { run_for(time); }
};
#endif

extern "C" {
UsbBoard *board_new(const BoardSetup *setup) {
  UsbBoard *board = new UsbBoard(*setup);
  board->reset(true);
  return board;
}
void board_delete(UsbBoard *board) { delete board; }
void board_reset(UsbBoard *board) { board->reset(false); }
void board_idle(UsbBoard *board, uint64_t time) { board->idle(time); }
uint64_t board_time(UsbBoard *board) { return board->now; }
int board_is_quiet(UsbBoard *board) { return board->is_quiet(); }
void board_stir(UsbBoard *board) { board->still = 0; }

const char *board_violation(UsbBoard *board) {
#ifdef HAS_DRAM
  return board->dram->chip.violation.c_str();
#else
  return "";
#endif
}

void uart_send(UsbBoard *board, const uint8_t *bytes, uint64_t size) {
  board->uart.to_board.insert(board->uart.to_board.end(), bytes, bytes + size);
}

// The next byte from the board, or -1.
int uart_receive(UsbBoard *board) {
  std::deque<uint8_t> &bytes = board->uart.from_board;
  if (bytes.empty()) return -1;
  int byte = bytes.front();
  bytes.pop_front();
  return byte;
}

#ifdef HAS_usb_clk
int usb_is_connected(UsbBoard *board) { return board->is_connected(); }
int usb_reset(UsbBoard *board) { return board->reset_bus(); }
void usb_send(UsbBoard *board, const uint8_t *bytes, uint64_t size) { board->send(bytes, size); }

uint64_t usb_receive(UsbBoard *board, uint8_t *bytes, uint64_t room) {
  std::vector<uint8_t> packet = board->receive();
  std::copy_n(packet.begin(), room = std::min<uint64_t>(room, packet.size()), bytes);
  return room;
}
#endif
}
