/* Drops the robot of hopper.xml, lets it come to rest, and makes it jump. */
#include <stdio.h>

#include "hopper.h"

enum { HEIGHT, HIP, KNEE };

static _Alignas(64) unsigned char workspace[HOPPER_WORKSPACE_BYTES(1)];

int main(void) {
  const float period = 0.002f;
  const float relax[HOPPER_CONTROL_SIZE] = {0}, kick[HOPPER_CONTROL_SIZE] = {0.6f, -1.0f};
  float position[HOPPER_POSITION_SIZE] = {0}, velocity[HOPPER_VELOCITY_SIZE] = {0};
  float resting = 0, highest = -1;

  printf("time/s  height/m  hip/rad  knee/rad\n");
  for (int step = 0; step <= 1500; step++) {
    if (step % 50 == 0) {
      printf("%6.1f  %8.4f  %7.4f  %8.4f\n", step * period, position[HEIGHT], position[HIP], position[KNEE]);
    }
    if (step == 1000) resting = position[HEIGHT];
    if (step > 1000 && position[HEIGHT] > highest) highest = position[HEIGHT];
    const float *control = step >= 1000 && step < 1075 ? kick : relax;
    const int status = hopper_run(NULL, workspace, position, velocity, control, position, velocity);
    if (status != AOTXLA_OK) {
      fprintf(stderr, "%s\n", hopper_status_message(status));
      return 1;
    }
  }

  printf("The robot jumped %.2f m.\n", highest - resting);
  return highest - resting > 0.05f ? 0 : 1;
}
