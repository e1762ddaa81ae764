// Ops that look elements up, or add them in, by the values of another tensor.
//
// An index that counts the rows, as in `x[arange(len(x)), last]`, keeps each row to itself. So do
// bags whose offsets have an even step. A microbatch counts its own rows from 0.

#include "dialect/aten/microbatch/microbatch.h"

// The step, if the value is a range of integers from 0 that lies along one dimension; else 0.
static int64_t find_range_step(MlirValue value) {
  MlirOperation op = as_value_op(value);
  while (as_aten_is_among(op, "unsqueeze view _unsafe_view reshape alias") &&
         mlirOperationGetNumOperands(op) == 1)
    op = as_value_op(mlirOperationGetOperand(op, 0));
  if (!as_aten_is_among(op, "arange arange.start arange.start_step") ||
      mlirOperationGetNumOperands(op) > 0)
    return 0;
  AsShape shape = as_micro_shape(value);
  int64_t longest = 1;
  for (int dim = 0; dim < shape.rank; dim++)
    longest = AS_MAX(longest, shape.sizes[dim]);
  bool from_zero = !as_op_has(op, "start") || as_aten_integer(op, "start", 1) == 0;
  if (!from_zero || longest != as_shape_elements(&shape) ||
      (shape.dtype != AS_I64 && shape.dtype != AS_I32))
    return 0;
  return as_op_has(op, "step") ? AS_MAX(as_aten_integer(op, "step", 0), 0) : 1;
}

// Copies the op, with a range of `count` in place of the one operand that it does not read.
static void write_with_range(const AsMicroCall *call, int64_t count) {
  const AsMicroOp *op = call->op;
  MlirContext context = as_aten_micro_context(call);
  MlirValue *operands = as_arena_copy(call->builder->builder.arena, call->operands,
                                      (size_t)op->rule->operand_count, sizeof *operands);
  for (int i = 0; i < op->rule->operand_count; i++) {
    if (op->forms[i].kind != AS_MICRO_UNREAD)
      continue;
    int64_t step = find_range_step(mlirOperationGetOperand(op->op, i));
    AsShape shape = call->shapes[i], flat = {shape.dtype, 1, {count}};
    for (int dim = 0; dim < shape.rank; dim++)
      shape.sizes[dim] = shape.sizes[dim] > 1 ? count : 1;
    MlirType type = as_micro_type(context, &flat);
    MlirNamedAttribute attributes[] = {
        as_named(context, "start", as_integer_attribute(context, 0)),
        as_named(context, "end", as_integer_attribute(context, count * step)),
        as_named(context, "step", as_integer_attribute(context, step)),
        as_named(context, "dtype", mlirTypeAttrGet(mlirShapedTypeGetElementType(type))),
        as_named(context, "device", mlirFlatSymbolRefAttrGet(context, as_ref("device")))};
    operands[i] =
        mlirOperationGetResult(as_micro_add(call->builder, "aten.arange.start_step", 0, NULL, 1,
                                            &type, AS_COUNT(attributes), attributes),
                               0);
    if (shape.rank > 1)
      operands[i] = as_aten_micro_reshape(call->builder, operands[i], &shape);
  }
  AsMicroCall filled = *call;
  filled.operands = operands;
  as_aten_micro_copy(&filled, 0, NULL);
}

// Every trip may add its entries to zeros.
static bool follow_scatter(AsMicroOp *op, int tensor, AsMicroForm rows) {
  bool zeros = as_aten_is_zero(mlirOperationGetOperand(op->op, 0));
  return as_aten_follow_rule(op, op->rule, tensor, rows, zeros ? AS_MICRO_ONCE : 0);
}

// The operand that indexes `dim` of operand 0, if it counts all of that dimension; or AS_NONE.
static int find_row_numbers(const AsMicroOp *op, int dim) {
  MlirAttribute indices = as_op_get(op->op, "indices");
  int operand = dim < as_attribute_count(indices)
                    ? as_aten_reference(mlirArrayAttrGetElement(indices, dim))
                    : AS_NONE;
  for (int other = 0; operand > 0 && other < as_attribute_count(indices); other++)
    if (other != dim && as_aten_reference(mlirArrayAttrGetElement(indices, other)) == operand)
      return AS_NONE;
  return operand > 0 && operand != as_aten_named(op->op, "values") &&
                 as_shape_elements(as_rule_shape(op->rule, operand)) ==
                     as_rule_shape(op->rule, 0)->sizes[dim] &&
                 find_range_step(mlirOperationGetOperand(op->op, operand)) == 1
             ? operand
             : AS_NONE;
}

