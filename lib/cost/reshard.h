// The cheapest way from one placement of a tensor to another.

#pragma once

#include "lib/cost/layout.h"

// One part of a reshard: a collective, or a copy within each rank.
typedef struct {
  int kind; // an AsHopKind
  AsAxes axes;
  int from, to;        // layouts
  int64_t bytes;       // as nccl-tests counts them
  double seconds;      // of the collective alone
  double copy_seconds; // of local copies; for a collective, a quick estimate, to choose routes by
  // Whether the peers' parts lie end to end in the operand, and in the result.
  bool sends_in_order, receives_in_order;
  bool to_peer; // it is an all-to-all on one axis, in which all of a rank's bytes go to one other
} AsHop;

static inline AsCollectiveRate as_hop_rate(const AsHop *hop, const AsMachine *machine) {
  return hop->to_peer ? machine->peer_rates[__builtin_ctz(hop->axes)]
                      : machine->rates[hop->axes][hop->kind];
}

typedef struct {
  int hop_count;
  AsHop *hops;
  double seconds; // the sum of its AsRouteTime
} AsRoute;

// Prices one hop. Fails if such a hop cannot turn `from` into `to`.
bool as_reshard_hop(AsHop *hop, AsLayouts *layouts, int kind, AsAxes axes, int from, int to);

// An all-to-all in which each rank sends about so many elements, from where they lie.
AsHop as_exchange_hop(AsLayouts **layouts, AsMachine *machine, AsDtype dtype, AsAxes axes,
                      int64_t elements);

// The result is cached, and has no hops if `from` is `to`.
const AsRoute *as_reshard_route(AsLayouts *layouts, int from, int to);

// How far the scheduler goes. A collective runs in at most so many pieces. By default a bucket
// holds so many bytes or, if that is more, as many as take so many times its delay.
enum { AS_MAX_PIECES = 8, AS_BUCKET_BYTES = 25 << 20, AS_MOST_BUCKET_DELAYS = 9 };

// The time of a route, in the parts that a schedule can hide to different degrees. Seconds.
typedef struct {
  float traffic[2], latency[2]; // within nodes, and across the network
  float copies;  // of the hops that are no collectives, and the packing that nothing can spare
  float packing; // an estimate of the rest
  // These overlap the parts above, and serve the bound.
  float unshared[2]; // of the latency, by lane: no bucket of the default size saves it
  float exposed;     // the least that the stream loses if only pieces of a product can hide it
  float crowding; // what that gains if AS_CROWDING of the pieces' added time on the network counts
} AsRouteTime;

#define AS_CROWDING 0.5

AsRouteTime as_route_time(const AsRoute *route, const AsLayouts *layouts);

// Writes the time of the route between each two of `count` layouts, row-major.
void as_reshard_table(AsLayouts *layouts, const int *numbers, int count, AsRouteTime *times);
