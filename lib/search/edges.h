// Turns the times of a space into the costs of a problem. Private to lib/search.
//
// A step is not a sum: a collective may hide behind compute, or wait for another. The solver needs
// a sum, so each kind of time counts with a *share*, and the tuner tries several sets of shares.

#pragma once

#include "lib/search/slack.h"

typedef struct {
  AsRouteTime edges[AS_EDGE_KIND_COUNT]; // a share for each part
  float kernels;
  float inner_collectives; // within the local form of an op
} AsShares;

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
