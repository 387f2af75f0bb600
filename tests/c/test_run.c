/* The checks that start a run. */
#include <string.h>

#include "NAME_runtime.h"
#include "check.h"

int main(void) {
  aotxla_run_options whole, given = AOTXLA_RUN_OPTIONS_INIT;
  aotxla_rng_state rng;
  CHECK(AOTXLA_BEGIN_RUN(NULL, &whole) == AOTXLA_OK && whole.workers == 1 && whole.rng == NULL);

  given.workers = -1;
  CHECK(AOTXLA_BEGIN_RUN(&given, &whole) == AOTXLA_INVALID_CALL);
  given.workers = 4;
  CHECK(AOTXLA_BEGIN_RUN(&given, &whole) == AOTXLA_OK && whole.workers == 1);
  given.parallel_for = AOTXLA_RUN_TASKS;
  given.rng = &rng;
  CHECK(AOTXLA_BEGIN_RUN(&given, &whole) == AOTXLA_OK && whole.workers == 4 && whole.rng == &rng);

  /* Callers with an older and a newer header. */
  given.size = offsetof(aotxla_run_options, rng);
  CHECK(AOTXLA_BEGIN_RUN(&given, &whole) == AOTXLA_OK && whole.workers == 4 && whole.rng == NULL);
  given.size = sizeof given + 64;
  CHECK(AOTXLA_BEGIN_RUN(&given, &whole) == AOTXLA_OK && whole.size == sizeof whole);

  /* Options that are whole need no copy. */
  aotxla_run_options ready = AOTXLA_RUN_OPTIONS_INIT;
  CHECK(aotxla_whole_options(NULL, &whole)->workers == 1 && aotxla_whole_options(NULL, &whole)->rng == NULL);
  CHECK(aotxla_whole_options(&ready, &whole) == &whole && whole.workers == 1);
  ready.workers = 1;
  CHECK(aotxla_whole_options(&ready, &whole) == &ready);
  ready.size = offsetof(aotxla_run_options, rng);
  CHECK(aotxla_whole_options(&ready, &whole) == &whole);
  ready.workers = -1;
  CHECK(aotxla_whole_options(&ready, &whole) == NULL);

  for (int status = AOTXLA_OK; status <= AOTXLA_CUSTOM_CALL_FAILED; status++) {
    for (int other = -1; other < status; other++) {
      CHECK(strcmp(AOTXLA_DESCRIBE_STATUS(status), AOTXLA_DESCRIBE_STATUS(other)) != 0);
    }
  }
  return 0;
}
