// Ops of the tensor dialect that move elements and compute nothing.

#include "dialect/linalg/body.h"
#include "dialect/linalg/op.h"

#include <assert.h>

static int result_of(const AsRule *rule) {
  return rule->operand_count;
}

static bool reshape(MlirOperation op, AsRule *rule) {
  (void)op;
  rule->effect = rule->operand_count == 1 ? AS_REARRANGES : AS_ALIASES;
  rule->tensors[0].linear = true;
  return as_rule_reshape(rule);
}

// A list of indices as the tensor dialect has them: an attribute, with an operand for each gap.
typedef struct {
  int count;
  AsExtent items[AS_MAX_DIMS];
} Indices;

static Indices local_sizes(AsLocal *local, int tensor) {
  Indices sizes = {as_rule_shape(local->strategy.rule, tensor)->rank};
  for (int dim = 0; dim < sizes.count; dim++)
    sizes.items[dim] = as_local_size(local, tensor, dim);
  return sizes;
}

// Sets the attribute and adds the operands. Returns how many it added.
static int write_indices(MlirOperation op, const char *name, const Indices *indices,
                         AsValues *operands, AsArena *arena) {
  int64_t constants[AS_MAX_DIMS];
  int before = operands->count;
  for (int i = 0; i < indices->count; i++) {
    AsExtent index = indices->items[i];
    constants[i] = mlirValueIsNull(index.value) ? index.constant : mlirShapedTypeGetDynamicSize();
    if (!mlirValueIsNull(index.value))
      *AS_PUSH(arena, operands) = index.value;
  }
  as_op_set(op, name, mlirDenseI64ArrayGet(mlirOperationGetContext(op), indices->count, constants));
  return operands->count - before;
}

// The second operand of a tensor.reshape.
static MlirValue add_shape(AsBuilder *builder, const Indices *sizes) {
  MlirValue values[AS_MAX_DIMS];
  for (int dim = 0; dim < sizes->count; dim++)
    values[dim] = as_linalg_index(builder, sizes->items[dim]);
  MlirType type = mlirRankedTensorTypeGet(1, &(int64_t){sizes->count},
                                          mlirIndexTypeGet(builder->context), AS_NO_ATTRIBUTE);
  return as_builder_value(builder, "tensor.from_elements", sizes->count, values, type);
}

static void localize_reshape(AsLocal *local) {
  Indices sizes = local_sizes(local, result_of(local->strategy.rule));
  MlirValue shape = add_shape(&local->program->builder, &sizes);
  mlirOperationSetOperand(as_local_clone(local), 1, shape);
}

bool as_linalg_is_hard_to_lower(MlirOperation op) {
  if (!as_op_is(op, "tensor.expand_shape") ||
      as_value_rank(mlirOperationGetResult(op, 0)) > AS_MAX_DIMS)
    return false;
  int dynamic = 0; // each dynamic dimension of the operand gives at least one
  MlirValue operand = mlirOperationGetOperand(op, 0);
  for (int dim = 0; dim < as_value_rank(operand); dim++)
    dynamic += mlirShapedTypeIsDynamicDim(mlirValueGetType(operand), dim);
  return mlirOperationGetNumOperands(op) - 1 > dynamic;
}

MlirOperation as_linalg_expand_by_reshape(MlirOperation op, AsArena *arena) {
  AsBuilder builder = as_builder_before(op, arena);
  MlirValue old = mlirOperationGetResult(op, 0);
  Indices sizes = {as_value_rank(old)};
  for (int dim = 0, next = 1; dim < sizes.count; dim++) {
    int64_t size = mlirDenseI64ArrayGetElement(as_op_get(op, "static_output_shape"), dim);
    sizes.items[dim] = mlirShapedTypeIsDynamicSize(size)
                           ? (AsExtent){mlirOperationGetOperand(op, next++)}
                           : (AsExtent){.constant = size};
  }
  MlirValue operands[] = {mlirOperationGetOperand(op, 0), add_shape(&builder, &sizes)};
  MlirValue reshaped =
      as_builder_value(&builder, "tensor.reshape", 2, operands, mlirValueGetType(old));
  for (intptr_t i = 0; i < mlirOperationGetNumDiscardableAttributes(op); i++) {
    MlirNamedAttribute each = mlirOperationGetDiscardableAttribute(op, i);
    mlirOperationSetDiscardableAttributeByName(as_value_op(reshaped), mlirIdentifierStr(each.name),
                                               each.attribute);
  }
  mlirValueReplaceAllUsesOfWith(old, reshaped);
  mlirOperationDestroy(op);
  return as_value_op(reshaped);
}

