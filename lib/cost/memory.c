#include "lib/cost/memory.h"

#include "lib/sharding/owners.h"

#include <limits.h>

const char *const as_memory_kind_names[AS_MEMORY_KIND_COUNT] = {
    [AS_MEMORY_PARAMETERS] = "parameters", [AS_MEMORY_GRADIENTS] = "gradients",
    [AS_MEMORY_OPTIMIZER] = "optimizer",   [AS_MEMORY_ACTIVATIONS] = "activations",
    [AS_MEMORY_BUFFERS] = "buffers",
};

int as_trace_allocate(AsTrace *trace, int64_t bytes, AsMemoryKind kind) {
  *AS_PUSH(trace->arena, &trace->buffers) = (AsBuffer){bytes, kind, trace->step, trace->step};
  return trace->buffers.count - 1;
}

void as_trace_use(AsTrace *trace, int buffer) {
  AsBuffer *used = &trace->buffers.items[buffer];
  used->last_step = AS_MAX(used->last_step, trace->step);
}

int as_trace_allocate_resharded(AsTrace *trace, int64_t bytes, int source) {
  bool is_activation = trace->buffers.items[source].kind == AS_MEMORY_ACTIVATIONS;
  return as_trace_allocate(trace, bytes, is_activation ? AS_MEMORY_ACTIVATIONS : AS_MEMORY_BUFFERS);
}

static int keep(AsTrace *trace, int buffer) {
  trace->buffers.items[buffer].last_step = INT_MAX;
  return buffer;
}

int as_trace_add_argument(AsTrace *trace, int64_t bytes, bool is_state, int64_t optimizer_bytes) {
  keep(trace, as_trace_allocate(trace, optimizer_bytes, AS_MEMORY_OPTIMIZER));
  return keep(trace, as_trace_allocate(trace, bytes,
                                       is_state ? AS_MEMORY_PARAMETERS : AS_MEMORY_ACTIVATIONS));
}

void as_trace_add_output(AsTrace *trace, int buffer, bool is_gradient) {
  AsBuffer *kept = &trace->buffers.items[keep(trace, buffer)];
  if (is_gradient && kept->kind != AS_MEMORY_PARAMETERS)
    kept->kind = AS_MEMORY_GRADIENTS;
}

void as_trace_own(AsTrace *trace, int buffer, const AsPlacement *placement) {
  if (!as_placement_owned_axes(placement))
    return;
  AsBuffer *owned = &trace->buffers.items[buffer];
  owned->owners = placement;
  if (buffer > 0 && owned[-1].kind == AS_MEMORY_OPTIMIZER) // as `as_trace_add_argument` lays them
    owned[-1].owners = placement;
}

void as_trace_settle_owners(AsTrace *trace) {
  AS_LIST(AsHolding) holdings = {0};
  for (int i = 0; i < trace->buffers.count; i++) {
    const AsBuffer *buffer = &trace->buffers.items[i];
    if (buffer->owners)
      *AS_PUSH(trace->arena, &holdings) = (AsHolding){buffer->owners, buffer->bytes};
  }
  if (holdings.count == 0)
    return;
  as_holdings_find_fullest(holdings.items, holdings.count);
  for (int i = 0, next = 0; next < holdings.count; i++) {
    AsBuffer *buffer = &trace->buffers.items[i];
    if (!buffer->owners)
      continue;
    buffer->first_step = 0;
    if (!holdings.items[next++].on_fullest)
      buffer->bytes = 0;
  }
}

int64_t as_trace_fixed_bytes(const AsTrace *trace) {
  int64_t bytes = 0;
  for (int i = 0; i < trace->buffers.count; i++) {
    const AsBuffer *buffer = &trace->buffers.items[i];
    if (buffer->owners || buffer->kind == AS_MEMORY_OPTIMIZER)
      bytes += buffer->bytes;
  }
  return bytes;
}

// `kinds` is a set, with bit i for kind i.
static int64_t *sum_by_step(const AsTrace *trace, unsigned kinds) {
  int64_t *bytes = AS_NEW(trace->arena, int64_t, trace->step + 2);
  for (int i = 0; i < trace->buffers.count; i++) {
    const AsBuffer *buffer = &trace->buffers.items[i];
    if (!(kinds >> buffer->kind & 1))
      continue;
    bytes[buffer->first_step] += buffer->bytes;
    bytes[AS_MIN(buffer->last_step, trace->step) + 1] -= buffer->bytes;
  }
  for (int step = 1; step <= trace->step; step++)
    bytes[step] += bytes[step - 1];
  return bytes;
}

int64_t *as_trace_profile(const AsTrace *trace) {
  return sum_by_step(trace, ~0u);
}

int64_t *as_trace_kind_profile(const AsTrace *trace, AsMemoryKind kind) {
  return sum_by_step(trace, 1u << kind);
}

AsMemoryUse as_trace_peak(const AsTrace *trace) {
  const int64_t *profile = as_trace_profile(trace);
  int peak_step = 0;
  for (int step = 1; step <= trace->step; step++)
    if (profile[step] > profile[peak_step])
      peak_step = step;

  AsMemoryUse use = {.peak_bytes = profile[peak_step]};
  int64_t rest = use.peak_bytes;
  for (int i = 0; i < trace->buffers.count; i++) {
    const AsBuffer *buffer = &trace->buffers.items[i];
    if (buffer->kind < AS_MEMORY_ACTIVATIONS) {
      use.bytes[buffer->kind] += buffer->bytes;
      rest -= buffer->bytes;
    } else if (buffer->first_step <= peak_step && peak_step <= buffer->last_step) {
      use.bytes[buffer->kind] += buffer->bytes;
    }
  }
  use.bytes[AS_MEMORY_BUFFERS] = AS_MIN(use.bytes[AS_MEMORY_BUFFERS], rest);
  use.bytes[AS_MEMORY_ACTIVATIONS] = rest - use.bytes[AS_MEMORY_BUFFERS];
  return use;
}
