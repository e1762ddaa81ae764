// A strategy is one way to run an op on the mesh. On each axis it replicates the op, splits a span
// of one factor, or lets partial sums pass through. Everything else follows from the rule.

#pragma once

#include "lib/cost/reshard.h"
#include "lib/sharding/rule.h"

typedef struct {
  const AsRule *rule;
  // A placement of the factors: a shard's `dim` is a factor, and a partial entry's `dim` is the
  // operand that is partial, or the first of them.
  AsPlacement splits;
  AsAxes routed; // among those that split the tokens
} AsStrategy;

// The spans of a factor or dimension that are worth splitting.
enum { AS_MAX_SPANS = 8 };
typedef struct {
  int64_t count;
  AsSpan spans[AS_MAX_SPANS];
} AsSpans;

// Every strategy of an op. The first replicates it.
typedef struct {
  int count;
  int32_t **layouts;                // [tensor][strategy]
  double *seconds, *kernel_seconds; // with the collectives of the local form, and without
  int64_t *scratch_bytes;
  bool *is_ring;
  AsAxes *routed;
} AsStrategies;

AsPlacement as_strategy_placement(const AsStrategy *strategy, const AsMesh *mesh, int tensor);

// Finds the strategy under which the op's tensors have exactly these placements.
bool as_strategy_find(AsStrategy *strategy, const AsRule *rule, const AsMesh *mesh,
                      const AsPlacement *placements);

typedef enum { AS_OF_STATISTICS, AS_OF_TOKENS, AS_OF_RING, AS_OF_MIRROR } AsCargo;

// Collectives that an op's local form runs.
typedef struct {
  AsCargo cargo;
  AsHopKind kind;
  AsAxes axes;
  int64_t count;
  int64_t bytes; // of each, at most
} AsInnerCollective;

enum { AS_MAX_INNER_COLLECTIVES = AS_MAX_RULE_COLLECTIVES + 4 };

// Returns how many it has written.
int as_strategy_collectives(const AsStrategy *strategy, const AsMachine *machine,
                            AsInnerCollective collectives[AS_MAX_INNER_COLLECTIVES]);

static inline double as_inner_seconds(const AsInnerCollective *inner, const AsMachine *machine) {
  AsHop hop = {inner->kind, inner->axes,
               .to_peer = inner->cargo == AS_OF_RING || inner->cargo == AS_OF_MIRROR};
  return inner->count * as_rate_seconds(as_hop_rate(&hop, machine), inner->bytes);
}

// What the op takes on the busiest rank.
typedef struct {
  double kernel_seconds;
  double collective_seconds; // of the collectives in its local form
  int64_t scratch_bytes;     // beside its operands and results
  int64_t form_bytes;        // the part of that which is within its local form
} AsWork;
AsWork as_strategy_work(const AsStrategy *strategy, const AsMachine *machine);

// A tensor of an op whose placement has owned entries.
typedef struct {
  int64_t tensor;
  AsPlacement placement;
} AsOwned;
// `spans` has an item for each factor of the rule, and then of its alternatives; NULL offers each
// factor whole. Lists only the strategies in which each axis of `ties` splits like the axis outside
// it. Unless `owned` is NULL, also lists those that leave that tensor with its owners.
const AsStrategies *as_strategies_list(const AsRule *rule, const AsSpans *const *spans,
                                       const AsOwned *owned, AsAxes ties, AsMachine *machine);

// Calls `visit` with each way to give one of `choices` to every axis of more than one rank. An axis
// of `ties` goes with the one outside it, and so do the outermost as far as `budget` needs.
void as_placements_combine(const AsMesh *mesh, AsAxes ties, const AsEntry *choices,
                           int choice_count, int budget,
                           void (*visit)(void *context, AsPlacement placement), void *context);

// Carries a placement across an op that rearranges, from tensor `from` to the other. A dimension
// whose shards have no counterpart there becomes whole.
AsPlacement as_rule_carry(const AsRule *rule, const AsPlacement *placement, int from);
