/* A freestanding driver for the Systolite core. It needs C99, and no heap or C library.
 * With -nostdlib, link with -lgcc, for the compiler's own arithmetic.
 *
 *     static uint8_t memory[NETWORK_MEMORY_BYTES];
 *     struct systolite core = {.registers = (volatile uint32_t *)0x43C00000};
 *
 *     systolite_load(&core, &network_model, memory, sizeof memory, (uintptr_t)memory);
 *     fill(systolite_input(&core, 0));
 *     systolite_run(&core);
 *     use(systolite_output(&core, 0));
 */
#ifndef SYSTOLITE_DRIVER_H
#define SYSTOLITE_DRIVER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "systolite_regs.h"

/* Follows the name of a model's image, which must be aligned if it is to stay in flash. */
#if !defined(SYSTOLITE_ALIGNED) && defined(__GNUC__)
#define SYSTOLITE_ALIGNED(bytes) __attribute__((aligned(bytes)))
#elif !defined(SYSTOLITE_ALIGNED)
#define SYSTOLITE_ALIGNED(bytes)
#endif

#ifdef __cplusplus
extern "C" {
#endif

enum systolite_result {
  SYSTOLITE_OK,
  SYSTOLITE_NO_CORE,      /* The identity register is wrong. */
  SYSTOLITE_WRONG_CONFIG, /* The core has other settings, or lacks a part that is needed. */
  SYSTOLITE_BAD_MEMORY,   /* Too small, misaligned, or beyond the reach of the core's addresses. */
  SYSTOLITE_NOT_LOADED,
  SYSTOLITE_FAULT,        /* `status` names the fault and the unit. */
  SYSTOLITE_TIMEOUT,      /* `wait` gave up. The core has been told to stop. */
  SYSTOLITE_WAS_RESET     /* The core was reset before its run ended. */
};

/* Elements are little-endian. A bool is a byte, 0 or 1. */
enum systolite_type {
  SYSTOLITE_INT8,
  SYSTOLITE_UINT8,
  SYSTOLITE_INT16,
  SYSTOLITE_INT32,
  SYSTOLITE_INT64,
  SYSTOLITE_BOOL,
  SYSTOLITE_FLOAT32,
  SYSTOLITE_UINT16
};

/* An element q stands for scale * (q - zero_point). */
struct systolite_tensor {
  const char *name;
  uint32_t offset, bytes;
  float scale;
  int32_t zero_point;
  enum systolite_type type;
};

/* A loop over elements: its count, and how far it moves in each input and in the output. */
struct systolite_loop {
  uint32_t count;
  int32_t input, second, output;
};

enum systolite_function {
  SYSTOLITE_COPY,
  SYSTOLITE_ADD,
  SYSTOLITE_SUBTRACT,
  SYSTOLITE_MULTIPLY,
  SYSTOLITE_DIVIDE,
  SYSTOLITE_MINIMUM,
  SYSTOLITE_MAXIMUM
};

struct systolite;

struct systolite_step {
  enum { SYSTOLITE_STEP_CORE, SYSTOLITE_STEP_SOFTMAX, SYSTOLITE_STEP_CONVERT } kind;
  uint32_t start, end;                  /* The core's code. */
  uint32_t input, output, rows, length; /* A softmax over each row. */
  int32_t multiplier, exponent;

  /* A conversion of `length` elements, between float32 and `type`, or of `type`'s sign. */
  void (*convert)(const struct systolite_step *step, const struct systolite *core);
  enum systolite_type type;
  double scale;
  int32_t zero_point;
  bool ties_to_even;

  /* Or a copy of elements of `type`, or a function of two floats, in `length` nested loops. */
  const struct systolite_loop *loops;
  enum systolite_function function;
  uint32_t second;
  bool clamps;
  float low, high;
};

struct systolite_model {
  uint32_t config[SYSTOLITE_CONFIG_COUNT];
  uint32_t alignment, image_offset, image_bytes;
  const uint8_t *image;
  uint32_t input_count, output_count, step_count;
  const struct systolite_tensor *inputs, *outputs;
  const struct systolite_step *steps;
  uint32_t state_bytes; /* The image starts with the state, which one run leaves for the next. */
};

struct systolite {
  /* Set `registers`, or else both `read` and `write`. Each hook is given `context`. */
  volatile uint32_t *registers;
  uint32_t (*read)(void *context, uint32_t offset);
  void (*write)(void *context, uint32_t offset, uint32_t value);

  /* Optional. `clean` must get the processor's writes out of its cache, and
   * `invalidate` must make it see the core's. Give the model whole cache lines of its own. */
  void (*clean)(void *context, void *start, size_t bytes);
  void (*invalidate)(void *context, void *start, size_t bytes);

  /* Optional. Called while the core is busy: sleep until `irq` here, or return false to give up. */
  bool (*wait)(void *context);
  void *context;

  /* Set by the driver. */
  const struct systolite_model *model;
  uint8_t *memory;
  uint64_t base, flash_base;
  uint32_t flash_start; /* Unless 0, the model's memory from this offset up is read in place. */
  uint32_t status; /* The status register, as the last run left it. */
  uint32_t cycles; /* The core's, in the last systolite_run. */
};

/* Copies the model into `memory`, which may start anywhere, and which the core sees at
 * `bus_address`. It ends any run that is going. */
enum systolite_result systolite_load(struct systolite *core, const struct systolite_model *model,
                                     void *memory, size_t bytes, uint64_t bus_address);

/* The same, but the weights and the code stay where they are, and `memory` needs only the model's
 * RAM_BYTES. The core must see `model->image` at `image_bus_address`. */
enum systolite_result systolite_load_in_place(struct systolite *core,
                                              const struct systolite_model *model, void *memory,
                                              size_t bytes, uint64_t bus_address,
                                              uint64_t image_bus_address);

/* Where a byte of the loaded model's memory is, to read it. */
const uint8_t *systolite_at(const struct systolite *core, uint32_t offset);

/* Where a tensor lies in the loaded model's memory, or NULL if there is no such tensor. */
int8_t *systolite_input(const struct systolite *core, uint32_t number);
const int8_t *systolite_output(const struct systolite *core, uint32_t number);

/* Copy a whole tensor of any type in or out, at any alignment. They give false, and copy nothing,
 * if there is no such tensor or it does not have `bytes` bytes. */
bool systolite_set_input(struct systolite *core, uint32_t number, const void *values, size_t bytes);
bool systolite_get_output(const struct systolite *core, uint32_t number, void *values, size_t bytes);

/* Runs one sample. */
enum systolite_result systolite_run(struct systolite *core);

/* Puts the model's state back as it was when it was loaded. */
enum systolite_result systolite_reset_state(struct systolite *core);

/* Softmax of one row, with tflite-micro's bits. The output has scale 1/256 and zero point -128. */
void systolite_softmax(const int8_t *input, int8_t *output, uint32_t length, int32_t multiplier,
                       int32_t exponent);

/* The conversions, in systolite_conversions.c. Only a model that has one comes with that file. */
void systolite_quantize(const struct systolite_step *step, const struct systolite *core);
void systolite_dequantize(const struct systolite_step *step, const struct systolite *core);
void systolite_flip(const struct systolite_step *step, const struct systolite *core);
void systolite_strided(const struct systolite_step *step, const struct systolite *core);

#ifdef __cplusplus
}
#endif
#endif
