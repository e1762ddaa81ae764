// The memory of the fullest rank while a program runs on a schedule. This is the one account of it:
// the search, the scheduler and the reports all read it.
//
// A value lives from the task that makes it through the last task that uses it or a view of it, and
// counts with its largest shard. Arguments and results live until the end. What a loop reads from
// outside, and what it carries from trip to trip, lives through all of it. An op that writes in
// place needs no memory for its result, unless the old value lives on. Tasks at one point count
// as simultaneous. Tensors with owners count all the time, but only those of the rank that has
// most. In a pipeline, a point counts the rank that runs it, on its fullest turn.

#pragma once

#include "lib/cost/schedule.h"
#include "lib/support/peak_tree.h"

typedef enum {
  AS_MEMORY_PARAMETERS, // a model's buffers and constants too
  AS_MEMORY_GRADIENTS,
  AS_MEMORY_OPTIMIZER,
  AS_MEMORY_ACTIVATIONS,
  AS_MEMORY_BUFFERS, // resharded parameters, the staging of launches, and temporaries
  AS_MEMORY_KIND_COUNT
} AsMemoryKind;

extern const char *const as_memory_kind_names[AS_MEMORY_KIND_COUNT];

// A kind as people read it. To a user of PyTorch, "buffers" are a module's own tensors.
static inline const char *as_memory_kind_label(AsMemoryKind kind) {
  return kind == AS_MEMORY_BUFFERS ? "gathered weights and data in transit"
                                   : as_memory_kind_names[kind];
}

// The parts sum to the peak. Parameters, gradients and optimizer state count in full, as they
// stand when the run ends; activations and buffers are what the peak adds to that.
typedef struct {
  int64_t peak_bytes;
  int64_t bytes[AS_MEMORY_KIND_COUNT];
  int64_t caller_bytes;    // the part of the peak that only the caller could free
  int64_t transient_bytes; // at most this much of the peak is kernels' and optimizers' temporaries
  int rank;                // of the pipeline, on which the peak is
} AsMemoryUse;

static inline bool as_memory_fits(const AsMemoryUse *use, int64_t limit_bytes) {
  return use->peak_bytes - use->caller_bytes <= limit_bytes;
}

// The first release counted fewer temporaries, and its plans must still run.
static inline bool as_memory_fitted_before(const AsMemoryUse *use, int64_t limit_bytes) {
  return use->peak_bytes - use->transient_bytes <= limit_bytes;
}

// The part of a limit that is left, where a plan allows, to what no one can predict: a kernel's
// workspace, and the copy that a reshape makes of a strided tensor.
int64_t as_memory_reserve(int64_t limit_bytes);

typedef struct {
  int first, last; // points
  int64_t bytes;
} AsLifetime;

typedef struct {
  int64_t bytes[AS_MEMORY_KIND_COUNT]; // held at every point
  int64_t earlier_gradient_bytes;      // among those
  int64_t step_bytes;                  // the optimizer's temporaries, at the last point
} AsFixedMemory;

typedef struct {
  const AsSchedule *schedule;
  AsArena *arena;
  int point_count;
  AsFixedMemory *fixed;  // by rank of the pipeline, or just one
  uint8_t *kinds;        // by value
  int *last_uses;        // by value
  AsLifetime *lifetimes; // by value, and then the scratch of each op

  // Once it follows the schedule's changes.
  AsPeakTree peaks;
  AsUsers users;
  int mark, *marks; // by value
} AsMemory;

AsMemory as_memory_count(const AsSchedule *schedule, AsArena *arena);
AsMemoryUse as_memory_use(const AsMemory *memory);
// The bytes in use at each point, of one kind or, with AS_NONE, of all.
int64_t *as_memory_profile(const AsMemory *memory, int kind);

// Starts to keep `peaks` up to date. Then, after tasks have moved or launches have changed, give
// their ops to `as_memory_update`.
void as_memory_follow(AsMemory *memory);
void as_memory_update(AsMemory *memory, const int *ops, int count);
