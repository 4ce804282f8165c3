// The core as compiled by Verilator.

#include "Vsystolite.h"
#if VM_COVERAGE
#include <verilated_cov.h>

#include <random>
#endif

// Older runtimes look for this, and a shared library must not leave it undefined.
double sc_time_stamp() { return 0; }

class Design : public Pins {
 public:
  // Every bit starts at random, or with a seed of 0 as 0.
  explicit Design(uint64_t seed = 0) : core(seeded(seed)) {
#define PIN(name, mangled) name = {&core.name, sizeof core.name};
#include "pin_list.h"
#undef PIN
  }

#if VM_COVERAGE
  ~Design() {
    std::string folder = std::getenv("SYSTOLITE_COVERAGE");
    context.coveragep()->write(folder + "/" + std::to_string(std::random_device()()) + ".dat");
  }
#endif

  void settle() {
    core.clk = 0;
    core.eval();
  }

  void rising_edge(int64_t) {
    core.clk = 1;
    core.eval();
  }

  // Outputs are up to date after an edge.
  void show_outputs() {}

  // For the clocks of other domains.
  void show_change() { core.eval(); }

 private:
  VerilatedContext context;
  Vsystolite core;

  VerilatedContext *seeded(uint64_t seed) {
    context.randReset(seed ? 2 : 0);
    context.randSeed(seed % INT32_MAX + 1);
    return &context;
  }
};
