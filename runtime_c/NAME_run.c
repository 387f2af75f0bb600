/* What every run starts and ends with: the checks of the call, and the meaning of its status. */
#ifndef AOTXLA_RUNTIME_H /* a model's copy of this file starts with that model's header */
#include "NAME_runtime.h"
#endif

#include <string.h>

AOTXLA_ANY_PROCESSOR int AOTXLA_BEGIN_RUN(const aotxla_run_options *given, aotxla_run_options *whole) {
  static const aotxla_run_options defaults = AOTXLA_RUN_OPTIONS_INIT;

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

int AOTXLA_WEIGHTS_FIT(const aotxla_run_options *options, const unsigned char *header, size_t bytes) {
  if (options->weights == NULL || (uintptr_t)options->weights % AOTXLA_ALIGNMENT != 0) return 0;
  return options->weights_bytes >= bytes && memcmp(options->weights, header, AOTXLA_ALIGNMENT) == 0;
}

AOTXLA_ANY_PROCESSOR const char *AOTXLA_DESCRIBE_STATUS(int status) {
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
      return "bad weights: a run needs the whole file, aligned to 64 bytes, that aotxla wrote for the same "
             "model and options";
    case AOTXLA_CUSTOM_CALL_FAILED:
      return "a custom call failed: its C function did not return 0";
    default:
      return "unknown status";
  }
}
