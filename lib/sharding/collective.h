// The table of collectives. A new kind is a row here and a method of the Python runtime's `Mesh`
// and transports. The dialect, the routes, the prices, the buffers and autoshard-run follow from
// the row.

#pragma once

#include "lib/sharding/placement.h"

// The kinds of hop that a reshard is made of: the collectives, and then two that need no peer.
typedef enum {
  AS_ALL_GATHER,
  AS_ALL_REDUCE,
  AS_REDUCE_SCATTER,
  AS_ALL_TO_ALL,
  AS_COLLECTIVE_COUNT,
  AS_SLICE = AS_COLLECTIVE_COUNT,
  AS_MAKE_PARTIAL,
  AS_HOP_KIND_COUNT
} AsHopKind;

typedef enum {
  AS_TRAFFIC_NONE,
  AS_TRAFFIC_RING,      // the larger buffer goes once round the group
  AS_TRAFFIC_TWO_RINGS, // twice, unless the switch can add
  AS_TRAFFIC_PAIRWISE,  // each rank sends each peer a share of its buffer
} AsTraffic;

typedef struct {
  const char *name;     // of its op, in reports, and of its method in the Python runtime
  AsEntryKind from, to; // of a placement's entries on its axes
  AsTraffic traffic;
  bool scatters;      // each peer gets its own part of the operand, and not all of it
  bool gathers;       // the result has a part from each peer
  bool reduces;       // what the peers send is combined
  bool travels_alone; // it never shares a launch
} AsHopInfo;

extern const AsHopInfo as_hops[AS_HOP_KIND_COUNT];

// The kind with this name, or AS_NONE.
int as_hop_kind_find(const char *name, size_t length);
