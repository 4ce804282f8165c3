// Sends packets through a torus of routers, with random stalls at both ends, behind a C API.

#include <memory>
#include <random>

#include "pins.h"
#include "torus.h"

namespace {

// As in routers.py. Stalls are in 256ths of the time, and a `cut_chip` of -1 cuts nothing.
struct Settings {
  int64_t width, height, latency, seed, idle, backpressure, patience;
  int64_t cut_chip, cut_direction, cut_cycle;
};
struct Arrival {
  uint64_t packet;
  int64_t core, cycle;
};
struct Stream {
  Pin valid, ready, payload;
};

// Pauses for a share of the time, in stretches that are mostly short and sometimes long.
struct Pauses {
  bool next(std::mt19937_64 &random, int share) {
    if (left-- > 0) return paused;
    uint64_t bits = random();
    left = (bits >> 8 & 31) ? 0 : bits >> 16 & 63;
    return paused = int(bits & 255) < share;
  }
  int left = 0;
  bool paused = false;
};

struct Core {
  Stream i, o;
  const uint64_t *next = nullptr, *end = nullptr;
  bool offering = false;
  Pauses idle = {}, backpressure = {};
};

}  // namespace

// Core n sends `packets` from `starts[n]` to `starts[n + 1]`. The run ends when a link is dead, or
// no packet has come or gone for `patience` cycles. Returns how many arrived, `room` at most.
extern "C" int64_t harness_deliver(const Settings *settings, const uint64_t *packets,
                                   const int64_t *starts, Arrival *arrivals, int64_t room,
                                   uint8_t *dead) {
  const Settings &s = *settings;
  std::vector<std::unique_ptr<Design>> chips;
  std::vector<Core> cores;
  for (int n = 0; n < s.width * s.height; n++) {
    Design &chip = *chips.emplace_back(new Design);
#define STREAM(name) {chip.name##_valid, chip.name##_ready, chip.name##_payload}
    cores.push_back({STREAM(i_0), STREAM(o_0)});
#ifdef HAS_i_1_valid
    cores.push_back({STREAM(i_1), STREAM(o_1)});
#endif
    chip.rst.set(1);
    chip.settle();
    chip.rising_edge(-1);
    chip.rst.set(0);
  }
  for (size_t n = 0; n < cores.size(); n++) {
    cores[n].next = packets + starts[n];
    cores[n].end = packets + starts[n + 1];
  }

  Torus torus(chips, s.width, s.height, s.latency);
  std::mt19937_64 random(s.seed);
  int64_t arrived = 0;
  for (int64_t now = 0, moved = 0; now - moved < s.patience && !torus.any_dead(); now++) {
    if (s.cut_chip >= 0 && now == s.cut_cycle) torus.cut(s.cut_chip, s.cut_direction);
    for (Core &core : cores) {
      if (!core.offering) {
        core.offering = core.next != core.end && !core.idle.next(random, s.idle);
        uint64_t packet = core.offering ? *core.next : 0;
        std::memcpy(core.i.payload.bytes, &packet, core.i.payload.size);
        core.i.valid.set(core.offering);
      }
      core.o.ready.set(!core.backpressure.next(random, s.backpressure));
    }
    torus.deliver();
    for (auto &chip : chips) chip->settle();
    torus.collect();
    for (Core &core : cores) {
      if (core.offering && core.i.ready.get()) core.next++, core.offering = false, moved = now;
      if (core.o.valid.get() && core.o.ready.get() && arrived < room) {
        Arrival &arrival = arrivals[arrived++] = {0, &core - cores.data(), moved = now};
        std::memcpy(&arrival.packet, core.o.payload.bytes, core.o.payload.size);
      }
    }
    for (auto &chip : chips) chip->rising_edge(-1);
  }
  for (size_t n = 0; n < chips.size(); n++) dead[n] = torus.dead(n);
  return arrived;
}
