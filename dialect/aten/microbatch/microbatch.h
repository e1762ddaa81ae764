// ATen ops in a loop over microbatches.

#pragma once

#include "dialect/aten/op.h"

// How some ops are cut.
typedef struct {
  const char *names; // without "aten.", separated by spaces
  // Either may be NULL: the rule alone then gives the forms, and the op is copied as it is.
  bool (*follow)(AsMicroOp *op, int tensor, AsMicroForm rows);
  void (*write)(const AsMicroCall *call);
  MlirValue (*count)(const AsMicroCall *call);
} AsAtenMethod;

// Each ends in a zeroed row.
extern const AsAtenMethod as_aten_size_methods[], as_aten_mean_methods[], as_aten_lookup_methods[];

// Follows the rule, and refuses a result that only its own trip could read.
bool as_aten_follow_rule(AsMicroOp *op, const AsRule *rule, int tensor, AsMicroForm rows,
                         unsigned allowed);

// Whether the op is not null, and has one of `names`, which are written as in a table.
bool as_aten_is_among(MlirOperation op, const char *names);
bool as_aten_is_zero(MlirValue value);
bool as_aten_passes_scale(MlirOperation op, const AsRule *rule, const bool *scaled);
bool as_aten_reads_only_types(MlirOperation op);
// Writes such an op as one with no operand.
void as_aten_write_filled(const AsMicroCall *call);

// Adds a copy of the op, with some attributes changed. A null attribute removes its name.
void as_aten_micro_copy(const AsMicroCall *call, int change_count,
                        const MlirNamedAttribute *changes);
// Adds an op with one result, and at most one attribute.
MlirValue as_aten_micro_op(AsMicroBuilder *builder, const char *name, int operand_count,
                           const MlirValue *operands, const AsShape *shape, const char *key,
                           MlirAttribute attribute);
// Adds an op that makes a tensor from nothing. `key` may be NULL.
MlirValue as_aten_micro_make(AsMicroBuilder *builder, const char *name, const AsShape *shape,
                             const char *key, MlirAttribute attribute);
MlirValue as_aten_micro_reshape(AsMicroBuilder *builder, MlirValue value, const AsShape *shape);
MlirValue as_aten_micro_convert(AsMicroBuilder *builder, MlirValue value, const AsShape *shape);
MlirAttribute as_aten_micro_sizes(MlirContext context, const AsShape *shape);

static inline MlirContext as_aten_micro_context(const AsMicroCall *call) {
  return call->builder->builder.context;
}

static inline const AsShape *as_aten_micro_result(const AsMicroCall *call) {
  return &call->shapes[call->op->rule->operand_count];
}
