// Takes an output-stationary array through each tile of a matrix product, behind a C API.

#include "pins.h"

// Mirrored by `_Work` in output_stationary.py. The matrices are whole numbers of tiles.
struct Work {
  const int8_t *a, *b;
  int32_t *sums;  // Holds the addend at first.
  int64_t height, depth, width;
  int64_t rows, cols, latency;
};

class Harness {
 public:
  explicit Harness(const Work &work) : work(work) {
    design.rst.set(1);
    design.settle();
    design.rising_edge(-1);
    design.rst.set(0);
  }

  // Gives the rows of sums that are still to come.
  int64_t run(int64_t cycles) {
    for (; cycles-- && missing; now++) {
      feed(now / period, now % period);
      if (int32_t *next = due(now + 1)) std::memcpy(design.addend.lanes(), next, 4 * work.cols);
      design.settle();
      if (int32_t *row = due(now)) {
        std::memcpy(row, design.sums.lanes(), 4 * work.cols);
        missing--;
      }
      design.rising_edge(-1);
    }
    return missing;
  }

  int64_t now = 0;

 private:
  const Work work;
  const int64_t across = work.width / work.cols, tiles = work.height / work.rows * across;
  const int64_t period = std::max(work.depth, work.rows);
  int64_t missing = tiles * work.rows;
  Design design;

  void feed(int64_t tile, int64_t k) {
    design.first.set(k == 0);
    design.last.set(tile < tiles && k == work.depth - 1);
    if (tile >= tiles || k >= work.depth) return;
    for (int64_t row = 0; row < work.rows; row++)
      design.a.lanes()[row] = work.a[(tile / across * work.rows + row) * work.depth + k];
    std::memcpy(design.b.lanes(), work.b + k * work.width + tile % across * work.cols, work.cols);
  }

  // Where the sums that leave in a cycle belong, if any do.
  int32_t *due(int64_t cycle) {
    cycle -= work.depth - 1 + work.latency;
    int64_t tile = cycle / period, row = cycle % period;
    if (cycle < 0 || tile >= tiles || row >= work.rows) return nullptr;
    return work.sums + (tile / across * work.rows + row) * work.width + tile % across * work.cols;
  }
};

extern "C" {
Harness *harness_new(const Work *work) { return new Harness(*work); }
void harness_delete(Harness *h) { delete h; }
int64_t harness_run(Harness *h, int64_t cycles) { return h->run(cycles); }
int64_t harness_cycle(Harness *h) { return h->now; }
}
