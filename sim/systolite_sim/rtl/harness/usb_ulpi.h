// A ULPI PHY with a high-speed host beyond it, cycle by cycle. Include "board.h" first.

#include <random>
#include <vector>

class UsbBoard : public Board {
 public:
  using Board::Board;

  bool is_connected() { return function_control & TERMINATION && !is_high_speed(); }

  void idle(uint64_t time) {
    for (uint64_t end = now + time; now < end;) serve();
  }

  // The device chirps K, and the host answers with K and J in turn. Says whether that worked.
  bool reset_bus() {
    host_level = SE0, chirped = false;
    for (uint64_t end = now + 7000 * MICROSECOND; !chirped && now < end;) serve();
    for (int turn = 0; turn < 8 && chirped; turn++) {
      host_level = turn % 2 ? J : K;
      idle(40 * MICROSECOND);
    }
    host_level = SE0;
    idle(20 * MICROSECOND);
    return is_high_speed();
  }

  void send(const uint8_t *bytes, size_t size) {
    for (int gap = 0; gap < 11; gap++) serve();
    cycle(1, 1, random());  // The turnaround, with NXT to say that a packet starts.
    for (int sync = 0; sync < 3; sync++) cycle(1, 0, VBUS | RECEIVING | J);
    for (size_t n = 0; n < size; n++) {
      if (is_stuffing()) cycle(1, 0, VBUS | RECEIVING | J);
      cycle(1, 1, bytes[n]);
    }
    cycle(1, 0, VBUS | SE0);
    cycle(0, 0, random());
  }

  // A packet, or nothing if none starts within the 816 bit times that a host must allow.
  std::vector<uint8_t> receive() {
    packet.clear();
    for (int waited = 0; waited < 816 / 8 && packet.empty(); waited++) serve();
    return packet;
  }

 private:
  enum { SE0, J, K, UNDRIVEN };
  static constexpr uint64_t MICROSECOND = 1000000;
  static constexpr uint32_t VBUS = 3 << 2, RECEIVING = 1 << 4;  // In an RX CMD.
  static constexpr uint32_t FUNCTION_CONTROL = 4, TERMINATION = 1 << 2;
  uint32_t function_control = 0x41, host_level = UNDRIVEN, reported = ~0u;
  uint32_t data = 0, stop = 0;  // What the link drove in the last cycle.
  uint64_t risen_at = 0;  // When the pull-up has charged the cable.
  bool chirped = false;
  std::vector<uint8_t> packet;
  std::mt19937 random;

  bool is_high_speed() const { return (function_control & 0x1f) == 0; }
  bool is_stuffing() { return random() % 64 == 0; }

  void before_usb_edge() override {
    data = design.ulpi_data_oe.get() ? design.ulpi_data_o.get() : 0;
    stop = design.ulpi_stp.get();
  }

  void cycle(uint32_t dir, uint32_t nxt, uint8_t given) {
    design.ulpi_dir.set(dir);
    design.ulpi_nxt.set(nxt);
    design.ulpi_data_i.set(given);
    while (!step()) {}
  }

  // One idle cycle, and whatever the link then asks for or has to be told.
  void serve() {
    cycle(0, 0, 0);
    uint32_t pulled = function_control & TERMINATION && now > risen_at ? J : SE0;
    uint32_t state = VBUS | (host_level == UNDRIVEN ? pulled : host_level);
    if (data >> 6 == 1) transmit(data & 15);
    else if (data >> 6 == 2) write_register(data & 63);
    else if (state != reported) {
      cycle(1, 0, random());
      cycle(1, 0, reported = state);
      cycle(0, 0, random());
    }
  }

  void write_register(uint32_t address) {
    cycle(0, 1, 0);
    cycle(0, 1, 0);
    uint32_t value = data;
    cycle(0, 0, 0);
    if (stop && address == FUNCTION_CONTROL) function_control = value, risen_at = now + MICROSECOND;
  }

  // With no PID, in the mode that has no bit stuffing, it is a chirp.
  void transmit(uint32_t pid) {
    std::vector<uint8_t> bytes = {uint8_t(pid | ~pid << 4)};
    for (int sync = 0; sync < 3; sync++) cycle(0, 0, 0);
    cycle(0, 1, 0);
    for (bool takes = true; cycle(0, takes, 0), !stop; takes = !is_stuffing())
      if (takes && pid) bytes.push_back(data);
    if (pid) packet = bytes;
    else chirped = (function_control & 0x1f) == 0x14;
  }
};
