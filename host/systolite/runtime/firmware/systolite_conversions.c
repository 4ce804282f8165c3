/* The conversions, moves and float arithmetic at a model's ends, with the reference runtime's bits.
 *
 * They count on IEEE 754 arithmetic, so do not compile this file with -ffast-math. A tensor may lie
 * at any address, so elements move a byte at a time.
 */
#include "systolite_driver.h"

#define MOST_STEPS 131072.0f /* Beyond any value of 16 bits, whatever its zero point. */

union word {
  uint32_t bits;
  float real;
};

static uint32_t load(const uint8_t *from, uint32_t bytes) {
  uint32_t bits = 0;
  while (bytes--) bits = bits << 8 | from[bytes];
  return bits;
}

static void store(uint8_t *to, uint32_t bytes, uint32_t bits) {
  for (; bytes--; bits >>= 8) *to++ = (uint8_t)bits;
}

static uint32_t bytes_of(enum systolite_type type) {
  if (type == SYSTOLITE_INT64) return 8;
  if (type == SYSTOLITE_INT32 || type == SYSTOLITE_FLOAT32) return 4;
  return type == SYSTOLITE_INT16 || type == SYSTOLITE_UINT16 ? 2 : 1;
}

/* How far below zero a type starts. */
static uint32_t offset_of(enum systolite_type type) {
  return type == SYSTOLITE_UINT8 || type == SYSTOLITE_UINT16 ? 0 : (uint32_t)1 << (8 * bytes_of(type) - 1);
}

/* The nearest whole number. NaN gives 0. */
static int32_t nearest(float steps, bool ties_to_even) {
  float size = steps < 0 ? -steps : steps;
  if (!(size <= MOST_STEPS)) size = size > MOST_STEPS ? MOST_STEPS : 0;
  int32_t whole = (int32_t)size;
  float rest = size - (float)whole;
  whole += rest > 0.5f || (rest == 0.5f && (!ties_to_even || whole % 2));
  return steps < 0 ? -whole : whole;
}

void systolite_quantize(const struct systolite_step *step, const struct systolite *core) {
  const uint8_t *input = systolite_at(core, step->input);
  uint8_t *output = core->memory + step->output;
  const uint32_t bytes = bytes_of(step->type);
  const int32_t low = -(int32_t)offset_of(step->type), high = low + ((int32_t)1 << 8 * bytes) - 1;
  const float scale = (float)step->scale;
  for (uint32_t left = step->length; left; left--, input += 4, output += bytes) {
    union word value = {.bits = load(input, 4)};
    int32_t q = nearest(value.real / scale, step->ties_to_even) + step->zero_point;
    store(output, bytes, (uint32_t)(q < low ? low : q > high ? high : q));
  }
}

void systolite_dequantize(const struct systolite_step *step, const struct systolite *core) {
  const uint8_t *input = systolite_at(core, step->input);
  uint8_t *output = core->memory + step->output;
  const uint32_t bytes = bytes_of(step->type), offset = offset_of(step->type);
  for (uint32_t left = step->length; left; left--, input += bytes, output += 4) {
    int64_t q = (int64_t)(load(input, bytes) ^ offset) - offset;
    union word value = {.real = (float)((double)(q - step->zero_point) * step->scale)};
    store(output, 4, value.bits);
  }
}

/* From an unsigned type to the signed one that is less by half its range, or back. */
void systolite_flip(const struct systolite_step *step, const struct systolite *core) {
  const uint8_t *input = systolite_at(core, step->input);
  uint8_t *output = core->memory + step->output;
  const uint32_t bytes = bytes_of(step->type), top_bit = (uint32_t)1 << (8 * bytes - 1);
  for (uint32_t left = step->length; left; left--, input += bytes, output += bytes)
    store(output, bytes, load(input, bytes) ^ top_bit);
}

/* Like numpy's, the minimum and the maximum are NaN if either operand is. */
static float apply(enum systolite_function function, float a, float b) {
  switch (function) {
    case SYSTOLITE_ADD: return a + b;
    case SYSTOLITE_SUBTRACT: return a - b;
    case SYSTOLITE_MULTIPLY: return a * b;
    case SYSTOLITE_DIVIDE: return a / b;
    case SYSTOLITE_MINIMUM: return a < b || a != a ? a : b;
    case SYSTOLITE_MAXIMUM: return a > b || a != a ? a : b;
    default: return a;
  }
}

/* Runs the loops from `depth` inwards. There are no more of them than a tensor has axes. */
static void nest(const struct systolite_step *step, uint32_t depth, const uint8_t *input,
                 const uint8_t *second, uint8_t *output) {
  const int32_t bytes = (int32_t)bytes_of(step->type);
  if (depth < step->length) {
    const struct systolite_loop *loop = &step->loops[depth];
    for (int32_t at = 0; at < (int32_t)loop->count * bytes; at += bytes)
      nest(step, depth + 1, input + at * loop->input, second + at * loop->second,
           output + at * loop->output);
  } else if (step->function == SYSTOLITE_COPY) {
    for (int32_t n = 0; n < bytes; n++) output[n] = input[n];
  } else {
    union word a = {.bits = load(input, 4)}, b = {.bits = load(second, 4)};
    a.real = apply(step->function, a.real, b.real);
    if (step->clamps && a.real < step->low) a.real = step->low;
    if (step->clamps && a.real > step->high) a.real = step->high;
    store(output, 4, a.bits);
  }
}

void systolite_strided(const struct systolite_step *step, const struct systolite *core) {
  nest(step, 0, systolite_at(core, step->input), systolite_at(core, step->second),
       core->memory + step->output);
}
