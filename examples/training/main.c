/* Data-parallel training from C, on a communicator of the application's own. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>

#include "regression.h"

enum { STEPS = 100, X = 6 /* its number among the arrays, after three layers of two */ };

static _Alignas(64) char workspace[REGRESSION_WORKSPACE_BYTES(1)];
static regression_arguments in;
static regression_results out;

static float noise(uint32_t position) { return (float)(position * position * 2654435761u >> 16) / 32768 - 1; }

#define INITIALISE(w) \
  for (size_t rows = sizeof w / sizeof w[0], columns = sizeof w[0] / sizeof(float), n = 0; n < rows * columns; n++) \
  w[n / columns][n % columns] = noise((uint32_t)n) / sqrtf((float)rows)

int main(int argc, char **argv) {
  MPI_Comm trainers;
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_dup(MPI_COMM_WORLD, &trainers);
  MPI_Comm_rank(trainers, &rank);
  aotxla_run_options options = AOTXLA_RUN_OPTIONS_INIT;
  options.communicator = &trainers;

  INITIALISE(in.layers._0.w);
  INITIALISE(in.layers._1.w);
  INITIALISE(in.layers._2.w);
  const int64_t first = regression_part_start(X, 0, rank);
  for (int row = 0; row < REGRESSION_X_DIM0; row++) {
    for (int n = 0; n < REGRESSION_X_DIM1; n++) in.x[row][n] = noise((uint32_t)((first + row) * REGRESSION_X_DIM1 + n));
    for (int n = 0; n < REGRESSION_Y_DIM1; n++) in.y[row][n] = sinf(2 * in.x[row][n]);
  }

  for (int step = 0; step <= STEPS; step++) {
    const int status = regression_call(&options, workspace, &in, &out);
    if (status != AOTXLA_OK) {
      fprintf(stderr, "rank %d: %s\n", rank, regression_status_message(status));
      MPI_Abort(MPI_COMM_WORLD, 1);
    }
    in.layers = out.layers;
    if (step % 20 == 0 && rank == 0) printf("loss %.7g\n", out.loss);
  }
  MPI_Comm_free(&trainers);
  return MPI_Finalize();
}
