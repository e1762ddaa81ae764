// A vocabulary is a family of ops. The passes know ops only through these callbacks.

#pragma once

#include "dialect/local.h"

// What a vocabulary needs to write one op as a Python statement.
typedef struct {
  AsText *text;
  const char *const *operands, *const *results; // variable names
  AsArena *arena;
  AsDiag *diag;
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
  // Appends the ops that a rank runs, for an op that has a rule.
  void (*localize)(AsLocal *local);
  // Writes an op of the per-rank program, without indentation or line end. NULL if it cannot.
  bool (*write_python)(MlirOperation op, AsPythonStatement *statement);
} AsVocabulary;

// Returns NULL if no vocabulary has the op.
const AsVocabulary *as_vocabulary_find(MlirOperation op);
