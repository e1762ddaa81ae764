// Rewrites what an export records under torch.vmap. Each function returns false after an error.

#pragma once

#include "passes/import/program.h"

// The prefix of the nodes that enter and leave PyTorch's function transforms.
#define AS_PT2_TRANSFORM "torch._functorch.predispatch."

// Appends what such a node does. Its `op` is its target without the prefix.
bool as_pt2_vmap_mark(AsPt2Program *p, const AsPt2Node *node);

// Appends an op: as it is, or for all examples at once if an operand is one example of many.
bool as_pt2_vmap_append(AsPt2Program *p, AsPt2Node *node);

// Refuses a finished graph in which an example is used outside its vmap.
bool as_pt2_vmap_check(AsPt2Program *p);
