// The far end of a board's UART. Each cycle, call `drive`, settle the design, and call `watch`.

#include <deque>

class UartLine {
 public:
  static constexpr uint32_t FRAME_BITS = 10;

  UartLine(uint32_t divisor, Pins &design) : divisor(divisor), design(design) { design.rx.set(1); }

  void drive() {
    if (!send_cycles && !to_board.empty()) {
      sending = to_board.front() << 1 | 1 << (FRAME_BITS - 1);
      to_board.pop_front();
      send_cycles = FRAME_BITS * divisor;
    }
    if (send_cycles) design.rx.set(sending >> (FRAME_BITS - 1 - --send_cycles / divisor) & 1);
  }

  void watch() {
    uint32_t level = design.tx.get();
    if (!receive_cycles && level) return;
    uint32_t bit = receive_cycles / divisor;
    if (receive_cycles++ % divisor != divisor / 2) return;
    receiving = (bit ? receiving : 0) | level << bit;
    if (bit < FRAME_BITS - 1) return;
    if (level) from_board.push_back(receiving >> 1);
    receive_cycles = 0;
  }

  bool is_active() const { return send_cycles || receive_cycles || !to_board.empty(); }

  std::deque<uint8_t> to_board, from_board;

 private:
  uint32_t divisor;
  Pins &design;
  uint32_t sending = 0, send_cycles = 0;  // Cycles left of the frame.
  uint32_t receiving = 0, receive_cycles = 0;  // Cycles since the start bit began.
};
