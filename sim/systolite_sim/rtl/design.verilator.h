// The core as compiled by Verilator.

#include "Vsystolite.h"

// Older runtimes look for this, and a shared library must not leave it undefined.
double sc_time_stamp() { return 0; }

class Design : public Pins {
 public:
  Design() {
#define PIN(name, mangled) name = {&core.name, sizeof core.name};
#include "pin_list.h"
#undef PIN
  }

  void settle() {
    core.clk = 0;
    core.eval();
  }

  void rising_edge(int64_t) {
    core.clk = 1;
    core.eval();
  }

 private:
  VerilatedContext context;
  Vsystolite core{&context};
};
