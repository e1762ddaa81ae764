// An op whose local form is the op itself is right on any part of a factor, so it is right on a
// microbatch. An op with a local form of its own is cut only if a table here says how.

#include "dialect/aten/microbatch/microbatch.h"

bool as_aten_is_among(MlirOperation op, const char *names) {
  if (mlirOperationIsNull(op))
    return false;
  MlirStringRef name = as_op_name(op);
  size_t prefix = strlen("aten.");
  return as_ref_starts(name, "aten.") && name.length > prefix &&
         as_aten_lists_name(names, name.data + prefix, name.length - prefix);
}

bool as_aten_follow_rule(AsMicroOp *op, const AsRule *rule, int tensor, AsMicroForm rows,
                         unsigned allowed) {
  if (!as_micro_follow_rule(op, rule, tensor, rows, allowed))
    return false;
  for (int i = rule->operand_count; i < as_rule_tensor_count(rule); i++)
    if (op->forms[i].kind == AS_MICRO_PRIVATE && as_shape_elements(as_rule_shape(rule, i)) > 0)
      return as_micro_refuse(op, "has a result that no microbatch can give alone");
  return true;
}

// A fused kernel's seeds and lengths pass from the forward op to the backward op of one trip. Its
// dropout takes offsets only to tell shards apart, and each trip has a seed of its own.
static bool follow_attention(AsMicroOp *op, int tensor, AsMicroForm rows) {
  const AsRule *rule = op->rule;
  if (!as_micro_follow_rule(op, rule, tensor, rows, AS_MICRO_OFFSETS))
    return false;
  if (op->forms[0].kind != AS_MICRO_ROWS || op->forms[0].dim != 0 ||
      as_rule_shape(rule, 0)->rank < 3)
    return as_micro_refuse(op, "has the batch in another dimension than its first");
  for (int i = 0; i < rule->operand_count; i++)
    if (rule->tensors[i].complete)
      op->forms[i].kind = AS_MICRO_PRIVATE;
  return true;
}

// The number of groups is an attribute.
static bool follow_samples(AsMicroOp *op, int tensor, AsMicroForm rows) {
  return as_aten_follow_rule(op, op->rule, tensor, rows, 0) &&
         ((op->forms[0].kind == AS_MICRO_ROWS && op->forms[0].dim == 0) ||
          as_micro_refuse(op, "has the batch among its channels"));
}

static void write_group_norm(const AsMicroCall *call) {
  MlirContext context = as_aten_micro_context(call);
  MlirNamedAttribute samples =
      as_named(context, "N", as_integer_attribute(context, call->shapes[0].sizes[0]));
  as_aten_micro_copy(call, 1, &samples);
}

// Each trip sorts its own tokens.
static bool follow_routed(AsMicroOp *op, int tensor, AsMicroForm rows) {
  if (!as_micro_follow_rule(op, op->rule, tensor, rows, 0))
    return false;
  if (op->forms[0].kind != AS_MICRO_ROWS || op->forms[0].dim != 0)
    return as_micro_refuse(op, "has the batch among its features");
  for (int i = 0; i < as_rule_tensor_count(op->rule); i++)
    if (op->rule->tensors[i].tally)
      op->forms[i].kind = AS_MICRO_PRIVATE;
  return true;
}

static const AsAtenMethod kernel_methods[] = {
    {"routed.route routed.dispatch routed.combine routed.mm routed.outer", follow_routed},
    {"scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu "
     "_scaled_dot_product_flash_attention_for_cpu_backward _scaled_dot_product_flash_attention "
     "_scaled_dot_product_flash_attention_backward _scaled_dot_product_efficient_attention "
     "_scaled_dot_product_efficient_attention_backward _scaled_dot_product_cudnn_attention "
     "_scaled_dot_product_cudnn_attention_backward",
     follow_attention},
    {"convolution convolution_backward", follow_samples},
    {"native_group_norm native_group_norm_backward", follow_samples, write_group_norm},
    // Their local forms differ only where they communicate or take an offset.
    {"softmax.int _softmax _softmax_backward_data log_softmax.int _log_softmax "
     "_log_softmax_backward_data logsumexp amax amin max min batch_norm native_batch_norm "
     "_native_batch_norm_legit_functional _native_batch_norm_legit.no_stats "
     "_native_batch_norm_legit_no_training native_batch_norm_backward log_sigmoid_forward"},
    {0},
};

