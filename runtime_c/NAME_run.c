/* What every run starts and ends with: the checks of the call, and the meaning of its status. */
#include "NAME_runtime.h"

#include <string.h>

/* Whether this processor has the vector instructions that the C compiler was allowed to use. */
AOTXLA_ANY_PROCESSOR static int processor_is_supported(void) {
  int supported = 1;
#if defined(__GNUC__) && defined(__AVX__)
  if (!__builtin_cpu_supports("cmov")) return 1; /* Zig's run-time library knows of no feature at all */
  supported = supported && __builtin_cpu_supports("avx");
#endif
#if defined(__GNUC__) && defined(__AVX2__)
  supported = supported && __builtin_cpu_supports("avx2");
#endif
#if defined(__GNUC__) && defined(__FMA__)
  supported = supported && __builtin_cpu_supports("fma");
#endif
#if defined(__GNUC__) && defined(__AVX512F__)
  supported = supported && __builtin_cpu_supports("avx512f");
#endif
#if defined(__GNUC__) && defined(__AVX512VL__)
  supported = supported && __builtin_cpu_supports("avx512vl");
#endif
  return supported;
}

AOTXLA_ANY_PROCESSOR int AOTXLA_BEGIN_RUN(const aotxla_run_options *given, const void *workspace,
                                          aotxla_run_options *whole) {
  static const aotxla_run_options defaults = AOTXLA_RUN_OPTIONS_INIT;
  if (!processor_is_supported()) return AOTXLA_UNSUPPORTED_PROCESSOR;
  if (workspace == NULL || (uintptr_t)workspace % AOTXLA_ALIGNMENT != 0) return AOTXLA_INVALID_CALL;

  if (given != NULL && given->size >= sizeof *whole) {
    *whole = *given;
  } else {
    *whole = defaults;
    if (given != NULL) memcpy(whole, given, given->size); /* the caller has an older header */
  }
  whole->size = sizeof *whole;
  if (whole->workers < 0) return AOTXLA_INVALID_CALL;
  if (whole->workers == 0 || whole->parallel_for == NULL) whole->workers = 1;
  return AOTXLA_OK;
}

const char *AOTXLA_DESCRIBE_STATUS(int status) {
  switch (status) {
    case AOTXLA_OK:
      return "success";
    case AOTXLA_INVALID_CALL:
      return "invalid call: a run needs a workspace aligned to 64 bytes, a pointer for each array, "
             "workers >= 0, and options.rng if the model has an rng instruction";
    case AOTXLA_UNSUPPORTED_PROCESSOR:
      return "unsupported processor: it lacks instructions that the model was built for; "
             "build for another target";
    case AOTXLA_BAD_WEIGHTS:
      return "bad weights: they are not the ones that the model was compiled for";
    case AOTXLA_CUSTOM_CALL_FAILED:
      return "a custom call failed: its C function did not return 0";
    default:
      return "unknown status";
  }
}
