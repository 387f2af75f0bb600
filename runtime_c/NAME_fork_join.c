/* Splits a loop among the tasks of any pool.

   The loop is cut into slices, and each worker owns a contiguous share of them. It works from the front of
   its own share, and then from the back of the others'. So from fork to fork a worker gets the same rows,
   which are still in its cache, and a slow or absent worker holds nobody up. */
#ifndef AOTXLA_RUNTIME_H /* a model's copy of this file starts with that model's header */
#include "NAME_runtime.h"
#endif

/* How a thread rounds, and whether it flushes subnormals. Results must not depend on who computes them. */
#if defined(AOTXLA_FLUSH_BITS)
typedef aotxla_float_mode float_mode;

static float_mode current_mode(void) {
  aotxla_float_mode mode;
  AOTXLA_READ_MODE(mode);
  return mode;
}

static void set_mode(float_mode mode) { aotxla_set_float_mode(mode); }
static int modes_differ(float_mode a, float_mode b) { return (a | AOTXLA_STATUS_BITS) != (b | AOTXLA_STATUS_BITS); }
#else
typedef int float_mode;
#if defined(__STDC_IEC_559__)
#include <fenv.h>
static float_mode current_mode(void) { return fegetround(); }
static void set_mode(float_mode mode) { fesetround(mode); }
#else /* This C has one mode. */
static float_mode current_mode(void) { return 0; }
static void set_mode(float_mode mode) { (void)mode; }
#endif
static int modes_differ(float_mode a, float_mode b) { return a != b; }
#endif

enum {
  MAX_SHARES = 32,      /* bounds the stack; further workers have an owner in common */
  SLICES_PER_SHARE = 32 /* finer slices balance better and cost more calls */
};

typedef struct {
  unsigned unclaimed; /* the slices [front, back), as front << 16 | back */
  char padding[AOTXLA_ALIGNMENT - sizeof(unsigned)];
} share;

typedef struct {
  const aotxla_run_options *options;
  const aotxla_buffer_table *buffers;
  aotxla_function *partition;
  const void *closure;
  ptrdiff_t slice_items, spare_items; /* the spare ones are spread evenly over the slices */
  float_mode mode;
  int slices, tasks, share_count;
  char padding[AOTXLA_ALIGNMENT];
  share shares[MAX_SHARES];
} fork_state;

static ptrdiff_t smaller(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

static ptrdiff_t slice_start(const fork_state *state, int slice) {
  return slice * state->slice_items + slice * state->spare_items / state->slices;
}

static void run_slices(const fork_state *state, int worker, int first, int limit) {
  const aotxla_loop_bounds bounds = {slice_start(state, first), slice_start(state, limit), worker, state->closure};
  state->partition(state->options, state->buffers, &bounds, NULL);
}

#if defined(__GCC_ATOMIC_INT_LOCK_FREE) && __GCC_ATOMIC_INT_LOCK_FREE == 2 && __SIZEOF_INT__ >= 4

/* Claims half of what is left of a share, until nothing is. The pool's join orders the partitions' writes. */
static void drain(const fork_state *state, int worker, share *from, int is_own) {
  unsigned seen = __atomic_load_n(&from->unclaimed, __ATOMIC_RELAXED);
  while (seen >> 16 != (seen & 0xffff)) {
    const unsigned front = seen >> 16, back = seen & 0xffff, half = (back - front + 1) / 2;
    const unsigned first = is_own ? front : back - half;
    const unsigned rest = is_own ? seen + (half << 16) : seen - half;
    if (__atomic_compare_exchange_n(&from->unclaimed, &seen, rest, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
      run_slices(state, worker, (int)first, (int)(first + half));
      seen = __atomic_load_n(&from->unclaimed, __ATOMIC_RELAXED);
    }
  }
}

static void work(fork_state *state, int worker) {
  for (int i = 0; i < state->share_count; i++) {
    drain(state, worker, &state->shares[(worker + i) % state->share_count], i == 0);
  }
}

#else /* Without atomic operations each task runs a fixed part. */

static void work(const fork_state *state, int worker) {
  const long slices = state->slices;
  run_slices(state, worker, (int)(slices * worker / state->tasks), (int)(slices * (worker + 1) / state->tasks));
}

#endif

static void run_task(void *arg, int worker) {
  fork_state *state = arg;
  const float_mode own = current_mode();
  const int must_switch = modes_differ(own, state->mode);
  if (must_switch) set_mode(state->mode);
  work(state, worker);
  if (must_switch) set_mode(own);
}

void AOTXLA_FORK_JOIN(const aotxla_run_options *options, const aotxla_buffer_table *buffers, ptrdiff_t count,
                      aotxla_function *partition, const void *closure) {
  if (count <= 0) return;
  if (options->workers <= 1 || options->parallel_for == NULL || count == 1) {
    const aotxla_loop_bounds all = {0, count, 0, closure};
    partition(options, buffers, &all, NULL);
    return;
  }
  fork_state state;
  state.options = options;
  state.buffers = buffers;
  state.partition = partition;
  state.closure = closure;
  state.mode = current_mode();
  state.share_count = (int)smaller(smaller(options->workers, MAX_SHARES), count);
  state.slices = (int)smaller(state.share_count * SLICES_PER_SHARE, count);
  state.tasks = (int)smaller(options->workers, state.slices);
  state.slice_items = count / state.slices;
  state.spare_items = count % state.slices;
  for (int i = 0; i < state.share_count; i++) {
    const unsigned front = (unsigned)(state.slices * i / state.share_count);
    const unsigned back = (unsigned)(state.slices * (i + 1) / state.share_count);
    state.shares[i].unclaimed = front << 16 | back;
  }
  options->parallel_for(options->pool, state.tasks, run_task, &state);
}
