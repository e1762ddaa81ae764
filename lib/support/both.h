// Uses a second core.

#pragma once

#include <pthread.h>

// Calls `run` on `first` in the caller's thread, and on `second` in another if one can be had.
static inline void as_run_both(void *(*run)(void *), void *first, void *second) {
  pthread_t thread;
  int error = pthread_create(&thread, NULL, run, second);
  run(first);
  if (error)
    run(second);
  else
    pthread_join(thread, NULL);
}
