// One core and its surroundings, behind a C API.

#include "pins.h"
#include "surroundings.h"

class Harness {
 public:
  explicit Harness(const World &world) : design(world.seed), around(world, CORE_PINS()) {
#ifdef HAS_m_axi_weights_arvalid
    around.read_ports.push_back(READ_PORT(m_axi_weights));
#endif
    reset();
  }

  void reset() {
    around.reset();
    design.rst.set(1);
    design.settle();
    design.rising_edge(-1);
    design.rst.set(0);
  }

  void write(uint32_t address, uint32_t value) {
    for (around.write(address, value); around.asking;) tick();
  }

  uint32_t read(uint32_t address) {
    for (around.read(address); around.asking;) tick();
    return around.answer;
  }

  Outcome run(uint64_t cycles) {
    while (cycles--) {
      tick();
      if (around.irq) return INTERRUPTED;
      if (around.is_hung()) return HUNG;
    }
    return RUNNING;
  }

  Design design;
  Surroundings around;
  uint64_t busy_cycles = 0, record_from = 0, record_to = 0;  // Over all runs since `record`.

 private:
  void tick() {
    around.drive();
    design.settle();
    around.watch();
    bool recorded = around.busy && record_from <= busy_cycles && busy_cycles < record_to;
    design.rising_edge(recorded ? int64_t(busy_cycles) : -1);
    busy_cycles += around.busy;
  }
};

extern "C" {
Harness *harness_new(const World *world) { return new Harness(*world); }
void harness_delete(Harness *h) { delete h; }
void harness_reset(Harness *h) { h->reset(); }
void harness_write(Harness *h, uint32_t address, uint32_t value) { h->write(address, value); }
uint32_t harness_read(Harness *h, uint32_t address) { return h->read(address); }
int harness_run(Harness *h, uint64_t cycles) { return h->run(cycles); }
uint64_t harness_cycle(Harness *h) { return h->around.trace.size(); }
const Traced *harness_trace(Harness *h) { return h->around.trace.data(); }

#ifdef WAVES
void harness_record(Harness *h, WaveSink sink, uint64_t from, uint64_t to) {
  h->design.record(sink);
  h->busy_cycles = 0;
  h->record_from = from;
  h->record_to = to;
}
void harness_stop_recording(Harness *h) { h->record_to = 0; }
#endif
}
