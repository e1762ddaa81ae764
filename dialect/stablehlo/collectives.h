// The hops of a reshard as StableHLO's collectives, on padded shards.

#pragma once

#include "dialect/stablehlo/shards.h"

typedef struct {
  AsBuilder builder;
  int channels; // how many collectives the module has so far
} AsHloWriter;

// Returns the result of the hop.
MlirValue as_hlo_write_hop(AsHloWriter *writer, MlirValue value, const AsHop *hop,
                           const AsLayouts *layouts);
