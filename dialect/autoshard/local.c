#include "dialect/autoshard/local.h"

// Whether the ranks that run the program differ in their part of the dimension.
static bool varies(const AsProgramBuilder *program, const AsPlacement *placement, int dim,
                   int64_t size) {
  const AsMesh *mesh = &program->machine->mesh;
  return !program->coordinates && as_placement_least_size(placement, mesh, dim, size) !=
                                      as_placement_range(placement, mesh, dim, size, NULL).size;
}

MlirType as_program_builder_type(const AsProgramBuilder *program, MlirType like,
                                 const AsLayouts *layouts, int layout) {
  const AsPlacement *placement = &as_layouts_get(layouts, layout)->placement;
  AsShape local = as_placement_local_shape(placement, &program->machine->mesh, &layouts->shape,
                                           program->coordinates);
  for (int dim = 0; dim < local.rank; dim++)
    if (varies(program, placement, dim, layouts->shape.sizes[dim]))
      local.sizes[dim] = -1;
  return as_type_resized(like, &local);
}

MlirValue as_program_builder_reshard(AsProgramBuilder *program, MlirValue value, AsLayouts *layouts,
                                     int from, int to) {
  const AsRoute *route = as_reshard_route(layouts, from, to);
  for (const AsHop *hop = route->hops; hop < route->hops + route->hop_count; hop++)
    value = as_dialect_add_hop(
        &program->builder, hop, layouts, value,
        as_program_builder_type(program, mlirValueGetType(value), layouts, hop->to));
  return value;
}

static int64_t whole_size(const AsLocal *local, int tensor, int dim) {
  return as_rule_shape(local->strategy.rule, tensor)->sizes[dim];
}

static AsRange local_range(const AsLocal *local, int tensor, int dim) {
  return as_placement_range(&local->placements[tensor], &local->program->machine->mesh, dim,
                            whole_size(local, tensor, dim), local->program->coordinates);
}

bool as_local_is_split(const AsLocal *local, int tensor, int dim) {
  return as_placement_dim_axes(&local->placements[tensor], dim) != 0;
}

bool as_local_may_be_empty(const AsLocal *local, int tensor, int dim) {
  if (!as_local_is_split(local, tensor, dim))
    return false;
  if (local->program->coordinates)
    return local_range(local, tensor, dim).size == 0;
  return as_placement_least_size(&local->placements[tensor], &local->program->machine->mesh, dim,
                                 whole_size(local, tensor, dim)) == 0;
}

// Each distinct size or offset is computed once in a function.
static AsExtent find_extent(AsProgramBuilder *program, bool is_offset, const AsPlacement *of,
                            int dim, int64_t size) {
  AsBuilder *builder = &program->builder;
  AsShape shape = {AS_U8, 1, {size}};
  AsLayouts *layouts = as_machine_layouts(program->machine, &shape);
  AsPlacement placement = as_placement_of_dim(of, dim);
  int layout = as_layouts_number(layouts, &placement);
  int64_t key[] = {is_offset, shape.sizes[0], layout};
  AsMapEntry *entry = as_map_insert(&program->extents, builder->arena, key, sizeof key, NULL);
  if (!entry->pointer) {
    MlirContext context = builder->context;
    MlirType index = mlirIndexTypeGet(context);
    MlirNamedAttribute attributes[] = {
        as_named(context, "placement",
                 as_string_attribute(context, as_layouts_text(layouts, layout))),
        as_named(context, "size", as_integer_attribute(context, shape.sizes[0])),
    };
    entry->pointer = as_builder_add(builder, is_offset ? AS_OP_LOCAL_OFFSET : AS_OP_LOCAL_SIZE, 0,
                                    NULL, 1, &index, AS_COUNT(attributes), attributes)
                         .ptr;
  }
  return (AsExtent){mlirOperationGetResult((MlirOperation){entry->pointer}, 0)};
}

AsExtent as_local_size(AsLocal *local, int tensor, int dim) {
  if (varies(local->program, &local->placements[tensor], dim, whole_size(local, tensor, dim)))
    return find_extent(local->program, false, &local->placements[tensor], dim,
                       whole_size(local, tensor, dim));
  return (AsExtent){.constant = local_range(local, tensor, dim).size};
}

