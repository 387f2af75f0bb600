/* Answers the question on the command line. With --tokens before it, it prints the prompt's tokens instead. */
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "pairs.h"
#include "smollm.h"

enum { WORKERS = 4, CONTEXT = 2048, LONGEST_ANSWER = 256, CHUNK = SMOLLM_READ_TOKENS_SIZE };
enum { START_OF_TURN = 1, END_OF_TURN = 2 };

static _Alignas(64) unsigned char workspace[SMOLLM_WORKSPACE_BYTES(WORKERS)];
static float keys[SMOLLM_STEP_CACHE_KEYS_SIZE], values[SMOLLM_STEP_CACHE_VALUES_SIZE];
static int32_t prompt[CONTEXT];

/* Puts the question in the form that the model was tuned on. Returns the number of tokens, or -1. */
static int write_prompt(const char *question) {
  const int room = CONTEXT - LONGEST_ANSWER;
  prompt[0] = START_OF_TURN;
  int count = pairs_encode(question, prompt, pairs_encode("user\n", prompt, 1, room), room - CHUNK);
  if (count < 0) return -1;
  prompt[count++] = END_OF_TURN;
  count = pairs_encode("\n", prompt, count, room);
  prompt[count++] = START_OF_TURN;
  return pairs_encode("assistant\n", prompt, count, room);
}

static double seconds(void) {
  struct timespec now;
  timespec_get(&now, TIME_UTC);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* The cache is updated in place. What the last chunk writes beyond the prompt is overwritten before it is seen. */
static int answer(const aotxla_run_options *options, int32_t count) {
  int status = AOTXLA_OK;
  for (int32_t position = 0; position < count - 1 && status == AOTXLA_OK; position += CHUNK) {
    status = smollm_read_run(options, workspace, prompt + position, &position, keys, values, keys, values);
  }
  const double start = seconds();
  int32_t token = prompt[count - 1], next = 0, steps = 0;
  for (; steps < LONGEST_ANSWER && token != END_OF_TURN && status == AOTXLA_OK; steps++, token = next) {
    const int32_t position = count - 1 + steps;
    status = smollm_step_run(options, workspace, &token, &position, keys, values, keys, values, &next);
    if (status == AOTXLA_OK && next != END_OF_TURN) pairs_print(next, stdout);
    fflush(stdout);
  }
  putchar('\n');
  fflush(stdout);
  if (status == AOTXLA_OK) fprintf(stderr, "%.0f tokens a second\n", steps / (seconds() - start));
  return status;
}

int main(int argc, char **argv) {
  const int prints_tokens = argc > 1 && strcmp(argv[1], "--tokens") == 0;
  if (argc != 2 + prints_tokens) {
    fprintf(stderr, "usage: %s [--tokens] QUESTION\n", argv[0]);
    return 1;
  }
  const int count = write_prompt(argv[argc - 1]);
  if (count < 0) {
    fprintf(stderr, "the question is too long for a context of %d tokens\n", CONTEXT);
    return 1;
  }
  if (prints_tokens) {
    for (int n = 0; n < count; n++) printf("%d\n", (int)prompt[n]);
    return 0;
  }

  aotxla_run_options options = AOTXLA_RUN_OPTIONS_INIT;
  options.workers = WORKERS;
  options.pool = smollm_pool_create(WORKERS);
  options.parallel_for = smollm_pool_parallel_for;
  const int status = answer(&options, count);
  smollm_pool_destroy(options.pool);
  if (status != AOTXLA_OK) fprintf(stderr, "%s\n", smollm_status_message(status));
  return status != AOTXLA_OK;
}
