#include "lib/sharding/collective.h"

const AsHopInfo as_hops[AS_HOP_KIND_COUNT] = {
    [AS_ALL_GATHER] = {"all_gather", AS_SHARD, AS_REPLICATE, AS_TRAFFIC_RING, .gathers = true},
    [AS_ALL_REDUCE] = {"all_reduce", AS_PARTIAL, AS_REPLICATE, AS_TRAFFIC_TWO_RINGS,
                       .reduces = true},
    [AS_REDUCE_SCATTER] = {"reduce_scatter", AS_PARTIAL, AS_SHARD, AS_TRAFFIC_RING,
                           .scatters = true, .reduces = true},
    [AS_ALL_TO_ALL] = {"all_to_all", AS_SHARD, AS_SHARD, AS_TRAFFIC_PAIRWISE, .scatters = true,
                       .gathers = true, .travels_alone = true},
    [AS_SLICE] = {"slice", AS_REPLICATE, AS_SHARD},
    [AS_MAKE_PARTIAL] = {"partial", AS_REPLICATE, AS_PARTIAL},
};

int as_hop_kind_find(const char *name, size_t length) {
  for (int kind = 0; kind < AS_HOP_KIND_COUNT; kind++)
    if (strlen(as_hops[kind].name) == length && memcmp(as_hops[kind].name, name, length) == 0)
      return kind;
  return AS_NONE;
}
