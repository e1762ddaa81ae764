#include "dialect/stablehlo/build.h"

#include <assert.h>

AsShape as_hlo_shape(MlirValue value) {
  AsShape shape;
  bool is_static = as_type_shape(mlirValueGetType(value), &shape);
  assert(is_static);
  return shape;
}

MlirType as_hlo_type(MlirContext context, const AsShape *shape) {
  MlirType element = mlirTypeParseGet(context, as_ref(as_dtypes[shape->dtype].mlir_name));
  return mlirRankedTensorTypeGet(shape->rank, shape->sizes, element, AS_NO_ATTRIBUTE);
}

MlirAttribute as_hlo_array(MlirContext context, int count, const int64_t *items) {
  return mlirDenseI64ArrayGet(context, count, items);
}

MlirAttribute as_hlo_opaque(MlirContext context, const char *text) {
  return mlirOpaqueAttrGet(context, as_ref("stablehlo"), (intptr_t)strlen(text), text,
                           mlirNoneTypeGet(context));
}

static const char *full_name(AsBuilder *builder, const char *name) {
  return as_arena_format(builder->arena, "stablehlo.%s", name);
}

MlirValue as_hlo_add(AsBuilder *builder, const char *name, int count, const MlirValue *operands,
                     const AsShape *shape) {
  return as_builder_value(builder, full_name(builder, name), count, operands,
                          as_hlo_type(builder->context, shape));
}

static MlirValue with(MlirValue value, const char *name, MlirAttribute attribute) {
  as_op_set(as_value_op(value), name, attribute);
  return value;
}

static MlirValue with_array(MlirValue value, const char *name, int count, const int64_t *items) {
  return with(value, name, as_hlo_array(mlirValueGetContext(value), count, items));
}

static MlirValue as_view(MlirValue value) {
  return with(value, AS_ATTR_ALIASES, mlirUnitAttrGet(mlirValueGetContext(value)));
}

static AsShape resized(MlirValue value, const AsShape *shape) {
  AsShape result = *shape;
  result.dtype = as_hlo_shape(value).dtype;
  return result;
}

MlirValue as_hlo_binary(AsBuilder *builder, const char *name, MlirValue left, MlirValue right) {
  return as_builder_value(builder, full_name(builder, name), 2, (MlirValue[]){left, right},
                          mlirValueGetType(right));
}

MlirValue as_hlo_compare(AsBuilder *builder, const char *direction, MlirValue left,
                         MlirValue right) {
  AsShape shape = as_hlo_shape(right);
  shape.dtype = AS_BOOL;
  const char *text = as_arena_format(builder->arena, "comparison_direction %s", direction);
  return with(as_hlo_add(builder, "compare", 2, (MlirValue[]){left, right}, &shape),
              "comparison_direction", as_hlo_opaque(builder->context, text));
}

MlirValue as_hlo_select(AsBuilder *builder, MlirValue condition, MlirValue chosen,
                        MlirValue otherwise) {
  return as_builder_value(builder, "stablehlo.select", 3,
                          (MlirValue[]){condition, chosen, otherwise}, mlirValueGetType(otherwise));
}

MlirValue as_hlo_convert(AsBuilder *builder, MlirValue value, AsDtype dtype) {
  AsShape shape = as_hlo_shape(value);
  if (shape.dtype == dtype)
    return value;
  shape.dtype = dtype;
  return as_hlo_add(builder, "convert", 1, &value, &shape);
}

MlirValue as_hlo_constant(AsBuilder *builder, const AsShape *shape, int64_t value) {
  AsShape scalar = {shape->dtype == AS_I32 || shape->dtype == AS_U32 ? shape->dtype : AS_I64};
  MlirType type = as_hlo_type(builder->context, &scalar);
  MlirAttribute element = mlirIntegerAttrGet(mlirShapedTypeGetElementType(type), value);
  MlirValue constant = with(as_hlo_add(builder, "constant", 0, NULL, &scalar), "value",
                            mlirDenseElementsAttrSplatGet(type, element));
  return as_hlo_broadcast(builder, as_hlo_convert(builder, constant, shape->dtype), shape, NULL);
}

