// A DRAM chip, which holds every command to its data sheet: the power-up, the timings and refresh.
//
// Time is counted in the chip's own clocks. The first rule that is broken is kept in `violation`.

#include <cmath>
#include <string>
#include <vector>

// Mirrored by `DataSheet` in dram.py, which has each chip's figures. Times are in clocks.
struct DataSheet {
  int64_t is_ddr3, banks, row_bytes, word_bytes, cas_latency, write_latency;
  int64_t power_up, after_cke;  // From power to CKE, and from there to a command.
  int64_t tRP, tRCD, tRAS, tRC, tRRD, tFAW, tWR, tWTR, tRTP, tCCD, tRFC, tMRD, tMOD;
  int64_t tZQinit, tZQCS, tDLLK;
  double tREFI;
};

// As RAS, CAS and WE spell them, with RAS as the highest bit.
enum Command { MODE, REFRESH, PRECHARGE, ACTIVATE, WRITE, READ, CALIBRATE, NOTHING };

// Mirrored by `Defects` in dram.py.
struct Defects {
  uint64_t dead_data, dead_address;  // A bit for each of those pins that is stuck low.
};

class Chip {
 public:
  Chip(const DataSheet &sheet, uint8_t *memory, uint64_t size)
      : sheet(sheet), memory(memory), size(size) {
    power_on();
  }

  void power_on() {
    banks.assign(sheet.banks, Bank());
    activates.assign(4, NEVER);
    now = refreshes = stage = 0;
    cke_at = ready_at = refreshed_at = read_at = written_at = mode_at = dll_at = NEVER;
    busy_until = 0;
  }

  // One rising edge. For a read or a write it gives the word's address in the memory.
  uint64_t clock(bool cke, Command command, uint32_t bank, uint32_t address) {
    now++;
    if (cke && cke_at == NEVER) {
      require(now > sheet.power_up, "CKE rose too soon after power-up");
      cke_at = now;
    }
    require(cke || cke_at == NEVER, "CKE fell");
    check_refresh();
    if (!cke || command == NOTHING) return 0;
    require(now - cke_at >= sheet.after_cke, "a command came too soon after CKE");
    require(now >= busy_until, "a command came during tRFC or a calibration");
    require(now - mode_at >= (command == MODE ? sheet.tMRD : sheet.tMOD), "tMRD or tMOD");
    if (ready_at == NEVER) follow_power_up(command, bank, address);
    return execute(command, banks[bank], bank, address);
  }

  void read(uint64_t address, uint8_t *word) const {
    for (int64_t n = 0; n < sheet.word_bytes; n++)
      word[n] = (address + n < size ? memory[address + n] : 0) & ~(defects.dead_data >> n % 2 * 8);
  }

  void write(uint64_t address, const uint8_t *word, uint32_t masked) {
    for (int64_t n = 0; n < sheet.word_bytes; n++)
      if (!(masked >> n & 1) && address + n < size) memory[address + n] = word[n];
  }

  void require(bool holds, const char *rule) {
    if (!holds && violation.empty()) violation = rule + (", at clock " + std::to_string(now));
  }

  bool is_ready() const { return ready_at != NEVER; }

  const DataSheet sheet;
  Defects defects = {};
  std::string violation;

 private:
  static constexpr int64_t NEVER = -1000000;
  static constexpr uint32_t A10 = 1 << 10;
  static constexpr int64_t MOST_POSTPONED = 8;

  struct Bank {
    bool open = false;
    uint32_t row = 0;
    int64_t activated_at = NEVER, precharged_at = NEVER, read_at = NEVER, written_at = NEVER;
  };

  uint8_t *memory;
  uint64_t size;
  std::vector<Bank> banks;
  std::vector<int64_t> activates;  // The last four, the earliest first.
  int64_t now, refreshes, stage, busy_until;
  int64_t cke_at, ready_at, refreshed_at, read_at, written_at, mode_at, dll_at;

  // From a write's command to its last data.
  int64_t write_time() const { return sheet.is_ddr3 ? sheet.write_latency + 4 : 0; }

  void check_refresh() {
    if (!is_ready()) return;
    require((now - ready_at) / sheet.tREFI < refreshes + MOST_POSTPONED + 1, "too few refreshes");
    require(now - refreshed_at <= (MOST_POSTPONED + 1) * sheet.tREFI, "too long with no refresh");
  }

  void follow_power_up(Command command, uint32_t bank, uint32_t address) {
    bool is_over = sheet.is_ddr3 ? follow_ddr3(command, bank, address) : follow_sdram(command, address);
    if (is_over) ready_at = refreshed_at = now, refreshes = 0;
  }