static bool follow_index(AsMicroOp *op, int tensor, AsMicroForm rows) {
  const AsRule *rule = op->rule;
  bool puts = as_op_has(op->op, "values");
  int result = rule->operand_count, through = tensor;
  AsMicroForm counted = rows;
  if ((tensor == 0 || (puts && tensor == result)) && find_row_numbers(op, rows.dim) != AS_NONE) {
    through = find_row_numbers(op, rows.dim);
    for (counted.dim = 0; as_rule_shape(rule, through)->sizes[counted.dim] == 1;)
      counted.dim++;
  }
  bool follows = as_aten_follow_rule(op, rule, through, counted, AS_MICRO_ONCE);
  for (int i = 0; follows && i < as_rule_shape(rule, 0)->rank; i++) {
    int dim = through == tensor ? i : rows.dim, numbers = find_row_numbers(op, dim);
    if (numbers == AS_NONE || op->forms[numbers].kind != AS_MICRO_ROWS)
      continue;
    op->forms[0] = (AsMicroForm){AS_MICRO_ROWS, dim, op->forms[numbers].outer};
    op->forms[numbers] = (AsMicroForm){AS_MICRO_UNREAD};
    if (puts)
      op->forms[result] = op->forms[0];
    return true;
  }
  return follow_scatter(op, tensor, rows);
}

static void write_index(const AsMicroCall *call) {
  write_with_range(call, call->shapes[0].sizes[call->op->forms[0].dim]);
}

// The forward op's second result numbers the bags, so only the backward ops may read it.
static bool hides_bag_numbers(MlirOperation op) {
  for (MlirOpOperand use = mlirValueGetFirstUse(mlirOperationGetResult(op, 1));
       !mlirOpOperandIsNull(use); use = mlirOpOperandGetNextUse(use))
    if (!as_aten_is_among(mlirOpOperandGetOwner(use),
                          "_embedding_bag_backward _embedding_bag_per_sample_weights_backward"))
      return false;
  return true;
}

// The offsets follow the indices. Every tensor but those and the table has a row for each bag or
// for each index, or is empty.
static bool follow_bags(AsMicroOp *op, int tensor, AsMicroForm rows, int table, int indices) {
  const AsRule *rule = op->rule;
  int offsets = indices + 1;
  int64_t bags = as_shape_elements(as_rule_shape(rule, offsets)),
          entries = as_shape_elements(as_rule_shape(rule, indices));
  if (bags == 0 || entries == 0 || entries % bags != 0 ||
      find_range_step(mlirOperationGetOperand(op->op, offsets)) != entries / bags)
    return as_micro_refuse(op, "has bags whose lengths depend on data");
  if (tensor == table || tensor == offsets || rows.dim != 0 ||
      bags % (rows.outer * op->batch_size) != 0)
    return as_micro_refuse(op, "needs the rows of the batch together");
  for (int i = 0; i < as_rule_tensor_count(rule); i++) {
    const AsShape *shape = as_rule_shape(rule, i);
    bool is_result = i >= rule->operand_count;
    if (i == table)
      op->forms[i] = (AsMicroForm){is_result ? AS_MICRO_TERM : AS_MICRO_WHOLE};
    else if (i == offsets)
      op->forms[i] = (AsMicroForm){AS_MICRO_UNREAD};
    else if (as_shape_elements(shape) == 0)
      op->forms[i] = (AsMicroForm){is_result ? AS_MICRO_PRIVATE : AS_MICRO_WHOLE};
    else if (shape->sizes[0] == bags || (shape->rank == 1 && shape->sizes[0] == entries))
      op->forms[i] = rows;
    else
      return as_micro_refuse(op, "has an offset past its last bag");
  }
  return true;
}

static bool follow_bag(AsMicroOp *op, int tensor, AsMicroForm rows) {
  if (as_aten_integer(op->op, "include_last_offset", false) || !hides_bag_numbers(op->op))
    return false;
  return follow_bags(op, tensor, rows, 0, 1);
}

static bool follow_bag_backward(AsMicroOp *op, int tensor, AsMicroForm rows) {
  return follow_bags(op, tensor, rows, op->rule->operand_count, 1);
}

static bool follow_bag_weights_backward(AsMicroOp *op, int tensor, AsMicroForm rows) {
  return follow_bags(op, tensor, rows, 1, 2);
}

static void write_bags(const AsMicroCall *call) {
  int offsets = 0;
  while (call->op->forms[offsets].kind != AS_MICRO_UNREAD)
    offsets++;
  write_with_range(call,
                   as_shape_elements(&call->shapes[offsets]) / call->op->batch_size * call->rows);
}

const AsAtenMethod as_aten_lookup_methods[] = {
    // Their local forms differ only where they take an offset.
    {"embedding embedding_dense_backward gather index_select"},
    {"scatter_add index_add", follow_scatter},
    {"index.Tensor _unsafe_index.Tensor index_put _unsafe_index_put", follow_index, write_index},
    {"_embedding_bag _embedding_bag_forward_only", follow_bag, write_bags},
    {"_embedding_bag_backward", follow_bag_backward, write_bags},
    {"_embedding_bag_per_sample_weights_backward", follow_bag_weights_backward, write_bags},
    {0},
};
