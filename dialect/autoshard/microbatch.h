// What a vocabulary tells the microbatch pass: how the batch runs through an op, and how to write
// the op for one microbatch. See docs/planning.md.

#pragma once

#include "dialect/autoshard/dialect.h"
#include "lib/sharding/rule.h"

// How a tensor of an op stands in the loop.
typedef enum {
  AS_MICRO_WHOLE,   // an operand that is the same on every trip
  AS_MICRO_ROWS,    // the microbatch's rows of it
  AS_MICRO_TERM,    // the trip's term of a sum over all trips
  AS_MICRO_PRIVATE, // it means something only on its own trip, as a seed does
  AS_MICRO_UNREAD,  // an operand that the op can do without
  AS_MICRO_COUNT,   // a result that is the op's count, and so is known before the loop
} AsMicroKind;

typedef struct {
  AsMicroKind kind;
  int dim;       // of rows: the batch is the span (outer, batch size) of this dimension
  int64_t outer; // else both are 0
} AsMicroForm;

// An op of the whole program, and the form of each of its tensors in the loop.
typedef struct {
  MlirOperation op;
  const AsRule *rule;
  int64_t batch_size;
  AsMicroForm *forms;
  unsigned counted;     // the operands from which its count is taken: bit i is operand i
  bool widens;          // its terms have the type that they are summed in
  const char *obstacle; // why it cannot be cut, as the rest of a sentence that starts with its name
  const void *method;   // the vocabulary's own
} AsMicroOp;

// What `as_micro_follow_rule` lets pass, for a vocabulary that knows better.
enum {
  AS_MICRO_OFFSETS = 1,     // a factor whose local form takes an offset
  AS_MICRO_COLLECTIVES = 2, // a factor whose local form communicates
  AS_MICRO_ONCE = 4,        // an operand that is added to a sum once
};

// Fills in the forms from the factor of `rule` that holds `rows` of `tensor`.
bool as_micro_follow_rule(AsMicroOp *op, const AsRule *rule, int tensor, AsMicroForm rows,
                          unsigned allowed);
// Notes the obstacle, and returns false.
bool as_micro_refuse(AsMicroOp *op, const char *obstacle);
// The type in which terms of this type are summed.
AsDtype as_micro_sum_dtype(AsDtype dtype);

// Adds ops that all carry the same attributes of the dialect.
typedef struct {
  AsBuilder builder;
  AS_LIST(MlirNamedAttribute) marks;
} AsMicroBuilder;

MlirOperation as_micro_add(AsMicroBuilder *builder, const char *name, int operand_count,
                           const MlirValue *operands, int result_count, const MlirType *types,
                           int attribute_count, const MlirNamedAttribute *attributes);
MlirType as_micro_type(MlirContext context, const AsShape *shape);
AsShape as_micro_shape(MlirValue value);

// An op on its way into the new function.
typedef struct {
  const AsMicroOp *op;
  AsMicroBuilder *builder;
  int64_t rows;              // of the microbatch
  const MlirValue *operands; // in their forms
  MlirValue count;           // if the op has one
  const AsShape *shapes;     // of each tensor, in its form
  MlirValue *results;        // for the vocabulary to fill in
} AsMicroCall;

typedef struct {
  // Whether the op's operands lend only their types. `write` then needs no operands, and no forms.
  bool (*reads_only_types)(MlirOperation op);
  // Whether scaling the operands that are `scaled`, all by one real number, scales the results so.
  bool (*passes_scale)(MlirOperation op, const AsRule *rule, const bool *scaled);
  // Fills in the forms, given that `tensor` comes in `rows`. Fails unless the op is right so.
  bool (*follow)(AsMicroOp *op, int tensor, AsMicroForm rows);
  // Adds ops that take the count from the whole of the operands in `counted`.
  MlirValue (*count)(const AsMicroCall *call);
  void (*write)(const AsMicroCall *call);

  // The plain ops that stand around a loop. Each returns a value of `shape`.
  MlirValue (*reshape)(AsMicroBuilder *builder, MlirValue value, const AsShape *shape);
  MlirValue (*convert)(AsMicroBuilder *builder, MlirValue value, const AsShape *shape);
  MlirValue (*slice)(AsMicroBuilder *builder, MlirValue value, int dim, int64_t start,
                     const AsShape *shape);
  MlirValue (*add)(AsMicroBuilder *builder, const MlirValue pair[2], const AsShape *shape);
  MlirValue (*multiply)(AsMicroBuilder *builder, const MlirValue pair[2], const AsShape *shape);
  MlirValue (*ones)(AsMicroBuilder *builder, const AsShape *shape);
  MlirValue (*join)(AsMicroBuilder *builder, const MlirValue pair[2], int dim,
                    const AsShape *shape);
} AsMicroVocabulary;