AsExtent as_local_offset(AsLocal *local, int tensor, int dim) {
  if (!local->program->coordinates && as_local_is_split(local, tensor, dim))
    return find_extent(local->program, true, &local->placements[tensor], dim,
                       whole_size(local, tensor, dim));
  return (AsExtent){.constant = local_range(local, tensor, dim).offset};
}

AsExtent as_local_factor_size(AsLocal *local, int factor) {
  AsProgramBuilder *program = local->program;
  const AsPlacement *splits = &local->strategy.splits;
  int64_t size = local->strategy.rule->factors[factor].size;
  if (varies(program, splits, factor, size))
    return find_extent(program, false, splits, factor, size);
  return (AsExtent){.constant = as_placement_range(splits, &program->machine->mesh, factor, size,
                                                   program->coordinates)
                                    .size};
}

AsExtent as_local_factor_offset(AsLocal *local, int factor) {
  AsProgramBuilder *program = local->program;
  const AsPlacement *splits = &local->strategy.splits;
  int64_t size = local->strategy.rule->factors[factor].size;
  if (!program->coordinates && as_placement_dim_axes(splits, factor))
    return find_extent(program, true, splits, factor, size);
  return (AsExtent){.constant = as_placement_range(splits, &program->machine->mesh, factor, size,
                                                   program->coordinates)
                                    .offset};
}

AsAxes as_local_axes(const AsLocal *local, int tensor, unsigned dims) {
  AsAxes axes = 0;
  for (int dim = 0; dim < as_rule_shape(local->strategy.rule, tensor)->rank; dim++)
    axes |= dims >> dim & 1 ? as_placement_dim_axes(&local->placements[tensor], dim) : 0;
  return axes;
}

MlirValue as_local_all_reduce(AsLocal *local, MlirValue value, int tensor, AsAxes axes) {
  AsLayouts *layouts =
      as_machine_layouts(local->program->machine, as_rule_shape(local->strategy.rule, tensor));
  AsPlacement partial = local->placements[tensor];
  for (; axes; axes &= axes - 1)
    partial.axes[__builtin_ctz(axes)] = as_entry_partial(AS_REDUCE_SUM);
  return as_program_builder_reshard(local->program, value, layouts,
                                    as_layouts_number(layouts, &partial),
                                    as_layouts_number(layouts, &local->placements[tensor]));
}

MlirOperation as_local_clone(AsLocal *local) {
  MlirOperation op = as_builder_clone(&local->program->builder, local->op, local->operands);
  as_op_set(op, AS_ATTR_PLACEMENT, AS_NO_ATTRIBUTE);
  for (int i = 0; i < local->strategy.rule->result_count; i++) {
    local->results[i] = mlirOperationGetResult(op, i);
    mlirValueSetType(local->results[i], local->result_types[i]);
  }
  as_local_describe(local, op, local->strategy.rule->operand_count);
  return op;
}

void as_local_describe(const AsLocal *local, MlirOperation op, int first) {
  const AsBuilder *builder = &local->program->builder;
  const AsRule *rule = local->strategy.rule;
  if (rule->effect != AS_COMPUTES) {
    as_op_set(op, AS_ATTR_ALIASES, mlirUnitAttrGet(builder->context));
    return;
  }
  int count = (int)mlirOperationGetNumResults(op);
  int64_t *bytes = AS_NEW(builder->arena, int64_t, count);
  bool in_types = true;
  for (int i = 0; i < count; i++) {
    AsShape typed, largest = as_placement_local_shape(&local->placements[first + i],
                                                      &local->program->machine->mesh,
                                                      as_rule_shape(rule, first + i), NULL);
    bytes[i] = as_shape_bytes(&largest);
    MlirType type = mlirValueGetType(mlirOperationGetResult(op, i));
    in_types &= !mlirTypeIsAShaped(type) ||
                (as_type_shape(type, &typed) && as_shape_bytes(&typed) == bytes[i]);
  }
  // Whoever made a value of unknown size may have given a bound.
  if (!in_types &&
      (as_placement_axes(&local->strategy.splits, AS_SHARD) || !as_op_has(op, AS_ATTR_LARGEST)))
    as_op_set(op, AS_ATTR_LARGEST, mlirDenseI64ArrayGet(builder->context, count, bytes));
}
