/* Splits a loop among the tasks of any pool.

   The loop is cut into slices, and each worker owns a contiguous share of them. It works from the front of
   its own share, and then from the back of the others'. So from fork to fork a worker gets the same rows,
   which are still in its cache, and a slow or absent worker holds nobody up. */
#include "NAME_runtime.h"

enum {
  MAX_SHARES = 32,      /* bounds the stack; further workers have an owner in common */
  SLICES_PER_SHARE = 32 /* finer slices balance better and cost more calls */
};

typedef struct {
  unsigned unclaimed; /* the slices [front, back), as front << 16 | back */
  char padding[AOTXLA_ALIGNMENT - sizeof(unsigned)];
} share;

typedef struct {
  aotxla_partition *body;
  const void *closure;
  ptrdiff_t count, grain;
  ptrdiff_t slice_grains, spare_grains; /* the spare ones are spread evenly over the slices */
  int slices, tasks, share_count;
  char padding[AOTXLA_ALIGNMENT];
  share shares[MAX_SHARES];
} fork_state;

static ptrdiff_t smaller(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

static ptrdiff_t slice_start(const fork_state *state, int slice) {
  if (slice == state->slices) return state->count;
  return (slice * state->slice_grains + slice * state->spare_grains / state->slices) * state->grain;
}

static void run_slices(const fork_state *state, int worker, int first, int limit) {
  state->body(state->closure, worker, slice_start(state, first), slice_start(state, limit));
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

static void run_task(void *arg, int worker) {
  fork_state *state = arg;
  for (int i = 0; i < state->share_count; i++) {
    drain(state, worker, &state->shares[(worker + i) % state->share_count], i == 0);
  }
}

#else /* Without atomic operations each task runs a fixed part. */

static void run_task(void *arg, int worker) {
  const fork_state *state = arg;
  const long slices = state->slices;
  run_slices(state, worker, (int)(slices * worker / state->tasks), (int)(slices * (worker + 1) / state->tasks));
}

#endif

void AOTXLA_FORK_JOIN(const aotxla_run_options *options, ptrdiff_t count, ptrdiff_t grain,
                      aotxla_partition *body, const void *closure) {
  if (count <= 0) return;
  if (options->workers <= 1 || options->parallel_for == NULL || count <= grain) {
    body(closure, 0, 0, count);
    return;
  }
  const ptrdiff_t grains = (count - 1) / grain + 1;
  fork_state state;
  state.body = body;
  state.closure = closure;
  state.count = count;
  state.grain = grain;
  state.share_count = (int)smaller(smaller(options->workers, MAX_SHARES), grains);
  state.slices = (int)smaller(state.share_count * SLICES_PER_SHARE, grains);
  state.tasks = (int)smaller(options->workers, state.slices);
  state.slice_grains = grains / state.slices;
  state.spare_grains = grains % state.slices;
  for (int i = 0; i < state.share_count; i++) {
    const unsigned front = (unsigned)(state.slices * i / state.share_count);
    const unsigned back = (unsigned)(state.slices * (i + 1) / state.share_count);
    state.shares[i].unclaimed = front << 16 | back;
  }
  options->parallel_for(options->pool, state.tasks, run_task, &state);
}
