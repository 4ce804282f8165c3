/* Prints the order in which the driver touches the core, the cache and the fence in one run. */
#include <stdio.h>

#define SYSTOLITE_FENCE() printf("fence ")
#include "network_model.h"
#include "systolite_driver.c"

static uint32_t read_register(void *context, uint32_t offset) {
  (void)context;
  if (offset == SYSTOLITE_REG_STATUS) printf("status ");
  return STATUS;
}

static void write_register(void *context, uint32_t offset, uint32_t value) {
  (void)context;
  if (offset == SYSTOLITE_REG_CONTROL && value == SYSTOLITE_CONTROL_START) printf("start ");
}

static void clean(void *context, void *start, size_t bytes) {
  (void)context, (void)start, (void)bytes, printf("clean ");
}

static void invalidate(void *context, void *start, size_t bytes) {
  (void)context, (void)start, (void)bytes, printf("invalidate ");
}

int main(void) {
  static uint8_t memory[NETWORK_MEMORY_BYTES];
  struct systolite core = {.read = read_register, .write = write_register, .clean = clean,
                           .invalidate = invalidate, .model = &network_model, .memory = memory};
  return systolite_run(&core);
}
