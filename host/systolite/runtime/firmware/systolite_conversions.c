/* The conversions at a model's ends, with the reference runtime's bits.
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
  return type == SYSTOLITE_INT32 ? 4 : type == SYSTOLITE_INT16 ? 2 : 1;
}

/* How far below zero a type starts. */
static uint32_t offset_of(enum systolite_type type) {
  return type == SYSTOLITE_UINT8 ? 0 : (uint32_t)1 << (8 * bytes_of(type) - 1);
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

void systolite_quantize(const struct systolite_step *step, const uint8_t *input, uint8_t *output) {
  const uint32_t bytes = bytes_of(step->type);
  const int32_t low = -(int32_t)offset_of(step->type), high = low + ((int32_t)1 << 8 * bytes) - 1;
  const float scale = (float)step->scale;
  for (uint32_t left = step->length; left; left--, input += 4, output += bytes) {
    union word value = {.bits = load(input, 4)};
    int32_t q = nearest(value.real / scale, step->ties_to_even) + step->zero_point;
    store(output, bytes, (uint32_t)(q < low ? low : q > high ? high : q));
  }
}

void systolite_dequantize(const struct systolite_step *step, const uint8_t *input, uint8_t *output) {
  const uint32_t bytes = bytes_of(step->type), offset = offset_of(step->type);
  for (uint32_t left = step->length; left; left--, input += bytes, output += 4) {
    int64_t q = (int64_t)(load(input, bytes) ^ offset) - offset;
    union word value = {.real = (float)((double)(q - step->zero_point) * step->scale)};
    store(output, 4, value.bits);
  }
}

/* From uint8 to the int8 that is 128 less, or back. */
void systolite_flip(const struct systolite_step *step, const uint8_t *input, uint8_t *output) {
  for (uint32_t n = 0; n < step->length; n++) output[n] = input[n] ^ 0x80;
}
