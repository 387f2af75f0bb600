/* Partitions cover a loop exactly once, whatever the pool does. */
#include <string.h>

#include "NAME_runtime.h"
#include "check.h"

enum { MAX_COUNT = 5003, MAX_WORKERS = 40 };

static int visits[MAX_COUNT];
static int calls[MAX_WORKERS]; /* scratch: a race here means that two tasks had the same index */

typedef struct {
  ptrdiff_t count, grain;
  int workers;
} loop;

static void visit(const void *closure, int worker, ptrdiff_t start, ptrdiff_t limit) {
  const loop *whole = closure;
  CHECK(0 <= worker && worker < whole->workers);
  CHECK(0 <= start && start < limit && limit <= whole->count);
  CHECK(start % whole->grain == 0 && (limit % whole->grain == 0 || limit == whole->count));
  calls[worker]++;
  for (ptrdiff_t i = start; i < limit; i++) visits[i]++;
}

static void check_coverage(const aotxla_run_options *options) {
  static const ptrdiff_t counts[] = {0, 1, 2, 7, 64, 65, 1000, MAX_COUNT}, grains[] = {1, 3, 64, 10000};
  for (size_t c = 0; c < sizeof counts / sizeof *counts; c++) {
    for (size_t g = 0; g < sizeof grains / sizeof *grains; g++) {
      const loop whole = {counts[c], grains[g], options->workers};
      memset(visits, 0, sizeof visits);
      memset(calls, 0, sizeof calls);
      AOTXLA_FORK_JOIN(options, whole.count, whole.grain, visit, &whole);
      for (ptrdiff_t i = 0; i < whole.count; i++) CHECK(visits[i] == 1);
      if (options->workers == 1) CHECK(calls[0] == (whole.count > 0));
    }
  }
}

/* An application's own pool, which has no threads and starts from the last task. */
static void run_backwards(void *pool, int count, aotxla_task *task, void *arg) {
  CHECK(count <= *(int *)pool);
  while (count > 0) task(arg, --count);
}

int main(void) {
  static const int worker_counts[] = {1, 2, 3, 8, MAX_WORKERS};
  for (size_t w = 0; w < sizeof worker_counts / sizeof *worker_counts; w++) {
    aotxla_run_options options = AOTXLA_RUN_OPTIONS_INIT;
    options.workers = worker_counts[w];
    options.pool = &options.workers;
    options.parallel_for = run_backwards;
    check_coverage(&options);

    options.pool = AOTXLA_START_THREADS(options.workers);
    options.parallel_for = AOTXLA_RUN_TASKS;
    check_coverage(&options);
    AOTXLA_STOP_THREADS(options.pool);
  }
  return 0;
}
