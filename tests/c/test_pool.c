/* The thread pool, in good and bad conditions. */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "NAME_runtime.h"
#include "check.h"

enum { MAX_TASKS = 9, CALLERS = 4 };

static void pause_briefly(void) {
  const struct timespec millisecond = {0, 1000000};
  nanosleep(&millisecond, NULL);
}

static void count_call(void *calls, int worker) { ((int *)calls)[worker]++; }

static void *check_each_task_runs_once(void *pool) {
  for (int round = 0; round < 2000; round++) {
    const int count = round % (MAX_TASKS + 1);
    int calls[MAX_TASKS] = {0};
    AOTXLA_RUN_TASKS(pool, count, count_call, calls);
    for (int i = 0; i < MAX_TASKS; i++) CHECK(calls[i] == (i < count));
    if (round % 500 == 0) pause_briefly(); /* the threads fall asleep */
  }
  return NULL;
}

static void note_thread(void *threads, int worker) {
  ((pthread_t *)threads)[worker] = pthread_self();
  pause_briefly();
}

static void check_sleeping_threads_wake_and_help(void *pool) {
  pthread_t threads[2];
  for (int attempt = 0; attempt < 5000; attempt++) {
    pause_briefly();
    AOTXLA_RUN_TASKS(pool, 2, note_thread, threads);
    CHECK(pthread_equal(threads[0], pthread_self()));
    if (!pthread_equal(threads[1], pthread_self())) return;
  }
  CHECK(!"no other thread ever ran a task");
}

static void check_concurrent_callers(void *pool) {
  pthread_t callers[CALLERS];
  for (int i = 0; i < CALLERS; i++) CHECK(pthread_create(&callers[i], NULL, check_each_task_runs_once, pool) == 0);
  for (int i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL);
}

static void use_and_destroy(void *pool) {
  check_each_task_runs_once(pool);
  AOTXLA_STOP_THREADS(pool);
}

static void in_child(void (*check)(void *pool), void *pool) {
  int status;
  const pid_t child = fork();
  if (child == 0) {
    check(pool);
    _exit(0);
  }
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__) /* a sanitiser needs the memory itself */
static void use_pool_without_room_for_stacks(void *unused) {
  const struct rlimit nothing = {0, 0};
  (void)unused;
  free(calloc(1, 1 << 16)); /* the heap keeps room for the pool itself */
  CHECK(setrlimit(RLIMIT_AS, &nothing) == 0);
  use_and_destroy(AOTXLA_START_THREADS(64));
}
#endif

int main(void) {
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
  in_child(use_pool_without_room_for_stacks, NULL);
#endif
  use_and_destroy(NULL);
  use_and_destroy(AOTXLA_START_THREADS(0));
  for (int i = 0; i < 20; i++) AOTXLA_STOP_THREADS(AOTXLA_START_THREADS(3));

  void *pool = AOTXLA_START_THREADS(6);
  check_sleeping_threads_wake_and_help(pool);
  check_concurrent_callers(pool);
  in_child(use_and_destroy, pool);
  use_and_destroy(pool);
  return 0;
}
