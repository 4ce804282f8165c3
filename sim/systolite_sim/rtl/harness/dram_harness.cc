// A board's DRAM, from its AXI port to its chip, as the memory of a core in another library.

#include "pins.h"
#include "core_pins.h"
#include "dram_pins.h"

static void copy(Pin &to, const Pin &from) {
  std::memcpy(to.bytes, from.bytes, std::min(to.size, from.size));
}

class Dram : public OuterMemory {
 public:
  explicit Dram(const DramSetup &setup) : pins(setup, design) { reset(); }

  // Lasts until the power-up is over, as a driver would wait for that.
  void reset() override {
#define CLEAR(p, name) design.name.set(0);
    EACH_AXI_REQUEST(CLEAR, )
    design.rst.set(1);
    for (int cycle = 0; cycle < RESET_CYCLES; cycle++) design.settle(), design.rising_edge(-1);
    design.rst.set(0);
    pins.power_on();
    while (!pins.chip.is_ready() && pins.chip.violation.empty()) tick();
    for (int cycle = 0; cycle < LAST_STEP_CYCLES; cycle++) tick();
  }

  // No answer depends on a request of the same cycle, so the design need not see those yet.
  void drive(CorePins &core) override {
    design.show_outputs();
#define ANSWER(p, name) copy(core.m_##name, design.name);
    EACH_AXI_ANSWER(ANSWER, )
  }

  void watch(CorePins &core) override {
#define REQUEST(p, name) copy(design.name, core.m_##name);
    EACH_AXI_REQUEST(REQUEST, )
    tick();
  }

  // A write is answered while it is still in the controller's queue.
  void drain() {
    for (int cycle = 0; cycle < DRAIN_CYCLES; cycle++) tick();
  }

  Design design;
  DramOnPins pins;

 private:
  static constexpr int RESET_CYCLES = 4, LAST_STEP_CYCLES = 520, DRAIN_CYCLES = 200;

  void tick() {
    pins.drive();
    design.settle();
    pins.watch();
    design.rising_edge(-1);
  }
};

extern "C" {
OuterMemory *dram_new(const DramSetup *setup) { return new Dram(*setup); }
void dram_delete(OuterMemory *dram) { delete dram; }

// Gives the first rule that has been broken, if any.
const char *dram_drain(OuterMemory *outer) {
  Dram *dram = static_cast<Dram *>(outer);
  dram->drain();
  return dram->pins.chip.violation.c_str();
}
}
