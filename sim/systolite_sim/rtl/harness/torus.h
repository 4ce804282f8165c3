// Joins chips into a torus, with a delay line for each way of each link.
//
// A chip is anything that has the pins `east_in`, `east_out` and so on, and `dead`. Chips are
// numbered along x first. Include "pins.h" before this, and make each cycle thus:
//
//     torus.deliver();                 // The wires' far ends drive the `_in` pins.
//     for (...) chip.settle();
//     torus.collect();                 // The `_out` pins enter the wires.
//     for (...) chip.rising_edge(-1);
//
// What is on an `_out` pin in one cycle is on the far `_in` pin `latency` cycles later.

#pragma once

#include <cstdint>
#include <cstring>
#include <vector>

class Torus {
 public:
  // In the order of the bits of `dead`. Each is its opposite but for the lowest bit.
  enum Direction { EAST, WEST, NORTH, SOUTH, DIRECTIONS };

  // `chips` holds pointers of any kind to width * height chips, which must outlive this.
  template <class Chips>
  Torus(const Chips &chips, int width, int height, int latency)
      : width(width), height(height), latency(latency) {
    for (int n = 0; n < width * height; n++) {
      auto &chip = *chips[n];
      dead_pins.push_back(chip.dead);
      wires.push_back({chip.east_out, chips[neighbour(n, EAST)]->west_in});
      wires.push_back({chip.west_out, chips[neighbour(n, WEST)]->east_in});
      wires.push_back({chip.north_out, chips[neighbour(n, NORTH)]->south_in});
      wires.push_back({chip.south_out, chips[neighbour(n, SOUTH)]->north_in});
    }
    clear();
  }

  int neighbour(int chip, int direction) const {
    int x = chip % width + (direction == EAST) - (direction == WEST);
    int y = chip / width + (direction == NORTH) - (direction == SOUTH);
    return (y + height) % height * width + (x + width) % width;
  }

  // Empties the wires. Call it as the chips leave reset. What is cut stays cut.
  void clear() {
    for (Wire &wire : wires) wire.line.assign(latency * wire.from.size, 0);
  }

  // From now on, all that `chip` sends in `direction` is lost. The other way still works.
  void cut(int chip, int direction) { wires[chip * DIRECTIONS + direction].is_cut = true; }

  void deliver() {
    for (Wire &wire : wires) std::memcpy(wire.to.bytes, slot(wire), wire.to.size);
  }

  void collect() {
    for (Wire &wire : wires) {
      if (wire.is_cut) std::memset(slot(wire), 0, wire.from.size);
      else std::memcpy(slot(wire), wire.from.bytes, wire.from.size);
    }
    now = (now + 1) % latency;
  }

  // A bit for each direction from which a settled chip hears nothing.
  uint8_t dead(int chip) const { return dead_pins[chip].get(); }

  bool any_dead() const {
    for (const Pin &pin : dead_pins)
      if (pin.get()) return true;
    return false;
  }

 private:
  struct Wire {
    Pin from, to;
    std::vector<uint8_t> line = {};
    bool is_cut = false;
  };

  uint8_t *slot(Wire &wire) { return &wire.line[now * wire.from.size]; }

  int width, height, latency, now = 0;
  std::vector<Wire> wires;
  std::vector<Pin> dead_pins;
};
