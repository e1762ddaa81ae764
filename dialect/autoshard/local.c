#include "dialect/autoshard/local.h"

#include <math.h>

static bool is_coded(const AsProgramBuilder *program, int64_t size) {
  return as_sizes_vary(&program->machine->sizes, size);
}

// Whether a part of the dimension differs between the ranks that run the program, or between runs.
static bool varies(const AsProgramBuilder *program, const AsPlacement *placement, int dim,
                   int64_t size) {
  const AsMesh *mesh = &program->machine->mesh;
  return is_coded(program, size) ||
         (!program->coordinates && as_placement_least_size(placement, mesh, dim, size) !=
                                       as_placement_range(placement, mesh, dim, size, NULL).size);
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
  const AsPlacement *placement = &local->placements[tensor];
  for (AsAxes axes = as_placement_dim_axes(placement, dim); axes; axes &= axes - 1)
    if (is_coded(local->program, placement->axes[__builtin_ctz(axes)].span.size))
      return true;
  if (local->program->coordinates)
    return local_range(local, tensor, dim).size == 0;
  return as_placement_least_size(&local->placements[tensor], &local->program->machine->mesh, dim,
                                 whole_size(local, tensor, dim)) == 0;
}

static MlirValue find_size(AsProgramBuilder *program, const char *formula) {
  AsBuilder *builder = &program->builder;
  AsMapEntry *entry =
      as_map_insert(&program->extents, builder->arena, formula, strlen(formula), NULL);
  if (!entry->pointer) {
    MlirType index = mlirIndexTypeGet(builder->context);
    MlirNamedAttribute value =
        as_named(builder->context, "value",
                 as_formula_attribute(builder->context, as_formula_parse(formula, builder->arena)));
    entry->pointer = as_builder_add(builder, AS_OP_SIZE, 0, NULL, 1, &index, 1, &value).ptr;
  }
  return mlirOperationGetResult((MlirOperation){entry->pointer}, 0);
}

AsExtent as_program_builder_size(AsProgramBuilder *program, int64_t size) {
  if (!is_coded(program, size))
    return (AsExtent){.constant = size};
  return (AsExtent){find_size(program, as_sizes_decode(&program->machine->sizes, size)->text)};
}

// Each distinct size or offset is computed once in a function.
static AsExtent find_extent(AsProgramBuilder *program, bool is_offset, const AsPlacement *of,
                            int dim, int64_t size) {
  if (!as_placement_dim_axes(of, dim))
    return as_program_builder_size(program, size);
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
        as_named(context, "size",
                 as_formula_attribute(context, as_sizes_decode(&program->machine->sizes, size))),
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
  if ((!local->program->coordinates || is_coded(local->program, whole_size(local, tensor, dim))) &&
      as_local_is_split(local, tensor, dim))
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
  if ((!program->coordinates || is_coded(program, size)) && as_placement_dim_axes(splits, factor))
    return find_extent(program, true, splits, factor, size);
  return (AsExtent){.constant = as_placement_range(splits, &program->machine->mesh, factor, size,
                                                   program->coordinates)
                                    .offset};
}

