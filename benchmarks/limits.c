/* Two loops that show what one core can do: multiply and add in registers, and add in memory. */
#include <stddef.h>

#define CHAINS 12
typedef float vector __attribute__((vector_size(VECTOR_BYTES)));

/* Returns the floating-point operations that it made. */
double multiply_add(long steps, float scale, float *sink) {
  vector sums[CHAINS];
  for (int i = 0; i < CHAINS; i++) sums[i] = (vector){0} + (float)i;
  for (long step = 0; step < steps; step++) {
#pragma GCC unroll 12
    for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * scale + scale;
  }
  for (int i = 0; i < CHAINS; i++) *sink += sums[i][0];
  return 2.0 * CHAINS * (VECTOR_BYTES / sizeof(float)) * (double)steps;
}

/* Returns the bytes that it read and wrote. */
double stream(long rounds, size_t count, const float *restrict from, float *restrict to) {
  for (long round = 0; round < rounds; round++) {
    for (size_t i = 0; i < count; i++) to[i] = from[i] + (float)round;
    __asm__ volatile("" ::: "memory");
  }
  return 2.0 * sizeof(float) * (double)count * (double)rounds;
}
