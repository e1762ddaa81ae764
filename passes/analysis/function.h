// A function of the whole program, read into the planner's graph. Placements that are already in
// the IR become pins. The ops in loops and branches stand among the others, between borders.

#pragma once

#include "dialect/autoshard/flow.h"
#include "passes/analysis/signature.h"

typedef struct {
  MlirOperation op; // of a border: the loop or the branch, but for a yield its terminator
  const AsVocabulary *vocabulary; // NULL if the op has no rule, or is a reshard
  bool is_reshard;
  // Of a send or a receive: which of the op's values it is for.
  AsFlowSide side;
  int index;
} AsSourceOp;

typedef struct {
  MlirOperation op;
  AsSignature signature;
  AsGraph graph;
  AsSourceOp *ops;   // by op of the graph
  MlirValue *values; // by value of the graph
  bool *opaque;      // by value: see `as_pass_read_type`
} AsFunction;

// Reads a tag attribute, which may be null.
bool as_pass_read_tag(AsPass *pass, MlirAttribute attribute, MlirLocation location, AsTag *tag);

bool as_function_read(AsFunction *function, AsPass *pass, MlirOperation op);

// Starts a new body with the function's arguments, under `types` if that is not NULL.
AsBuilder as_function_begin_body(const AsFunction *function, AsPass *pass, const MlirType *types);
// Ends the new body with a return of `results`, and puts it in place of the old one.
void as_function_end_body(const AsFunction *function, AsBuilder *builder, const MlirValue *results);
