/* Runs one of the models that are linked with it, in three ways that must give the same results.

   Usage: driver MODEL < job > results. The job is a `plan`, each `leaf`, each `temporary`, and then the
   arguments' contents. */
#include "NAME_buffer_table.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  aotxla_function *compute;
  const unsigned char *constants;
} model;

extern const model models[];

enum way { ALONE, BACKWARDS, THREADED };
enum { WORKERS = 3, FENCE = 0x5c };
#ifdef SANITIZED /* the sanitizer has fences of its own, which also notice reads */
#include <sanitizer/asan_interface.h>
enum { FENCE_BYTES = 0 };
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes) ((void)(address), (void)(bytes))
#define ASAN_UNPOISON_MEMORY_REGION ASAN_POISON_MEMORY_REGION
enum { FENCE_BYTES = 256 };
#endif

typedef struct {
  int64_t shared_bytes, worker_bytes, stack_bytes, arguments, results, sizes, temporaries;
} plan;

typedef struct {
  int64_t bytes, alignment;
  int64_t donor; /* the argument whose address it may have, or -1 */
} leaf;

typedef struct {
  int64_t is_scratch, offset, bytes;
} temporary;

typedef struct {
  aotxla_function *partition;
  const aotxla_run_options *options;
  const aotxla_buffer_table *buffers;
  aotxla_loop_bounds bounds;
} piece;

static enum way way;
static int has_forked;

static void require(int holds, const char *otherwise) {
  if (holds) return;
  fprintf(stderr, "%s\n", otherwise);
  exit(1);
}

static void *run_piece(void *arg) {
  const piece *p = arg;
  if (p->bounds.start < p->bounds.limit) p->partition(p->options, p->buffers, &p->bounds, NULL);
  return NULL;
}

/* In place of the runtime's, which lets a quick thread do all the work and so would hide most races. */
void AOTXLA_FORK_JOIN(const aotxla_run_options *options, const aotxla_buffer_table *buffers, ptrdiff_t count,
                      aotxla_function *partition, const void *closure) {
  const int pieces = way == BACKWARDS ? 7 : options->workers;
  pthread_t threads[WORKERS];
  piece all[7];
  has_forked = 1;
  for (int i = pieces - 1; i >= 0; i--) {
    const ptrdiff_t start = count * i / pieces, limit = count * (i + 1) / pieces;
    const piece next = {partition, options, buffers, {start, limit, i % options->workers, closure}};
    all[i] = next;
    if (way == THREADED) require(pthread_create(&threads[i], NULL, run_piece, &all[i]) == 0, "no thread");
    else run_piece(&all[i]);
  }
  for (int i = 0; way == THREADED && i < pieces; i++) pthread_join(threads[i], NULL);
}

/* Memory between fences, `offset` bytes after a multiple of 64. */
static unsigned char *allocate(int64_t bytes, int64_t offset) {
  void *block = NULL;
  require(posix_memalign(&block, 64, offset + bytes + 2 * FENCE_BYTES) == 0, "no memory");
  unsigned char *data = (unsigned char *)block + FENCE_BYTES + offset;
  memset(data - FENCE_BYTES, FENCE, bytes + 2 * FENCE_BYTES);
  memset(data, way == ALONE ? 0xff : 0x21, bytes);
  return data;
}

static void check_fences(const unsigned char *data, int64_t bytes) {
  for (int i = 0; i < FENCE_BYTES; i++) {
    require(data[-1 - i] == FENCE && data[bytes + i] == FENCE, "a write outside a buffer");
  }
}

static void poison_red_zones(char *workspace, const plan *job, const temporary *temporaries, int workers) {
  if (job->temporaries) ASAN_POISON_MEMORY_REGION(workspace, job->shared_bytes + workers * job->worker_bytes);
  for (const temporary *t = temporaries; t < temporaries + job->temporaries; t++) {
    for (int worker = 0; worker < workers; worker++) {
      const int64_t base = t->is_scratch ? job->shared_bytes + worker * job->worker_bytes : 0;
      ASAN_UNPOISON_MEMORY_REGION(workspace + base + t->offset, t->bytes);
    }
  }
}

