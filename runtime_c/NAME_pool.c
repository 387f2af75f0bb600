/* A thread pool in which the caller works too.

   Each thread has a mailbox. A caller reserves free threads, offers each a task, and runs the first task
   itself. Then it takes back the offers that nobody has accepted, so it only ever waits for a task that is
   running. Threads that are asleep, descheduled, busy with another run or lost in a fork() cost nothing. */
#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L
#endif
#ifndef AOTXLA_RUNTIME_H /* a model's copy of this file starts with that model's header */
#include "NAME_runtime.h"
#endif

#ifdef AOTXLA_NO_THREADS

void *AOTXLA_START_THREADS(int workers) {
  (void)workers;
  return NULL;
}

void AOTXLA_STOP_THREADS(void *pool) { (void)pool; }

void AOTXLA_RUN_TASKS(void *pool, int count, aotxla_task *task, void *arg) {
  (void)pool;
  for (int i = 0; i < count; i++) task(arg, i);
}

#elif !defined(__ATOMIC_SEQ_CST)
#error "The pool needs the __atomic built-ins. Define AOTXLA_NO_THREADS; the application's own pool still works."
#else

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* How long to wait in each manner, in nanoseconds. */
enum {
  SPIN_BEFORE_YIELDING = 20000,
  IDLE_BEFORE_SLEEPING = 100000,
  JOIN_BEFORE_NAPPING = 1000000,
  NAP = 50000
};

enum { EMPTY, OFFERED, RUNNING, STOP };

typedef struct helper {
  /* The mailbox, on one cache line: the thread polls it. */
  int state, asleep, index;
  aotxla_task *task;
  void *arg;
  /* Only callers touch these. */
  int reserved __attribute__((aligned(AOTXLA_ALIGNMENT)));
  struct helper *next; /* the others that the same caller has reserved */
  pthread_t thread;
  pthread_mutex_t mutex;
  pthread_cond_t wakeup;
} helper;

typedef struct {
  pid_t process;
  int helper_count;
  helper *helpers; /* in the same allocation, aligned */
} thread_pool;

static int load(const int *word) { return __atomic_load_n(word, __ATOMIC_SEQ_CST); }

static void store(int *word, int value) { __atomic_store_n(word, value, __ATOMIC_SEQ_CST); }

static void release(int *word, int value) { __atomic_store_n(word, value, __ATOMIC_RELEASE); }

static int change(int *word, int from, int to) {
  return load(word) == from && __atomic_compare_exchange_n(word, &from, to, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

static void relax(void) {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ __volatile__("yield");
#endif
}

static int64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* Whether the word stops being `value` in time. Yielding lets a thread without a core of its own get on. */
static int spin_while(const int *word, int value, int64_t patience) {
  for (int64_t start = 0;;) {
    for (int i = 0; i < 32; i++) {
      if (load(word) != value) return 1;
      relax();
    }
    const int64_t now = nanoseconds();
    if (start == 0) start = now;
    if (now - start > patience) return 0;
    if (now - start > SPIN_BEFORE_YIELDING) sched_yield();
  }
}

static void sleep_until_woken(helper *self) {
  pthread_mutex_lock(&self->mutex);
  store(&self->asleep, 1);
  while (load(&self->asleep) && load(&self->state) == EMPTY) pthread_cond_wait(&self->wakeup, &self->mutex);
  store(&self->asleep, 0);
  pthread_mutex_unlock(&self->mutex);
}

static void wake_and_unlock(helper *sleeper) {
  store(&sleeper->asleep, 0);
  pthread_mutex_unlock(&sleeper->mutex);
  pthread_cond_signal(&sleeper->wakeup);
}

static void *serve(void *arg) {
  helper *self = arg;
  while (load(&self->state) != STOP) {
    if (change(&self->state, OFFERED, RUNNING)) {
      self->task(self->arg, self->index);
      release(&self->state, EMPTY);
    } else if (!spin_while(&self->state, EMPTY, IDLE_BEFORE_SLEEPING)) {
      sleep_until_woken(self);
    }
  }
  return NULL;
}

static void offer(helper *to, aotxla_task *task, void *arg, int index) {
  to->task = task;
  to->arg = arg;
  to->index = index;
  store(&to->state, OFFERED);
  /* The lock may be held by a thread that is not running. Missing a wake-up only forgoes its help. */
  if (load(&to->asleep) && pthread_mutex_trylock(&to->mutex) == 0) wake_and_unlock(to);
}

static void wait_until_done(helper *busy) {
  const struct timespec nap = {0, NAP};
  if (spin_while(&busy->state, RUNNING, JOIN_BEFORE_NAPPING)) return;
  while (load(&busy->state) == RUNNING) nanosleep(&nap, NULL);
}

void AOTXLA_RUN_TASKS(void *handle, int count, aotxla_task *task, void *arg) {
  const thread_pool *pool = handle;
  helper *team = NULL;
  int next_task = 1;
  if (count <= 0) return;
  for (int i = 0; pool != NULL && i < pool->helper_count && next_task < count; i++) {
    helper *candidate = &pool->helpers[i];
    if (!change(&candidate->reserved, 0, 1)) continue;
    candidate->next = team;
    team = candidate;
    offer(candidate, task, arg, next_task++);
  }

  task(arg, 0);
  while (next_task < count) task(arg, next_task++);
  for (helper *member = team; member != NULL; member = member->next) {
    if (change(&member->state, OFFERED, EMPTY)) task(arg, member->index);
  }

  while (team != NULL) {
    helper *member = team;
    team = member->next;
    wait_until_done(member);
    release(&member->reserved, 0);
  }
}

AOTXLA_ANY_PROCESSOR static int start(helper *recruit) {
  if (pthread_mutex_init(&recruit->mutex, NULL) != 0) return 0;
  if (pthread_cond_init(&recruit->wakeup, NULL) == 0) {
    if (pthread_create(&recruit->thread, NULL, serve, recruit) == 0) return 1;
    pthread_cond_destroy(&recruit->wakeup);
  }
  pthread_mutex_destroy(&recruit->mutex);
  return 0;
}

static void stop(helper *leaver) {
  pthread_mutex_lock(&leaver->mutex);
  store(&leaver->state, STOP);
  wake_and_unlock(leaver);
  pthread_join(leaver->thread, NULL);
  pthread_cond_destroy(&leaver->wakeup);
  pthread_mutex_destroy(&leaver->mutex);
}

AOTXLA_ANY_PROCESSOR void *AOTXLA_START_THREADS(int workers) {
  const int wanted = workers > 1 ? workers - 1 : 0;
  /* One more record is room for the pool's own fields and for aligning the rest. */
  thread_pool *pool = calloc((size_t)wanted + 1, sizeof(helper));
  if (pool == NULL) return NULL;
  char *end = (char *)(pool + 1);
  pool->helpers = (void *)(end + (0 - (uintptr_t)end) % AOTXLA_ALIGNMENT);
  pool->process = getpid();
  while (pool->helper_count < wanted && start(&pool->helpers[pool->helper_count])) pool->helper_count++;
  return pool;
}

void AOTXLA_STOP_THREADS(void *handle) {
  thread_pool *pool = handle;
  if (pool != NULL && pool->process == getpid()) { /* a forked child has none of the threads */
    for (int i = 0; i < pool->helper_count; i++) stop(&pool->helpers[i]);
  }
  free(pool);
}

#endif
