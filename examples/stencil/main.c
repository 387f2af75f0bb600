/* Poisson's equation, inside an application that owns MPI. Each rank holds one tile of the grid. */
#include <mpi.h>
#include <stdio.h>

#include "poisson.h"

enum { ROUNDS = 5, SOURCE = 1 /* its number among the arrays */ };

static _Alignas(64) char workspace[POISSON_WORKSPACE_BYTES(1)];
static float fields[2][POISSON_U_SIZE], source[POISSON_SOURCE_DIM0][POISSON_SOURCE_DIM1];

int main(int argc, char **argv) {
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);

  const int64_t top = poisson_part_start(SOURCE, 0, rank), left = poisson_part_start(SOURCE, 1, rank);
  for (int y = 0; y < POISSON_SOURCE_DIM0; y++) {
    for (int x = 0; x < POISSON_SOURCE_DIM1; x++) {
      source[y][x] = top + y >= 100 && top + y < 140 && left + x >= 120 && left + x < 150;
    }
  }

  for (int round = 0; round < ROUNDS; round++) {
    float change;
    const int status = poisson_run(NULL, workspace, fields[round % 2], &source[0][0], &change, fields[1 - round % 2]);
    if (status != AOTXLA_OK) {
      fprintf(stderr, "rank %d: %s\n", rank, poisson_status_message(status));
      MPI_Abort(MPI_COMM_WORLD, 1);
    }
    if (rank == 0) printf("change %.7g\n", change);
  }

  double own = 0, total;
  for (int n = 0; n < POISSON_U_SIZE; n++) own += fields[ROUNDS % 2][n];
  MPI_Reduce(&own, &total, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
  if (rank == 0) printf("total %.7g\n", total);
  return MPI_Finalize();
}
