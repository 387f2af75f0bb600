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

AOTXLA_ANY_PROCESSOR int AOTXLA_WEIGHTS_FIT(const aotxla_run_options *options, const unsigned char *header,
                                            size_t bytes) {
  const unsigned char *file = options->weights;
  if (file == NULL || (uintptr_t)file % AOTXLA_ALIGNMENT != 0 || options->weights_bytes < bytes) return 0;
  return memcmp(file, header, AOTXLA_WEIGHTS_HEADER_BYTES) == 0 &&
         memcmp(file + bytes - AOTXLA_WEIGHTS_HEADER_BYTES, header, AOTXLA_WEIGHTS_HEADER_BYTES) == 0;
}

/* The CRC is zlib's. That of any bytes followed by their own CRC is always the same number. */
AOTXLA_ANY_PROCESSOR int AOTXLA_WEIGHTS_ARE_INTACT(const unsigned char *file, size_t bytes) {
  uint32_t of_byte[256], crc = 0xffffffffu;
  for (uint32_t byte = 0; byte < 256; byte++) {
    of_byte[byte] = byte;
    for (int bit = 0; bit < 8; bit++) of_byte[byte] = of_byte[byte] >> 1 ^ (of_byte[byte] & 1) * 0xedb88320u;
  }
  for (size_t i = 0; i < bytes - AOTXLA_WEIGHTS_HEADER_BYTES; i++) crc = crc >> 8 ^ of_byte[(crc ^ file[i]) & 0xff];
  return crc == 0xdebb20e3u;
}

AOTXLA_ANY_PROCESSOR const char *AOTXLA_DESCRIBE_STATUS(int status) {
  switch (status) {
    case AOTXLA_OK:
      return "success";
    case AOTXLA_INVALID_CALL:
      return "invalid call: a run needs a workspace aligned to 64 bytes, a pointer for each array, "
             "any open size within its bounds, workers >= 0, "
             "and options.rng if the model has an rng instruction";
    case AOTXLA_UNSUPPORTED_PROCESSOR:
      return "unsupported processor: it lacks instructions that the model was built for; "
             "build for another target";
    case AOTXLA_BAD_WEIGHTS:
      return "bad weights: a run needs the whole, undamaged file, aligned to 64 bytes, that aotxla wrote "
             "for the same model and options";
    case AOTXLA_CUSTOM_CALL_FAILED:
      return "a custom call failed: its C function did not return 0";
    default:
      return "unknown status";
  }
}
