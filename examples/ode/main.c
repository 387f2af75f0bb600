/* Recovers the rates of a predator-prey system from its populations, by descending the solver's gradient. */
#include <math.h>
#include <stdio.h>

#include "predator_prey.h"

enum { RATES = PREDATOR_PREY_RATES_SIZE, SAMPLES = PREDATOR_PREY_OBSERVED_SIZE };

static _Alignas(64) unsigned char workspace[PREDATOR_PREY_WORKSPACE_BYTES(1)];
static float gradient[RATES], loss;

static int solve(const float *rates, const float *observed, float *populations) {
  const int status = predator_prey_run(NULL, workspace, rates, observed, gradient, &loss, populations);
  if (status != AOTXLA_OK) printf("The solve failed: %s\n", predator_prey_status_message(status));
  return status == AOTXLA_OK;
}

int main(void) {
  const float truth[RATES] = {1.5f, 1.0f, 0.8f, 2.0f}, nothing[SAMPLES] = {0};
  float observed[SAMPLES], populations[SAMPLES];
  if (!solve(truth, nothing, observed)) return 1;

  /* diffrax's own checks come back as statuses. These rates need more steps than the solver may take. */
  const float frantic[RATES] = {1500.0f, 1000.0f, 800.0f, 2000.0f};
  if (solve(frantic, observed, populations)) return 1;

  float rates[RATES] = {1.3f, 1.1f, 0.9f, 1.8f}, momentum[RATES] = {0};
  printf("step      loss  rates\n");
  for (int step = 0; step <= 2000; step++) {
    if (!solve(rates, observed, populations)) return 1;
    if (step % 200 == 0) {
      printf("%4d  %.2e  %.3f %.3f %.3f %.3f\n", step, loss, rates[0], rates[1], rates[2], rates[3]);
    }
    for (int i = 0; i < RATES; i++) {
      momentum[i] = 0.9f * momentum[i] + gradient[i];
      rates[i] -= 0.005f * momentum[i];
    }
  }

  int recovered = 1;
  for (int i = 0; i < RATES; i++) recovered &= fabsf(rates[i] - truth[i]) < 0.01f;
  puts(recovered ? "The rates are recovered." : "The fit did not converge.");
  return recovered ? 0 : 1;
}