AsExtent as_local_coordinate(AsLocal *local, int axis) {
  AsProgramBuilder *program = local->program;
  if (program->coordinates)
    return (AsExtent){.constant = program->coordinates[axis]};
  AsShape shape = {AS_U8, 1, {program->machine->mesh.sizes[axis]}};
  as_sizes_note_fixed(&program->machine->sizes, shape.sizes[0]);
  AsPlacement placement = {0};
  placement.axes[axis] = as_entry_plain(&shape, 0);
  return find_extent(program, true, &placement, 0, shape.sizes[0]);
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

MlirValue as_local_exchange(AsLocal *local, MlirValue value, MlirType type, AsAxes axes,
                            int64_t elements, const char *mark) {
  AsDtype dtype;
  as_type_dtype(mlirShapedTypeGetElementType(type), &dtype);
  AsLayouts *layouts;
  AsHop hop = as_exchange_hop(&layouts, local->program->machine, dtype, axes, elements);
  MlirValue result = as_dialect_add_hop(&local->program->builder, &hop, layouts, value, type);
  if (mark)
    as_op_set(as_value_op(result), mark, mlirUnitAttrGet(local->program->builder.context));
  return result;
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
  const AsMachine *machine = local->program->machine;
  int count = (int)mlirOperationGetNumResults(op);
  bool in_types = true, coded = false;
  for (int i = 0; i < count; i++) {
    const AsShape *whole = as_rule_shape(rule, first + i);
    AsShape typed, largest = as_placement_local_shape(&local->placements[first + i], &machine->mesh,
                                                      whole, NULL);
    MlirType type = mlirValueGetType(mlirOperationGetResult(op, i));
    in_types &= !mlirTypeIsAShaped(type) ||
                (as_type_shape(type, &typed) && as_shape_bytes(&typed) == as_shape_bytes(&largest));
    coded |= as_sizes_vary_in(&machine->sizes, whole);
  }
  // Whoever made a value of unknown size may have given a bound.
  if (in_types || (!coded && !as_placement_axes(&local->strategy.splits, AS_SHARD) &&
                   as_op_has(op, AS_ATTR_LARGEST)))
    return;
  const AsFormula **bytes = AS_NEW(builder->arena, const AsFormula *, count);
  for (int i = 0; i < count; i++)
    bytes[i] = as_local_bytes(local, first + i);
  as_op_set(op, AS_ATTR_LARGEST,
            as_largest_attribute(builder->context, bytes, count, builder->arena));
}

const AsFormula *as_local_bytes(const AsLocal *local, int tensor) {
  const AsMachine *machine = local->program->machine;
  const AsRule *rule = local->strategy.rule;
  const AsFormula *bytes = as_sizes_local_bytes(&machine->sizes, &local->placements[tensor],
                                                &machine->mesh, as_rule_shape(rule, tensor));
  if (!local->is_routed || tensor < rule->operand_count)
    return bytes;
  AsArena *arena = local->program->builder.arena;
  const AsFormula *grown =
      as_formula_combine(AS_FORMULA_DIVIDE,
                         as_formula_combine(AS_FORMULA_MULTIPLY, bytes,
                                            as_formula_constant(AS_ROUTED_PERCENT, arena), arena),
                         as_formula_constant(100, arena), arena);
  return grown ? grown : bytes;
}

MlirAttribute as_largest_attribute(MlirContext context, const AsFormula *const *bytes, int count,
                                   AsArena *arena) {
  int64_t *numbers = AS_NEW(arena, int64_t, count);
  bool fixed = true;
  for (int i = 0; i < count; i++) {
    numbers[i] = bytes[i]->coefficient;
    fixed &= bytes[i]->atom_count == 0;
  }
  if (fixed)
    return mlirDenseI64ArrayGet(context, count, numbers);
  MlirAttribute *formulas = AS_NEW(arena, MlirAttribute, count);
  for (int i = 0; i < count; i++)
    formulas[i] = as_formula_attribute(context, bytes[i]);
  return mlirArrayAttrGet(context, count, formulas);
}

// Scratch memory is taken to grow as the op's largest tensor that varies.
MlirAttribute as_local_scratch_attribute(const AsLocal *local, int64_t example_bytes) {
  const AsMachine *machine = local->program->machine;
  const AsRule *rule = local->strategy.rule;
  AsArena *arena = local->program->builder.arena;
  int largest = AS_NONE;
  int64_t most = 0;
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++) {
    if (!as_sizes_vary_in(&machine->sizes, as_rule_shape(rule, tensor)))
      continue;
    AsShape part = as_example_local_shape(&machine->sizes, &local->placements[tensor],
                                          &machine->mesh, as_rule_shape(rule, tensor));
    largest = as_shape_bytes(&part) > most ? tensor : largest;
    most = AS_MAX(most, as_shape_bytes(&part));
  }
  const AsFormula *bytes = as_formula_constant(example_bytes, arena), *grown = NULL;
  if (largest != AS_NONE) {
    enum { PARTS = 64 };
    int64_t parts = (int64_t)ceil((double)example_bytes / (double)most * PARTS);
    grown =
        as_formula_combine(AS_FORMULA_DIVIDE,
                           as_formula_combine(AS_FORMULA_MULTIPLY, as_local_bytes(local, largest),
                                              as_formula_constant(parts, arena), arena),
                           as_formula_constant(PARTS, arena), arena);
  }
  return as_formula_attribute(local->program->builder.context, grown ? grown : bytes);
}

typedef struct {
  AsProgramBuilder *program;
  AS_LIST(MlirValue) operands;
} Passing;

static MlirAttribute pass_formula(void *passing, const char *text) {
  Passing *p = passing;
  AsBuilder *builder = &p->program->builder;
  *AS_PUSH(builder->arena, &p->operands) = find_size(p->program, text);
  return mlirIntegerAttrGet(mlirIndexTypeGet(builder->context), p->operands.count - 1);
}

static bool takes_formula(MlirNamedAttribute attribute) {
  return !as_ref_starts(mlirIdentifierStr(attribute.name), AS_PREFIX) &&
         as_attribute_has_formula(attribute.attribute);
}

void as_local_pass_formulas(AsLocal *local, MlirOperation op) {
  int count = (int)mlirOperationGetNumAttributes(op), first = 0;
  while (first < count && !takes_formula(mlirOperationGetAttribute(op, first)))
    first++;
  if (first == count || as_ref_starts(as_op_name(op), AS_PREFIX))
    return;
  AsBuilder *builder = &local->program->builder;
  AsArena *arena = builder->arena;
  MlirOperation before = builder->before;
  builder->before = op;
  Passing p = {local->program};
  for (intptr_t i = 0; i < mlirOperationGetNumOperands(op); i++)
    *AS_PUSH(arena, &p.operands) = mlirOperationGetOperand(op, i);
  MlirNamedAttribute *attributes = AS_NEW(arena, MlirNamedAttribute, count);
  for (int i = 0; i < count; i++) {
    attributes[i] = mlirOperationGetAttribute(op, i);
    if (takes_formula(attributes[i]))
      attributes[i].attribute =
          as_attribute_replace_formulas(attributes[i].attribute, pass_formula, &p, arena);
  }
  int result_count = (int)mlirOperationGetNumResults(op);
  MlirType *types = AS_NEW(arena, MlirType, result_count);
  for (int i = 0; i < result_count; i++)
    types[i] = mlirValueGetType(mlirOperationGetResult(op, i));
  MlirOperation passed =
      as_builder_add(builder, as_ref_copy(as_op_name(op), arena), p.operands.count,
                     p.operands.items, result_count, types, count, attributes);
  builder->before = before;
  for (int i = 0; i < result_count; i++) {
    MlirValue old = mlirOperationGetResult(op, i);
    mlirValueReplaceAllUsesOfWith(old, mlirOperationGetResult(passed, i));
    for (int result = 0; result < local->strategy.rule->result_count; result++)
      if (mlirValueEqual(local->results[result], old))
        local->results[result] = mlirOperationGetResult(passed, i);
  }
  mlirOperationDestroy(op);
}
