// A per-rank function, read and checked for whatever simulates, reorders, lowers or emits it.

#pragma once

#include "lib/cost/launch.h"
#include "passes/analysis/signature.h"

// The program has an op for each of the function's but the return; an op's operands include what
// its regions capture, but a loop or a branch is read as its borders and the ops between them. A
// lowered launch is read as the collectives and the waits that it came from.
typedef struct {
  MlirOperation function;
  AsSignature signature;
  AsProgram program;
  bool scheduled; // it says so, or has buckets or launches
} AsRankProgram;

// Also checks each hop of each reshard and each bucket, and finds the backward pass: see cut.h.
bool as_rank_program_read(AsRankProgram *rank, AsPass *pass, MlirOperation function);

static inline MlirOperation as_source_op(const AsProgramOp *op) {
  return (MlirOperation){op->source};
}

static inline MlirValue as_source_value(const AsProgram *program, int value) {
  return (MlirValue){program->values[value].source};
}
