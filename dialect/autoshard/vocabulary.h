// A vocabulary is a family of ops. The passes know ops only through these callbacks.

#pragma once

#include "dialect/autoshard/local.h"
#include "dialect/autoshard/microbatch.h"

// The variable that counts the trips of a loop over microbatches.
#define AS_PYTHON_TRIP "trip"

// What a vocabulary needs to write one op as a Python statement.
typedef struct {
  AsText *text;
  const char *const *operands, *const *results; // variable names
  AsArena *arena;
  AsDiag *diag;
  unsigned *kernel_files; // receives a bit for each file of the runtime that it calls into
} AsPythonStatement;

typedef enum {
  AS_HAS_RULE,
  AS_HAS_NO_RULE, // it runs replicated
  AS_CANNOT_RUN,  // not even replicated; the vocabulary has reported why
} AsVerdict;

typedef struct {
  bool (*owns)(MlirStringRef op_name);
  // Adds to a rule that holds only the op's shapes.
  AsVerdict (*describe)(MlirOperation op, AsRule *rule, AsDiag *diag);
  // Appends the ops that a rank runs, for an op that has a rule. Programs for single ranks must
  // differ only in numbers, or they would be scheduled to start collectives in different orders.
  void (*localize)(AsLocal *local);
  // Writes an op of the per-rank program, without indentation or line end. NULL if it cannot.
  bool (*write_python)(MlirOperation op, AsPythonStatement *statement);
  // Rewrites a module into the form that shards best. It changes no result, and a second run
  // changes nothing. May be NULL.
  bool (*prepare)(MlirOperation module, AsDiag *diag);
  // How its ops run on microbatches. NULL if they cannot.
  const AsMicroVocabulary *microbatches;
  // Its ops may have scalars among their inputs and results, which a rule sees as 0-D tensors.
  bool takes_scalars;
  // A rule may depend on the ops that make the inputs, so ops that look alike may differ.
  bool looks_around;
} AsVocabulary;

// Returns NULL if no vocabulary has the op.
const AsVocabulary *as_vocabulary_find(MlirOperation op);
// Lets each vocabulary prepare the module.
bool as_vocabularies_prepare(MlirOperation module, AsDiag *diag);
