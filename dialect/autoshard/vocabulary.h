// A vocabulary is a family of ops. The passes know ops only through these callbacks.

#pragma once

#include "dialect/autoshard/inference.h"
#include "dialect/autoshard/local.h"
#include "dialect/autoshard/microbatch.h"
#include "lib/schedule/pieces.h"

// The variable that counts the trips of a loop over microbatches.
#define AS_PYTHON_TRIP "trip"

// What a vocabulary needs to write one op as a Python statement.
typedef struct {
  AsText *text;
  const char *const *operands, *const *results; // variable names
  AsArena *arena;
  AsDiag *diag;
  unsigned *kernel_files; // receives a bit for each file of the runtime that it calls into
  bool
      is_pure; // set if a compiler may trace it: it draws nothing, and its shapes depend on no data
} AsPythonStatement;

typedef enum {
  AS_HAS_RULE,
  AS_HAS_NO_RULE, // it runs replicated
  AS_CANNOT_RUN,  // not even replicated; the vocabulary has reported why
} AsRuleStatus;

// How values pass through the regions of a loop or a branch. Each region has at most one block, and
// *yields* the operands of its terminator. Any value not named here is a *control*, such as a
// bound, a counter or a condition, and is replicated so that all ranks take the same path.
typedef enum {
  // One region. The last operands, the last block arguments, the yields and the results are the
  // carried values, in one order.
  AS_FLOW_FOR,
  // A test and a body. The operands, the block arguments of both, the body's yields and the results
  // are the carried values. The test yields only a condition.
  AS_FLOW_WHILE,
  // Two regions. The first takes the operands, and later the second's yields. It yields a condition
  // and then the values that become the second's block arguments or, in the end, the results.
  AS_FLOW_DO_WHILE,
  // One of the regions runs, and yields the results. They have no block arguments.
  AS_FLOW_BRANCH,
} AsFlowKind;

typedef struct {
  AsFlowKind kind;
  int64_t trips; // how often a loop runs its body; AS_NONE if that is not known
} AsFlow;

// How a vocabulary's products run in pieces: see lib/schedule/pieces.h.
typedef struct {
  // Says of an op of the per-rank program whether it reshapes, or which rows it multiplies.
  void (*describe)(MlirOperation op, AsProgramOp *described);
  // Adds a piece that is no hop. `old` is the product, if it is part of one.
  MlirOperation (*add)(AsBuilder *builder, const AsPiece *piece, MlirOperation old,
                       const MlirValue *operands, int operand_count, MlirType type);
} AsPieceVocabulary;

typedef struct {
  bool (*owns)(MlirStringRef op_name);
  // Adds to a rule that holds only the op's shapes.
  AsRuleStatus (*describe)(MlirOperation op, AsRule *rule, AsDiag *diag);
  // Appends the ops that a rank runs, for an op that has a rule. Programs for single ranks must
  // differ only in numbers, or they would be scheduled to start collectives in different orders.
  void (*localize)(AsLocal *local);
  // Whether the op is a loop or a branch. The passes then plan the ops in its regions, which may
  // use values from outside, and check its types. It is neither described nor localized: in the
  // per-rank program it is the same op on local types, with collectives in its regions. May be
  // NULL.
  //
  // A rule for writing a slice into a stack marks operand 0 and the result `unread`. The op then
  // counts as writing in place.
  bool (*describe_flow)(MlirOperation op, AsFlow *flow);
  // Writes an op of the per-rank program, without indentation or line end. NULL if it cannot.
  bool (*write_python)(MlirOperation op, AsPythonStatement *statement);
  // Rewrites a module into the form that shards best. It changes no result, and a second run
  // changes nothing. May be NULL.
  bool (*prepare)(MlirOperation module, AsDiag *diag);
  // Says what follows from the op for a function with bare `?`. Returns whether its types still
  // agree once they all have their formulas. May be NULL.
  bool (*infer_sizes)(MlirOperation op, AsInference *in);
  // Rewrites an op that takes sizes as operands. Each `?` of its types is about to become a number,
  // if its formula has a value in the example of `fixed`. May be NULL.
  void (*fix_sizes)(MlirOperation op, const AsSizes *fixed);
  // How its ops run on microbatches. NULL if they cannot.
  const AsMicroVocabulary *microbatches;
  const AsPieceVocabulary *pieces; // NULL if they cannot
  // Its ops may have scalars among their inputs and results, which a rule sees as 0-D tensors.
  bool takes_scalars;
  // A rule may depend on the ops that make the inputs, so ops that look alike may differ.
  bool looks_around;
} AsVocabulary;

// Returns NULL if no vocabulary has the op.
const AsVocabulary *as_vocabulary_find(MlirOperation op);
// Lets each vocabulary prepare the module.
bool as_vocabularies_prepare(MlirOperation module, AsDiag *diag);
