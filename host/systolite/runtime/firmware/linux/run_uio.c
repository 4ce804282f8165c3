/* The Systolite driver on Linux: runs the model once, through a UIO device.
 *
 *     cc -O2 -ffreestanding -I. *.c linux/run_uio.c -o run
 *     ./run /dev/uio0 INPUT... OUTPUT...
 *
 * Each file holds the bytes of one tensor. The device's first map is the core's registers, and its
 * second is memory that is set aside for the core. The kernel maps both uncached, so the driver
 * needs no cache hooks. On 64-bit Arm such memory allows no unaligned access: add -mstrict-align.
 */
#define _XOPEN_SOURCE 700

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "network_model.h"

#define PATIENCE_MS 60000 /* For one run of the core. */

static const char *const RESULTS[] = {
    [SYSTOLITE_NO_CORE] = "its first map is not a Systolite core's registers",
    [SYSTOLITE_WRONG_CONFIG] = "the model was compiled for another configuration of the core",
    [SYSTOLITE_BAD_MEMORY] = "its second map is too small for the model, or out of the core's reach",
    [SYSTOLITE_FAULT] = "the run ended in a fault",
    [SYSTOLITE_TIMEOUT] = "the core's interrupt did not come",
    [SYSTOLITE_WAS_RESET] = "the core was reset during the run",
};

struct map {
  uint8_t *start;
  uint64_t bytes, bus_address;
};

static void fail(const char *what, const char *why) {
  fprintf(stderr, "error: %s: %s.\n", what, why);
  exit(2);
}

static uint64_t fact(const char *device, int map, const char *name) {
  char real[PATH_MAX], path[PATH_MAX + 64];
  if (!realpath(device, real)) fail(device, strerror(errno));
  snprintf(path, sizeof path, "/sys/class/uio%s/maps/map%d/%s", strrchr(real, '/'), map, name);
  uint64_t value;
  FILE *file = fopen(path, "r");
  if (!file) fail(path, strerror(errno));
  if (fscanf(file, "%" SCNx64, &value) != 1) fail(path, "it holds no number");
  fclose(file);
  return value;
}

/* UIO takes a map's number as an offset of so many pages. A map starts at a page, and the region
 * that it is for lies `offset` bytes on. */
static struct map open_map(const char *device, int file, int number) {
  uint64_t bytes = fact(device, number, "size"), offset = fact(device, number, "offset");
  uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
  void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, (off_t)(number * page));
  if (start == MAP_FAILED) fail(device, strerror(errno));
  uint64_t address = (fact(device, number, "addr") & ~(page - 1)) + offset;
  return (struct map){(uint8_t *)start + offset, bytes - offset, address};
}

/* The kernel masks the interrupt each time that it comes. It is a level, so one that is raised
 * before it is unmasked is not lost. */
static bool await_interrupt(void *context) {
  struct pollfd device = {.fd = *(int *)context, .events = POLLIN};
  uint32_t unmask = 1, count;
  return write(device.fd, &unmask, 4) == 4 && poll(&device, 1, PATIENCE_MS) == 1 &&
         read(device.fd, &count, 4) == 4;
}

static void read_input(struct systolite *core, uint32_t number, const char *path) {
  size_t bytes = core->model->inputs[number].bytes;
  void *values = malloc(bytes + 1);
  FILE *file = fopen(path, "rb");
  if (!file || !values) fail(path, strerror(errno));
  if (!systolite_set_input(core, number, values, fread(values, 1, bytes + 1, file))) {
    char why[80];
    snprintf(why, sizeof why, "it must have %zu bytes, for input %" PRIu32, bytes, number);
    fail(path, why);
  }
  fclose(file);
  free(values);
}

/* By way of another name, so that a failure leaves the old file whole. */
static void write_output(struct systolite *core, uint32_t number, const char *path) {
  size_t bytes = core->model->outputs[number].bytes;
  char partial[PATH_MAX + 32];
  snprintf(partial, sizeof partial, "%s.%ld.part", path, (long)getpid());
  void *values = malloc(bytes);
  FILE *file = values ? fopen(partial, "wb") : NULL;
  if (!file) fail(path, strerror(errno));
  systolite_get_output(core, number, values, bytes);
  if (fwrite(values, 1, bytes, file) != bytes || fclose(file) || rename(partial, path)) {
    const char *why = strerror(errno);
    remove(partial);
    fail(path, why);
  }
  free(values);
}

int main(int count, char **words) {
  const struct systolite_model *model = &network_model;
  if ((uint32_t)count != 2 + model->input_count + model->output_count) {
    fprintf(stderr, "usage: %s /dev/uioN", words[0]);
    for (uint32_t n = 0; n < model->input_count; n++) fprintf(stderr, " INPUT_%" PRIu32, n);
    for (uint32_t n = 0; n < model->output_count; n++) fprintf(stderr, " OUTPUT_%" PRIu32, n);
    fprintf(stderr, "\n");
    return 2;
  }
  const char *device = words[1];
  int file = open(device, O_RDWR);
  if (file < 0 || flock(file, LOCK_EX)) fail(device, strerror(errno)); /* Users take turns. */
  struct map registers = open_map(device, file, 0), memory = open_map(device, file, 1);

  struct systolite core = {.wait = await_interrupt, .context = &file};
  core.registers = (volatile uint32_t *)registers.start;
  if (core.registers[SYSTOLITE_REG_IDENTITY / 4] == SYSTOLITE_IDENTITY)
    core.registers[SYSTOLITE_REG_INTERRUPT_ENABLE / 4] = 1;
  enum systolite_result result =
      systolite_load(&core, model, memory.start, memory.bytes, memory.bus_address);
  if (result != SYSTOLITE_OK) fail(device, RESULTS[result]);

  words += 2;
  for (uint32_t n = 0; n < model->input_count; n++) read_input(&core, n, *words++);
  if ((result = systolite_run(&core)) != SYSTOLITE_OK) fail(device, RESULTS[result]);
  for (uint32_t n = 0; n < model->output_count; n++) write_output(&core, n, *words++);
  printf("%" PRIu32 " cycles\n", core.cycles);
  return 0;
}
