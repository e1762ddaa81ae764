// Seeded inputs. Each element depends only on its place, so a rank makes just its own shard.

#pragma once

#include "dialect/autoshard/sizes.h"
#include "tools/autoshard-run/runtime/part.h"

typedef struct {
  uint64_t seed;
  int64_t index_bound; // integers are below this
  bool positive;       // floats are, for a model that takes their roots or logarithms
} AsSeeding;

// The size of the smallest dimension that the module indexes by its data, if there is one. A `?`
// counts as the least of `sizes`.
int64_t as_seeding_index_bound(MlirOperation module, const AsSizes *sizes);
void as_seeding_fill(const AsSeeding *seeding, int argument, const AsPart *part, char *packed);
