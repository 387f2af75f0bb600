/* One rank of `mpi_jobs.from_c`. The file RANK.N has its array N, before the run and after it. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_ARRAYS = 512 };

static FILE *open_array(int rank, int number, const char *mode) {
  char path[32];
  snprintf(path, sizeof path, "%d.%d", rank, number);
  return fopen(path, mode);
}

int main(int argc, char **argv) {
  void *arrays[MOST_ARRAYS];
  size_t sizes[MOST_ARRAYS];
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const int count = atoi(argv[1]);
  for (int n = 0; n < count; n++) {
    FILE *file = open_array(rank, n, "rb");
    fseek(file, 0, SEEK_END);
    sizes[n] = (size_t)ftell(file);
    rewind(file);
    arrays[n] = malloc(sizes[n] + 1);
    if (fread(arrays[n], 1, sizes[n], file) != sizes[n]) MPI_Abort(MPI_COMM_WORLD, 1);
    fclose(file);
  }
  const int status = RUN(NULL, aligned_alloc(64, WORKSPACE_BYTES(1)), arrays);
  for (int n = 0; n < count; n++) {
    FILE *file = open_array(rank, n, "wb");
    fwrite(arrays[n], 1, sizes[n], file);
    fclose(file);
  }
  MPI_Finalize();
  return status;
}
