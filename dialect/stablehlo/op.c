#include "dialect/stablehlo/op.h"

#include <math.h>

const char *as_hlo_text(MlirAttribute attribute, AsArena *arena) {
  return !mlirAttributeIsNull(attribute) && mlirAttributeIsAOpaque(attribute)
             ? as_ref_copy(mlirOpaqueAttrGetData(attribute), arena)
             : "";
}

static bool is_made_by(MlirValue value, const char *name, int operand_count) {
  MlirOperation op = as_value_op(value);
  return !mlirOperationIsNull(op) && as_op_is(op, name) &&
         mlirOperationGetNumOperands(op) == operand_count;
}

MlirValue as_hlo_source(MlirValue value) {
  while (is_made_by(value, AS_OP_RESHARD, 1))
    value = mlirOperationGetOperand(as_value_op(value), 0);
  return value;
}

static bool read_splat(MlirAttribute dense, double *constant) {
  if (mlirAttributeIsNull(dense) || !mlirAttributeIsADenseElements(dense) ||
      !mlirDenseElementsAttrIsSplat(dense))
    return false;
  MlirAttribute element = mlirDenseElementsAttrGetSplatValue(dense);
  if (mlirAttributeIsAFloat(element)) {
    *constant = mlirFloatAttrGetValueDouble(element);
    return true;
  }
  MlirType type = mlirAttributeGetType(element);
  if (!mlirAttributeIsAInteger(element) || !mlirTypeIsAInteger(type) ||
      mlirIntegerTypeGetWidth(type) > 64)
    return false;
  *constant = mlirIntegerTypeIsUnsigned(type) ? (double)mlirIntegerAttrGetValueUInt(element)
              : mlirIntegerTypeIsSigned(type) ? (double)mlirIntegerAttrGetValueSInt(element)
                                              : (double)as_attribute_integer(element, 0);
  return true;
}

// A conversion may round, so only zeros and infinities are followed through one that changes the
// type.
bool as_hlo_read_constant(MlirValue value, double *constant) {
  bool converted = false;
  for (value = as_hlo_source(value); is_made_by(value, "stablehlo.broadcast_in_dim", 1) ||
                                     is_made_by(value, "stablehlo.convert", 1);) {
    MlirValue operand = mlirOperationGetOperand(as_value_op(value), 0);
    converted |= as_op_is(as_value_op(value), "stablehlo.convert") &&
                 !mlirTypeEqual(mlirValueGetType(operand), mlirValueGetType(value));
    value = as_hlo_source(operand);
  }
  return is_made_by(value, "stablehlo.constant", 0) &&
         read_splat(as_op_get(as_value_op(value), "value"), constant) &&
         (!converted || *constant == 0 || isinf(*constant));
}

bool as_hlo_is_zero(MlirValue value) {
  double constant;
  return as_hlo_read_constant(value, &constant) && constant == 0;
}

MlirStringRef as_hlo_combiner(MlirOperation op, int region) {
  MlirStringRef none = as_ref("");
  if (region >= mlirOperationGetNumRegions(op))
    return none;
  MlirBlock block = mlirRegionGetFirstBlock(mlirOperationGetRegion(op, region));
  if (mlirBlockIsNull(block) || mlirBlockGetNumArguments(block) != 2)
    return none;
  MlirOperation first = mlirBlockGetFirstOperation(block);
  if (mlirOperationIsNull(first) || mlirOperationGetNumOperands(first) != 2)
    return none;
  MlirOperation last = mlirOperationGetNextInBlock(first);
  if (mlirOperationIsNull(last) || !as_op_is(last, "stablehlo.return") ||
      mlirOperationGetNumOperands(last) != 1 ||
      as_value_op(mlirOperationGetOperand(last, 0)).ptr != first.ptr)
    return none;
  for (int i = 0; i < 2; i++)
    if (mlirValueEqual(mlirOperationGetOperand(first, 0), mlirBlockGetArgument(block, i)) &&
        mlirValueEqual(mlirOperationGetOperand(first, 1), mlirBlockGetArgument(block, 1 - i)))
      return as_op_name(first);
  return none;
}

bool as_hlo_expect(AsHloOp *op, bool condition) {
  return op->ok &= condition;
}

