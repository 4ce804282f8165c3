// The host's end of a full-speed cable, bit by bit on D+ and D-. Include "board.h" first.

#include <vector>

class UsbBoard : public Board {
 public:
  using Board::Board;

  // The device's pull-up makes the idle line J.
  bool is_connected() { return design.usb_pullup.get(); }

  void idle(uint64_t time) {
    put(is_connected() ? J : SE0);
    run_for(time);
  }

  // Says whether the device has gone to high speed.
  bool reset_bus() {
    put(SE0);
    run_for(RESET_PS);
    idle(10 * BIT_PS);
    return false;
  }

  void send(const uint8_t *bytes, size_t size) {
    idle(2 * BIT_PS);
    level = J, ones = 0;
    for (size_t n = 0; n <= size; n++)
      for (int bit = 0; bit < 8; bit++) send_bit((n ? bytes[n - 1] : SYNC) >> bit & 1);
    put(SE0);
    run_for(2 * BIT_PS);
    put(J);
  }

  // A packet, or nothing if none starts within the 18 bit times that a host must allow.
  std::vector<uint8_t> receive() {
    for (uint64_t end = now + 18 * BIT_PS; driven() != K; look())
      if (now >= end) return {};
    std::vector<uint8_t> bytes;
    uint32_t count = 0;
    auto take = [&](uint32_t bit) {
      if (count % 8 == 0) bytes.push_back(0);
      bytes.back() |= bit << count++ % 8;
    };
    // Each change of level is a 0, and each further bit time at that level a 1.
    for (bool is_stuffed = false; driven() != SE0;) {
      uint64_t began = now;
      for (uint32_t held = driven(); driven() == held; look())
        if (now - began > 8 * BIT_PS) return {};
      uint32_t more = (now - began + BIT_PS / 2) / BIT_PS - 1;
      if (!is_stuffed) take(0);
      for (uint32_t n = 0; n < more; n++) take(1);
      is_stuffed = more == 6;
    }
    while (design.usb_dp_oe.get()) look();
    if (count % 8 || bytes.empty() || bytes[0] != SYNC) return {};
    return {bytes.begin() + 1, bytes.end()};
  }

 private:
  enum { SE0, J, K };  // With D+ as the low bit.
  static constexpr uint8_t SYNC = 0x80;
  static constexpr uint64_t BIT_PS = 83360;  // The host's clock is 0.03% slow.
  static constexpr uint64_t RESET_PS = 50000000;
  uint32_t level = J, ones = 0;

  void put(uint32_t state) {
    design.usb_dp_i.set(state & 1);
    design.usb_dn_i.set(state >> 1);
  }

  uint32_t driven() {
    return design.usb_dp_oe.get() ? design.usb_dp_o.get() | design.usb_dn_o.get() << 1 : J;
  }

  // The device's inputs see what it drives itself.
  void look() {
    while (!step()) {}
    put(driven());
  }

  void send_bit(uint32_t bit) {
    if (!bit) level ^= J ^ K;
    put(level);
    run_for(BIT_PS);
    ones = bit ? ones + 1 : 0;
    if (ones == 6) send_bit(0);
  }
};
