/* The real-time contract, on the model of test_real_time.py. The argument names the promise to check. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "varied.h"

enum { WORKERS = 3, CALLERS = 8, SIZE = VARIED_X_SIZE, STACK = 64 << 10, PAINT = 0xa5, SKIPPED = 77 };

typedef int run_function(const aotxla_run_options *, void *, const float *, float *);

typedef struct {
  unsigned char workspace[VARIED_WORKSPACE_BYTES(WORKERS)] __attribute__((aligned(64)));
  float y[SIZE + 16];
} caller;

static caller callers[CALLERS];
static float x[SIZE + 16] __attribute__((aligned(64))), expected[SIZE];
static aotxla_run_options pooled = AOTXLA_RUN_OPTIONS_INIT;
static int threads_allowed = -1; /* no limit */

/* The test is linked with --wrap=pthread_create. */
int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *how, void *(*body)(void *), void *arg) {
  if (threads_allowed == 0) return EAGAIN;
  threads_allowed -= threads_allowed > 0;
  return __real_pthread_create(thread, how, body, arg);
}

static int is_right(run_function *run, const aotxla_run_options *options, caller *c) {
  memset(c->y, 0, sizeof c->y);
  return run(options, c->workspace, x, c->y) == AOTXLA_OK && !memcmp(c->y, expected, sizeof expected);
}

static void start_pool(void) {
  pooled.workers = WORKERS;
  pooled.pool = varied_pool_create(WORKERS);
  pooled.parallel_for = varied_pool_parallel_for;
}

static int status_of_child(int (*body)(void)) {
  int status;
  const pid_t child = fork();
  if (child == 0) _exit(body());
  CHECK(waitpid(child, &status, 0) == child);
  return status;
}

/* From here on, any system call but the one that ends the process kills it. */
static void forbid_system_calls(void) {
  struct sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
  };
  const struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
  prctl(PR_SET_DUMPABLE, 0);
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) _exit(SKIPPED);
}

static int make_system_call(void) {
  forbid_system_calls();
  return syscall(SYS_getpid) < 0;
}

static int run_without_system_calls(void) {
  forbid_system_calls();
  return !is_right(varied_run, NULL, callers);
}

static void no_system_call(void) {
  const int control = status_of_child(make_system_call);
  if (WIFEXITED(control) && WEXITSTATUS(control) == SKIPPED) exit(SKIPPED);
  CHECK(WIFSIGNALED(control) && WTERMSIG(control) == SIGSYS);
  CHECK(status_of_child(run_without_system_calls) == 0);
}

static void *run_and_note_depth(void *top) {
  *(unsigned char **)top = __builtin_frame_address(0);
  CHECK(is_right(varied_run, NULL, callers) && is_right(varied_run, &pooled, callers));
  return NULL;
}

