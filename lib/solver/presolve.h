// Exact reductions of a problem.

#pragma once

#include "lib/solver/problem.h"
#include "lib/support/arena.h"

#include <stdbool.h>

// A smaller problem, and the way from its choices back to those of the one it came from.
typedef struct {
  AsProblem problem;
  int source_count;
  const int *leaders; // by source node: the node here that decides it
  const int32_t *const
      *picks; // by source node: its strategy for each of the leader's; NULL if same
} AsPresolved;

// Every allowed choice of `source` has an equal in the reduction. Returns false if there is none.
bool as_presolve(AsPresolved *presolved, const AsProblem *source, AsArena *arena);

void as_presolved_expand(const AsPresolved *presolved, const int32_t *choice, int32_t *expanded);

// Returns `source` with each forbidden cost lowered to the highest allowed one.
AsProblem as_problem_soften(const AsProblem *source, AsArena *arena);
