/* What a model's generated files and its runtime share. Applications include the model's own header. */
#ifndef AOTXLA_RUNTIME_H
#define AOTXLA_RUNTIME_H

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "-ffast-math, its parts and -Ofast break the model's arithmetic. Build its files with -O2 -fno-fast-math."
#endif

/* Clang has no macro for the flags that let it reassociate, but a pragma undoes them. */
#if defined(__clang__) && (__clang_major__ >= 13 || (__clang_major__ >= 11 && !defined(__apple_build_version__)))
#pragma clang fp reassociate(off)
#endif

/* Nor has it one for -fno-honor-nans or -fno-honor-infinities. They show in what its optimiser claims to know. */
#if defined(__clang__) && defined(__OPTIMIZE__) && defined(__has_attribute)
#if __has_attribute(error)
void aotxla_needs_nans(void) __attribute__((error("the model needs NaNs and infinities. Build it with -fno-fast-math.")));
__attribute__((used)) static void aotxla_check_nans(float x) {
  if (__builtin_constant_p(x != x) || __builtin_constant_p(x * x == __builtin_inff())) aotxla_needs_nans();
}
#endif
#endif

/* Nor does any macro tell of the flag that makes the math functions' constants floats. */
typedef char aotxla_build_without_fsingle_precision_constant[sizeof 0.1 == sizeof(double) ? 1 : -1];

/* A build without aotxla's flags gets as many of them as pragmas can ask for. */
#if defined(__OPTIMIZE__) && !defined(AOTXLA_OPENMP_SIMD) && !defined(AOTXLA_PLAIN_C)
#if defined(__clang__)
#pragma clang fp contract(fast)
#elif defined(__GNUC__)
#pragma GCC optimize("tree-vectorize", "vect-cost-model=dynamic", "fp-contract=fast")
#pragma GCC optimize("no-math-errno", "no-trapping-math", "no-strict-aliasing")
#if defined(__AVX512F__) && __GNUC__ >= 10
#pragma GCC target("prefer-vector-width=512")
#endif
#endif
#endif

#ifndef AOTXLA_TYPES_H
#include "NAME_types.h"
#endif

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

/* Marks a function with so many parameters that optimising it would take minutes, and gain nothing. */
#if defined(__clang__)
#define AOTXLA_UNOPTIMISED __attribute__((noinline, optnone))
#elif defined(__GNUC__)
#define AOTXLA_UNOPTIMISED __attribute__((noinline, optimize("O0")))
#else
#define AOTXLA_UNOPTIMISED
#endif

/* Whether a library's variants are built each for its own instructions. */
#if defined(__GNUC__) && defined(__x86_64__) && !defined(AOTXLA_PLAIN_C)
#define AOTXLA_X86_VARIANTS 1
#else
#define AOTXLA_X86_VARIANTS 0
#endif

/* The runtime's symbols. Each model gives them its own prefix, so that any number link into one program. */
#ifndef AOTXLA_RUNTIME
#define AOTXLA_RUNTIME(symbol) aotxla_runtime_##symbol
#endif
#define AOTXLA_BEGIN_RUN AOTXLA_RUNTIME(check_call)
#define AOTXLA_WEIGHTS_FIT AOTXLA_RUNTIME(weights_fit)
#define AOTXLA_WEIGHTS_ARE_INTACT AOTXLA_RUNTIME(weights_are_intact)
#define AOTXLA_DESCRIBE_STATUS AOTXLA_RUNTIME(describe_status)
#define AOTXLA_FORK_JOIN AOTXLA_RUNTIME(fork_join)
#define AOTXLA_START_THREADS AOTXLA_RUNTIME(start_threads)
#define AOTXLA_STOP_THREADS AOTXLA_RUNTIME(stop_threads)
#define AOTXLA_RUN_TASKS AOTXLA_RUNTIME(run_tasks)

#define AOTXLA_ALIGNMENT 64 /* of the workspace and the constants, and the size of a cache line */

/* Checks and completes the caller's options. Returns a status. */
AOTXLA_INTERNAL int AOTXLA_BEGIN_RUN(const aotxla_run_options *given, aotxla_run_options *whole);

