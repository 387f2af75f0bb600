/* The buffer table, through which a compute function finds every array that is not on its stack.

   A model's typed NAME_run fills one for each run. All is inline: the smallest runs take nanoseconds. */
#ifndef AOTXLA_BUFFER_TABLE_H
#define AOTXLA_BUFFER_TABLE_H

#ifndef AOTXLA_RUNTIME_H
#include "NAME_runtime.h"
#endif

struct aotxla_buffer_table {
  void *const *leaves;        /* the caller's arrays: the arguments, then the results */
  char *temporaries;          /* the start of the workspace, which all workers share */
  char *scratch;              /* the rest of it, a part for each worker */
  size_t worker_bytes;        /* the size of such a part */
  const unsigned char *constants, *weights;
};

/* What the compiler knows of an entry point's buffers. */
typedef struct {
  size_t leaf_count;
  const unsigned char *is_empty; /* for each leaf, whether it has no element and so needs no address */
  size_t shared_bytes, worker_bytes;
  const unsigned char *constants;
} aotxla_buffer_plan;

/* Returns whether the caller gave all that the plan needs. */
AOTXLA_ANY_PROCESSOR static inline int aotxla_fill_buffer_table(aotxla_buffer_table *buffers,
                                                                const aotxla_buffer_plan *plan, void *const *leaves,
                                                                void *workspace, const void *weights) {
  if (workspace == NULL || (uintptr_t)workspace % AOTXLA_ALIGNMENT != 0) return 0;
  if (leaves == NULL && plan->leaf_count != 0) return 0;
  for (size_t i = 0; i < plan->leaf_count; i++) {
    if (leaves[i] == NULL && !plan->is_empty[i]) return 0;
  }
  buffers->leaves = leaves;
  buffers->temporaries = workspace;
  buffers->scratch = buffers->temporaries + plan->shared_bytes;
  buffers->worker_bytes = plan->worker_bytes;
  buffers->constants = plan->constants;
  buffers->weights = weights;
  return 1;
}

/* Leaves go by their number, and the rest by an offset in bytes. */

static inline const void *aotxla_argument(const aotxla_buffer_table *buffers, size_t leaf) {
  return buffers->leaves[leaf];
}

static inline void *aotxla_result(const aotxla_buffer_table *buffers, size_t leaf) { return buffers->leaves[leaf]; }

static inline void *aotxla_temporary(const aotxla_buffer_table *buffers, size_t offset) {
  return buffers->temporaries + offset;
}

static inline const void *aotxla_constant(const aotxla_buffer_table *buffers, size_t offset) {
  return buffers->constants + offset;
}

static inline const void *aotxla_weight(const aotxla_buffer_table *buffers, size_t offset) {
  return buffers->weights + offset;
}

/* A kernel keeps its own temporaries in the part of the worker that runs it. */
static inline char *aotxla_scratch(const aotxla_buffer_table *buffers, int worker) {
  return buffers->scratch + (size_t)worker * buffers->worker_bytes;
}

#endif /* AOTXLA_BUFFER_TABLE_H */
