// The world around the simulated core: its memory, its host and a watchdog, behind a C API.

#include "pins.h"

#include <deque>
#include <random>
#include <vector>

// Mirrored by `_World` in machine.py.
struct World {
  uint8_t *memory;
  uint64_t size;
  uint64_t bus_bytes;
  uint64_t latency;        // From a read request to its first beat, and a last write to its reply.
  uint64_t stall_percent;  // How often each channel of the memory holds back.
  uint64_t seed;
  uint64_t patience;       // Cycles without movement that count as a hang.
};

// One cycle of the `trace` port. Mirrored by `TRACE` in ../machine.py.
struct Traced {
  uint8_t kind, moving, retired;
};

enum Outcome { RUNNING, INTERRUPTED, HUNG };

class Harness {
 public:
  explicit Harness(const World &world) : world(world), random(world.seed) {
    design.rst.set(1);
    tick();
    design.rst.set(0);
    design.s_axi_wstrb.set(0xf);
    design.s_axi_bready.set(1);
    design.s_axi_rready.set(1);
  }

  void write(uint32_t address, uint32_t value) {
    design.s_axi_awaddr.set(address);
    design.s_axi_wdata.set(value);
    design.s_axi_awvalid.set(1);
    design.s_axi_wvalid.set(1);
    do tick(); while (!host.write_taken);
    design.s_axi_awvalid.set(0);
    design.s_axi_wvalid.set(0);
    do tick(); while (!host.write_answered);
  }

  uint32_t read(uint32_t address) {
    design.s_axi_araddr.set(address);
    design.s_axi_arvalid.set(1);
    do tick(); while (!host.read_taken);
    design.s_axi_arvalid.set(0);
    do tick(); while (!host.read_answered);
    return host.data;
  }

  Outcome run(uint64_t cycles) {
    while (cycles--) {
      tick();
      if (host.irq) return INTERRUPTED;
      if (still > world.patience) return HUNG;
    }
    return RUNNING;
  }

  World world;
  Design design;
  std::vector<Traced> trace;  // Of the current run.
  uint64_t busy_cycles = 0, record_from = 0, record_to = 0;  // Over all runs since `record`.

 private:
  struct Burst {
    uint64_t address, beats, due;
    bool failed;
  };

  static const uint32_t DECODE_ERROR = 3;
  std::mt19937_64 random;
  struct ReadPort {
    Pin arvalid, arready, araddr, arlen, rvalid, rready, rdata, rresp, rlast;
    std::deque<Burst> bursts;
    bool offering = false;
  };
#define READ_PORT(p)                                                                     \
  {design.p##_arvalid, design.p##_arready, design.p##_araddr, design.p##_arlen,          \
   design.p##_rvalid,  design.p##_rready,  design.p##_rdata,  design.p##_rresp, design.p##_rlast}
  std::vector<ReadPort> read_ports = {
      READ_PORT(m_axi),
#ifdef HAS_m_axi_weights_arvalid
      READ_PORT(m_axi_weights),
#endif
  };
  std::deque<Burst> writes, replies;
  bool offering_reply = false, was_running = false;
  uint64_t now = 0, still = 0;
  struct {
    bool write_taken, write_answered, read_taken, read_answered, irq;
    uint32_t data;
  } host{};

  bool willing() { return !world.stall_percent || random() % 100 >= world.stall_percent; }
  bool exists(uint64_t address) const { return address + world.bus_bytes <= world.size; }

  void tick() {
    drive_memory();
    design.settle();
    watch_memory();
    bool busy = was_running || design.trace_running.get();  // A run takes a cycle to end.
    watch_trace();
    host = {bool(design.s_axi_awready.get()), bool(design.s_axi_bvalid.get()),
            bool(design.s_axi_arready.get()), bool(design.s_axi_rvalid.get()),
            bool(design.irq.get()),           design.s_axi_rdata.get()};
    bool recorded = busy && record_from <= busy_cycles && busy_cycles < record_to;
    design.rising_edge(recorded ? int64_t(busy_cycles) : -1);
    busy_cycles += busy;
    now++;
  }

  void drive_memory() {
    for (ReadPort &port : read_ports) drive_reads(port);
    design.m_axi_awready.set(willing());
    design.m_axi_wready.set(!writes.empty() && willing());

    if (!offering_reply && !replies.empty() && replies.front().due <= now && willing()) {
      design.m_axi_bresp.set(replies.front().failed ? DECODE_ERROR : 0);
      offering_reply = true;
    }
    design.m_axi_bvalid.set(offering_reply);
  }

  void drive_reads(ReadPort &port) {
    port.arready.set(willing());
    if (!port.offering && !port.bursts.empty() && port.bursts.front().due <= now && willing()) {
      const Burst &burst = port.bursts.front();
      if (exists(burst.address))
        std::memcpy(port.rdata.lanes(), world.memory + burst.address, world.bus_bytes);
      port.rresp.set(exists(burst.address) ? 0 : DECODE_ERROR);
      port.rlast.set(burst.beats == 1);
      port.offering = true;
    }
    port.rvalid.set(port.offering);
  }

  void watch_reads(ReadPort &port) {
    if (port.offering && port.rready.get()) {
      port.offering = false;
      port.bursts.front().address += world.bus_bytes;
      if (--port.bursts.front().beats == 0) port.bursts.pop_front();
    }
    if (port.arvalid.get() && port.arready.get())
      port.bursts.push_back({port.araddr.get(), port.arlen.get() + 1u, now + world.latency, false});
  }

  void watch_memory() {
    for (ReadPort &port : read_ports) watch_reads(port);
    if (offering_reply && design.m_axi_bready.get()) {
      offering_reply = false;
      replies.pop_front();
    }
    if (design.m_axi_wvalid.get() && design.m_axi_wready.get()) store_beat(writes.front());
    if (design.m_axi_awvalid.get() && design.m_axi_awready.get())
      writes.push_back({design.m_axi_awaddr.get(), design.m_axi_awlen.get() + 1u, 0, false});
  }

  void store_beat(Burst &burst) {
    burst.failed |= !exists(burst.address);
    for (uint64_t lane = 0; lane < world.bus_bytes && !burst.failed; lane++)
      if (design.m_axi_wstrb.lanes()[lane / 8] >> lane % 8 & 1)
        world.memory[burst.address + lane] = design.m_axi_wdata.lanes()[lane];
    burst.address += world.bus_bytes;
    if (--burst.beats == 0) {
      burst.due = now + world.latency;
      replies.push_back(burst);
      writes.pop_front();
    }
  }

  void watch_trace() {
    bool running = design.trace_running.get();
    if (running && !was_running) trace.clear();
    was_running = running;
    still = design.trace_moving.get() || !running ? 0 : still + 1;
    if (!running) return;
    trace.push_back({uint8_t(design.trace_kind.get()), uint8_t(design.trace_moving.get()),
                     uint8_t(design.trace_retired.get())});
  }
};

extern "C" {
Harness *harness_new(const World *world) { return new Harness(*world); }
void harness_delete(Harness *h) { delete h; }
void harness_write(Harness *h, uint32_t address, uint32_t value) { h->write(address, value); }
uint32_t harness_read(Harness *h, uint32_t address) { return h->read(address); }
int harness_run(Harness *h, uint64_t cycles) { return h->run(cycles); }
uint64_t harness_cycle(Harness *h) { return h->trace.size(); }
const Traced *harness_trace(Harness *h) { return h->trace.data(); }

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
