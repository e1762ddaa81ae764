// A name for each argument, output and op of a function, as plan files and explanations use them.
// Names are escaped by `as_name_escape`, and a name that recurs is numbered: "aten.mm#2".

#pragma once

#include "passes/analysis/function.h"

// Ops are numbered by module and phase, so that cloning some to recompute them renames no other.
typedef enum { AS_IN_FORWARD, AS_IN_BACKWARD, AS_IN_RECOMPUTE, AS_PHASE_COUNT } AsPhase;
extern const char *const as_phase_names[AS_PHASE_COUNT];

typedef struct {
  const char *module, *name;
  AsPhase phase;
  uint64_t kind; // a digest of its name, attributes and types
} AsOpName;

typedef struct {
  const char **slots[2]; // by AsSide
  AsOpName *ops;
  uint64_t digest; // of the graph, whatever its pins, tags and recomputed ops
  AsMap slots_by_name[2], ops_by_name;
} AsNames;

AsNames as_names_create(const AsFunction *function, AsArena *arena);

// Each returns an index, or AS_NONE. A tied parameter is found by any of its names.
int as_names_find_slot(const AsNames *names, AsSide side, const char *name);
int as_names_find_op(const AsNames *names, const char *module, AsPhase phase, const char *name,
                     AsArena *arena);

// "16x8xf32".
const char *as_shape_text(const AsLayouts *layouts, AsArena *arena);
