/* Simulates a pendulum that starts hanging down, under the controller of controller.py. */
#include <math.h>
#include <stdio.h>

#include "controller.h"

static _Alignas(64) unsigned char workspace[CONTROLLER_WORKSPACE_BYTES(1)];

int main(void) {
  const float gravity = 9.81f, period = 0.01f, pi = 3.14159265f;
  float state[CONTROLLER_STATE_SIZE] = {pi, 0.0f};

  printf("time/s  angle/rad  torque\n");
  for (int step = 0; step <= 800; step++) {
    float torque;
    const int status = controller_run(NULL, workspace, state, &torque);
    if (status != AOTXLA_OK) {
      fprintf(stderr, "%s\n", controller_status_message(status));
      return 1;
    }
    if (step % 50 == 0) printf("%6.1f  %9.3f  %6.2f\n", step * period, state[0], torque);
    state[1] += period * (gravity * sinf(state[0]) + torque);
    state[0] = remainderf(state[0] + period * state[1], 2 * pi);
  }

  const int balanced = fabsf(state[0]) < 0.01f && fabsf(state[1]) < 0.01f;
  puts(balanced ? "The pendulum is balanced." : "The pendulum fell.");
  return balanced ? 0 : 1;
}
