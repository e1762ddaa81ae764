// Weighs the placements that an argument or an op could have had.

#pragma once

#include "lib/search/plan.h"

// A placement is a list of layouts: one for an argument, or one for each result of an op.
typedef struct {
  int value; // the argument, or the op's first result; no view's
  const int *chosen;

  // The others that pins and tags allow, the likeliest to be cheap first.
  AS_LIST(const int *) alternatives;
  // What it would be with no memory limit, if the limit binds and that is cheaper; else NULL.
  const int *unlimited;
} AsQuestion;

// Answers each question. Returns the price of the cheapest plan with no memory limit.
AsBaseline as_plan_list_alternatives(const AsGraph *graph, const AsPlanOptions *options,
                                     AsQuestion *const *questions, int count, AsArena *arena);
