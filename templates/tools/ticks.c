/* Linked into a profiled model, so that `aotxla inspect` can time the clock that the counters use. */
#include "../../runtime_c/NAME_runtime.h"

uint64_t aotxla_read_ticks(void) { return aotxla_ticks(); }