int as_hlo_rank(AsHloOp *op, int tensor) {
  return as_hlo_expect(op, tensor >= 0 && tensor < as_rule_tensor_count(op->rule))
             ? as_rule_shape(op->rule, tensor)->rank
             : 0;
}

int64_t as_hlo_size(AsHloOp *op, int tensor, int64_t dim) {
  return as_hlo_expect(op, dim >= 0 && dim < as_hlo_rank(op, tensor))
             ? as_rule_shape(op->rule, tensor)->sizes[dim]
             : 1;
}

AsIntegers as_hlo_list(AsHloOp *op, const char *name) {
  AsIntegers list = {0};
  MlirAttribute attribute = as_op_get(op->op, name);
  if (!as_hlo_expect(op, !mlirAttributeIsNull(attribute)))
    return list;
  bool is_array = mlirAttributeIsADenseI64Array(attribute);
  if (!is_array && !as_hlo_expect(op, mlirAttributeIsADenseIntElements(attribute)))
    return list;
  MlirType element = is_array ? mlirIntegerTypeGet(mlirOperationGetContext(op->op), 64)
                              : mlirShapedTypeGetElementType(mlirAttributeGetType(attribute));
  int64_t count = is_array ? mlirDenseArrayGetNumElements(attribute)
                           : mlirElementsAttrGetNumElements(attribute);
  if (!as_hlo_expect(op, count <= AS_COUNT(list.items) && mlirTypeIsAInteger(element) &&
                             mlirIntegerTypeIsSignless(element) &&
                             mlirIntegerTypeGetWidth(element) == 64))
    return list;
  for (; list.count < count; list.count++)
    list.items[list.count] = is_array ? mlirDenseI64ArrayGetElement(attribute, list.count)
                                      : mlirDenseElementsAttrGetInt64Value(attribute, list.count);
  return list;
}

AsIntegers as_hlo_list_of(AsHloOp *op, const char *name, int count, int64_t fallback) {
  AsIntegers list = as_op_has(op->op, name) ? as_hlo_list(op, name) : (AsIntegers){0};
  if (as_op_has(op->op, name) && as_hlo_expect(op, list.count == count))
    return list;
  for (list.count = 0; list.count < count; list.count++)
    list.items[list.count] = fallback;
  return list;
}

void as_hlo_fields(AsHloOp *op, const char *attribute, const char *kind, const char *const *names,
                   AsIntegers *lists) {
  const char *text = as_hlo_text(as_op_get(op->op, attribute), op->rule->arena);
  as_hlo_expect(op, as_syntax_read_fields(text, kind, names, lists));
}

int as_hlo_factor(AsHloOp *op, int64_t size) {
  return as_hlo_expect(op, size >= 0 && op->rule->factor_count < AS_MAX_FACTORS)
             ? as_rule_add_factor(op->rule, size)
             : 0;
}

void as_hlo_place(AsHloOp *op, int factor, int tensor, int64_t dim, int64_t outer) {
  AsRule *rule = op->rule;
  int64_t whole = as_hlo_size(op, tensor, dim), size = rule->factors[factor].size;
  if (!op->ok || whole == 0 ||
      !as_hlo_expect(op, outer > 0 && size > 0 && whole % outer == 0 && whole / outer % size == 0))
    return;
  AsEntry entry = as_entry_shard((int)dim, (AsSpan){outer, size});
  for (int i = 0; size > 1 && i < rule->occurrences.count; i++) {
    const AsOccurrence *at = &rule->occurrences.items[i];
    if (at->tensor != tensor)
      continue;
    AsEntry other = as_entry_shard(at->dim, (AsSpan){at->outer, rule->factors[at->factor].size});
    as_hlo_expect(op, at->factor != factor && !as_entry_equal(&entry, &other) &&
                          as_entry_compatible(&entry, &other));
  }
  as_rule_place(rule, factor, tensor, (int)dim, outer);
}

void as_hlo_bind(AsHloOp *op, int factor, int tensor, int64_t dim) {
  if (as_hlo_expect(op, as_hlo_size(op, tensor, dim) == op->rule->factors[factor].size))
    as_hlo_place(op, factor, tensor, dim, 1);
}

