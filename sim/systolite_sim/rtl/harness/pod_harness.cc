// Many copies of one chip on a torus, each core with its own surroundings, behind a C API.

#include "pins.h"
#include "surroundings.h"
#include "torus.h"

#include <memory>

class Harness {
 public:
  // Core n has the nth of the memories that follow one another from `world.memory`.
  Harness(World world, int width, int height, int latency) {
    bool random_state = world.seed;
    auto add_core = [&](const CorePins &pins) {
      cores.emplace_back(world, pins);
      world.memory += world.size;
      world.seed++;
    };
    for (int n = 0; n < width * height; n++) {
      Design &design = *chips.emplace_back(new Design(random_state ? world.seed : 0));
      add_core(CORE_PINS(core0_));
#ifdef HAS_core1_irq
      add_core(CORE_PINS(core1_));
#endif
    }
    torus = std::make_unique<Torus>(chips, width, height, latency);
    for (auto &chip : chips) chip->rst.set(1);
    tick();
    for (auto &chip : chips) chip->rst.set(0);
    for (auto &core : cores) core.reset();
    torus->clear();
  }

  // Every core's register is reached at once, so all start in the same cycle.
  void finish_access() {
    while (any([](auto &core) { return core.asking; })) tick();
  }

  // It has hung when every core has ended or stands still, and one has not ended.
  Outcome run(uint64_t cycles) {
    while (cycles--) {
      tick();
      if (!any([](auto &core) { return !core.irq; })) return INTERRUPTED;
      if (torus->any_dead() || !any([](auto &core) { return !core.irq && !core.is_hung(); }))
        return HUNG;
    }
    return RUNNING;
  }

  std::vector<std::unique_ptr<Design>> chips;
  std::vector<Surroundings> cores;
  std::unique_ptr<Torus> torus;

 private:
  template <class Test>
  bool any(Test test) {
    return std::any_of(cores.begin(), cores.end(), test);
  }

  void tick() {
    for (auto &core : cores) core.drive();
    torus->deliver();
    for (auto &chip : chips) chip->settle();
    torus->collect();
    for (auto &core : cores) core.watch();
    for (auto &chip : chips) chip->rising_edge(-1);
  }
};

extern "C" {
Harness *harness_new(const World *world, int width, int height, int latency) {
  return new Harness(*world, width, height, latency);
}
void harness_delete(Harness *h) { delete h; }
void harness_write(Harness *h, uint32_t address, uint32_t value) {
  for (auto &core : h->cores) core.write(address, value);
  h->finish_access();
}
void harness_read(Harness *h, uint32_t address, uint32_t *values) {
  for (auto &core : h->cores) core.read(address);
  h->finish_access();
  for (auto &core : h->cores) *values++ = core.answer;
}
int harness_run(Harness *h, uint64_t cycles) { return h->run(cycles); }
uint64_t harness_cycle(Harness *h, int core) { return h->cores[core].trace.size(); }
const Traced *harness_trace(Harness *h, int core) { return h->cores[core].trace.data(); }
int harness_dead(Harness *h, int chip) { return h->torus->dead(chip); }
void harness_cut(Harness *h, int chip, int direction) { h->torus->cut(chip, direction); }
}
