// Reads the values that a graph's nodes take and give, and tracks their names.

#pragma once

#include "passes/import/program.h"

// The names of one graph. A nested graph has its own.
typedef struct {
  AsPt2Program *p;
  AsMap names;
} AsPt2Scope;

// Each returns false after an error.

// Learns the tensors and symbolic scalars that `graph` describes.
bool as_pt2_scope_open(AsPt2Scope *scope, AsPt2Program *p, const AsJson *graph);

// Reads a serialised `Argument` whose names are already defined.
bool as_pt2_scope_read(AsPt2Scope *scope, const AsJson *json, AsPt2Arg *arg);

// Reads an `Argument` that defines names. Each tensor in it is made from its description, and each
// scalar reads as None, unless it depends on data.
bool as_pt2_scope_define(AsPt2Scope *scope, const AsJson *json, AsPt2Arg *arg);

// Makes the tensors named in `json` stand for those of `value`, which has the same form.
bool as_pt2_scope_bind(AsPt2Scope *scope, const AsJson *json, const AsPt2Arg *value);

// Whether an `Argument` names a number that depends on data. Such a number is passed as a tensor
// is.
bool as_pt2_scope_is_dynamic(const AsPt2Scope *scope, const AsJson *json);

// Notes that the program asserts an `Argument`, if that is a condition on sizes that vary.
void as_pt2_scope_assert(const AsPt2Scope *scope, const AsJson *json);
