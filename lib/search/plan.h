// Chooses a placement for every value of a graph.

#pragma once

#include "lib/schedule/overlap.h"
#include "lib/search/saved_plan.h"
#include "lib/solver/solver.h"

// A value of the graph in one layout. A plan may have several copies of a value.
typedef struct {
  int value;
  int layout;
} AsCopy;

typedef struct {
  int op;            // of the graph; AS_NONE for a reshard of its one operand
  int first_operand; // in the plan's `operands`
  int first_result;  // its results are consecutive copies
  int time;          // 1 + the op of the graph that it serves
  AsLoop loop;
  bool recomputes;
  AsAxes routed;  // on which it exchanges tokens
  double seconds; // without that exchange
  int64_t scratch_bytes;
} AsInstruction;

typedef enum { AS_DATA_PARALLEL, AS_FSDP, AS_BASELINE_COUNT } AsBaselineKind;

// What a usual plan takes. Its peak is 0 if the graph or the mesh has no such plan.
typedef struct {
  double step_seconds;
  int64_t peak_bytes;
} AsBaseline;

// The graph with every reshard explicit, so that each op gets its operands as it computes with
// them. Copy i is argument i.
typedef struct {
  AS_LIST(AsCopy) copies;
  AS_LIST(AsInstruction) instructions;
  AS_LIST(int) operands;
  int *outputs; // copies

  // Pins and tags may leave no legal plan. Then one op or argument is blamed, or neither.
  bool legal;
  int blamed_op, blamed_argument;
  bool fits;
  bool is_old;          // it fits only as the first release counted memory
  double step_seconds;  // predicted
  double bound_seconds; // no plan that fits has a shorter step, however the batch is cut further
  AsMemoryUse memory;   // with every collective blocking
  // If fewer activations might give a shorter step, or one that fits: by what factor. Else 0.
  double crowding;
  int microbatches; // if a search above this one has chosen their count; else 0

  // If the options ask for them, and the plan fits.
  AsBaseline baselines[AS_BASELINE_COUNT];
  AsSavedPlan saved;
  // By value, if the options have a saved plan: what it says of the value cannot be met.
  const bool *dropped;
} AsPlan;

typedef struct {
  AsOverlapOptions overlap;  // with the memory limit
  double time_limit_seconds; // 0 for none
  int64_t reserve_bytes;     // of the limit, left free if a plan fits in the rest
  bool random;               // take a random legal plan, and do not search
  uint64_t seed;
  const AsSavedPlan *saved; // if not NULL, what it says holds
  bool may_recompute;
  // A trial compares graphs or meshes. It searches less, and has no baselines and no bound.
  bool is_trial;
  bool
      may_give_up; // if the first attempts find no fit, and then the peak may be far from the least
  bool wants_baselines, wants_bound, wants_saved;
  void (*progress)(void *context, const AsSolveProgress *progress); // costs are seconds
  void *progress_context;
} AsPlanOptions;

// If no plan fits, returns the one with the smallest peak found.
AsPlan as_plan_search(const AsGraph *graph, const AsPlanOptions *options, AsArena *arena);

// Gives the plan that the options' saved plan was made from, with no search and only the weakest
// bound. Fails if the saved plan has changed since, or the graph's pins, tags or rules exclude it.
bool as_plan_replay(AsPlan *plan, const AsGraph *graph, const AsPlanOptions *options,
                    AsArena *arena);

void as_plan_price_baselines(const AsGraph *graph, const AsPlanOptions *options,
                             AsBaseline baselines[AS_BASELINE_COUNT]);

// The problem that the search solves. Its costs are picoseconds.
AsProblem as_plan_problem(const AsGraph *graph, int64_t limit_bytes, AsArena *arena);
