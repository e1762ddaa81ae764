// The time and memory of a per-rank program, computed from its IR.

#pragma once

#include "lib/cost/memory.h"
#include "passes/analysis/launch.h"

typedef struct {
  const char *name;
  int count;
} AsOpCount;

// When an op holds the compute stream. The start of a launch packs, and its wait stands still and
// then unpacks; that time goes to the first op of a bucket, and the others take none.
typedef struct {
  int op; // in the listing
  double start_seconds, end_seconds;
  int64_t bytes[AS_MEMORY_KIND_COUNT]; // live meanwhile; the largest sum is the peak
} AsOpInterval;

// When a launch holds its links.
typedef struct {
  double start_seconds, end_seconds;
  double exposed_seconds; // for which compute stands still at its wait
  bool crosses_network;   // launches overlap only if they differ in this
  int op;                 // its first member, in the listing
  // The first op to compute with that member's result. If none does, as for a gradient, the op
  // that computed its operand. AS_NONE if there is neither.
  int served_op;
} AsLaunchInterval;

typedef struct {
  AsOpInterval *ops;                  // one for each op of the listing, in the order that they run
  AS_LIST(AsLaunchInterval) launches; // one for each of `collectives`
} AsTimeline;

typedef struct {
  AsSignature signature;
  AsListing listing;
  AS_LIST(AsLaunch) collectives;    // in the order that they start
  AS_LIST(AsOpCount) unsharded_ops; // that have no rule
  double compute_seconds, step_seconds;
  double exposed_seconds; // for which compute stands still, waiting for collectives
  AsMemoryUse memory;     // of the fullest rank
  int64_t fixed_bytes;    // the part of the peak that no order could change
  AsTimeline timeline;    // empty unless asked for
} AsFigures;

// Also checks each step of each reshard, and each bucket.
bool as_figures_compute(AsFigures *figures, AsPass *pass, MlirOperation function);
// The same, with the timeline.
bool as_figures_compute_timeline(AsFigures *figures, AsPass *pass, MlirOperation function);