  // Precharge all, two refreshes, and the mode: sequential bursts of one, and the CAS latency.
  bool follow_sdram(Command command, uint32_t address) {
    require(command <= PRECHARGE, "an access came before the mode register was loaded");
    require(stage++ || (command == PRECHARGE && address & A10), "no precharge began the power-up");
    if (command != MODE || refreshes < 2) return false;
    require(address == sheet.cas_latency << 4, "the mode register is wrong");
    return true;
  }

  // Mode registers 2, 3, 1 and 0, and a long calibration.
  bool follow_ddr3(Command command, uint32_t bank, uint32_t address) {
    if (stage == 4) {
      require(command == CALIBRATE && address & A10, "no ZQCL followed the mode registers");
      return true;
    }
    const uint32_t order[] = {2, 3, 1, 0};
    require(command == MODE && bank == order[stage++], "the mode registers are out of order");
    if (bank == 2) require((address >> 3 & 7) + 5 == sheet.write_latency, "MR2 has the wrong CWL");
    if (bank == 3) require(address == 0, "MR3 turns the multipurpose register on");
    if (bank == 1) require(!(address & 0x1099), "MR1 sets DLL off, AL, levelling or Qoff");
    if (bank == 0) {
      require((address & 0x8f) == 0, "MR0 is not for sequential bursts of eight");
      require((address >> 4 & 7) + 4 == sheet.cas_latency, "MR0 has the wrong CL");
      require(address >> 8 & 1, "MR0 does not reset the DLL");
      dll_at = now;
    }
    return false;
  }

  uint64_t execute(Command command, Bank &bank, uint32_t number, uint32_t address) {
    if (command == READ || command == WRITE) {
      access(command, bank, address);
      uint64_t row = (bank.row & ~defects.dead_address) * sheet.banks + number;
      return row * sheet.row_bytes + 2 * (address & ~defects.dead_address) % sheet.row_bytes;
    }
    if (command == ACTIVATE) activate(bank, address);
    else if (command != PRECHARGE) serve_all_banks(command, address);
    else if (address & A10) for (Bank &each : banks) precharge(each);
    else precharge(bank);
    return 0;
  }

  void activate(Bank &bank, uint32_t row) {
    require(!bank.open, "a bank was activated while it was open");
    require(now - bank.precharged_at >= sheet.tRP, "tRP");
    require(now - bank.activated_at >= sheet.tRC, "tRC");
    require(now - activates.back() >= sheet.tRRD, "tRRD");
    require(now - activates.front() >= sheet.tFAW, "tFAW");
    activates.erase(activates.begin());
    activates.push_back(now);
    bank.open = true, bank.row = row, bank.activated_at = now;
  }

  void precharge(Bank &bank) {
    require(now - bank.activated_at >= sheet.tRAS, "tRAS");
    require(now - bank.written_at >= write_time() + sheet.tWR, "tWR");
    require(now - bank.read_at >= sheet.tRTP, "tRTP");
    bank.open = false, bank.precharged_at = now;
  }

  void access(Command command, Bank &bank, uint32_t address) {
    require(bank.open, "a bank was accessed with no row open");
    require(!(address & A10), "auto precharge was asked for, which is not modelled");
    require(now - bank.activated_at >= sheet.tRCD, "tRCD");
    require(now - std::max(read_at, written_at) >= sheet.tCCD, "tCCD");
    if (command == READ) {
      require(now - written_at >= write_time() + sheet.tWTR, "tWTR");
      require(now - dll_at >= sheet.tDLLK, "tDLLK");
      read_at = bank.read_at = now;
    } else {
      int64_t gap = sheet.is_ddr3 ? sheet.tCCD + 2 - sheet.write_latency : 1;
      require(now - read_at >= sheet.cas_latency + gap, "a write met a read on the data pins");
      written_at = bank.written_at = now;
    }
  }

  void serve_all_banks(Command command, uint32_t address) {
    for (const Bank &bank : banks) {
      require(!bank.open, "a refresh, mode or calibration came while a bank was open");
      require(now - bank.precharged_at >= sheet.tRP, "tRP");
    }
    if (command == MODE) mode_at = now;
    if (command == REFRESH) refreshes++, refreshed_at = now, busy_until = now + sheet.tRFC;
    if (command == CALIBRATE) busy_until = now + (address & A10 ? sheet.tZQinit : sheet.tZQCS);
  }
};
