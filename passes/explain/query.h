// What one glob asks about one function. Private to this folder.

#pragma once

#include "lib/search/alternatives.h"
#include "lib/support/fold.h"
#include "passes/analysis/names.h"

typedef enum { AS_UNASKED, AS_ASKED_BY_MODULE, AS_ASKED_BY_NAME } AsAsked;

typedef struct {
  AsPass *pass;
  AsArena *arena;
  AsFunction *function;
  const AsPlan *plan;
  const char *origin;    // of the plan, if no search has made it
  AsPlanOptions options; // for new searches
  AsNames names;
  bool *arguments; // whether each is asked about
  AsAsked *ops;
  AsText text;
} AsQuery;

// An argument or an op, or several that are alike in repeated blocks.
typedef struct {
  const char *name; // folded; an op's is its module, a line break and its own
  bool is_op, is_view;
  AS_LIST(int) members; // arguments or ops
  double weight;
  AsQuestion question; // about the first member

  // An alternative is pinned on every member, or on the first if no glob names just them.
  const char *glob;
  int pinned_count;
  int tried, unfit;
  const int *best; // of those tried that fit
  AsBaseline best_price;
} AsSubject;

// Finds each subject's reasons and prices its alternatives, as far as a count of searches allows.
// Returns the price of the cheapest plan with no memory limit.
AsBaseline as_query_price(AsQuery *query, AsSubject *subjects, int count);

void as_query_write_subjects(AsQuery *query);
// Writes the collectives that the asked ops cause and those that move the asked arguments.
void as_query_write_collectives(AsQuery *query);

// Layouts of consecutive values, with "; " between.
const char *as_query_placement(const AsQuery *query, int first, const int *layouts, int count);
// "aten.mm#2 (backward) in layers.{0..3}.up", from a line's name and the first of its ops.
const char *as_query_op_title(const AsQuery *query, const char *folded, int op);
// The op's line of source, or NULL.
const char *as_query_source(const AsQuery *query, int op);

static inline int as_subject_width(const AsQuery *query, const AsSubject *subject) {
  return subject->is_op ? query->function->graph.ops[subject->members.items[0]].rule->result_count
                        : 1;
}