/* The caller's options if they are whole, or else `room` once it is, or NULL if they are invalid. */
AOTXLA_ANY_PROCESSOR static inline const aotxla_run_options *aotxla_whole_options(const aotxla_run_options *given,
                                                                                  aotxla_run_options *room) {
  static const aotxla_run_options alone = {.size = sizeof alone, .workers = 1};
  if (given == NULL) return &alone;
  if (given->size == sizeof *given && given->workers == 1) return given;
  return AOTXLA_BEGIN_RUN(given, room) == AOTXLA_OK ? room : NULL;
}

/* A file of weights is a header, the arrays, the CRC-32 of all that, and the header again. */
#define AOTXLA_WEIGHTS_HEADER_BYTES 64

/* Whether the options hold a file of `bytes` bytes with this header at both ends. It reads nothing else. */
AOTXLA_INTERNAL int AOTXLA_WEIGHTS_FIT(const aotxla_run_options *options, const unsigned char *header, size_t bytes);

/* Whether a file that fits has the right checksum. */
AOTXLA_INTERNAL int AOTXLA_WEIGHTS_ARE_INTACT(const unsigned char *file, size_t bytes);

/* The message of a status that is not one of the model's checks. */
AOTXLA_INTERNAL const char *AOTXLA_DESCRIBE_STATUS(int status);

typedef struct aotxla_buffer_table aotxla_buffer_table;

/* One partition of a forked loop: its items [start, limit). */
typedef struct {
  ptrdiff_t start, limit;
  int worker;          /* less than options->workers, and no other running partition's */
  const void *closure; /* the kernel's arguments */
} aotxla_loop_bounds;

/* The signature of a compute function, of each part of a long one, and of a partition, which alone has bounds.
   The options are whole, with at least one worker. The profile counters may be NULL. It returns a status. */
typedef int aotxla_function(const aotxla_run_options *options, const aotxla_buffer_table *buffers,
                            const aotxla_loop_bounds *bounds, uint64_t *counters);

/* Runs [0, count) in partitions, which cannot fail, each in the caller's floating-point mode. */
AOTXLA_INTERNAL void AOTXLA_FORK_JOIN(const aotxla_run_options *options, const aotxla_buffer_table *buffers,
                                      ptrdiff_t count, aotxla_function *partition, const void *closure);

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

/* The calling thread's floating-point control register, its bits that treat subnormals as zero, and those
   that only record what has happened. */
#if defined(__GNUC__) && defined(__SSE2_MATH__)
typedef uint32_t aotxla_float_mode;
#define AOTXLA_FLUSH_BITS 0x8040
#define AOTXLA_STATUS_BITS 0x3fu
#define AOTXLA_READ_MODE(mode) __asm__ __volatile__("stmxcsr %0" : "=m"(mode))
#define AOTXLA_WRITE_MODE(mode) __asm__ __volatile__("ldmxcsr %0" : : "m"(mode) : "memory")
#elif defined(__GNUC__) && defined(__aarch64__)
typedef uint64_t aotxla_float_mode;
#define AOTXLA_FLUSH_BITS 0x1000000
#define AOTXLA_STATUS_BITS 0u
#define AOTXLA_READ_MODE(mode) __asm__ __volatile__("mrs %0, fpcr" : "=r"(mode))
#define AOTXLA_WRITE_MODE(mode) __asm__ __volatile__("msr fpcr, %0" : : "r"(mode) : "memory")
#elif defined(__GNUC__) && defined(__ARM_FP)
typedef uint32_t aotxla_float_mode;
#define AOTXLA_FLUSH_BITS 0x1000000
#define AOTXLA_STATUS_BITS 0xf800009fu
#define AOTXLA_READ_MODE(mode) __asm__ __volatile__("vmrs %0, fpscr" : "=r"(mode))
#define AOTXLA_WRITE_MODE(mode) __asm__ __volatile__("vmsr fpscr, %0" : : "r"(mode) : "memory")
#endif

#ifdef AOTXLA_FLUSH_BITS
AOTXLA_ANY_PROCESSOR static inline void aotxla_set_float_mode(aotxla_float_mode mode) { AOTXLA_WRITE_MODE(mode); }

/* Returns the mode to go back to. */
AOTXLA_ANY_PROCESSOR static inline aotxla_float_mode aotxla_flush_subnormals(void) {
  aotxla_float_mode mode;
  AOTXLA_READ_MODE(mode);
  aotxla_set_float_mode(mode | AOTXLA_FLUSH_BITS);
  return mode;
}
#endif

#endif /* AOTXLA_RUNTIME_H */
