/* Softmax in the fixed point that TensorFlow Lite uses.
 *
 * A number in format Qn has n bits before its point, so the integer x stands for x / 2^(31 - n).
 */
#include "systolite_driver.h"

#define INPUT_BITS 5 /* Before the point, in the exponential's argument. */
#define SUM_BITS 12  /* And in the sum of the exponentials. */
#define ONE ((int64_t)1 << 31)

/* a * b / 2^31, to nearest with ties up. */
static int64_t multiply(int64_t a, int64_t b) { return (a * b + ONE / 2) >> 31; }

/* x / 2^bits, to nearest with ties away from zero. */
static int64_t shift_right(int64_t x, int bits) {
  int64_t half = ((int64_t)1 << bits) >> 1;
  return x < 0 ? -((half - x) >> bits) : (x + half) >> bits;
}

static int64_t saturate(int64_t x) { return x > INT32_MAX ? INT32_MAX : x; }

/* exp(x) in Q0, for x <= 0 in Q5: a series for what is left over from whole quarters. */
static int64_t exp_of_negative(int64_t x) {
  /* exp(-1/4), exp(-1/2), exp(-1), and so on. */
  static const int32_t factors[] = {1672461947, 1302514674, 790015084, 290630308, 39332535, 720401, 242};
  const int64_t exp_of_eighth = 1895147668, third = 715827883; /* exp(-1/8) and 1/3. */
  const int64_t quarter = ONE >> (INPUT_BITS + 2);
  if (x == 0) return INT32_MAX;

  int64_t remainder = (x & (quarter - 1)) - quarter;
  int64_t d = remainder * (1 << INPUT_BITS) + ONE / 8;
  int64_t d2 = multiply(d, d), d3 = multiply(d2, d), d4 = multiply(d2, d2);
  int64_t tail = shift_right(multiply(shift_right(d4, 2) + d3, third) + d2, 1);
  int64_t result = exp_of_eighth + multiply(exp_of_eighth, d + tail);
  for (int bit = 0; bit < INPUT_BITS + 2; bit++)
    if ((remainder - x) & (quarter << bit)) result = multiply(result, factors[bit]);
  return result;
}

/* 1 / (1 + x) in Q0, for x from 0 to 1, by three steps of Newton's method in Q2. */
static int64_t reciprocal_of_one_plus(int64_t x) {
  int64_t divisor = shift_right(x + INT32_MAX, 1);
  int64_t estimate = 1515870810 + multiply(divisor, -1010580540); /* 48/17 and -32/17. */
  for (int step = 0; step < 3; step++)
    estimate += 4 * multiply(estimate, ONE / 4 - multiply(divisor, estimate));
  return saturate(2 * estimate);
}

static int64_t term(int32_t below_largest, int32_t multiplier, int32_t exponent) {
  int left = exponent > 0 ? exponent : 0, right = left - exponent;
  int64_t radius = ((int64_t)((1 << INPUT_BITS) - 1) << (31 - INPUT_BITS)) >> left;
  if (below_largest < -radius) return 0;
  int64_t scaled = multiply(below_largest * ((int64_t)1 << left), multiplier);
  return exp_of_negative(shift_right(scaled, right));
}

void systolite_softmax(const int8_t *input, int8_t *output, uint32_t length, int32_t multiplier,
                       int32_t exponent) {
  int32_t largest = INT8_MIN;
  for (uint32_t n = 0; n < length; n++)
    if (input[n] > largest) largest = input[n];
  int64_t total = 0;
  for (uint32_t n = 0; n < length; n++)
    total += shift_right(term(input[n] - largest, multiplier, exponent), SUM_BITS);

  /* Write the total as (1 + fraction) * 2^doublings, to divide by each factor in turn. */
  int top_bit = 0;
  while (total >> top_bit > 1) top_bit++;
  int64_t fraction = (top_bit <= 31 ? total << (31 - top_bit) : total >> (top_bit - 31)) - ONE;
  int64_t reciprocal = reciprocal_of_one_plus(fraction);
  int doublings = top_bit - (31 - SUM_BITS);
  for (uint32_t n = 0; n < length; n++) {
    int64_t share = multiply(term(input[n] - largest, multiplier, exponent), reciprocal);
    int64_t in_256ths = shift_right(share, doublings + 31 - 8);
    output[n] = (int8_t)((in_256ths > 255 ? 255 : in_256ths) - 128);
  }
}
