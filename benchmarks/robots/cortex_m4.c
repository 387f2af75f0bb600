/* Prints the instructions of one call of the model and of CasADi's function, and how far their results differ.
   Under `-icount`, qemu's clock advances by the same time for every instruction. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>

#include "model.h"

#define SYSTICK ((volatile uint32_t *)0xE000E010) /* control, reload, and a count that runs down */
#define CALLS 100

int stage(const float **arguments, float **results, long long *integers, float *reals, int memory);

static float arguments[3][JOINTS], ours[3][JOINTS * JOINTS], theirs[3][JOINTS * JOINTS];
static char workspace[MODEL_WORKSPACE_BYTES(1)] __attribute__((aligned(64)));
static int failed;

static void nothing(void) {}
static void thousand(void) { __asm__ volatile(".rept 1000\nnop\n.endr"); }

static void run_ours(void) {
  static void *const leaves[] = {arguments[0], arguments[1], arguments[2], ours[0], ours[1], ours[2]};
  failed |= model_run_table(NULL, workspace, leaves);
}

static void run_theirs(void) {
  static const float *in[] = {arguments[0], arguments[1], arguments[2]};
  static float *out[] = {theirs[0], theirs[1], theirs[2]};
  failed |= stage(in, out, NULL, NULL, 0);
}

static double ticks(void (*volatile call)(void)) {
  const uint32_t before = SYSTICK[2];
  for (int i = 0; i < CALLS; i++) call();
  return (before - SYSTICK[2]) & 0xFFFFFF;
}

int main(void) {
  SYSTICK[1] = 0xFFFFFF, SYSTICK[2] = 0, SYSTICK[0] = 5;
  for (int i = 0; i < 3 * JOINTS; i++) arguments[i / JOINTS][i % JOINTS] = 2 * sinf(1.0f + (float)(i * i));
  const double idle = ticks(nothing), each = (ticks(thousand) - idle) / 1000;
  const double own = (ticks(run_ours) - idle) / each, other = (ticks(run_theirs) - idle) / each;
  float error = 0, size = 0;
  for (int n = 0; n < 3; n++) {
    for (int i = 0; i < JOINTS * JOINTS; i++) {
      error = fmaxf(error, fabsf(ours[n][i] - theirs[n][i]));
      size = fmaxf(size, fabsf(theirs[n][i]));
    }
  }
  printf("%.0f %.0f %g\n", own, other, (double)(error / size));
  return failed;
}
