// Combines two choices into one that is cheaper and still fits.

#pragma once

#include "lib/solver/prices.h"
#include "lib/solver/region.h"
#include "lib/support/peak_tree.h"

typedef struct {
  const AsNetwork *net;
  struct AsMergePart *parts;
  struct AsMergeShift *shifts;
  struct AsMergeOffer *offers;
  int *nodes;
  bool *listed;
  int part_count;
} AsMerger;

AsMerger as_merger_create(const AsNetwork *net, AsArena *arena);

// Takes into `choice` some of the ways in which `other` differs from it, all of which lie in the
// region. `peaks` holds the bytes that `choice` uses, before and after. The result is never
// further over the limit, nor dearer unless it is nearer. Returns the change in cost.
double as_merger_merge(AsMerger *merger, const AsRegion *region, const AsPrices *prices,
                       AsPeakTree *peaks, int64_t limit_bytes, int32_t *choice,
                       const int32_t *other);

// Takes into `choice` those differences that pay at these prices, whether or not they fit.
void as_merger_take_profits(AsMerger *merger, const AsRegion *region, const AsPrices *prices,
                            int32_t *choice, const int32_t *other);
