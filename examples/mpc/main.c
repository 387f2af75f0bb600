/* Flies a simulated drone under the controller of drone.py at 50 Hz, and prints a row of CSV for each period. */
#define _POSIX_C_SOURCE 200809L
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <time.h>

#include "drone.h"

enum { PERIOD_NS = 20000000, PERIODS = 450, SUBSTEPS = 10 };

static _Alignas(64) unsigned char workspace[DRONE_WORKSPACE_BYTES(1)];
static drone_arguments in;
static drone_results out;

/* Unlike the controller's model, this drone has a load and meets drag. */
static void simulate(float motion[6], const float thrust[2]) {
  const float mass = 1.05f, inertia = 0.022f, arm = 0.2f, drag = 0.1f, step = PERIOD_NS * 1e-9f / SUBSTEPS;
  const float lift = (thrust[0] + thrust[1]) / mass;
  for (int i = 0; i < SUBSTEPS; i++) {
    motion[3] += step * (-lift * sinf(motion[2]) - drag * motion[3]);
    motion[4] += step * (lift * cosf(motion[2]) - drag * motion[4] - 9.81f);
    motion[5] += step * arm * (thrust[1] - thrust[0]) / inertia;
    for (int k = 0; k < 3; k++) motion[k] += step * motion[3 + k];
  }
}

static long long now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void sleep_until(long long ns) {
  const struct timespec until = {.tv_sec = ns / 1000000000, .tv_nsec = ns % 1000000000};
  while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR) continue;
}

int main(void) {
  in = drone_example_arguments;
  fprintf(stderr, "A call needs at most %d bytes of stack, and %zu of workspace.\n", DRONE_STACK_BYTES,
          sizeof workspace);
  const long long start = now_ns();
  puts("time,x,height,tilt,target_x,target_height,call_us");
  for (long long period = 0; period < PERIODS; period++) {
    sleep_until(start + period * PERIOD_NS);
    const long long before = now_ns();
    const int status = drone_call(NULL, workspace, &in, &out);
    const double call_us = (double)(now_ns() - before) / 1000;
    if (status != AOTXLA_OK) {
      fprintf(stderr, "%s\n", drone_status_message(status));
      return 1;
    }
    printf("%.2f,%.4f,%.4f,%.4f,%.4f,%.4f,%.1f\n", in.state.time, in.motion[0], in.motion[1], in.motion[2],
           out.target[0], out.target[1], call_us);
    in.state = out.state;
    simulate(in.motion, out.thrust);
  }
  return 0;
}