static void localize_expand(AsLocal *local) {
  AsArena *arena = local->program->builder.arena;
  const AsRule *rule = local->strategy.rule;
  Indices sizes = local_sizes(local, result_of(rule));
  MlirOperation op = as_local_clone(local);
  AsValues operands = {0};
  *AS_PUSH(arena, &operands) = local->operands[0];
  write_indices(op, "static_output_shape", &sizes, &operands, arena);
  mlirOperationSetOperands(op, operands.count, operands.items);
  if (as_rule_varies(rule, as_shape_elements(as_rule_shape(rule, 0))) &&
      as_linalg_is_hard_to_lower(op))
    local->results[0] = mlirOperationGetResult(as_linalg_expand_by_reshape(op, arena), 0);
}

enum { OFFSETS, SIZES, STRIDES, LIST_COUNT };
static const char *const list_names[LIST_COUNT] = {"static_offsets", "static_sizes",
                                                   "static_strides"};

// The tensors of a slicing op: `part` lies within `whole`, and may lack dimensions of size 1.
typedef struct {
  int whole, part;
  int tensor_operand_count;
  int part_dims[AS_MAX_DIMS]; // of each dimension of the whole that is not of size 1
} Slice;

static int64_t slice_entry(MlirOperation op, int list, int dim) {
  return mlirDenseI64ArrayGetElement(as_op_get(op, list_names[list]), dim);
}

static Slice read_slice(MlirOperation op, const AsRule *rule) {
  Slice slice =
      as_op_is(op, "tensor.insert_slice") ? (Slice){1, 0, 2} : (Slice){0, result_of(rule), 1};
  MlirType part =
      mlirValueGetType(slice.part ? mlirOperationGetResult(op, 0) : mlirOperationGetOperand(op, 0));
  for (int dim = 0, next = 0; dim < as_rule_shape(rule, slice.whole)->rank; dim++) {
    while (next < mlirShapedTypeGetRank(part) && mlirShapedTypeGetDimSize(part, next) == 1)
      next++;
    slice.part_dims[dim] = slice_entry(op, SIZES, dim) == 1 ? -1 : next++;
  }
  return slice;
}

static int64_t part_size(const Slice *slice, const AsRule *rule, int dim) {
  int at = slice->part_dims[dim];
  return at < 0 ? 1 : as_rule_shape(rule, slice->part)->sizes[at];
}

// A dimension can be split if the slice takes one of its equal pieces, as it would of a fused
// query, key and value, or all of it. Each rank then holds the same part of every piece.
static bool slice(MlirOperation op, AsRule *rule) {
  Slice slice = read_slice(op, rule);
  const AsShape *whole = as_rule_shape(rule, slice.whole);
  bool inserts = slice.whole != 0;
  rule->effect = inserts ? AS_COMPUTES : AS_ALIASES;
  rule->additive = inserts;
  // A loop fills a tensor in place, a slice on each trip.
  if (inserts && !as_op_is(mlirOperationGetParentOperation(op), "func.func"))
    rule->tensors[slice.whole].unread = rule->tensors[result_of(rule)].unread = true;
  for (int i = 0; i < slice.tensor_operand_count; i++)
    rule->tensors[i].linear = true;
  for (int dim = 0; dim < whole->rank; dim++) {
    int64_t offset = slice_entry(op, OFFSETS, dim), size = part_size(&slice, rule, dim);
    if (size < 2 || (offset > 0 && as_rule_varies(rule, size)) || offset < 0 ||
        slice_entry(op, STRIDES, dim) != 1 || offset % size != 0 || whole->sizes[dim] % size != 0)
      continue;
    int factor = as_rule_add_factor(rule, size);
    as_rule_place(rule, factor, slice.part, slice.part_dims[dim], 1);
    as_rule_place(rule, factor, slice.whole, dim, whole->sizes[dim] / size);
    if (inserts)
      as_rule_place(rule, factor, result_of(rule), dim, whole->sizes[dim] / size);
  }
  return true;
}

static AsExtent multiply(AsBuilder *builder, AsExtent extent, int64_t times) {
  if (mlirValueIsNull(extent.value) || times == 0)
    return (AsExtent){.constant = extent.constant * times};
  MlirValue factors[] = {extent.value, as_linalg_index(builder, (AsExtent){.constant = times})};
  return (AsExtent){
      as_builder_value(builder, "arith.muli", 2, factors, mlirValueGetType(extent.value))};
}

