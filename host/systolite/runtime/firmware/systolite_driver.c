#include "systolite_driver.h"

static uint32_t get(const struct systolite *core, uint32_t offset) {
  return core->read ? core->read(core->context, offset) : core->registers[offset / 4];
}

static void set(const struct systolite *core, uint32_t offset, uint32_t value) {
  if (core->write)
    core->write(core->context, offset, value);
  else
    core->registers[offset / 4] = value;
}

/* Completes every earlier access, to memory or to a register, before any later one. A C11 fence
 * would not do: on Arm and RISC-V it orders memory among processors, and leaves devices out. */
static void fence(void) {
#if defined(SYSTOLITE_FENCE)
  SYSTOLITE_FENCE();
#elif !defined(__GNUC__)
#error "Define SYSTOLITE_FENCE() as this compiler's full barrier for memory and devices."
#elif defined(__riscv)
  __asm__ volatile("fence iorw, iorw" ::: "memory");
#elif defined(__aarch64__) || __ARM_ARCH >= 7 || __ARM_ARCH_PROFILE == 'M'
  __asm__ volatile("dsb sy" ::: "memory");
#else
  __sync_synchronize();
#endif
}

static enum systolite_result await_idle(struct systolite *core) {
  while ((core->status = get(core, SYSTOLITE_REG_STATUS)) & SYSTOLITE_STATUS_BUSY) {
    if (core->wait && !core->wait(core->context)) {
      set(core, SYSTOLITE_REG_CONTROL, SYSTOLITE_CONTROL_STOP);
      return SYSTOLITE_TIMEOUT;
    }
  }
  set(core, SYSTOLITE_REG_INTERRUPT, 1);
  fence(); /* The memory is the processor's from here, and no sooner. */
  return SYSTOLITE_OK;
}

static void copy(uint8_t *to, const uint8_t *from, size_t bytes) {
  for (size_t n = 0; n < bytes; n++) to[n] = from[n];
}

/* The tensors and the state: all that a run changes. */
static uint32_t writable_bytes(const struct systolite_model *model) {
  return model->image_offset + model->state_bytes;
}

static uint32_t wanted_at(const struct systolite_model *model, uint32_t offset) {
  return model->config[(offset - SYSTOLITE_REG_CONFIG_ROWS) / 4];
}

/* A model has 0 for a unit that it does not use, and then the core may have that or not. A core
   may also have more depthwise rows, and then lanes and a result FIFO of any size. */
static bool suits(struct systolite *core, const struct systolite_model *model, uint32_t offset) {
  uint32_t wanted = wanted_at(model, offset), found = get(core, offset);
  uint32_t rows = SYSTOLITE_REG_CONFIG_DEPTHWISE_ROWS;
  if (offset == rows || offset == SYSTOLITE_REG_CONFIG_LANES ||
      offset == SYSTOLITE_REG_CONFIG_RESULT_FIFO_ROWS)
    return found == wanted || get(core, rows) > wanted_at(model, rows);
  bool is_optional = offset == SYSTOLITE_REG_CONFIG_INT16_ACTIVATIONS ||
                     offset == SYSTOLITE_REG_CONFIG_VECTOR_LANES ||
                     offset == SYSTOLITE_REG_CONFIG_DATA_MOVEMENT;
  return found == wanted || (is_optional && !wanted);
}

static bool reaches(struct systolite *core, uint64_t address, uint64_t bytes) {
  uint64_t reach = UINT64_MAX >> (64 - get(core, SYSTOLITE_REG_CONFIG_ADDRESS_BITS));
  return bytes - 1 <= reach && address <= reach - (bytes - 1);
}

/* Puts the model's first `size` bytes in `memory`, from `skipped` on. */
static enum systolite_result load(struct systolite *core, const struct systolite_model *model,
                                  uint8_t *memory, size_t bytes, uint64_t bus_address,
                                  uint32_t skipped, uint32_t size) {
  core->model = NULL;
  if (get(core, SYSTOLITE_REG_IDENTITY) != SYSTOLITE_IDENTITY) return SYSTOLITE_NO_CORE;
  for (uint32_t n = 0; n < SYSTOLITE_CONFIG_COUNT; n++) {
    if (!suits(core, model, SYSTOLITE_REG_CONFIG_ROWS + 4 * n)) return SYSTOLITE_WRONG_CONFIG;
  }
  if (bytes < (size_t)skipped + size || !reaches(core, bus_address, skipped + size))
    return SYSTOLITE_BAD_MEMORY;

  set(core, SYSTOLITE_REG_CONTROL, SYSTOLITE_CONTROL_STOP);
  if (await_idle(core) != SYSTOLITE_OK) return SYSTOLITE_TIMEOUT;
  core->memory = memory + skipped;
  copy(core->memory + model->image_offset, model->image, size - model->image_offset);
  if (core->clean) core->clean(core->context, core->memory, size);
  core->base = core->flash_base = bus_address + skipped;
  core->flash_start = 0;
  return SYSTOLITE_OK;
}

enum systolite_result systolite_load(struct systolite *core, const struct systolite_model *model,
                                     void *memory, size_t bytes, uint64_t bus_address) {
  uint32_t skipped = (uint32_t)(0 - bus_address) & (model->alignment - 1);
  enum systolite_result result = load(core, model, (uint8_t *)memory, bytes, bus_address, skipped,
                                      model->image_offset + model->image_bytes);
  if (result == SYSTOLITE_OK) core->model = model;
  return result;
}

/* The core cuts its bursts at the same offsets in both memories, so RAM is skipped until the two
 * bases lie equally far past a burst boundary. */