static const AsAtenMethod *find_method(MlirOperation op) {
  static const AsAtenMethod *const tables[] = {as_aten_size_methods, as_aten_mean_methods,
                                               as_aten_lookup_methods, kernel_methods};
  for (int i = 0; i < AS_COUNT(tables); i++)
    for (const AsAtenMethod *method = tables[i]; method->names; method++)
      if (as_aten_is_among(op, method->names))
        return method;
  return NULL;
}

static bool follow(AsMicroOp *op, int tensor, AsMicroForm rows) {
  if (as_aten_reads_only_types(op->op)) {
    op->forms[0] = (AsMicroForm){AS_MICRO_UNREAD};
    op->forms[1] = rows;
    return tensor == 1;
  }
  const AsAtenMethod *method = op->method = find_method(op->op);
  if (method && method->follow)
    return method->follow(op, tensor, rows);
  if (!as_aten_follow_rule(op, op->rule, tensor, rows, 0))
    return false;
  const AsAtenRow *row = method ? NULL : as_aten_find_row(as_op_name(op->op));
  return !row || !row->localize || as_micro_refuse(op, "has no form for a microbatch");
}

static MlirValue count(const AsMicroCall *call) {
  return ((const AsAtenMethod *)call->op->method)->count(call);
}

static void write_op(const AsMicroCall *call) {
  const AsAtenMethod *method = call->op->method;
  if (method && method->write)
    method->write(call);
  else if (!method && as_aten_reads_only_types(call->op->op))
    as_aten_write_filled(call);
  else
    as_aten_micro_copy(call, 0, NULL);
}

void as_aten_micro_copy(const AsMicroCall *call, int change_count,
                        const MlirNamedAttribute *changes) {
  MlirOperation source = call->op->op;
  const AsRule *rule = call->op->rule;
  AsArena *arena = call->builder->builder.arena;
  int old_count = (int)mlirOperationGetNumAttributes(source), kept = 0;
  MlirNamedAttribute *attributes = AS_NEW(arena, MlirNamedAttribute, old_count + change_count);
  for (int i = 0; i < old_count; i++) {
    MlirNamedAttribute old = attributes[kept] = mlirOperationGetAttribute(source, i);
    bool keeps = !as_ref_starts(mlirIdentifierStr(old.name), AS_PREFIX);
    for (int j = 0; j < change_count; j++)
      keeps &= changes[j].name.ptr != old.name.ptr;
    kept += keeps;
  }
  for (int i = 0; i < change_count; i++)
    if (!mlirAttributeIsNull(changes[i].attribute))
      attributes[kept++] = changes[i];
  MlirType *types = AS_NEW(arena, MlirType, rule->result_count);
  for (int i = 0; i < rule->result_count; i++)
    types[i] = as_micro_type(as_aten_micro_context(call), as_aten_micro_result(call) + i);
  MlirOperation op =
      as_micro_add(call->builder, as_ref_copy(as_op_name(source), arena), rule->operand_count,
                   call->operands, rule->result_count, types, kept, attributes);
  for (int i = 0; i < rule->result_count; i++)
    call->results[i] = mlirOperationGetResult(op, i);
}

static MlirValue add_op(AsMicroBuilder *builder, const char *name, int operand_count,
                        const MlirValue *operands, const AsShape *shape, int attribute_count,
                        const MlirNamedAttribute *attributes) {
  MlirType type = as_micro_type(builder->builder.context, shape);
  return mlirOperationGetResult(
      as_micro_add(builder, name, operand_count, operands, 1, &type, attribute_count, attributes),
      0);
}

MlirValue as_aten_micro_op(AsMicroBuilder *builder, const char *name, int operand_count,
                           const MlirValue *operands, const AsShape *shape, const char *key,
                           MlirAttribute attribute) {
  MlirNamedAttribute named = as_named(builder->builder.context, key ? key : "", attribute);
  return add_op(builder, name, operand_count, operands, shape, key != NULL, &named);
}

