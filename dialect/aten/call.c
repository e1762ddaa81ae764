// Puts together the calls of a local form.
//
// Many kernels crash or give NaN on an empty tensor. But when a rank's part of a factor is empty,
// each result is either empty too or a reduction of nothing. So a call that may meet an empty
// shard carries a guard, and such a rank fills in the results without running the kernel.

#include "dialect/aten/op.h"

AsAtenCall as_aten_call_of(AsLocal *local, const AsAtenRow *row) {
  AsArena *arena = local->program->builder.arena;
  const AsRule *rule = local->strategy.rule;
  AsAtenCall call = {&local->program->builder,
                     local,
                     row,
                     as_ref_copy(as_op_name(local->op), arena),
                     .guarded = !row->takes_empty && !as_op_has(local->op, AS_ATTR_ROUTED),
                     .result_count = rule->result_count};
  for (int i = 0; i < rule->operand_count; i++)
    *AS_PUSH(arena, &call.operands) = local->operands[i];
  for (intptr_t i = 0; i < mlirOperationGetNumAttributes(local->op); i++) {
    MlirNamedAttribute attribute = mlirOperationGetAttribute(local->op, i);
    if (!as_ref_is(mlirIdentifierStr(attribute.name), AS_ATTR_PLACEMENT))
      *AS_PUSH(arena, &call.attributes) = attribute;
  }
  return call;
}

AsAtenCall as_aten_call_on(const AsAtenCall *call, const char *name, MlirValue operand) {
  AsAtenCall other = as_aten_call_of(call->local, call->row);
  other.guarded = false;
  as_aten_call_become(&other, name, 0);
  *AS_PUSH(call->builder->arena, &other.operands) = operand;
  other.result_count = 1;
  return other;
}

void as_aten_call_become(AsAtenCall *call, const char *name, int operand_count) {
  call->name = name;
  call->operands.count = operand_count;
  int kept = 0;
  for (int i = 0; i < call->attributes.count; i++)
    if (as_ref_starts(mlirIdentifierStr(call->attributes.items[i].name), AS_PREFIX))
      call->attributes.items[kept++] = call->attributes.items[i];
  call->attributes.count = kept;
}

void as_aten_call_set(AsAtenCall *call, const char *name, MlirAttribute attribute) {
  AsBuilder *builder = call->builder;
  for (int i = 0; i < call->attributes.count; i++)
    if (as_ref_is(mlirIdentifierStr(call->attributes.items[i].name), name))
      call->attributes.items[i] = call->attributes.items[--call->attributes.count];
  if (!mlirAttributeIsNull(attribute))
    *AS_PUSH(builder->arena, &call->attributes) = as_named(builder->context, name, attribute);
}

void as_aten_call_set_integer(AsAtenCall *call, const char *name, int64_t value) {
  as_aten_call_set(call, name, as_integer_attribute(call->builder->context, value));
}

void as_aten_call_set_real(AsAtenCall *call, const char *name, double value) {
  as_aten_call_set(call, name, as_real_attribute(call->builder->context, value));
}

void as_aten_call_set_tensor(AsAtenCall *call, const char *name, MlirValue value) {
  AsBuilder *builder = call->builder;
  as_aten_call_set(call, name,
                   mlirIntegerAttrGet(mlirIndexTypeGet(builder->context), call->operands.count));
  *AS_PUSH(builder->arena, &call->operands) = value;
}

void as_aten_call_pass(AsAtenCall *call, const char *name, int operand) {
  if (operand >= 0)
    as_aten_call_set_tensor(call, name, call->local->operands[operand]);
}

void as_aten_call_set_offset(AsAtenCall *call, const char *name, int tensor, int dim) {
  as_aten_call_set(call, name,
                   as_aten_call_extent(call, as_local_offset(call->local, tensor, dim)));
}

void as_aten_call_set_size(AsAtenCall *call, const char *name, int tensor, int dim) {
  as_aten_call_set(call, name, as_aten_call_extent(call, as_local_size(call->local, tensor, dim)));
}

void as_aten_call_set_dims(AsAtenCall *call, const char *name, unsigned dims) {
  MlirContext context = call->builder->context;
  MlirAttribute items[AS_MAX_DIMS];
  int count = 0;
  for (int dim = 0; dim < AS_MAX_DIMS; dim++)
    if (dims >> dim & 1)
      items[count++] = as_integer_attribute(context, dim);
  as_aten_call_set(call, name, mlirArrayAttrGet(context, count, items));
}

void as_aten_call_set_dtype(AsAtenCall *call, const char *name, int result) {
  as_aten_call_set(
      call, name, mlirTypeAttrGet(mlirShapedTypeGetElementType(call->local->result_types[result])));
}

MlirAttribute as_aten_call_extent(AsAtenCall *call, AsExtent extent) {
  AsBuilder *builder = call->builder;
  if (mlirValueIsNull(extent.value))
    return as_integer_attribute(builder->context, extent.constant);
  int operand = 0;
  while (operand < call->operands.count &&
         (mlirTypeIsAShaped(mlirValueGetType(call->operands.items[operand])) ||
          !mlirValueEqual(call->operands.items[operand], extent.value)))
    operand++;
  if (operand == call->operands.count)
    *AS_PUSH(builder->arena, &call->operands) = extent.value;
  return mlirIntegerAttrGet(mlirIndexTypeGet(builder->context), operand);
}

