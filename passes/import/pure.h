// Says which ops write to their arguments, and names their pure forms.

#pragma once

#include "passes/import/program.h"

// Whether the op writes to its first argument, as `add_` and `__iand__` do.
bool as_pt2_is_in_place(const char *op);

// Whether the op writes to an argument such as `out`.
bool as_pt2_has_destination(const AsPt2Node *node);

// Whether the op writes running statistics or other state, which its name does not show.
bool as_pt2_writes_state(const AsPt2Node *node);

// Returns the pure op with the arguments of an in-place one, or NULL if there is none.
const char *as_pt2_pure_of_in_place(AsPt2Program *p, const char *op);

// Returns the element type that the pure `op` gives for the arguments of an in-place node. It may
// differ from that of the target.
AsDtype as_pt2_pure_dtype(const char *op, const AsPt2Node *node);

// Returns the pure op with the arguments of `node` but `out`, or NULL if it or its result's type is
// not known. `*dtype` is that of `out`, and becomes that of the pure op's result.
const char *as_pt2_pure_of_destination(AsPt2Program *p, const AsPt2Node *node, AsDtype *dtype);

// Whether the node writes in any of these ways, or returns nothing.
bool as_pt2_may_write(const AsPt2Node *node);
