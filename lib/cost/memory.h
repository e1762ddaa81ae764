// The memory of one rank over a run. A program is replayed as steps that allocate buffers and use
// them; a buffer lives from the step that allocates it through the last step that uses it.

#pragma once

#include "lib/sharding/placement.h"
#include "lib/support/arena.h"

#include <stdbool.h>
#include <stdint.h>

typedef enum {
  AS_MEMORY_PARAMETERS,
  AS_MEMORY_GRADIENTS,
  AS_MEMORY_OPTIMIZER,
  AS_MEMORY_ACTIVATIONS,
  AS_MEMORY_BUFFERS,
  AS_MEMORY_KIND_COUNT
} AsMemoryKind;

extern const char *const as_memory_kind_names[AS_MEMORY_KIND_COUNT];

typedef struct {
  int64_t bytes;
  AsMemoryKind kind;
  int first_step, last_step;
  const AsPlacement *owners; // see `as_trace_own`
} AsBuffer;

// Zeroed but for the arena, it is at step 0.
typedef struct {
  AsArena *arena;
  int step;
  AS_LIST(AsBuffer) buffers;
} AsTrace;

// Returns the number of a new buffer, in use at this step.
int as_trace_allocate(AsTrace *trace, int64_t bytes, AsMemoryKind kind);
void as_trace_use(AsTrace *trace, int buffer);
// Allocates the result of a reshard. A gathered parameter is a communication buffer.
int as_trace_allocate_resharded(AsTrace *trace, int64_t bytes, int source);
// Arguments and outputs are still there when the run ends. A model's buffers and constants count
// as parameters, and its inputs as activations.
int as_trace_add_argument(AsTrace *trace, int64_t bytes, bool is_state, int64_t optimizer_bytes);
void as_trace_add_output(AsTrace *trace, int buffer, bool is_gradient);

// Gives the placement of an argument's or an output's buffer. If it has owners, only they hold the
// buffer, and an argument's optimizer state. The placement must outlive the trace.
void as_trace_own(AsTrace *trace, int buffer, const AsPlacement *placement);
// Call once, after the last step. Of the buffers with owners, those of the rank that has the most
// then count for the whole run, and the others not at all: no rank holds more than that.
void as_trace_settle_owners(AsTrace *trace);
// The bytes that no order of the steps could change: optimizer state, and what owners hold.
int64_t as_trace_fixed_bytes(const AsTrace *trace);

// The bytes in use at each step, from 0 through the current one.
int64_t *as_trace_profile(const AsTrace *trace);
int64_t *as_trace_kind_profile(const AsTrace *trace, AsMemoryKind kind);

// The parts sum to the peak. Parameters, gradients and optimizer state count in full, as they
// stand when the run ends; activations and communication buffers are what the peak adds to that.
typedef struct {
  int64_t peak_bytes;
  int64_t bytes[AS_MEMORY_KIND_COUNT];
} AsMemoryUse;

AsMemoryUse as_trace_peak(const AsTrace *trace);
