// Ops that make a tensor from no other. Those whose elements are all alike are born sharded.

#include "dialect/linalg/op.h"

// The element of a constant that has just one, or null.
static MlirAttribute uniform_element(MlirOperation constant) {
  MlirAttribute value = as_op_get(constant, "value");
  if (!mlirTypeIsAShaped(mlirValueGetType(mlirOperationGetResult(constant, 0))))
    return value;
  return mlirAttributeIsADenseElements(value) && mlirDenseElementsAttrIsSplat(value)
             ? mlirDenseElementsAttrGetSplatValue(value)
             : AS_NO_ATTRIBUTE;
}

static MlirType element_type(MlirValue value) {
  MlirType type = mlirValueGetType(value);
  return mlirTypeIsAShaped(type) ? mlirShapedTypeGetElementType(type) : type;
}

bool as_linalg_constant(MlirValue value, double *number) {
  MlirOperation op = as_value_op(value);
  MlirType type = element_type(value);
  AsDtype dtype;
  while (!mlirOperationIsNull(op) &&
         (as_op_is(op, AS_OP_RESHARD) || as_op_is(op, "linalg.fill") ||
          as_op_is(op, "tensor.splat")) &&
         mlirTypeEqual(element_type(mlirOperationGetOperand(op, 0)), type))
    op = as_value_op(mlirOperationGetOperand(op, 0));
  if (mlirOperationIsNull(op) || !as_op_is(op, "arith.constant") || !as_type_dtype(type, &dtype))
    return false;
  MlirAttribute element = uniform_element(op);
  if (mlirAttributeIsNull(element) ||
      !(mlirAttributeIsAFloat(element) || mlirAttributeIsAInteger(element)))
    return false;
  *number = as_attribute_real(element, 0);
  return true;
}

static MlirValue add_constant(AsBuilder *builder, MlirAttribute value) {
  MlirType type = mlirAttributeGetType(value);
  MlirNamedAttribute attribute = as_named(builder->context, "value", value);
  return mlirOperationGetResult(
      as_builder_add(builder, "arith.constant", 0, NULL, 1, &type, 1, &attribute), 0);
}

MlirValue as_linalg_index(AsBuilder *builder, AsExtent extent) {
  if (!mlirValueIsNull(extent.value))
    return extent.value;
  return add_constant(builder,
                      mlirIntegerAttrGet(mlirIndexTypeGet(builder->context), extent.constant));
}

MlirValue as_linalg_empty(AsBuilder *builder, MlirValue like) {
  MlirValue sizes[AS_MAX_DIMS];
  int count = 0;
  for (int dim = 0; dim < as_value_rank(like); dim++)
    if (mlirShapedTypeIsDynamicDim(mlirValueGetType(like), dim)) {
      MlirValue operands[] = {like, as_linalg_index(builder, (AsExtent){.constant = dim})};
      sizes[count++] =
          as_builder_value(builder, "tensor.dim", 2, operands, mlirValueGetType(operands[1]));
    }
  return as_builder_value(builder, "tensor.empty", count, sizes, mlirValueGetType(like));
}

static bool uniform(MlirOperation op, AsRule *rule) {
  (void)op;
  return as_rule_broadcast(rule, as_rule_shape(rule, rule->operand_count), 0);
}

static bool empty(MlirOperation op, AsRule *rule) {
  rule->tensors[rule->operand_count].unread = true;
  return uniform(op, rule);
}

// Makes the result with an op that takes `element`, unless that is null, and the dynamic sizes.
static void construct(AsLocal *local, const char *name, MlirValue element) {
  int result = local->strategy.rule->operand_count, count = 0;
  MlirValue operands[1 + AS_MAX_DIMS];
  if (!mlirValueIsNull(element))
    operands[count++] = element;
  for (int dim = 0; dim < as_rule_shape(local->strategy.rule, result)->rank; dim++) {
    AsExtent size = as_local_size(local, result, dim);
    if (!mlirValueIsNull(size.value))
      operands[count++] = size.value;
  }
  local->results[0] =
      as_builder_value(&local->program->builder, name, count, operands, local->result_types[0]);
  as_local_describe(local, as_value_op(local->results[0]), result);
}

static void localize_empty(AsLocal *local) {
  construct(local, "tensor.empty", (MlirValue){NULL});
}

static void localize_splat(AsLocal *local) {
  construct(local, "tensor.splat", local->operands[0]);
}

// One program serves every rank, so it holds all of any other constant, and ranks slice that.
static bool constant(MlirOperation op, AsRule *rule) {
  double number;
  rule->tensors[0].unread = true;
  return !as_linalg_constant(mlirOperationGetResult(op, 0), &number) || uniform(op, rule);
}

static void localize_constant(AsLocal *local) {
  if (as_placement_axes(&local->placements[0], AS_SHARD))
    construct(local, "tensor.splat",
              add_constant(&local->program->builder, uniform_element(local->op)));
  else
    as_local_clone(local);
}

const AsLinalgRow as_linalg_constructor_rows[] = {
    {"tensor.empty", empty, localize_empty},
    {"tensor.splat", uniform, localize_splat},
    {"arith.constant", constant, localize_constant},
    {0},
};
