// Runs the hops of reshards between the ranks. Shards may be uneven or empty.

#pragma once

#include "lib/sharding/site.h"
#include "tools/autoshard-run/runtime/part.h"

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

AsExchange as_exchange_plan(const AsSite *hop, int rank, AsArena *arena);
void as_exchange_run(const AsExchange *exchange, const char *operand, char *result);
