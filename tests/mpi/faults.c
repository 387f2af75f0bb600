/* What goes wrong on some ranks, run on four. test_faults.py has the models. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"
#include "released.h" /* first, so that the run options are a release's */
#include "model.h"

static _Alignas(64) char workspace[MODEL_WORKSPACE_BYTES(1)];
static int communicators_made, reductions_fail, refused_sum;

int MPI_Comm_dup(MPI_Comm from, MPI_Comm *made) {
  communicators_made++;
  return PMPI_Comm_dup(from, made);
}

int MPI_Comm_split(MPI_Comm from, int colour, int key, MPI_Comm *made) {
  communicators_made++;
  return PMPI_Comm_split(from, colour, key, made);
}

/* It fails as MPI does, through the communicator's handler, which by default would end the job. */
int MPI_Allreduce(const void *from, void *to, int count, MPI_Datatype type, MPI_Op op, MPI_Comm group) {
  if (!reductions_fail) return PMPI_Allreduce(from, to, count, type, op, group);
  MPI_Comm_call_errhandler(group, MPI_ERR_OTHER);
  return MPI_ERR_OTHER;
}

int probe(const int32_t *pair) { return *pair == refused_sum; }

static int checked(int trips, int failing_rank, int failing_trip, int *total) {
  const int32_t plan[] = {trips, failing_rank, failing_trip};
  return model_checked_run(NULL, workspace, plan, total);
}

int main(int argc, char **argv) {
  const int32_t one = 1;
  int32_t sum;
  int rank;
  CHECK(model_plain_run(NULL, workspace, &one, &sum) == AOTXLA_INVALID_CALL);
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);

  /* A check that fails anywhere, while pairs of ranks make different numbers of trips. */
  const int trips = rank < 2 ? 1 : 3;
  for (int failing = 0; failing < 4; failing++) {
    for (int trip = 0; trip < (failing < 2 ? 1 : 3); trip++) {
      const int status = checked(trips, failing, trip, &sum);
      CHECK(strcmp(model_status_message(status), failing % 2 ? "odd" : "even") == 0);
      CHECK(checked(trips, -1, 0, &sum) == AOTXLA_OK && sum == 2 * 3 + 2 * 27);
    }
  }

  /* A custom call that fails while a permute is under way. */
  refused_sum = rank == 3 ? 6 : 0;
  CHECK(checked(trips, -1, 0, &sum) == AOTXLA_CUSTOM_CALL_FAILED);
  refused_sum = 0;
  CHECK(checked(trips, -1, 0, &sum) == AOTXLA_OK && sum == 2 * 3 + 2 * 27);

  /* An invalid call on one rank. */
  CHECK(model_plain_run(NULL, rank == 2 ? NULL : workspace, &one, &sum) == AOTXLA_INVALID_CALL);
  CHECK(model_plain_call(NULL, workspace, NULL, NULL) == AOTXLA_INVALID_CALL);
  CHECK(checked(trips, -1, 0, rank == 3 ? NULL : &sum) == AOTXLA_INVALID_CALL);
  CHECK(model_plain_run(NULL, workspace, &one, &sum) == AOTXLA_OK && sum == 4);
  CHECK(communicators_made == 2); /* a duplicate, and the pairs */

  /* Other communicators. */
  MPI_Comm other;
  aotxla_mpi_options options = {AOTXLA_RUN_OPTIONS_INIT, NULL};
  aotxla_set_communicator(&options, &other);
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, 0, &other);
  CHECK(model_plain_run(&options.run, workspace, &one, &sum) == AOTXLA_INVALID_CALL);
  CHECK(strstr(model_status_message(AOTXLA_INVALID_CALL), "exactly 4 ranks"));
  MPI_Comm_free(&other);
  CHECK(model_plain_run(&options.run, workspace, &one, &sum) == AOTXLA_INVALID_CALL);
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &other);
  uint32_t id;
  CHECK(model_id_run(&options.run, workspace, &id) == AOTXLA_OK && (int)id == 3 - rank);
  MPI_Comm_free(&other);

  /* A model without MPI, beside it. */
  const float x[3] = {1, 2, 3};
  float y[3];
  CHECK(released_run(&options.run, workspace, x, y) == AOTXLA_OK && y[2] == 6);

  reductions_fail = 1;
  CHECK(model_plain_run(NULL, workspace, &one, &sum) == AOTXLA_MPI_FAILED);
  CHECK(strstr(model_status_message(AOTXLA_MPI_FAILED), "MPI"));
  return MPI_Finalize();
}
