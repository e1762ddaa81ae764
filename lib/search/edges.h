// Turns the times of a space into the costs of a problem. Private to lib/search.
//
// A step is not a sum: a collective may hide behind compute, or wait for another. The solver needs
// a sum, so each kind of time counts with a *share*, and the tuner tries several sets of shares.

#pragma once

#include "lib/search/space.h"

typedef enum {
  AS_EDGE_TIGHT,     // an activation that the very next op needs, so that nothing can hide it
  AS_EDGE_LOOSE,     // any other activation of the forward pass
  AS_EDGE_COVERED,   // an activation that the gradient of a weight can hide
  AS_EDGE_PARAMETER, // can be prefetched
  AS_EDGE_GRADIENT,  // can go in a bucket, and be waited for late
  AS_EDGE_HOISTED,   // a parameter or gradient outside the loops, where there is no compute
  AS_EDGE_NARROW,    // a gradient that is yet to be widened, and would lose digits in a sum
  AS_EDGE_KIND_COUNT
} AsEdgeKind;

typedef struct {
  AsRouteTime edges[AS_EDGE_KIND_COUNT]; // a share for each part
  float kernels;
  float inner_collectives; // within the local form of an op
} AsShares;

// When a kernel or a collective runs, whatever the schedule: before the forward pass ends, or
// after.
typedef enum { AS_IN_FORWARD, AS_IN_BACKWARD, AS_IN_EITHER, AS_PASS_COUNT } AsPassKind;

void as_space_list_edges(AsSpace *space);

// A first guess, from the traffic and the compute of the fully sharded model.
AsShares as_space_usual_shares(const AsSpace *space);
// Sets the shares of the traffic and the latency of one kind of edge.
void as_shares_set(AsShares *shares, AsEdgeKind kind, double share);

// The problem has no usages and no limit yet. It lives in the space's arena.
AsProblem as_space_price(AsSpace *space, const AsShares *shares);
AsProblem as_space_price_passes(AsSpace *space, const AsShares shares[AS_PASS_COUNT]);

// Adds a cost for each byte that the problem's usages hold at `time`.
void as_space_charge_memory(AsSpace *space, AsProblem *problem, int time, double seconds_per_byte);
