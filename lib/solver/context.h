// What the searches of one call to as_solve have in common.

#pragma once

#include "lib/solver/blocks.h"
#include "lib/solver/presolve.h"
#include "lib/solver/solver.h"

#include <pthread.h>

typedef struct {
  const AsSolveOptions *options;
  AsPresolved presolved;
  bool allowed;           // false if every choice is forbidden, and the problem has been softened
  AsNetwork net;          // of the presolved problem
  const AsBlocks *blocks; // NULL if too little repeats
  double start_seconds, reported_seconds;
  pthread_t caller;
  pthread_mutex_t measuring; // guards `measure` and the two arrays
  int32_t *untied, *expanded;
} AsSolveContext;

// The tied network of `blocks`, or the whole one if that is NULL.
static inline const AsNetwork *as_context_network(const AsSolveContext *context,
                                                  const AsBlocks *blocks) {
  return blocks ? &blocks->net : &context->net;
}