typedef struct {
  const model *model;
  const aotxla_run_options *options;
  aotxla_buffer_table buffers;
  uintptr_t stack_top;
} call;

static void *run_model(void *arg) {
  call *c = arg;
  c->stack_top = (uintptr_t)&c;
  require(c->model->compute(c->options, &c->buffers, NULL, NULL) == AOTXLA_OK, "the run gave a status");
  return NULL;
}

/* The header's bound on the stack is for optimised builds. There the run is on a stack that shows its use. */
static void run_within(call *c, int64_t stack_bytes) {
#ifdef __OPTIMIZE__
  const int64_t room = 1 << 20;
  unsigned char *deepest = allocate(room, 0);
  const unsigned char paint = *deepest;
  pthread_attr_t attributes;
  pthread_t thread;
  require(!pthread_attr_init(&attributes) && !pthread_attr_setstack(&attributes, deepest, room), "no stack");
  require(!pthread_create(&thread, &attributes, run_model, c) && !pthread_join(thread, NULL), "no thread");
  while (*deepest == paint) deepest++;
  require((int64_t)(c->stack_top - (uintptr_t)deepest) <= stack_bytes, "more stack than the header says");
#else
  (void)stack_bytes;
  run_model(c);
#endif
}

static void *take(int64_t bytes) {
  void *data = malloc(bytes + 1);
  require(fread(data, 1, bytes, stdin) == (size_t)bytes, "the job is cut short");
  return data;
}

int main(int argc, char **argv) {
  require(argc == 2, "usage: driver MODEL");
  const plan *job = take(sizeof(plan));
  const int64_t arguments = job->arguments, arrays = arguments + job->results, count = arrays + job->sizes;
  const leaf *leaves = take(count * sizeof(leaf));
  const temporary *temporaries = take(job->temporaries * sizeof(temporary));
  void **contents = calloc(count + 1, sizeof(void *)), **buffers = calloc(count + 1, sizeof(void *));
  for (int i = 0; i < count; i++) contents[i] = i < arguments || i >= arrays ? take(leaves[i].bytes) : NULL;

  for (way = ALONE; way <= (has_forked ? THREADED : BACKWARDS); way++) {
    aotxla_rng_state rng = {1, 0, 0};
    aotxla_run_options options = AOTXLA_RUN_OPTIONS_INIT;
    options.workers = way == ALONE ? 1 : WORKERS;
    options.rng = &rng;
    const int64_t workspace_bytes = job->shared_bytes + options.workers * job->worker_bytes;
    char *is_donated = calloc(count + 1, 1);
    buffers[count] = allocate(workspace_bytes, 0);
    poison_red_zones(buffers[count], job, temporaries, options.workers);
    for (int i = 0; i < count; i++) {
      if (way != ALONE && leaves[i].donor >= 0) {
        buffers[i] = buffers[leaves[i].donor];
        is_donated[leaves[i].donor] = 1;
      } else {
        buffers[i] = allocate(leaves[i].bytes, way == ALONE ? 0 : leaves[i].alignment);
      }
      if (contents[i]) memcpy(buffers[i], contents[i], leaves[i].bytes);
    }
    call run = {.model = &models[atoi(argv[1])], .options = &options};
    const aotxla_buffer_plan layout = {count, calloc(count + 1, 1), job->shared_bytes, job->worker_bytes,
                                       run.model->constants};
    require(aotxla_fill_buffer_table(&run.buffers, &layout, buffers, buffers[count], NULL), "no buffer table");
    run_within(&run, job->stack_bytes);
    check_fences(buffers[count], workspace_bytes);
    for (int i = 0; i < count; i++) {
      check_fences(buffers[i], leaves[i].bytes);
      if (!contents[i]) fwrite(buffers[i], 1, leaves[i].bytes, stdout);
      else require(is_donated[i] || !memcmp(buffers[i], contents[i], leaves[i].bytes), "an argument changed");
    }
  }
  return 0;
}
