/* Each returns the seconds that one of n calls takes, or -1 if one fails. */
#include <string.h>
#include <time.h>
static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + 1e-9 * t.tv_nsec;
}
#define TIMED(call) \
  { double start = now(); for (long i = 0; i < n; i++) { call; } return (now() - start) / n; }
double ours(int (*run)(void *, void *, void *), void *workspace, void *leaves, long n)
  TIMED(if (run(0, workspace, leaves)) return -1)
double casadi(int (*run)(void *, void *, void *, void *, int), void *in, void *out, void *iw, void *w, long n)
  TIMED(if (run(in, out, iw, w, 0)) return -1)
double mujoco(void (*step)(void *, void *), void *model, void *data, void **to, void **from, long *bytes,
              long n)
  TIMED(for (int k = 0; k < 3; k++) memcpy(to[k], from[k], bytes[k]); step(model, data))
