/* The stencil under SMPI. The library is built for profiling, with `tick()` as its clock, so this file hears
   when each kernel starts and ends.

   simulated record FILE   computes for real, and writes how long each kernel of a run takes
   simulated replay FILE   charges every rank those times, and prints the simulated seconds of a run */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "poisson.h"

enum { MOST_KERNELS = 512, RECORDINGS = 15 };

static int is_recording, recording, ticks;
static double seconds[MOST_KERNELS][RECORDINGS], began;

static double now(void) {
  struct timespec time;
  (clock_gettime)(CLOCK_THREAD_CPUTIME_ID, &time); /* not SMPI's macro, which gives simulated time */
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

uint64_t tick(void) {
  const int kernel = ticks / 2, is_end = ticks++ % 2;
  if (kernel >= MOST_KERNELS) MPI_Abort(MPI_COMM_WORLD, 1);
  if (!is_recording) {
    if (is_end) smpi_execute(seconds[kernel][0]);
  } else if (!is_end) {
    began = now();
  } else {
    seconds[kernel][recording] = now() - began;
  }
  return 0;
}

/* As the pool of a replay, it leaves out the large kernels. No message's size depends on what they compute. */
static void skip(void *pool, int count, void (*task)(void *, int), void *arg) {
  (void)pool, (void)count, (void)task, (void)arg;
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  is_recording = strcmp(argv[1], "record") == 0;

  /* In a replay all ranks' arrays are the same few pages. */
  const size_t bytes = 3 * sizeof(float) * POISSON_U_SIZE + POISSON_WORKSPACE_BYTES(2);
  float *const u = is_recording ? aligned_alloc(64, bytes) : SMPI_SHARED_MALLOC(bytes);
  float *const source = u + POISSON_U_SIZE, *const field = source + POISSON_U_SIZE;
  void *const workspace = field + POISSON_U_SIZE;
  static uint64_t counters[POISSON_PROFILE_COUNTERS];
  aotxla_run_options options = AOTXLA_RUN_OPTIONS_INIT;
  options.profile_counters = counters;
  if (!is_recording) options.workers = 2, options.parallel_for = skip;

  FILE *const file = rank == 0 ? fopen(argv[2], is_recording ? "w" : "r") : NULL;
  for (int n = 0; rank == 0 && !is_recording && fscanf(file, "%lf", &seconds[n][0]) == 1;) n++;
  MPI_Bcast(seconds, MOST_KERNELS * RECORDINGS, MPI_DOUBLE, 0, MPI_COMM_WORLD);
  for (int n = 0; is_recording && n < POISSON_U_SIZE; n++) u[n] = 1, source[n] = 1;

  double took = 0, slowest;
  for (int run = 0; run < (is_recording ? RECORDINGS : 2); run++) { /* the first makes the communicators */
    float change;
    ticks = 0, recording = run;
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    if (poisson_run(&options, workspace, u, source, &change, field) != AOTXLA_OK) MPI_Abort(MPI_COMM_WORLD, 1);
    took = MPI_Wtime() - start;
  }
  MPI_Reduce(&took, &slowest, 1, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);

  for (int n = 0; rank == 0 && is_recording && n < ticks / 2; n++) {
    qsort(seconds[n], RECORDINGS, sizeof(double), ascending);
    fprintf(file, "%.9f\n", seconds[n][RECORDINGS / 2]);
  }
  if (rank == 0) {
    fclose(file);
    printf("%.9f\n", slowest);
  }
  return MPI_Finalize();
}