MlirValue as_hlo_iota(AsBuilder *builder, const AsShape *shape, int dim) {
  return with(as_hlo_add(builder, "iota", 0, NULL, shape), "iota_dimension",
              as_integer_attribute(builder->context, dim));
}

MlirValue as_hlo_broadcast(AsBuilder *builder, MlirValue value, const AsShape *shape,
                           const int64_t *dims) {
  AsShape from = as_hlo_shape(value), to = resized(value, shape);
  if (to.rank == 0)
    return value;
  return with_array(as_view(as_hlo_add(builder, "broadcast_in_dim", 1, &value, &to)),
                    "broadcast_dimensions", from.rank, dims);
}

MlirValue as_hlo_reshape(AsBuilder *builder, MlirValue value, const AsShape *shape) {
  AsShape from = as_hlo_shape(value), to = resized(value, shape);
  if (as_shape_same_sizes(&from, &to))
    return value;
  return as_view(as_hlo_add(builder, "reshape", 1, &value, &to));
}

MlirValue as_hlo_resize(AsBuilder *builder, MlirValue value, int dim, int64_t size,
                        int64_t padding) {
  AsShape shape = as_hlo_shape(value);
  int64_t zeros[AS_MAX_DIMS] = {0}, added[AS_MAX_DIMS] = {0};
  added[dim] = size - shape.sizes[dim];
  if (added[dim] == 0)
    return value;
  shape.sizes[dim] = size;
  MlirValue operands[] = {value, as_hlo_constant(builder, &(AsShape){shape.dtype}, padding)};
  // Negative padding cuts.
  value = as_hlo_add(builder, "pad", 2, operands, &shape);
  with_array(value, "edge_padding_low", shape.rank, zeros);
  with_array(value, "interior_padding", shape.rank, zeros);
  return with_array(value, "edge_padding_high", shape.rank, added);
}

MlirValue as_hlo_swap(AsBuilder *builder, MlirValue value, int dim) {
  AsShape from = as_hlo_shape(value), to = from;
  assert(dim >= 0 && dim < AS_MAX_DIMS - 1);
  int64_t permutation[AS_MAX_DIMS];
  for (int i = 0; i < to.rank; i++) {
    permutation[i] = i == dim ? dim + 1 : i == dim + 1 ? dim : i;
    to.sizes[i] = from.sizes[permutation[i]];
  }
  if (from.sizes[dim] == 1 || to.sizes[dim] == 1)
    return as_hlo_reshape(builder, value, &to);
  return with_array(as_hlo_add(builder, "transpose", 1, &value, &to), "permutation", to.rank,
                    permutation);
}

MlirValue as_hlo_add_combining(AsBuilder *builder, const char *name, int count,
                               const MlirValue *operands, const AsShape *shape,
                               const char *combiner) {
  MlirType scalar = as_hlo_type(builder->context, &(AsShape){shape->dtype});
  MlirBlock block = mlirBlockCreate(2, (MlirType[]){scalar, scalar},
                                    (MlirLocation[]){builder->location, builder->location});
  AsBuilder inner = {builder->context, block, builder->location, builder->arena};
  MlirValue combined = as_hlo_binary(&inner, combiner, mlirBlockGetArgument(block, 0),
                                     mlirBlockGetArgument(block, 1));
  as_builder_add(&inner, "stablehlo.return", 1, &combined, 0, NULL, 0, NULL);
  MlirRegion region = mlirRegionCreate();
  mlirRegionAppendOwnedBlock(region, block);

  MlirType type = as_hlo_type(builder->context, shape);
  MlirOperationState state =
      mlirOperationStateGet(as_ref(full_name(builder, name)), builder->location);
  mlirOperationStateAddOperands(&state, count, operands);
  mlirOperationStateAddResults(&state, 1, &type);
  mlirOperationStateAddOwnedRegions(&state, 1, &region);
  MlirOperation op = mlirOperationCreate(&state);
  mlirBlockInsertOwnedOperationBefore(builder->block, builder->before, op);
  return mlirOperationGetResult(op, 0);
}
