// The world around one simulated core: its memory, its host and a watchdog. Include "pins.h" first.

#include <deque>
#include <random>
#include <vector>

#include "core_pins.h"

// Mirrored by `World` in compiled_core.py.
struct World {
  uint8_t *memory;
  uint64_t size;
  uint64_t bus_bytes;
  uint64_t latency;        // From a read request to its first beat, and a last write to its reply.
  uint64_t stall_percent;  // How often each channel of the memory holds back.
  uint64_t seed;           // For the stalls, and for what the design holds at power-up.
  uint64_t patience;       // Cycles without movement that count as a hang.
  OuterMemory *outer;      // If there is one, it takes the place of the memory here.
};

// One cycle of the `trace` port. Mirrored by `TRACE` in ../machine.py.
struct Traced {
  uint8_t kind, moving, retired;
};

enum Outcome { RUNNING, INTERRUPTED, HUNG };

struct Burst {
  uint64_t address, beats, due;
  bool failed;
};

struct ReadPort {
  Pin arvalid, arready, araddr, arlen, rvalid, rready, rdata, rresp, rlast;
  std::deque<Burst> bursts;
  bool offering = false;
};
#define READ_PORT(p)                                                                     \
  {design.p##_arvalid, design.p##_arready, design.p##_araddr, design.p##_arlen,          \
   design.p##_rvalid,  design.p##_rready,  design.p##_rdata,  design.p##_rresp, design.p##_rlast}

// Each cycle, call `drive`, settle the design, call `watch`, and clock the design.
class Surroundings {
 public:
  Surroundings(const World &world, const CorePins &pins)
      : world(world), design(pins), random(world.seed) {
    design.s_axi_wstrb.set(0xf);
    design.s_axi_bready.set(1);
    design.s_axi_rready.set(1);
  }

  // These two start an access to a register. It is over when `asking` is false again.
  void write(uint32_t address, uint32_t value) {
    design.s_axi_awaddr.set(address);
    design.s_axi_wdata.set(value);
    asking = writing = true;
  }
  void read(uint32_t address) {
    design.s_axi_araddr.set(address);
    asking = reading = true;
  }

  void drive() {
    design.s_axi_awvalid.set(writing);
    design.s_axi_wvalid.set(writing);
    design.s_axi_arvalid.set(reading);
    world.outer ? world.outer->drive(design) : drive_memory();
  }

  void watch() {
    world.outer ? world.outer->watch(design) : watch_memory();
    busy = was_running || design.trace_running.get();  // A run takes a cycle to end.
    watch_trace();
    writing &= !design.s_axi_awready.get();
    reading &= !design.s_axi_arready.get();
    asking &= !design.s_axi_bvalid.get() && !design.s_axi_rvalid.get();
    if (design.s_axi_rvalid.get()) answer = design.s_axi_rdata.get();
    irq = design.irq.get();
    now++;
  }

  // The memory is reset with the core, and drops what it was asked for.
  void reset() {
    for (ReadPort &port : read_ports) {
      port.bursts.clear();
      port.offering = false;
    }
    if (world.outer && now) world.outer->reset();
    writes.clear();
    replies.clear();
    offering_reply = was_running = irq = busy = false;
    still = 0;
    drive();
  }

  bool is_hung() const { return still > world.patience; }

  World world;
  CorePins design;
  std::vector<ReadPort> read_ports = {READ_PORT(m_axi)};
  std::vector<Traced> trace;  // Of the current run.
  bool asking = false, irq = false, busy = false;
  uint32_t answer = 0;

 private:
  static const uint32_t DECODE_ERROR = 3;
  std::mt19937_64 random;
  std::deque<Burst> writes, replies;
  bool offering_reply = false, was_running = false, writing = false, reading = false;
  uint64_t now = 0, still = 0;

  bool willing() { return !world.stall_percent || random() % 100 >= world.stall_percent; }
  bool exists(uint64_t address) const { return address + world.bus_bytes <= world.size; }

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
