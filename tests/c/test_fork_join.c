/* Partitions cover a loop exactly once and in the caller's floating-point mode, whatever the pool does. */
#include <fenv.h>
#include <string.h>

#include "NAME_buffer_table.h"
#include "check.h"

enum { MAX_COUNT = 5003, MAX_WORKERS = 40 };

static aotxla_buffer_table table;
static int visits[MAX_COUNT];
static int calls[MAX_WORKERS]; /* scratch: a race here means that two tasks had the same index */

typedef struct {
  ptrdiff_t count;
  int workers;
} loop;

static int visit(const aotxla_run_options *options, const aotxla_buffer_table *buffers,
                 const aotxla_loop_bounds *bounds, uint64_t *counters) {
  const loop *whole = bounds->closure;
  const ptrdiff_t start = bounds->start, limit = bounds->limit;
  const int worker = bounds->worker;
  CHECK(options->workers == whole->workers && buffers == &table && counters == NULL);
  CHECK(0 <= worker && worker < whole->workers);
  CHECK(0 <= start && start < limit && limit <= whole->count);
  calls[worker]++;
  for (ptrdiff_t i = start; i < limit; i++) visits[i]++;
  return AOTXLA_OK;
}

static void check_coverage(const aotxla_run_options *options) {
  static const ptrdiff_t counts[] = {0, 1, 2, 7, 64, 65, 1000, MAX_COUNT};
  for (size_t c = 0; c < sizeof counts / sizeof *counts; c++) {
    const loop whole = {counts[c], options->workers};
    memset(visits, 0, sizeof visits);
    memset(calls, 0, sizeof calls);
    AOTXLA_FORK_JOIN(options, &table, whole.count, visit, &whole);
    for (ptrdiff_t i = 0; i < whole.count; i++) CHECK(visits[i] == 1);
    if (options->workers == 1) CHECK(calls[0] == (whole.count > 0));
  }
}

/* An application's own pool, which has no threads and starts from the last task. */
static void run_backwards(void *pool, int count, aotxla_task *task, void *arg) {
  CHECK(count <= *(int *)pool);
  while (count > 0) task(arg, --count);
}

static int rounds_up(const aotxla_run_options *options, const aotxla_buffer_table *buffers,
                     const aotxla_loop_bounds *bounds, uint64_t *counters) {
  volatile double one = 1, tiny = 1e-30;
  (void)options, (void)buffers, (void)bounds, (void)counters;
  CHECK(one + tiny > one);
  return AOTXLA_OK;
}

/* A pool whose threads round otherwise than the caller, and must go on doing so. */
static void run_rounding_down(void *pool, int count, aotxla_task *task, void *arg) {
  volatile double one = 1, tiny = 1e-30;
  (void)pool;
  fesetround(FE_DOWNWARD);
  while (count > 0) task(arg, --count);
  CHECK(one - tiny < one);
}

static void check_mode(void) {
  aotxla_run_options options = AOTXLA_RUN_OPTIONS_INIT;
  options.workers = 2;
  options.parallel_for = run_rounding_down;
  fesetround(FE_UPWARD);
  AOTXLA_FORK_JOIN(&options, &table, 100, rounds_up, NULL);
  fesetround(FE_TONEAREST);
}

int main(void) {
  check_mode();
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
