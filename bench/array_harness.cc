// Clocks a bare array, with inputs that change in every cycle.

#include "pins.h"

extern "C" uint32_t run(uint64_t cycles) {
  Design design;
  uint32_t noise = 1, seen = 0;
  while (cycles--) {
    for (Pin *pin : {&design.a, &design.weights, &design.shift, &design.swap})
      for (size_t byte = 0; byte < pin->size && (byte < 2 || pin->size > 4); byte++)
        pin->lanes()[byte] = (noise = noise * 1664525 + 1013904223) >> 24;
    design.settle();
    seen ^= design.sums.get();
    design.rising_edge(-1);
  }
  return seen;
}
