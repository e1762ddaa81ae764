// Runs the hops of reshards between the ranks. Shards may be uneven or empty.

#pragma once

#include "lib/cost/reshard.h"
#include "tools/autoshard-run/part.h"

// What one rank passes to another of its group.
typedef struct {
  int rank;
  AsPart sent, received; // within the operand, and within the result
} AsPeer;

// A hop as one rank runs it.
typedef struct {
  int kind;
  AsReduction reduction;
  AsShape from, to; // local
  int peer_count;
  int position; // of this rank among the peers, which are in the order of their ranks
  AsPeer *peers;
} AsExchange;

AsExchange as_exchange_plan(const AsHop *hop, const AsLayouts *layouts, int rank, AsArena *arena);
void as_exchange_run(const AsExchange *exchange, const char *operand, char *result);

// Takes this rank's part of a tensor to another layout. The result may be `data` itself.
const char *as_exchange_reshard(AsLayouts *layouts, int from, int to, int rank, const char *data,
                                AsArena *arena);