static void small_stack(void) {
  unsigned char *guard = mmap(NULL, 2 * STACK, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  unsigned char *deepest = guard + STACK, *top;
  pthread_attr_t attributes;
  pthread_t thread;
  CHECK(mprotect(deepest, STACK, PROT_READ | PROT_WRITE) == 0);
  memset(deepest, PAINT, STACK);
  start_pool();
  CHECK(pthread_attr_init(&attributes) == 0);
  if (pthread_attr_setstack(&attributes, deepest, STACK) != 0) exit(SKIPPED); /* below this system's least */
  CHECK(pthread_create(&thread, &attributes, run_and_note_depth, &top) == 0 && pthread_join(thread, NULL) == 0);
  while (*deepest == PAINT) deepest++;
  CHECK(top - deepest > 0 && top - deepest <= VARIED_STACK_BYTES);
}

static void element_alignment(void) {
  for (int shift = 1; shift < 16; shift++) {
    float *y = callers->y + 16 - shift;
    memmove(x + shift, x + shift - 1, sizeof expected);
    CHECK(varied_run(NULL, callers->workspace, x + shift, y) == AOTXLA_OK);
    CHECK(memcmp(y, expected, sizeof expected) == 0);
  }
}

static void any_workspace_contents(void) {
  start_pool();
  for (int fill = 0; fill < 256; fill += 51) { /* the last is NaN */
    memset(callers->workspace, fill, sizeof callers->workspace);
    CHECK(is_right(varied_run, fill % 2 ? &pooled : NULL, callers));
  }
}

static void *call_repeatedly(void *own) {
  for (int i = 0; i < 10; i++) CHECK(is_right(varied_run, i % 2 ? &pooled : NULL, own));
  return NULL;
}

static void eight_threads(void) {
  pthread_t threads[CALLERS];
  start_pool();
  for (int i = 0; i < CALLERS; i++) CHECK(pthread_create(&threads[i], NULL, call_repeatedly, &callers[i]) == 0);
  for (int i = 0; i < CALLERS; i++) pthread_join(threads[i], NULL);
}

static int run_and_destroy_pool(void) {
  const int is_wrong = !is_right(varied_run, &pooled, callers);
  varied_pool_destroy(pooled.pool);
  return is_wrong;
}

static void forked_child(void) {
  pthread_t thread;
  start_pool();
  /* Some of the forks come while another thread is in the middle of a run. */
  CHECK(pthread_create(&thread, NULL, call_repeatedly, &callers[1]) == 0);
  for (int i = 0; i < 10; i++) CHECK(status_of_child(run_and_destroy_pool) == 0);
  pthread_join(thread, NULL);
}

static void pool_without_threads(void) {
  for (int allowed = 0; allowed < WORKERS - 1; allowed++) {
    threads_allowed = allowed;
    start_pool();
    CHECK(threads_allowed == 0 && run_and_destroy_pool() == 0);
  }
}

/* A thread that was left behind would keep its stack mapped. */
static int count_mappings(void) {
  FILE *maps = fopen("/proc/self/maps", "r");
  int count = 0;
  for (int c; (c = getc(maps)) != EOF;) count += c == '\n';
  fclose(maps);
  return count;
}

static void load_run_and_unload(void) {
  void *library = dlopen("./libvaried.so", RTLD_NOW);
  CHECK(library != NULL);
  pooled.workers = WORKERS;
  pooled.pool = ((void *(*)(int))dlsym(library, "varied_pool_create"))(WORKERS);
  pooled.parallel_for = dlsym(library, "varied_pool_parallel_for");
  CHECK(is_right(dlsym(library, "varied_run"), &pooled, callers));
  ((void (*)(void *))dlsym(library, "varied_pool_destroy"))(pooled.pool);
  CHECK(dlclose(library) == 0 && dlopen("./libvaried.so", RTLD_NOW | RTLD_NOLOAD) == NULL);
}

static void loads_and_unloads(void) {
  for (int i = 0; i < 10; i++) load_run_and_unload(); /* the C library fills its caches */
  const int mappings = count_mappings();
  const size_t heap = mallinfo2().uordblks;
  for (int i = 0; i < 100; i++) load_run_and_unload();
  CHECK(mallinfo2().uordblks < heap + 100 * 16); /* less than the smallest block each time */
  CHECK(count_mappings() == mappings);
}

int main(int argc, char **argv) {
  CHECK(argc == 2);
  for (int i = 0; i < SIZE; i++) x[i] = (float)(i * 37 % 101) / 101;
  CHECK(varied_run(NULL, callers->workspace, x, expected) == AOTXLA_OK);
  for (int i = 0; i < SIZE; i++) CHECK(isfinite(expected[i]));
#define PROMISE(name) \
  if (strcmp(argv[1], #name) == 0) return name(), 0;
  PROMISE(no_system_call)
  PROMISE(small_stack)
  PROMISE(element_alignment)
  PROMISE(any_workspace_contents)
  PROMISE(eight_threads)
  PROMISE(forked_child)
  PROMISE(pool_without_threads)
  PROMISE(loads_and_unloads)
  return 1;
}
