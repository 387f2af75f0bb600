/* Embeds the sentences on the command line, and says how near each is in meaning to the first.
   With --vectors before them, it prints the embeddings instead. */
#include <stdio.h>
#include <string.h>

#include "minilm.h"
#include "wordpiece.h"

enum { WORKERS = 4 };

static _Alignas(64) unsigned char workspace[MINILM_WORKSPACE_BYTES(WORKERS)];

/* Returns NULL, or what went wrong. */
static const char *embed(const aotxla_run_options *options, const char *sentence, float *embedding) {
  int32_t tokens[MINILM_TOKENS_SIZE];
  const char *problem = wordpiece_encode(sentence, tokens, MINILM_TOKENS_SIZE);
  if (problem) return problem;
  const int status = minilm_run(options, workspace, tokens, embedding);
  return status == AOTXLA_OK ? NULL : minilm_status_message(status);
}

static float similarity(const float *a, const float *b) {
  float cosine = 0;
  for (int i = 0; i < MINILM_EMBEDDING_SIZE; i++) cosine += a[i] * b[i];
  return cosine;
}

int main(int argc, char **argv) {
  const int prints_vectors = argc > 1 && strcmp(argv[1], "--vectors") == 0;
  const int first = 1 + prints_vectors;
  if (argc <= first) {
    fprintf(stderr, "usage: %s [--vectors] SENTENCE...\n", argv[0]);
    return 1;
  }

  aotxla_run_options options = AOTXLA_RUN_OPTIONS_INIT;
  options.workers = WORKERS;
  options.pool = minilm_pool_create(WORKERS);
  options.parallel_for = minilm_pool_parallel_for;

  float query[MINILM_EMBEDDING_SIZE], other[MINILM_EMBEDDING_SIZE];
  const char *problem = NULL;
  for (int n = first; n < argc && !problem; n++) {
    float *embedding = n == first ? query : other;
    if ((problem = embed(&options, argv[n], embedding))) {
      fprintf(stderr, "%s: %s\n", argv[n], problem);
    } else if (prints_vectors) {
      for (int i = 0; i < MINILM_EMBEDDING_SIZE; i++) printf("%.8f ", embedding[i]);
      putchar('\n');
    } else {
      printf("%6.3f  %s\n", similarity(query, embedding), argv[n]);
    }
  }
  minilm_pool_destroy(options.pool);
  return problem ? 1 : 0;
}
