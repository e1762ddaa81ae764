// What each mesh axis is used for. The per-rank program no longer has the placements that tell,
// so they are counted from the placed function, and the totals are left on the function.

#pragma once

#include "passes/analysis/placed.h"

// For each axis, a dictionary from the names below to shares between 0 and 1.
#define AS_ATTR_AXIS_USES "autoshard.axis_uses"
// How long one device would take for the whole function's arithmetic, at its peak rate.
#define AS_ATTR_MODEL_SECONDS "autoshard.model_seconds"
#define AS_ATTR_PEAK_SECONDS "autoshard.peak_seconds"

typedef enum {
  // Shares of the work of the forward ops that apply a parameter, by what the axis splits.
  AS_USE_DATA,
  AS_USE_TENSOR,
  AS_USE_EXPERT,
  AS_USE_TABLE, // the parameter is whole, at one coordinate
  AS_USE_SEQUENCE,
  AS_USE_REPLICATED,
  // The share of the work of norms, and of whatever else applies a vector, split by sequence.
  AS_USE_NORM_SEQUENCE,
  // The share of the parameters' bytes that is stored sharded and gathered for use.
  AS_USE_GATHERED,
  AS_USE_COUNT
} AsAxisUse;

extern const char *const as_axis_use_names[AS_USE_COUNT];

void as_axis_stats_write(const AsPlacedFunction *placed, AsArena *arena);