MlirAttribute as_aten_call_whole(AsAtenCall *call, int64_t size) {
  return as_aten_call_extent(call, as_program_builder_size(call->local->program, size));
}

MlirAttribute as_aten_call_sizes(AsAtenCall *call, int tensor) {
  int rank = as_rule_shape(call->local->strategy.rule, tensor)->rank;
  MlirAttribute sizes[AS_MAX_DIMS];
  for (int dim = 0; dim < rank; dim++)
    sizes[dim] = as_aten_call_extent(call, as_local_size(call->local, tensor, dim));
  return mlirArrayAttrGet(call->builder->context, rank, sizes);
}

static void add_guard(AsAtenCall *call) {
  static const char *const fills[AS_REDUCTION_COUNT] = {[AS_REDUCE_SUM] = "zero",
                                                        [AS_REDUCE_AVG] = "zero",
                                                        [AS_REDUCE_MAX] = "lowest",
                                                        [AS_REDUCE_MIN] = "highest"};
  AsBuilder *builder = call->builder;
  const AsRule *rule = call->local->strategy.rule;
  AS_LIST(MlirAttribute) sizes = {0};
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++)
    for (int dim = 0; dim < as_rule_shape(rule, tensor)->rank; dim++) {
      if (!as_local_may_be_empty(call->local, tensor, dim))
        continue;
      MlirAttribute size = as_aten_call_extent(call, as_local_size(call->local, tensor, dim));
      bool listed = false;
      for (int i = 0; i < sizes.count; i++)
        listed |= mlirAttributeEqual(sizes.items[i], size);
      if (!listed)
        *AS_PUSH(builder->arena, &sizes) = size;
    }
  if (sizes.count == 0)
    return;

  MlirAttribute *results = AS_NEW(builder->arena, MlirAttribute, call->result_count);
  for (int i = 0; i < call->result_count; i++) {
    MlirAttribute pair[] = {as_aten_call_sizes(call, rule->operand_count + call->first_result + i),
                            as_string_attribute(builder->context, fills[call->row->reduction])};
    results[i] = mlirArrayAttrGet(builder->context, AS_COUNT(pair), pair);
  }
  as_aten_call_set(call, AS_ATEN_GUARD,
                   mlirArrayAttrGet(builder->context, sizes.count, sizes.items));
  as_aten_call_set(call, AS_ATEN_FILLS,
                   mlirArrayAttrGet(builder->context, call->result_count, results));
}

// Replicas have the same offsets, and no two shards that hold anything do. A local form may have
// chosen a position of its own.
static void add_shard_position(AsAtenCall *call) {
  const AsRule *rule = call->local->strategy.rule;
  MlirAttribute offsets[AS_MAX_DIMS];
  int result = rule->operand_count, count = 0;
  for (int i = 0; i < call->attributes.count; i++)
    if (as_ref_is(mlirIdentifierStr(call->attributes.items[i].name), AS_ATEN_SEEDED))
      return;
  for (int dim = 0; dim < as_rule_shape(rule, result)->rank; dim++)
    if (as_local_is_split(call->local, result, dim))
      offsets[count++] = as_aten_call_extent(call, as_local_offset(call->local, result, dim));
  as_aten_call_set(call, AS_ATEN_SEEDED, mlirArrayAttrGet(call->builder->context, count, offsets));
}

void as_aten_call_finish(AsAtenCall *call) {
  AsLocal *local = call->local;
  const AsRule *rule = local->strategy.rule;
  if (rule->effect == AS_COMPUTES && call->guarded)
    add_guard(call);
  if (rule->random)
    add_shard_position(call);
  MlirOperation op = as_builder_add(
      call->builder, call->name, call->operands.count, call->operands.items, call->result_count,
      local->result_types + call->first_result, call->attributes.count, call->attributes.items);
  as_local_describe(local, op, rule->operand_count + call->first_result);
  for (int i = 0; i < call->result_count; i++)
    local->results[call->first_result + i] = mlirOperationGetResult(op, i);
}

MlirValue as_aten_call_add(AsAtenCall *call, MlirType type, const AsFormula *bytes) {
  AsBuilder *builder = call->builder;
  MlirOperation op = as_builder_add(builder, call->name, call->operands.count, call->operands.items,
                                    1, &type, call->attributes.count, call->attributes.items);
  if (bytes)
    as_op_set(op, AS_ATTR_LARGEST,
              as_largest_attribute(builder->context, &bytes, 1, builder->arena));
  return mlirOperationGetResult(op, 0);
}

void as_aten_call_divide(const AsAtenCall *call, int64_t divisor) {
  AsAtenCall divide = as_aten_call_on(call, "aten.div.Scalar", call->local->results[0]);
  as_aten_call_set(&divide, "other", as_aten_call_whole(&divide, divisor));
  as_aten_call_finish(&divide);
}

void as_aten_localize_input_sizes(AsAtenCall *call) {
  as_aten_call_set(call, "input_sizes",
                   as_aten_call_sizes(call, call->local->strategy.rule->operand_count));
}
