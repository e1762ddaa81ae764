// Cuts an unplanned function into the stages of a pipeline. See docs/scale.md.

#pragma once

#include "lib/search/cuts.h"
#include "passes/analysis/function.h"

// All that says how a function is cut.
typedef struct {
  AsCuts cuts;
  AsScheduleKind schedule;
  int microbatches;
} AsStageCut;

// Fails if the function cannot have stages.
bool as_function_find_chain(AsChain *chain, AsPass *pass, const AsFunction *function);

// Rewrites the function, whose chain or that of a clone is given, and reads it again.
bool as_function_cut_stages(AsPass *pass, AsFunction *function, const AsChain *chain,
                            const AsStageCut *layout);

// The rest is shared within this folder.

// Takes a function whose ops are marked with their stages, in any order. Puts them in the order of
// their actions, copies those that each stage runs for itself, and adds the sends.
bool as_function_connect_stages(AsPass *pass, const AsFunction *function,
                                const AsPipeline *pipeline);
