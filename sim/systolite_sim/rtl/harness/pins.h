// The design's ports, and the design itself, for any harness.
//
// The generated "pin_list.h" names the ports as PIN(verilog_name, cxxrtl_name), and the chosen
// design.*.h says how to clock them.

#include <algorithm>
#include <cstdint>
#include <cstring>

// One port of the design. Both simulators keep ports as little-endian integers.
struct Pin {
  void *bytes = nullptr;
  size_t size = 0;

  uint32_t get() const {
    uint32_t value = 0;
    std::memcpy(&value, bytes, std::min(size, sizeof value));
    return value;
  }
  void set(uint32_t value) { std::memcpy(bytes, &value, std::min(size, sizeof value)); }
  uint8_t *lanes() { return static_cast<uint8_t *>(bytes); }
};

struct Pins {
#define PIN(name, mangled) Pin name;
#include "pin_list.h"
#undef PIN
};

#ifdef VERILATED
#include "design.verilator.h"
#else
#include "design.cxxrtl.h"
#endif
