// The cheapest way from one placement of a tensor to another.

#pragma once

#include "lib/cost/layout.h"

// The collectives of AsCollective, and then the two hops that need no communication.
enum { AS_SLICE = AS_COLLECTIVE_COUNT, AS_MAKE_PARTIAL, AS_HOP_KIND_COUNT };

extern const char *const as_hop_names[AS_HOP_KIND_COUNT];

typedef struct {
  int kind;
  AsAxes axes;
  int from, to;          // layouts
  int64_t bytes;         // as nccl-tests counts them
  int64_t scratch_bytes; // packed buffers, beside the operand and the result
  double seconds;        // of the collective alone
  double copy_seconds;   // of local copies
} AsHop;

typedef struct {
  int hop_count;
  AsHop *hops;
  double seconds;
} AsRoute;

// Prices one hop. Fails if such a hop cannot turn `from` into `to`.
bool as_reshard_hop(AsHop *hop, AsLayouts *layouts, int kind, AsAxes axes, int from, int to);

// The result is cached, and has no hops if `from` is `to`.
const AsRoute *as_reshard_route(AsLayouts *layouts, int from, int to);

// Writes the time of the route between each two of `count` layouts, row-major.
void as_reshard_table(AsLayouts *layouts, const int *numbers, int count, double *seconds);