static MlirAttribute dtype_attribute(MlirContext context, const AsShape *shape) {
  return mlirTypeAttrGet(mlirShapedTypeGetElementType(as_micro_type(context, shape)));
}

MlirValue as_aten_micro_make(AsMicroBuilder *builder, const char *name, const AsShape *shape,
                             const char *key, MlirAttribute attribute) {
  MlirContext context = builder->builder.context;
  MlirNamedAttribute attributes[] = {
      as_named(context, "size", as_aten_micro_sizes(context, shape)),
      as_named(context, "dtype", dtype_attribute(context, shape)),
      as_named(context, "device", mlirFlatSymbolRefAttrGet(context, as_ref("device"))),
      as_named(context, key ? key : "", attribute)};
  return add_op(builder, name, 0, NULL, shape, AS_COUNT(attributes) - !key, attributes);
}

MlirAttribute as_aten_micro_sizes(MlirContext context, const AsShape *shape) {
  MlirAttribute sizes[AS_MAX_DIMS];
  for (int dim = 0; dim < shape->rank; dim++)
    sizes[dim] = as_integer_attribute(context, shape->sizes[dim]);
  return mlirArrayAttrGet(context, shape->rank, sizes);
}

MlirValue as_aten_micro_reshape(AsMicroBuilder *builder, MlirValue value, const AsShape *shape) {
  return as_aten_micro_op(builder, "aten.view", 1, &value, shape, "size",
                          as_aten_micro_sizes(builder->builder.context, shape));
}

MlirValue as_aten_micro_convert(AsMicroBuilder *builder, MlirValue value, const AsShape *shape) {
  if (as_micro_shape(value).dtype == shape->dtype)
    return value;
  return as_aten_micro_op(builder, "aten._to_copy", 1, &value, shape, "dtype",
                          dtype_attribute(builder->builder.context, shape));
}

static MlirValue slice(AsMicroBuilder *builder, MlirValue value, int dim, int64_t start,
                       const AsShape *shape) {
  MlirContext context = builder->builder.context;
  MlirNamedAttribute attributes[] = {
      as_named(context, "dim", as_integer_attribute(context, dim)),
      as_named(context, "start", as_integer_attribute(context, start)),
      as_named(context, "end", as_integer_attribute(context, start + shape->sizes[dim]))};
  return add_op(builder, "aten.slice.Tensor", 1, &value, shape, AS_COUNT(attributes), attributes);
}

static MlirValue add(AsMicroBuilder *builder, const MlirValue pair[2], const AsShape *shape) {
  return add_op(builder, "aten.add.Tensor", 2, pair, shape, 0, NULL);
}

static MlirValue join(AsMicroBuilder *builder, const MlirValue pair[2], int dim,
                      const AsShape *shape) {
  MlirContext context = builder->builder.context;
  MlirAttribute tensors[] = {mlirIntegerAttrGet(mlirIndexTypeGet(context), 0),
                             mlirIntegerAttrGet(mlirIndexTypeGet(context), 1)};
  MlirNamedAttribute attributes[] = {
      as_named(context, "tensors", mlirArrayAttrGet(context, AS_COUNT(tensors), tensors)),
      as_named(context, "dim", as_integer_attribute(context, dim))};
  return add_op(builder, "aten.cat", 2, pair, shape, AS_COUNT(attributes), attributes);
}

static MlirValue multiply(AsMicroBuilder *builder, const MlirValue pair[2], const AsShape *shape) {
  return add_op(builder, "aten.mul.Tensor", 2, pair, shape, 0, NULL);
}

static MlirValue ones(AsMicroBuilder *builder, const AsShape *shape) {
  return as_aten_micro_make(builder, "aten.ones", shape, NULL, AS_NO_ATTRIBUTE);
}

const AsMicroVocabulary as_aten_microbatches = {
    .reads_only_types = as_aten_reads_only_types,
    .passes_scale = as_aten_passes_scale,
    .follow = follow,
    .count = count,
    .write = write_op,
    .reshape = as_aten_micro_reshape,
    .convert = as_aten_micro_convert,
    .slice = slice,
    .add = add,
    .multiply = multiply,
    .join = join,
    .ones = ones,
};
