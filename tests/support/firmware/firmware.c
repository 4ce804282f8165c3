/* Stands in for a user's firmware. The test supplies the hooks. */
#include "network_model.h"

const size_t memory_bytes = NETWORK_MEMORY_BYTES, ram_bytes = NETWORK_RAM_BYTES;
struct systolite core;

int load(uint32_t (*read)(void *, uint32_t), void (*write)(void *, uint32_t, uint32_t),
         void (*clean)(void *, void *, size_t), void (*invalidate)(void *, void *, size_t),
         bool (*wait)(void *), void *memory, size_t bytes, uint64_t bus_address) {
  core = (struct systolite){
      .read = read, .write = write, .clean = clean, .invalidate = invalidate, .wait = wait};
  return systolite_load(&core, &network_model, memory, bytes, bus_address);
}

/* After `load`, which sets the hooks. */
int load_in_place(void *memory, size_t bytes, uint64_t bus_address, uint64_t image_bus_address) {
  return systolite_load_in_place(&core, &network_model, memory, bytes, bus_address,
                                 image_bus_address);
}

int infer(const int8_t *input, int8_t *output) {
  int8_t *to = systolite_input(&core, 0);
  for (size_t n = 0; to && n < NETWORK_INPUT_0_BYTES; n++) to[n] = input[n];
  enum systolite_result result = systolite_run(&core);
  for (size_t n = 0; !result && n < NETWORK_OUTPUT_0_BYTES; n++)
    output[n] = systolite_output(&core, 0)[n];
  return result;
}

uint32_t cycles(void) { return core.cycles; }
const char *input_name(void) { return network_model.inputs[0].name; }
