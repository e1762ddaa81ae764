// What graph.c and nested.c call in each other. Each reader returns false after an error.

#pragma once

#include "passes/import/values.h"

// Appends the nodes of `graph` to the program.
bool as_pt2_read_nodes(AsPt2Scope *scope, const AsJson *graph);

// Appends what a call of torch.ops.higher_order.`op` does.
bool as_pt2_read_higher_order(AsPt2Scope *scope, const char *op, AsPt2Origin origin,
                              const AsJson *inputs, const AsJson *outputs);

bool as_pt2_is_keyword(const AsJson *input);
