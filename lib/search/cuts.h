// Chooses where a chain is cut into stages.

#pragma once

#include "lib/search/chain.h"

// The first position of each stage but the first, in rising order. Equal ones leave a stage empty.
typedef AS_LIST(int) AsCuts;

// Stages that take about equally long, with little to send between them. There are no cuts if the
// chain is too short for so many.
AsCuts as_chain_balance(const AsChain *chain, int stage_count);
// A quick guess at the step of an interleaved pipeline, from its kernels and its sends alone.
double as_cuts_guess_step(const AsCuts *cuts, const AsChain *chain, int microbatches);
AsCuts as_chain_draw(const AsChain *chain, int stage_count, uint64_t *seed);
// The stages that leave each parameter on the rank that has it already. `settled` is by argument:
// its stage is given, and may be 0. There are no cuts unless that holds for every used parameter.
AsCuts as_chain_follow(const AsChain *chain, int rank_count, const bool *settled);

// How many of its cuts are as narrow as those between the model's blocks.
int as_chain_count_narrows(const AsChain *chain);

// From 1.
int as_cuts_stage(const AsCuts *cuts, int position);
