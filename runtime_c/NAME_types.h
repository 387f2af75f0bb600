/* The types that all aotxla models share. Whichever model's header comes first defines them. */
#ifndef AOTXLA_TYPES_H
#define AOTXLA_TYPES_H

#include <stddef.h>
#include <stdint.h>

/* What a run returns. After a failure its results are unspecified. */
enum {
  AOTXLA_OK = 0,
  AOTXLA_INVALID_CALL = 1,
  AOTXLA_UNSUPPORTED_PROCESSOR = 2,
  AOTXLA_BAD_WEIGHTS = 3,
  AOTXLA_CUSTOM_CALL_FAILED = 4,
  AOTXLA_FIRST_CHECK = 16 /* the model's own check i fails with AOTXLA_FIRST_CHECK + i */
};

/* A Philox generator. Seed it through the key; each run advances the counter. */
typedef struct {
  uint64_t key, counter_low, counter_high;
} aotxla_rng_state;

/* A row-major array that is being logged. It is valid only during the call of the hook. */
typedef struct {
  const char *type; /* as HLO spells it: "f32" */
  int rank;
  const int64_t *dims;
  const void *data;
} aotxla_array;

/* Start from AOTXLA_RUN_OPTIONS_INIT. Every pointer may be NULL. */
typedef struct {
  size_t size; /* fields are only ever appended, and those beyond size read as zero */
  int workers; /* the most tasks that a fork submits; 0 means 1 */
  void *pool;
  /* Calls task(arg, i) once for each i in [0, count), on any threads, and returns when all have ended. */
  void (*parallel_for)(void *pool, int count, void (*task)(void *arg, int worker), void *arg);
  uint64_t *profile_counters; /* a model compiled for profiling adds each kernel's ticks to its counter */
  aotxla_rng_state *rng;      /* required by a model that has an rng instruction */
  /* The format has Python's {} and {0} fields for the values. */
  void (*log)(void *context, const char *format, int count, const aotxla_array *values);
  void *log_context;
  const void *weights; /* the bytes of its file, aligned to 64, for a model that keeps them separate */
  size_t weights_bytes;
  const void *communicator; /* points to the MPI_Comm of a model for MPI; NULL means MPI_COMM_WORLD */
} aotxla_run_options;

#define AOTXLA_RUN_OPTIONS_INIT {sizeof(aotxla_run_options), 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL}
#define AOTXLA_HAS_COMMUNICATOR 1

#endif /* AOTXLA_TYPES_H */
