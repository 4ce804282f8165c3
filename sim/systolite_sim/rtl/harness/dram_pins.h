// A DRAM on a design's pins: SDRAM on its own, or DDR3 behind a model of the PHY, on the DFI.
// Include "pins.h" first. Each cycle, call `drive`, settle the design, call `watch`, and clock it.

#include <deque>
#include <random>

#include "dram_chip.h"

// The settings with which one byte lane of the PHY reads well. Mirrored by `Window` in dram.py.
struct Window {
  int64_t slip, first_delay, last_delay;
};

// Mirrored by `DramSetup` in dram.py.
struct DramSetup {
  DataSheet sheet;
  uint8_t *memory;
  uint64_t size;
  int64_t read_cycles, write_cycles;  // From a command on the DFI to its data there.
  Window windows[2];
  Defects defects;
};

class DramOnPins {
 public:
  DramOnPins(const DramSetup &setup, Pins &design)
      : chip(setup.sheet, setup.memory, setup.size), setup(setup), design(design) {
    chip.defects = setup.defects;
  }

  // A reset of the design starts the chip again too.
  void power_on() {
    chip.power_on();
    reads.clear();
    writes.clear();
    for (Lane &lane : lanes) lane = Lane();
  }

  void drive();
  void watch();

  Chip chip;

 private:
  struct Read {
    int64_t due;
    uint8_t word[16];
  };
  struct Write {
    int64_t due;
    uint64_t address;
  };
  struct Lane {
    int64_t slip = 0, delay = 0;
    bool seen = false;
  };

  const DramSetup setup;
  Pins &design;
  std::deque<Read> reads;
  std::deque<Write> writes;
  Lane lanes[2];
  std::mt19937 random;
  int64_t now = 0;

  bool read_is_due() const { return !reads.empty() && reads.front().due == now; }

  void begin_read(uint64_t address, int64_t cycles) {
    reads.push_back({now + cycles});
    chip.read(address, reads.back().word);
  }

  void spoil(uint8_t *word);
};

#ifdef HAS_sdram_a
// The chip's clock lags by a quarter of a cycle, so it takes a command in the cycle in which that
// appears. Its data is then there for the design's clock edge that is CAS latency cycles on.
void DramOnPins::drive() {
  design.sdram_dq_i.set(random());
  if (read_is_due()) std::memcpy(design.sdram_dq_i.lanes(), reads.front().word, 2);
}

void DramOnPins::watch() {
  uint32_t code = design.sdram_ras_n.get() << 2 | design.sdram_cas_n.get() << 1 | design.sdram_we_n.get();
  Command command = design.sdram_cs_n.get() ? NOTHING : Command(code);
  uint64_t address = chip.clock(design.sdram_cke.get(), command, design.sdram_ba.get(), design.sdram_a.get());
  if (chip.is_ready()) {
    chip.require(design.sdram_dq_oe.get() == (command == WRITE ? 0xffff : 0), "DQ is misdriven");
    chip.require(command == WRITE || !design.sdram_dm.get(), "DQM would mask a read");
  }
  if (read_is_due()) reads.pop_front();
  if (command == READ) begin_read(address, chip.sheet.cas_latency - 1);
  if (command == WRITE) chip.write(address, design.sdram_dq_o.lanes(), design.sdram_dm.get());
  now++;
}
#else
// Outside its window a lane reads noise. At the window's edges, if it has a middle, it does at times.
void DramOnPins::spoil(uint8_t *word) {
  for (int n = 0; n < 2; n++) {
    const Window &good = setup.windows[n];
    Lane &lane = lanes[n];
    bool inside = good.first_delay <= lane.delay && lane.delay <= good.last_delay;
    bool at_edge = lane.delay == good.first_delay || lane.delay == good.last_delay;
    bool slips = at_edge && good.last_delay - good.first_delay >= 2 && random() % 16 == 0;
    lane.seen |= inside;
    if (!inside || lane.slip != good.slip || slips)
      for (int beat = 0; beat < 8; beat++) word[2 * beat + n] = random();
  }
}

void DramOnPins::drive() {
  design.dfi_rddata.set(random());
  if (read_is_due()) {
    spoil(reads.front().word);
    std::memcpy(design.dfi_rddata.lanes(), reads.front().word, 16);
    reads.pop_front();
  }
  design.phy_seen.set(lanes[0].seen | lanes[1].seen << 1);
}

void DramOnPins::watch() {
  for (int phase = 0; phase < 2; phase++) {
    auto of = [&](const Pin &pin, int bits = 1) { return pin.get() >> phase * bits & (1 << bits) - 1; };
    // The chip's select is tied low.
    Command command = Command(of(design.dfi_ras_n) << 2 | of(design.dfi_cas_n) << 1 | of(design.dfi_we_n));
    uint64_t address = chip.clock(of(design.dfi_cke), command, of(design.dfi_bank, 3), of(design.dfi_address, 15));
    chip.require(chip.is_ready() || !of(design.dfi_odt), "ODT was on during the power-up");
    if (chip.is_ready()) {
      chip.require(of(design.dfi_rddata_en) == (command == READ), "rddata_en is out of step");
      chip.require(of(design.dfi_wrdata_en) == (command == WRITE), "wrdata_en is out of step");
    }
    if (command == READ) begin_read(address, setup.read_cycles);
    if (command == WRITE) writes.push_back({now + setup.write_cycles, address});
  }
  if (!writes.empty() && writes.front().due == now) {
    chip.write(writes.front().address, design.dfi_wrdata.lanes(), design.dfi_wrdata_mask.get());
    writes.pop_front();
  }
  for (int n = 0; n < 2; n++) {
    Lane &lane = lanes[n];
    lane.seen &= !design.phy_clear.get();
    if (!(design.phy_lanes.get() >> n & 1)) continue;
    lane.delay = design.phy_first_delay.get() ? 0 : (lane.delay + design.phy_next_delay.get()) % 8;
    lane.slip = design.phy_first_slip.get() ? 0 : (lane.slip + design.phy_next_slip.get()) % 4;
  }
  now++;
}
#endif
