/* Simulates a cart and pole with noisy sensors, under the filter and regulator of cartpole.py. */
#include <math.h>
#include <stdio.h>

#include "cartpole.h"

static _Alignas(64) unsigned char workspace[CARTPOLE_WORKSPACE_BYTES(1)];

static const float period = 0.02f, cart_mass = 1.0f, pole_mass = 0.1f, pole_length = 0.5f, gravity = 9.81f;

/* Uniform within a centimetre either way. */
static float sensor_noise(void) {
  static uint32_t random = 1;
  random = random * 1664525u + 1013904223u;
  return 0.02f * ((float)random / 4294967296.0f - 0.5f);
}

int main(void) {
  float position = 0.5f, angle = 0.2f, speed = 0.0f, spin = 0.0f;
  float mean[CARTPOLE_BELIEF_MEAN_SIZE] = {0}, covariance[CARTPOLE_BELIEF_COVARIANCE_SIZE] = {0};
  for (int i = 0; i < CARTPOLE_BELIEF_MEAN_SIZE; i++)
    covariance[i * CARTPOLE_BELIEF_COVARIANCE_DIM1 + i] = 0.1f;

  printf("time/s  position/m  angle/rad  estimate  force/N\n");
  for (int step = 0; step <= 400; step++) {
    float measurement[] = {position, position + pole_length * sinf(angle)}, force;
    for (int i = 0; i < CARTPOLE_MEASUREMENT_SIZE; i++) measurement[i] += sensor_noise();
    const int status = cartpole_run(NULL, workspace, mean, covariance, measurement, mean, covariance, &force);
    if (status != AOTXLA_OK) {
      fprintf(stderr, "%s\n", cartpole_status_message(status));
      return 1;
    }

    const float sine = sinf(angle), cosine = cosf(angle);
    const float push = force + pole_mass * sine * (pole_length * spin * spin - gravity * cosine);
    const float acceleration = push / (cart_mass + pole_mass * sine * sine);
    speed += period * acceleration;
    spin += period * (gravity * sine - acceleration * cosine) / pole_length;
    position += period * speed;
    angle += period * spin;
    if (step % 25 == 0) {
      printf("%6.1f  %10.3f  %9.3f  %8.3f  %7.2f\n", step * period, position, angle, mean[1], force);
    }
  }

  const int balanced = fabsf(position) < 0.1f && fabsf(angle) < 0.05f;
  puts(balanced ? "The pole is balanced." : "The pole fell.");
  return balanced ? 0 : 1;
}
