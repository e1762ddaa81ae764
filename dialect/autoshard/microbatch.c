// Microbatches split an op as ranks would, so its rule says what becomes of each tensor. But trips
// cannot talk to each other, and the rows of one do not lie in a run.

#include "dialect/autoshard/microbatch.h"

#include <assert.h>

bool as_micro_refuse(AsMicroOp *op, const char *obstacle) {
  op->obstacle = obstacle;
  return false;
}

static const AsOccurrence *find_batch(const AsRule *rule, int tensor, AsMicroForm rows,
                                      int64_t batch_size) {
  for (int i = 0; i < rule->occurrences.count; i++) {
    const AsOccurrence *at = &rule->occurrences.items[i];
    if (at->tensor == tensor && at->dim == rows.dim && rows.outer % at->outer == 0 &&
        at->outer * rule->factors[at->factor].size % (rows.outer * batch_size) == 0)
      return at;
  }
  return NULL;
}

static bool communicates(const AsRule *rule, int factor) {
  for (int i = 0; i < rule->collective_count; i++)
    if (rule->collectives[i].factors >> factor & 1)
      return true;
  return false;
}

static bool set_result(AsMicroOp *op, const AsRule *rule, int factor, int tensor,
                       unsigned allowed) {
  int result = tensor - rule->operand_count;
  if (rule->tensors[tensor].complete ||
      (result < 32 && (rule->factors[factor].complete >> result & 1))) {
    op->forms[tensor].kind = AS_MICRO_PRIVATE;
    return true;
  }
  AsDtype dtype = as_rule_shape(rule, tensor)->dtype;
  if (rule->factors[factor].reduction != AS_REDUCE_SUM || dtype == AS_BOOL || dtype == AS_F8E4M3 ||
      dtype == AS_F8E5M2)
    return as_micro_refuse(op, "combines the rows of the batch, and not by a sum");
  for (int i = 0; i < rule->operand_count && !(allowed & AS_MICRO_ONCE); i++)
    if (rule->tensors[i].once)
      return as_micro_refuse(op, "adds a sum over the batch to another tensor");
  op->forms[tensor].kind = AS_MICRO_TERM;
  return true;
}

bool as_micro_follow_rule(AsMicroOp *op, const AsRule *rule, int tensor, AsMicroForm rows,
                          unsigned allowed) {
  const AsOccurrence *found = NULL;
  while (rule && !(found = find_batch(rule, tensor, rows, op->batch_size)))
    rule = rule->next;
  if (!found)
    return as_micro_refuse(op, "needs the rows of the batch together");
  if (communicates(rule, found->factor) && !(allowed & AS_MICRO_COLLECTIVES))
    return as_micro_refuse(op, "takes statistics over the batch");
  if (rule->factors[found->factor].contiguous && !(allowed & AS_MICRO_OFFSETS))
    return as_micro_refuse(op, "depends on where in the batch a row lies");

  for (int i = 0; i < as_rule_tensor_count(rule); i++)
    op->forms[i] = (AsMicroForm){AS_MICRO_WHOLE};
  for (int i = 0; i < rule->occurrences.count; i++) {
    const AsOccurrence *at = &rule->occurrences.items[i];
    if (at->factor != found->factor)
      continue;
    if (op->forms[at->tensor].kind == AS_MICRO_ROWS)
      return as_micro_refuse(op, "has the batch twice in one tensor");
    op->forms[at->tensor] =
        (AsMicroForm){AS_MICRO_ROWS, at->dim, at->outer * (rows.outer / found->outer)};
  }
  for (int i = rule->operand_count; i < as_rule_tensor_count(rule); i++)
    if (op->forms[i].kind != AS_MICRO_ROWS && !set_result(op, rule, found->factor, i, allowed))
      return false;
  return true;
}

AsDtype as_micro_sum_dtype(AsDtype dtype) {
  return dtype == AS_F16 || dtype == AS_BF16 ? AS_F32 : dtype;
}

MlirOperation as_micro_add(AsMicroBuilder *builder, const char *name, int operand_count,
                           const MlirValue *operands, int result_count, const MlirType *types,
                           int attribute_count, const MlirNamedAttribute *attributes) {
  int mark_count = builder->marks.count;
  for (int i = 0; i < attribute_count; i++)
    *AS_PUSH(builder->builder.arena, &builder->marks) = attributes[i];
  MlirOperation op = as_builder_add(&builder->builder, name, operand_count, operands, result_count,
                                    types, builder->marks.count, builder->marks.items);
  builder->marks.count = mark_count;
  return op;
}

static MlirType element_type(MlirContext context, AsDtype dtype) {
  switch (dtype) { // the commonest are known without parsing them
  case AS_F32:
    return mlirF32TypeGet(context);
  case AS_BF16:
    return mlirBF16TypeGet(context);
  case AS_F16:
    return mlirF16TypeGet(context);
  default:
    return mlirTypeParseGet(context, as_ref(as_dtypes[dtype].mlir_name));
  }
}

MlirType as_micro_type(MlirContext context, const AsShape *shape) {
  return mlirRankedTensorTypeGet(shape->rank, shape->sizes, element_type(context, shape->dtype),
                                 AS_NO_ATTRIBUTE);
}

AsShape as_micro_shape(MlirValue value) {
  AsShape shape;
  bool known = as_type_shape(mlirValueGetType(value), &shape);
  assert(known);
  (void)known;
  return shape;
}
