// The memory that optimizers keep for each parameter, and the placements that they can step on.

#pragma once

#include "lib/sharding/dtype.h"
#include "lib/sharding/placement.h"
#include "lib/support/diag.h"

#include <stdint.h>

// The optimizers on one parameter, with their modifiers. Zeroed, it keeps no state. It can be
// compared and hashed as bytes.
typedef struct {
  uint8_t counts[16];  // of each optimizer, in the order of the table in optimizer.c
  bool float32_state;  // for parameters of fewer than 32 bits
  bool master_weights; // a float32 copy of such parameters
  bool whole;          // the optimizer steps only on a parameter that every rank has whole
  bool fused;          // its step makes no temporary tensors
} AsOptimizers;

// Reads "NAME[+NAME]...". An unknown name is an error that lists the known ones.
bool as_optimizers_parse(AsOptimizers *optimizers, const char *text, const char *place,
                         AsDiag *diag);

// The state on one rank, for a parameter of which the rank holds a shard of `local_sizes`.
int64_t as_optimizers_state_bytes(const AsOptimizers *optimizers, AsDtype dtype, int rank,
                                  const int64_t *local_sizes);

// What torch.optim's foreach step holds for a shard beside its state.
int64_t as_optimizers_temporary_bytes(const AsOptimizers *optimizers, const AsShape *local);

bool as_optimizers_can_step(const AsOptimizers *optimizers, const AsPlacement *placement,
                            const AsMesh *mesh, const AsShape *shape);

// The statistics that each step sums over dimension `dim`. Ranks that split it must all-reduce
// them.
int64_t as_optimizers_summed_bytes(const AsOptimizers *optimizers, int rank,
                                   const int64_t *local_sizes, int dim);