static void localize_slice(AsLocal *local) {
  AsBuilder *builder = &local->program->builder;
  const AsRule *rule = local->strategy.rule;
  Slice slice = read_slice(local->op, rule);
  int rank = as_rule_shape(rule, slice.whole)->rank, next = slice.tensor_operand_count;
  Indices lists[LIST_COUNT];
  for (int list = 0; list < LIST_COUNT; list++) {
    lists[list].count = rank;
    for (int dim = 0; dim < rank; dim++) {
      int64_t entry = slice_entry(local->op, list, dim);
      lists[list].items[dim] = mlirShapedTypeIsDynamicSize(entry)
                                   ? (AsExtent){local->operands[next++]}
                                   : (AsExtent){.constant = entry};
    }
  }
  for (int dim = 0; dim < rank; dim++) {
    if (!as_local_is_split(local, slice.whole, dim))
      continue;
    AsExtent *offset = &lists[OFFSETS].items[dim], *size = &lists[SIZES].items[dim];
    int64_t piece = offset->constant / part_size(&slice, rule, dim);
    *size = as_local_size(local, slice.part, slice.part_dims[dim]);
    *offset = multiply(builder, *size, piece);
    // MLIR takes even a static offset of 0 to be outside an empty dimension.
    if (local->program->coordinates &&
        as_placement_least_size(&local->placements[slice.whole], &local->program->machine->mesh,
                                dim, as_rule_shape(rule, slice.whole)->sizes[dim]) == 0)
      *offset = (AsExtent){as_linalg_index(builder, *offset)};
  }

  MlirOperation op = as_local_clone(local);
  AsValues operands = {0};
  int32_t segments[2 + LIST_COUNT];
  int count = 0;
  for (; count < slice.tensor_operand_count; count++) {
    *AS_PUSH(builder->arena, &operands) = local->operands[count];
    segments[count] = 1;
  }
  for (int list = 0; list < LIST_COUNT; list++)
    segments[count++] =
        write_indices(op, list_names[list], &lists[list], &operands, builder->arena);
  mlirOperationSetOperands(op, operands.count, operands.items);
  as_op_set(op, "operandSegmentSizes", mlirDenseI32ArrayGet(builder->context, count, segments));
}

static bool concat(MlirOperation op, AsRule *rule) {
  int dim = (int)as_attribute_integer(as_op_get(op, "dim"), 0), count = rule->operand_count;
  const AsShape *joined = as_rule_shape(rule, result_of(rule));
  bool equal = true;
  rule->additive = true;
  for (int i = 0; i < count; i++) {
    rule->tensors[i].linear = true;
    equal &= as_rule_shape(rule, i)->sizes[dim] * count == joined->sizes[dim];
  }
  if (equal) {
    int factor = as_rule_add_factor(rule, joined->sizes[dim] / count);
    rule->factors[factor].passive = true;
    for (int tensor = 0; tensor <= count; tensor++)
      as_rule_place(rule, factor, tensor, dim, tensor == count ? count : 1);
  }
  return as_rule_broadcast(rule, joined, 1u << dim);
}

// A dimension stays whole if it is padded, or if the padding depends on the position in it.
static bool pad(MlirOperation op, AsRule *rule) {
  const AsShape *shape = as_rule_shape(rule, 0);
  for (int dim = 0; dim < shape->rank; dim++) {
    if (mlirDenseI64ArrayGetElement(as_op_get(op, "static_low"), dim) != 0 ||
        mlirDenseI64ArrayGetElement(as_op_get(op, "static_high"), dim) != 0 ||
        as_value_use_count(mlirBlockGetArgument(as_op_body(op), dim), 1) > 0)
      continue;
    int factor = as_rule_add_factor(rule, shape->sizes[dim]);
    as_rule_place(rule, factor, 0, dim, 1);
    as_rule_place(rule, factor, result_of(rule), dim, 1);
  }
  return as_body_is_pure(as_op_body(op));
}

static int asked_dim(MlirOperation op, const AsRule *rule) {
  double dim;
  return as_linalg_constant(mlirOperationGetOperand(op, 1), &dim) && dim >= 0 &&
                 dim < as_rule_shape(rule, 0)->rank
             ? (int)dim
             : -1;
}

// A size is known without the tensor.
static bool size(MlirOperation op, AsRule *rule) {
  AsRuleTensor *result = &rule->tensors[result_of(rule)];
  rule->tensors[0].unread = rule->tensors[1].unread = result->unread = result->complete = true;
  return asked_dim(op, rule) >= 0 && as_rule_broadcast(rule, as_rule_shape(rule, 0), 0);
}

static void localize_size(AsLocal *local) {
  const AsRule *rule = local->strategy.rule;
  int dim = asked_dim(local->op, rule);
  assert(dim >= 0);
  int64_t size = as_rule_shape(rule, 0)->sizes[dim];
  local->results[0] =
      as_linalg_index(&local->program->builder, as_program_builder_size(local->program, size));
}

const AsLinalgRow as_linalg_shape_rows[] = {
    {"tensor.cast", reshape},
    {"tensor.collapse_shape", reshape},
    {"tensor.expand_shape", reshape, localize_expand},
    {"tensor.reshape", reshape, localize_reshape},
    {"tensor.extract_slice", slice, localize_slice},
    {"tensor.insert_slice", slice, localize_slice},
    {"tensor.concat", concat},
    {"tensor.pad", pad},
    {"tensor.dim", size, localize_size},
    {0},
};