int as_hlo_factor_of(AsHloOp *op, int tensor, int64_t dim) {
  int factor = as_hlo_factor(op, as_hlo_size(op, tensor, dim));
  as_hlo_bind(op, factor, tensor, dim);
  return factor;
}

int as_hlo_share(AsHloOp *op, int64_t dim) {
  int factor = as_hlo_factor_of(op, op->result, dim);
  for (int tensor = 0; tensor < as_rule_tensor_count(op->rule); tensor++)
    if (tensor != op->result && as_hlo_rank(op, tensor) > 0)
      as_hlo_bind(op, factor, tensor, dim);
  return factor;
}

AsShape as_hlo_local_shape(const AsLocal *local, int tensor) {
  return as_placement_local_shape(&local->placements[tensor], &local->program->machine->mesh,
                                  as_rule_shape(local->strategy.rule, tensor), NULL);
}

MlirValue as_hlo_local_indices(AsLocal *local, int tensor, int dim) {
  return as_shard_indices(&local->program->builder, as_rule_shape(local->strategy.rule, tensor),
                          &local->placements[tensor], dim, &local->program->machine->mesh);
}

MlirValue as_hlo_mask(AsLocal *local, MlirValue value, int tensor, int dim, MlirValue fill) {
  AsBuilder *builder = &local->program->builder;
  AsShape shape = as_hlo_local_shape(local, tensor);
  int ranks =
      as_mesh_group_size(&local->program->machine->mesh, as_local_axes(local, tensor, 1u << dim));
  if (shape.sizes[dim] * ranks == as_rule_shape(local->strategy.rule, tensor)->sizes[dim])
    return value;
  MlirValue indices = as_hlo_local_indices(local, tensor, dim);
  AsShape line = as_hlo_shape(indices);
  MlirValue is_real = as_hlo_compare(builder, "GE", indices, as_hlo_constant(builder, &line, 0));
  is_real = as_hlo_broadcast(builder, is_real, &shape, &(int64_t){dim});
  return as_hlo_select(builder, is_real, value,
                       mlirValueIsNull(fill) ? as_hlo_constant(builder, &shape, 0)
                                             : as_hlo_broadcast(builder, fill, &shape, NULL));
}

MlirValue *as_hlo_masked_operands(AsLocal *local, MlirValue fill) {
  const AsRule *rule = local->strategy.rule;
  MlirValue *operands = as_arena_copy(local->program->builder.arena, local->operands,
                                      (size_t)rule->operand_count, sizeof *operands);
  uint32_t kept = 0;
  for (int i = 0; i < rule->occurrences.count; i++)
    if (rule->occurrences.items[i].tensor == rule->operand_count)
      kept |= 1u << rule->occurrences.items[i].factor;
  for (int i = 0; i < rule->occurrences.count; i++) {
    const AsOccurrence *at = &rule->occurrences.items[i];
    if (at->tensor < rule->operand_count && !(kept >> at->factor & 1) &&
        as_placement_dim_axes(&local->strategy.splits, at->factor))
      operands[at->tensor] = as_hlo_mask(local, operands[at->tensor], at->tensor, at->dim, fill);
  }
  return operands;
}

MlirOperation as_hlo_clone_on(AsLocal *local, const MlirValue *operands) {
  const AsRule *rule = local->strategy.rule;
  MlirType *types = AS_NEW(local->program->builder.arena, MlirType, rule->result_count);
  for (int i = 0; i < rule->result_count; i++) {
    AsShape shape = as_hlo_local_shape(local, rule->operand_count + i);
    types[i] = as_type_resized(local->result_types[i], &shape);
  }
  AsLocal padded = *local;
  padded.operands = operands;
  padded.result_types = types;
  return as_local_clone(&padded);
}

MlirOperation as_hlo_clone(AsLocal *local) {
  return as_hlo_clone_on(local, as_hlo_masked_operands(local, (MlirValue){NULL}));
}

void as_hlo_set_list(MlirOperation op, const char *name, const AsIntegers *list) {
  as_op_set(op, name, as_hlo_array(mlirOperationGetContext(op), list->count, list->items));
}
