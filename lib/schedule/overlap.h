// Decides which collectives share a launch, and how early each starts and how late it ends.

#pragma once

#include "lib/cost/simulate.h"
#include "lib/schedule/order.h"

typedef struct {
  int64_t limit_bytes;
  int64_t bucket_bytes;
  bool fills_buckets; // even with gradients that take longer to copy than to launch
  bool is_final;      // so it is worth refining the order, and trying one without pieces too
} AsOverlapOptions;

typedef struct AsOverlap {
  AsOrder order;
  const bool *dropped; // if the order's program is in pieces: see `as_program_split`; else NULL
  AsIndices tasks;     // in the order to run them
  AsSimulation run;    // with no memory
  int64_t peak_bytes;
  double lane_seconds[2];  // for which the links within nodes are busy, and the network
  double hoped_seconds;    // a guess at the step after refining
  struct AsOverlap *rival; // with other buckets, if that is slower but gives more hope; else NULL
  int attempts;
  AsMemoryUse blocking;   // before any move
  const void *split_unit; // the first that the limit left to be gathered in parts, or NULL
  int split_gather;       // its first op
} AsOverlap;

// The share of the step that another order of the tasks must save.
#define AS_LEAST_ORDER_GAIN 0.001

// A lane that is busy for this share of the step is hardly ever idle.
#define AS_FULL_LANE 0.9

// Whether the stream stands still for activations so long that another order might save that much.
bool as_overlap_has_stalls(const AsOverlap *overlap);

// Each collective of the program must block.
AsOverlap *as_overlap_arrange(const AsProgram *program, const AsOverlapOptions *options,
                              AsArena *arena);
