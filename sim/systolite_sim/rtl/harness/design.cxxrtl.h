// The core as compiled by CXXRTL.

#include <memory>

#include "core.h"
#ifdef WAVES
#include <cxxrtl/cxxrtl_vcd.h>
using WaveSink = void (*)(const char *text, uint64_t size);
#endif

class Design : public Pins {
 public:
  explicit Design(uint64_t = 0) {  // It takes no seed: every bit starts from its initial value.
#define PIN(name, mangled) name = pin(core->mangled);
#include "pin_list.h"
#undef PIN
  }

#ifndef WAVES
  // The design has no combinational loops, so one pass computes both the outputs before an edge
  // and the state after it. Skipping the falling edge doubles the speed.
  void settle() {
    core->prev_p_clk.set(false);
    core->p_clk.set(true);
    core->eval();
  }
  void rising_edge(int64_t) {
    cxxrtl::observer nobody;
    core->commit(nobody);
  }

  // Brings the outputs up to date after an edge.
  void show_outputs() {
    core->p_clk.set(false);
    core->eval();
  }
#else
  void settle() {
    core->p_clk.set(false);
    core->step();
  }

  // A cycle takes two time units, and ends at the rising edge.
  void rising_edge(int64_t recorded_cycle) {
    if (recorded_cycle >= 0) vcd.sample(2 * recorded_cycle + 1);
    core->p_clk.set(true);
    core->step();
    if (recorded_cycle < 0) return;
    core->step();
    vcd.sample(2 * recorded_cycle + 2);
    sink(vcd.buffer.data(), vcd.buffer.size());
    vcd.buffer.clear();
  }

  void record(WaveSink to) {
    sink = to;
    core->debug_info(&items, nullptr, "systolite ");
    vcd.timescale(1, "ns");
    vcd.add(items, [](const std::string &name, const cxxrtl::debug_item &item) {
      return item.type != cxxrtl::debug_item::MEMORY && name.find(" $") == std::string::npos;
    });
  }
#endif

 private:
  std::unique_ptr<cxxrtl_design::p_systolite> core{new cxxrtl_design::p_systolite};
#ifdef WAVES
  cxxrtl::debug_items items;
  cxxrtl::vcd_writer vcd;
  WaveSink sink = nullptr;
#endif

  template <size_t Bits>
  static Pin pin(cxxrtl::value<Bits> &port) {
    return {port.data, sizeof port.data};
  }
  template <size_t Bits>
  static Pin pin(cxxrtl::wire<Bits> &port) {
    return pin(port.curr);
  }
};
