// The far end of a board's serial line, behind a C API. It touches only the pins.

#include "pins.h"

#include <deque>

class Line {
 public:
  explicit Line(uint32_t divisor) : divisor(divisor) {
    design.rx.set(1);
    reset();
  }

  void reset() {
    design.rst.set(1);
    tick();
    design.rst.set(0);
  }

  // Stops early once nothing has happened for longer than a page takes to write.
  // Returns whether the board is still at work.
  bool run(uint64_t cycles) {
    while (cycles-- && !quiet()) tick();
    return !quiet();
  }

  std::deque<uint8_t> to_board, from_board;
  uint64_t still = 0;

 private:
  static constexpr uint32_t FRAME_BITS = 10;

  Design design;
  uint32_t divisor;
  uint32_t sending = 0, send_cycles = 0;  // Cycles left of the frame.
  uint32_t receiving = 0, receive_cycles = 0;  // Cycles since the start bit began.

  bool quiet() const { return to_board.empty() && still > 4096 + FRAME_BITS * divisor; }

  void tick() {
    if (!send_cycles && !to_board.empty()) {
      sending = to_board.front() << 1 | 1 << (FRAME_BITS - 1);
      to_board.pop_front();
      send_cycles = FRAME_BITS * divisor;
    }
    if (send_cycles) design.rx.set(sending >> (FRAME_BITS - 1 - --send_cycles / divisor) & 1);
    design.settle();
    listen(design.tx.get());
    still = send_cycles || receive_cycles || design.busy.get() ? 0 : still + 1;
    design.rising_edge(-1);
  }

  void listen(uint32_t level) {
    if (!receive_cycles && level) return;
    uint32_t bit = receive_cycles / divisor;
    if (receive_cycles++ % divisor != divisor / 2) return;
    receiving = (bit ? receiving : 0) | level << bit;
    if (bit < FRAME_BITS - 1) return;
    if (level) from_board.push_back(receiving >> 1);
    receive_cycles = 0;
  }
};

extern "C" {
Line *line_new(uint32_t divisor) { return new Line(divisor); }
void line_delete(Line *line) { delete line; }
void line_reset(Line *line) { line->reset(); }
int line_run(Line *line, uint64_t cycles) { return line->run(cycles); }
void line_send(Line *line, const uint8_t *bytes, uint64_t size) {
  line->to_board.insert(line->to_board.end(), bytes, bytes + size);
}

// The next byte from the board, or -1.
int line_receive(Line *line) {
  if (line->from_board.empty()) return -1;
  int byte = line->from_board.front();
  line->from_board.pop_front();
  return byte;
}
}
