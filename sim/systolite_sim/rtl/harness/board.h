// A board's top with its clocks, its UART and its DRAM. Only the pins are touched.

#include <optional>

#include "uart_line.h"
#if defined(HAS_sdram_a) || defined(HAS_dfi_address)
#define HAS_DRAM
#include "dram_pins.h"
#else
struct DramSetup;
#endif

// Mirrored by `BoardSetup` in board.py. Times are in picoseconds.
struct BoardSetup {
  uint64_t divisor, period;
  uint64_t usb_period;  // Of USB's fastest clock, which is unrelated to the core's.
  const DramSetup *dram;
};

class Board {
 public:
  explicit Board(const BoardSetup &setup) : uart(setup.divisor, design), setup(setup) {
#ifdef HAS_DRAM
    dram.emplace(*setup.dram, design);
#endif
  }

  // The button. With `everything`, USB's domains are reset too, as at power-up.
  void reset(bool everything) {
    set_resets(1, everything);
    run_for(RESET_PS);
    set_resets(0, everything);
#ifdef HAS_DRAM
    dram->power_on();
#endif
  }

  void run_for(uint64_t time) {
    uint64_t end = now + time;
    while (std::min(next_cycle, next_usb_edge) <= end) step();
    now = end;
  }

  // Takes the next clock edge, and says whether it was USB's.
  bool step() {
    if (next_cycle <= next_usb_edge) return cycle(), false;
#ifdef HAS_usb_clk
    now = next_usb_edge;
    next_usb_edge += setup.usb_period;
    design.settle();
    before_usb_edge();
#ifdef HAS_usb_io_clk
    design.usb_io_clk.set(1);
    design.usb_clk.set(usb_edges++ % 4 == 0);
    design.show_change();
    design.usb_io_clk.set(0);
#else
    design.usb_clk.set(1);
    design.show_change();
#endif
    design.usb_clk.set(0);
#endif
    return true;
  }

  // Whether nothing has happened for longer than the bridge takes over its waiting requests.
  bool is_quiet() const { return !uart.is_active() && still > 32768; }

  Design design;
  UartLine uart;
#ifdef HAS_DRAM
  std::optional<DramOnPins> dram;
#endif
  uint64_t now = 0, still = 0;

 protected:
  virtual void before_usb_edge() {}

 private:
  static constexpr uint64_t RESET_PS = 1000000;

  const BoardSetup setup;
  uint64_t next_cycle = 0, next_usb_edge = setup.usb_period ? 777 : UINT64_MAX, usb_edges = 0;

  void set_resets(uint32_t level, bool everything) {
    design.rst.set(level);
#ifdef HAS_usb_rst
    if (everything) design.usb_rst.set(level);
#endif
#ifdef HAS_usb_io_rst
    if (everything) design.usb_io_rst.set(level);
#endif
  }

  void cycle() {
    now = next_cycle;
    next_cycle += setup.period;
    bool is_active = uart.is_active() || design.busy.get();
    uart.drive();
#ifdef HAS_DRAM
    dram->drive();
#endif
    design.settle();
    uart.watch();
#ifdef HAS_DRAM
    if (!design.rst.get()) dram->watch();
    is_active |= !dram->chip.is_ready();
#endif
    still = is_active ? 0 : still + 1;
    design.rising_edge(-1);
  }
};
