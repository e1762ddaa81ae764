// Message passing over a region, with memory priced: a lower bound, and a choice rounded from it.

#pragma once

#include "lib/solver/prices.h"
#include "lib/solver/region.h"

typedef struct {
  const AsNetwork *net;
  float *received; // by port and row: what the rest of the graph adds through that edge
  float *costs;    // by node and strategy, with memory and fixed neighbours paid for
  float *belief, *in, *out;
  int *rows;
  bool *rounded;
} AsMessages;

AsMessages as_messages_create(const AsNetwork *net, AsArena *arena);

// Sets the costs of the region's nodes. `choice` fixes the nodes outside, if there are any.
void as_messages_charge(AsMessages *messages, const AsRegion *region, const AsPrices *prices,
                        const int32_t *choice);

// Passes messages along the region in one direction. Returns a lower bound on its charged cost,
// valid whatever the messages were before.
double as_messages_sweep(AsMessages *messages, const AsRegion *region, bool forward);

// Chooses a strategy for each node of the region.
void as_messages_round(AsMessages *messages, const AsRegion *region, int32_t *choice);
