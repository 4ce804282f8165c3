// Streams operands through a dot-product unit, one set a cycle, behind a C API.

#include "pins.h"

extern "C" void harness_stream(const uint8_t *a, const uint8_t *b, const uint8_t *c, uint8_t *d,
                               int64_t count, int64_t operand_bytes, int64_t sum_bytes,
                               int64_t latency) {
  Design design;
  for (int64_t now = 0; now < count + latency; now++) {
    if (now < count) {
      std::memcpy(design.a.lanes(), a + now * operand_bytes, operand_bytes);
      std::memcpy(design.b.lanes(), b + now * operand_bytes, operand_bytes);
      std::memcpy(design.c.lanes(), c + now * sum_bytes, sum_bytes);
    }
    design.settle();
    if (now >= latency) std::memcpy(d + (now - latency) * sum_bytes, design.d.lanes(), sum_bytes);
    design.rising_edge(-1);
  }
}
