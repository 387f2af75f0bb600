/* What a model's generated files and its runtime share. Applications include the model's own header. */
#ifndef AOTXLA_RUNTIME_H
#define AOTXLA_RUNTIME_H

#if defined(__FAST_MATH__)
#error "-ffast-math and -Ofast break the model's arithmetic. Build its files with -O2 -fno-fast-math."
#endif

/* A build without aotxla's flags gets as many of them as pragmas can ask for. */
#if defined(__OPTIMIZE__) && !defined(AOTXLA_OPENMP_SIMD) && !defined(AOTXLA_PLAIN_C)
#if defined(__clang__)
#pragma clang fp contract(fast)
#elif defined(__GNUC__)
#pragma GCC optimize("tree-vectorize", "vect-cost-model=dynamic", "fp-contract=fast")
#pragma GCC optimize("no-math-errno", "no-trapping-math", "no-strict-aliasing")
#if defined(__AVX512F__)
#pragma GCC target("prefer-vector-width=512")
#endif
#endif
#endif

#include "NAME_types.h"

/* Marks what a shared library does not export. */
#if defined(__GNUC__) && (defined(__ELF__) || defined(__APPLE__))
#define AOTXLA_INTERNAL __attribute__((visibility("hidden")))
#else
#define AOTXLA_INTERNAL
#endif

/* Marks what runs before the processor has been checked, and so must do without its newer instructions. */
#if defined(__GNUC__) && defined(__AVX__)
#define AOTXLA_ANY_PROCESSOR __attribute__((target("no-avx,no-bmi,no-bmi2")))
#else
#define AOTXLA_ANY_PROCESSOR
#endif

/* The runtime's symbols. A build that links one compiled runtime into many libraries sets the prefix. */
#ifndef AOTXLA_RUNTIME
#define AOTXLA_RUNTIME(symbol) NAME_##symbol
#endif
#define AOTXLA_BEGIN_RUN AOTXLA_RUNTIME(begin_run)
#define AOTXLA_DESCRIBE_STATUS AOTXLA_RUNTIME(describe_status)
#define AOTXLA_FORK_JOIN AOTXLA_RUNTIME(fork_join)
#define AOTXLA_START_THREADS AOTXLA_RUNTIME(start_threads)
#define AOTXLA_STOP_THREADS AOTXLA_RUNTIME(stop_threads)
#define AOTXLA_RUN_TASKS AOTXLA_RUNTIME(run_tasks)

#define AOTXLA_ALIGNMENT 64 /* of the workspace and the constants, and the size of a cache line */

/* The model. Its buffer table holds the arguments' leaves, then the results', then the workspace. */
AOTXLA_INTERNAL int NAME_compute(const aotxla_run_options *options, void *const *buffers);
AOTXLA_INTERNAL extern const unsigned char NAME_constants[];

/* Checks the processor and the call, and completes the caller's options. Returns a status. */
AOTXLA_INTERNAL int AOTXLA_BEGIN_RUN(const aotxla_run_options *given, const void *workspace,
                                     aotxla_run_options *whole);

/* The message of a status that is not one of the model's checks. */
AOTXLA_INTERNAL const char *AOTXLA_DESCRIBE_STATUS(int status);

/* Runs [0, count) in partitions that start at multiples of `grain`. No two partitions that run at the same
   time have the same `worker`, which is less than options->workers. */
typedef void aotxla_partition(const void *closure, int worker, ptrdiff_t start, ptrdiff_t limit);
AOTXLA_INTERNAL void AOTXLA_FORK_JOIN(const aotxla_run_options *options, ptrdiff_t count, ptrdiff_t grain,
                                      aotxla_partition *body, const void *closure);

/* The thread pool, behind the public pool functions. */
typedef void aotxla_task(void *arg, int worker);
AOTXLA_INTERNAL void *AOTXLA_START_THREADS(int workers);
AOTXLA_INTERNAL void AOTXLA_STOP_THREADS(void *pool);
AOTXLA_INTERNAL void AOTXLA_RUN_TASKS(void *pool, int count, aotxla_task *task, void *arg);

/* The processor's cycle counter. On other processors, define AOTXLA_TICKS as an expression that reads one. */
static inline uint64_t aotxla_ticks(void) {
#if defined(AOTXLA_TICKS)
  return AOTXLA_TICKS;
#elif defined(__GNUC__) && (defined(__x86_64__) || defined(__i386__))
  return __builtin_ia32_rdtsc();
#elif defined(__GNUC__) && defined(__aarch64__)
  uint64_t ticks;
  __asm__ __volatile__("mrs %0, cntvct_el0" : "=r"(ticks));
  return ticks;
#else
  return 0;
#endif
}

#endif /* AOTXLA_RUNTIME_H */
