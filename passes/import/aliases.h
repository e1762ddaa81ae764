// Tracks which traced tensors share memory, and the pure value that each holds at present.

#pragma once

#include "passes/import/program.h"

typedef enum {
  AS_VIEW_NONE,
  AS_VIEW_SAME,    // the base itself
  AS_VIEW_RESHAPE, // the same elements in the same order
  AS_VIEW_SWAP,    // its own inverse
  AS_VIEW_PERMUTE,
  AS_VIEW_MOVE,
  AS_VIEW_SLICE, // these three have a scatter op with the same arguments
  AS_VIEW_SELECT,
  AS_VIEW_DIAGONAL,
  AS_VIEW_READ_ONLY, // can be taken again, but has no inverse
  AS_VIEW_UNSURE,    // may share memory, in a way that we cannot follow
} AsViewKind;

// Records that `result` is a view of `base`, taken by the node `view` from its first argument.
void as_pt2_alias_add(AsPt2Program *p, AsPt2Tensor *result, AsPt2Tensor *base, AsViewKind kind,
                      const AsPt2Node *view);

// Records which results of `node` are views. `traced` is its arguments as the archive gave them;
// the node's own have been replaced by their present values.
void as_pt2_alias_record(AsPt2Program *p, const AsPt2Node *node, const AsPt2Arg *traced);

// Records that `result` is `tensor` itself, as an in-place op returns it.
void as_pt2_alias_join(AsPt2Program *p, AsPt2Tensor *result, AsPt2Tensor *tensor);

// Records that `tensor` has changed shape in place, and so cannot be read as traced any more.
void as_pt2_alias_retire(AsPt2Program *p, AsPt2Tensor *tensor);

// Returns the present value of a traced tensor, appending nodes if a write has made it stale.
// Returns NULL after an error.
AsPt2Tensor *as_pt2_alias_read(AsPt2Program *p, AsPt2Tensor *tensor);

// Makes `value` the content of a traced tensor, and rebuilds what it is a view of.
bool as_pt2_alias_write(AsPt2Program *p, AsPt2Tensor *tensor, AsPt2Tensor *value,
                        AsPt2Origin origin);

// Whether the memory of a traced tensor has been written so far.
bool as_pt2_alias_was_written(const AsPt2Tensor *tensor);