enum systolite_result systolite_load_in_place(struct systolite *core,
                                              const struct systolite_model *model, void *memory,
                                              size_t bytes, uint64_t bus_address,
                                              uint64_t image_bus_address) {
  uint64_t flash_base = image_bus_address - model->image_offset;
  uint32_t burst = wanted_at(model, SYSTOLITE_REG_CONFIG_BURST_BEATS) *
                   wanted_at(model, SYSTOLITE_REG_CONFIG_BUS_BYTES);
  uint32_t step = burst > model->alignment ? burst : model->alignment;
  uint32_t skipped = (uint32_t)(flash_base - bus_address) & (step - 1);
  enum systolite_result result =
      load(core, model, (uint8_t *)memory, bytes, bus_address, skipped, writable_bytes(model));
  if (result != SYSTOLITE_OK) return result;
  if (flash_base & (model->alignment - 1) || !reaches(core, image_bus_address, model->image_bytes))
    return SYSTOLITE_BAD_MEMORY;

  set(core, SYSTOLITE_REG_FLASH_START, writable_bytes(model));
  fence();
  if (!get(core, SYSTOLITE_REG_FLASH_START)) return SYSTOLITE_WRONG_CONFIG; /* No such register. */
  core->flash_start = writable_bytes(model);
  core->flash_base = flash_base;
  core->model = model;
  return SYSTOLITE_OK;
}

const uint8_t *systolite_at(const struct systolite *core, uint32_t offset) {
  if (!core->flash_start || offset < core->flash_start) return core->memory + offset;
  return core->model->image + (offset - core->model->image_offset);
}

int8_t *systolite_input(const struct systolite *core, uint32_t number) {
  if (!core->model || number >= core->model->input_count) return NULL;
  return (int8_t *)core->memory + core->model->inputs[number].offset;
}

const int8_t *systolite_output(const struct systolite *core, uint32_t number) {
  if (!core->model || number >= core->model->output_count) return NULL;
  return (const int8_t *)systolite_at(core, core->model->outputs[number].offset);
}

bool systolite_set_input(struct systolite *core, uint32_t number, const void *values, size_t bytes) {
  int8_t *input = systolite_input(core, number);
  if (!input || bytes != core->model->inputs[number].bytes) return false;
  copy((uint8_t *)input, (const uint8_t *)values, bytes);
  return true;
}

bool systolite_get_output(const struct systolite *core, uint32_t number, void *values, size_t bytes) {
  const int8_t *output = systolite_output(core, number);
  if (!output || bytes != core->model->outputs[number].bytes) return false;
  copy((uint8_t *)values, (const uint8_t *)output, bytes);
  return true;
}

enum systolite_result systolite_reset_state(struct systolite *core) {
  const struct systolite_model *model = core->model;
  if (!model) return SYSTOLITE_NOT_LOADED;
  if (await_idle(core) != SYSTOLITE_OK) return SYSTOLITE_TIMEOUT;
  copy(core->memory + model->image_offset, model->image, model->state_bytes);
  return SYSTOLITE_OK;
}

/* Every register is set for every run, so several models can take turns on one core. */
static enum systolite_result run_core(struct systolite *core, const struct systolite_step *step) {
  const struct systolite_model *model = core->model;
  if (await_idle(core) != SYSTOLITE_OK) return SYSTOLITE_TIMEOUT;
  if (core->clean) core->clean(core->context, core->memory, writable_bytes(model));
  set(core, SYSTOLITE_REG_BASE, (uint32_t)core->base);
  set(core, SYSTOLITE_REG_BASE_HIGH, (uint32_t)(core->base >> 32));
  set(core, SYSTOLITE_REG_FLASH_START, core->flash_start);
  set(core, SYSTOLITE_REG_FLASH_BASE, (uint32_t)core->flash_base);
  set(core, SYSTOLITE_REG_FLASH_BASE_HIGH, (uint32_t)(core->flash_base >> 32));
  set(core, SYSTOLITE_REG_SIZE, model->image_offset + model->image_bytes);
  set(core, SYSTOLITE_REG_PROGRAM_START, step->start);
  set(core, SYSTOLITE_REG_PROGRAM_END, step->end);
  fence(); /* The inputs are in memory before the core starts. */
  set(core, SYSTOLITE_REG_CONTROL, SYSTOLITE_CONTROL_START);
  fence(); /* A read of `status` that overtook the start would show the last run's end. */
  if (await_idle(core) != SYSTOLITE_OK) return SYSTOLITE_TIMEOUT;
  if (core->invalidate) core->invalidate(core->context, core->memory, writable_bytes(model));
  fence();
  core->cycles += get(core, SYSTOLITE_REG_CYCLES);
  if (!(core->status & SYSTOLITE_STATUS_DONE)) return SYSTOLITE_WAS_RESET;
  return core->status & SYSTOLITE_STATUS_FAULT ? SYSTOLITE_FAULT : SYSTOLITE_OK;
}

enum systolite_result systolite_run(struct systolite *core) {
  if (!core->model) return SYSTOLITE_NOT_LOADED;
  core->cycles = 0;
  for (uint32_t n = 0; n < core->model->step_count; n++) {
    const struct systolite_step *step = &core->model->steps[n];
    if (step->kind == SYSTOLITE_STEP_CORE) {
      enum systolite_result result = run_core(core, step);
      if (result != SYSTOLITE_OK) return result;
    } else if (step->kind == SYSTOLITE_STEP_CONVERT) {
      step->convert(step, core);
    } else {
      for (uint32_t at = 0; at < step->rows * step->length; at += step->length)
        systolite_softmax((const int8_t *)systolite_at(core, step->input) + at,
                          (int8_t *)core->memory + step->output + at, step->length,
                          step->multiplier, step->exponent);
    }
  }
  return SYSTOLITE_OK;
}
