/* Two loops that show what one core can do: multiply and add in registers, and add in memory. */
#include <stddef.h>

#if !defined(__GNUC__) || defined(AOTXLA_PLAIN_C)
typedef float vector;
#elif defined(__AVX512F__)
typedef float vector __attribute__((vector_size(64), aligned(4)));
#elif defined(__AVX__)
typedef float vector __attribute__((vector_size(32), aligned(4)));
#else
typedef float vector __attribute__((vector_size(16), aligned(4)));
#endif

enum { CHAINS = 12, LANES = sizeof(vector) / sizeof(float) };

/* Returns the floating-point operations that it made. */
double aotxla_multiply_add(long steps, float scale, float *sink) {
  const vector zero = {0};
  vector sums[CHAINS], total = zero;
  for (int i = 0; i < CHAINS; i++) sums[i] = zero + (float)i;
  for (long step = 0; step < steps; step++) {
#pragma GCC unroll 12
    for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * scale + scale;
  }
  for (int i = 0; i < CHAINS; i++) total += sums[i];
  *sink = *(const float *)&total;
  return 2.0 * CHAINS * LANES * (double)steps;
}

/* Returns the bytes that it read and wrote. */
double aotxla_stream(long rounds, size_t count, const vector *from, volatile vector *to) {
  for (long round = 0; round < rounds; round++) {
#pragma GCC unroll 4
    for (size_t i = 0; i < count / LANES; i++) to[i] = from[i] + (float)round;
  }
  return 2.0 * sizeof(float) * (double)count * (double)rounds;
}
