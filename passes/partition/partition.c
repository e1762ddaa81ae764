// Turns a placed function into the per-rank program: local types, the local form of each op, and
// the hops of each reshard.
//
// On failure the function is unchanged.

#include "passes/partition/partition.h"

#include "dialect/autoshard/loop.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/regions.h"
#include "passes/analysis/unknowns.h"

typedef struct {
  AsPass *pass;
  AsArena *arena;
  AsFunction function;
  AsProgramBuilder program;
  MlirValue *values; // local, by value of the graph
  int *layouts;      // that each has now: a carried value reaches its own only after its loop
  AsMap resharded;
  AsMap draws; // by `AS_ATTR_DRAW`: the first op that has it
  AsLoop loop;
  MlirOperation loop_start; // a placeholder before the loop's ops
  int first_in_loop;        // a value
  AsRegionWriter regions;
  AS_LIST(AsMap) outer_extents; // of the blocks around the builder's, the innermost last
} Partition;

// Users in one pass and one loop that want a value in the same layout share the reshard.
static MlirValue value_in(Partition *p, int index, int layout, bool backward) {
  const AsValue *value = &p->function.graph.values[index];
  if (value->pin == layout)
    return p->values[index];
  int key[] = {index, layout, backward, p->loop.number, p->loop.stage};
  AsMapEntry *entry = as_map_insert(&p->resharded, p->arena, key, sizeof key, NULL);
  if (!entry->pointer)
    entry->pointer = (void *)as_program_builder_reshard(&p->program, p->values[index],
                                                        value->layouts, value->pin, layout)
                         .ptr;
  return (MlirValue){entry->pointer};
}

// Where the result is a partial sum, one rank adds the bias and the others add zeros.
static MlirValue add_once(Partition *p, const AsOp *op, const AsOpStrategy *choice, int operand,
                          MlirValue value) {
  AsPlacement partial = choice->placements[operand];
  const AsPlacement *result = &choice->placements[op->rule->operand_count];
  for (AsAxes axes = as_placement_axes(result, AS_PARTIAL); axes; axes &= axes - 1)
    partial.axes[__builtin_ctz(axes)] = as_entry_partial(AS_REDUCE_SUM);
  AsLayouts *layouts = p->function.graph.values[op->operands[operand]].layouts;
  return as_program_builder_reshard(&p->program, value, layouts, choice->layouts[operand],
                                    as_layouts_number(layouts, &partial));
}

// Notes the op's predicted time on the first op of its local form, or spreads it over those that
// ask for a share. Scratch memory is noted too, unless the local form has several ops, whose values
// are then that memory.
static void note_work(Partition *p, MlirOperation before, const AsLocal *local,
                      const AsWork *work) {
  MlirOperation first = {NULL};
  AS_LIST(MlirOperation) timed = {0};
  int count = 0;
  for (MlirOperation op = mlirOperationGetNextInBlock(before); !mlirOperationIsNull(op);
       op = mlirOperationGetNextInBlock(op)) {
    if ((!as_ref_starts(as_op_name(op), AS_PREFIX) || as_op_has(op, AS_ATTR_CARRIED)) &&
        count++ == 0)
      first = op;
    if (as_rule_ring(local->strategy.rule) != AS_NONE && as_op_has(op, AS_ATTR_SECONDS))
      *AS_PUSH(p->arena, &timed) = op;
  }
  for (int i = 0; count > 0 && work->kernel_seconds > 0 && i < AS_MAX(timed.count, 1); i++)
    as_op_set(timed.count ? timed.items[i] : first, AS_ATTR_SECONDS,
              as_real_attribute(p->pass->context, work->kernel_seconds / AS_MAX(timed.count, 1)));
  if (count > 0 && as_op_has(local->op, AS_ATTR_RECOMPUTED))
    as_op_set(first, AS_ATTR_RECOMPUTED, mlirUnitAttrGet(p->pass->context));
  if (count == 1 && work->form_bytes > 0)
    as_op_set(first, AS_ATTR_SCRATCH, as_local_scratch_attribute(local, work->form_bytes));
}

static void note_overwritten(Partition *p, const AsRule *rule, const MlirValue *operands,
                             const MlirValue *results) {
  int operand = as_rule_overwritten(rule);
  MlirOperation op = operand == AS_NONE ? (MlirOperation){NULL} : as_value_op(results[0]);
  if (!mlirOperationIsNull(op) && operand < mlirOperationGetNumOperands(op) &&
      mlirValueEqual(mlirOperationGetOperand(op, operand), operands[operand]))
    as_op_set(op, AS_ATTR_OVERWRITES, as_integer_attribute(p->pass->context, operand));
}

// Whether a rank has as many rows of the value as other ranks send it.
static bool is_routed(const Partition *p, int value) {
  const AsValue *values = p->function.graph.values;
  int tally = values[value].tally - 1;
  return tally != AS_NONE && values[value].op != values[tally].op &&
         as_layouts_get(values[tally].layouts, values[tally].pin)->sharded;
}

static MlirType with_any_rows(MlirType type) {
  AsShape shape = {.rank = (int)mlirShapedTypeGetRank(type), {-1}};
  for (int dim = 1; dim < shape.rank; dim++)
    shape.sizes[dim] = mlirShapedTypeGetDimSize(type, dim);
  return as_type_resized(type, &shape);
}

static MlirType local_type(const Partition *p, int value, int layout) {
  MlirType whole = mlirValueGetType(p->function.values[value]);
  return p->function.opaque[value]
             ? whole
             : as_program_builder_type(&p->program, whole, p->function.graph.values[value].layouts,
                                       layout);
}

static void settle(Partition *p, int index) {
  const AsValue *value = &p->function.graph.values[index];
  p->values[index] = as_program_builder_reshard(&p->program, p->values[index], value->layouts,
                                                p->layouts[index], value->pin);
}

static void pass_formulas(AsLocal *local, MlirOperation before) {
  for (MlirOperation op = mlirOperationGetNextInBlock(before), next; !mlirOperationIsNull(op);
       op = next) {
    next = mlirOperationGetNextInBlock(op);
    as_local_pass_formulas(local, op);
  }
}

static void partition_op(Partition *p, const AsOp *op, const AsSourceOp *source,
                         const AsOpStrategy *choice) {
  const AsRule *rule = op->rule;
  MlirValue *operands = AS_NEW(p->arena, MlirValue, rule->operand_count);
  for (int i = 0; i < rule->operand_count; i++)
    operands[i] = value_in(p, op->operands[i], choice->layouts[i], op->backward);
  for (int i = 0; i < rule->operand_count; i++)
    if (rule->tensors[i].once)
      operands[i] = add_once(p, op, choice, i, operands[i]);
  const int *result_layouts = choice->layouts + rule->operand_count;
  MlirType *types = AS_NEW(p->arena, MlirType, rule->result_count);
  bool routed = rule->result_count > 0 && is_routed(p, op->first_result);
  for (int i = 0, value = op->first_result; i < rule->result_count; i++, value++) {
    types[i] = local_type(p, value, result_layouts[i]);
    types[i] = routed ? with_any_rows(types[i]) : types[i];
  }

  MlirValue *results = &p->values[op->first_result];
  AsLocal local = {&p->program, source->op, choice->strategy, choice->placements,
                   operands,    types,      results,          routed};
  MlirOperation marker = as_builder_add(&p->program.builder, AS_OP_WAIT, 0, NULL, 0, NULL, 0, NULL);
  if (source->vocabulary)
    source->vocabulary->localize(&local);
  else
    as_op_set(as_local_clone(&local), AS_ATTR_NO_RULE, mlirUnitAttrGet(p->pass->context));
  if (p->pass->machine->sizes.example.count > 0)
    pass_formulas(&local, marker);
  note_work(p, marker, &local, &choice->work);
  mlirOperationDestroy(marker);
  note_overwritten(p, rule, operands, results);
  for (int i = 0; i < rule->result_count; i++) {
    p->layouts[op->first_result + i] = result_layouts[i];
    if (!op->carried)
      settle(p, op->first_result + i);
  }
}

// Notes the bytes of each value that the loop or the branch defines, where a type does not tell
// them: those of its block arguments, region by region, and then those of its results.
static void note_received_bytes(Partition *p, int entry, MlirOperation op) {
  const AsGraph *graph = &p->function.graph;
  const AsMachine *machine = p->pass->machine;
  AS_LIST(const AsFormula *) bytes = {0};
  bool in_types = true;
  int end = graph->ops[entry].partner + 1 + (int)mlirOperationGetNumResults(op);
  for (int index = entry; index < end; index++) {
    if (graph->ops[index].border != AS_RECEIVES ||
        p->function.ops[index].op.ptr != p->function.ops[entry].op.ptr)
      continue;
    int value = graph->ops[index].first_result, layout = graph->values[value].pin;
    const AsLayouts *layouts = graph->values[value].layouts;
    const AsLayout *largest = as_layouts_get(layouts, layout);
    MlirType type = local_type(p, value, layout);
    AsShape shape;
    in_types &= !mlirTypeIsAShaped(type) ||
                (as_type_shape(type, &shape) && as_shape_bytes(&shape) == largest->bytes);
    *AS_PUSH(p->arena, &bytes) =
        as_sizes_local_bytes(&machine->sizes, &largest->placement, &machine->mesh, &layouts->shape);
  }
  if (!in_types)
    as_op_set(op, AS_ATTR_LARGEST,
              as_largest_attribute(p->pass->context, bytes.items, bytes.count, p->arena));
}

// A size that was found in a region is used only there.
static void partition_border(Partition *p, int index, int layout) {
  const AsOp *op = &p->function.graph.ops[index];
  MlirOperation source = p->function.ops[index].op;
  AsBuilder *builder = &p->program.builder;
  if (op->border == AS_SENDS) {
    MlirValue value = value_in(p, op->operands[0], layout, op->backward);
    *AS_PUSH(p->arena, &p->regions.sent) = value;
  } else if (op->border == AS_RECEIVES) {
    p->values[op->first_result] =
        as_region_writer_receive(&p->regions, builder, p->function.values[op->first_result],
                                 local_type(p, op->first_result, layout));
  } else if (op->border == AS_ENTERS) {
    MlirOperation copy = as_region_writer_enter(&p->regions, builder, source);
    as_op_set(copy, AS_ATTR_PLACEMENT, AS_NO_ATTRIBUTE);
    note_received_bytes(p, index, copy);
    *AS_PUSH(p->arena, &p->outer_extents) = p->program.extents;
    p->program.extents = (AsMap){0};
  } else {
    as_region_writer_yield(&p->regions, builder, source);
    bool leaves = mlirBlockEqual(builder->block, mlirOperationGetBlock(p->regions.ended));
    p->program.extents = leaves ? p->outer_extents.items[--p->outer_extents.count] : (AsMap){0};
  }
}

static bool is_marked(AsLoop loop) {
  return loop.number > 0 || loop.stage;
}

// Marks the ops of the loop or the action that ends here, if any, and begins `next`, whose first
// value is given. No size that was found in one is used after it.
static void change_loop(Partition *p, AsLoop next, int first_value) {
  if (is_marked(p->loop)) {
    for (MlirOperation op = mlirOperationGetNextInBlock(p->loop_start); !mlirOperationIsNull(op);
         op = mlirOperationGetNextInBlock(op))
      as_op_set_loop(op, p->loop);
    mlirOperationDestroy(p->loop_start);
    p->program.extents = (AsMap){0};
  }
  const AsGraph *graph = &p->function.graph;
  bool ends_loop = next.number != p->loop.number;
  for (int value = p->first_in_loop; ends_loop && p->loop.number > 0 && value < first_value;
       value++)
    if (graph->ops[graph->values[value].op].carried)
      settle(p, value);
  p->loop = next;
  p->first_in_loop = ends_loop ? first_value : p->first_in_loop;
  if (is_marked(next))
    p->loop_start = as_builder_add(&p->program.builder, AS_OP_WAIT, 0, NULL, 0, NULL, 0, NULL);
}

// What a rank draws depends on its shard, so ops that must draw alike are split alike.
static const AsOpStrategy *find_strategy(Partition *p, const AsPlacedFunction *placed, int index) {
  MlirAttribute draw = as_op_get(p->function.ops[index].op, AS_ATTR_DRAW);
  if (mlirAttributeIsNull(draw))
    return placed->strategies[index];
  const void *key[] = {draw.ptr, p->function.graph.ops[index].rule};
  bool added;
  AsMapEntry *entry = as_map_insert(&p->draws, p->arena, (const void *)key, sizeof key, &added);
  if (added)
    entry->integer = index;
  return placed->strategies[entry->integer];
}

static void note_whole_types(Partition *p, AsSide side) {
  MlirOperation function = p->function.op;
  MlirType type = as_function_type(function);
  int count = as_function_count(function, side);
  MlirAttribute *types = AS_NEW(p->arena, MlirAttribute, count);
  for (int i = 0; i < count; i++)
    types[i] = mlirTypeAttrGet(side == AS_ARGUMENT ? mlirFunctionTypeGetInput(type, i)
                                                   : mlirFunctionTypeGetResult(type, i));
  as_function_set(function, side, AS_ATTR_WHOLE, types);
}

static bool read_rank(AsPass *pass, AsProgramBuilder *program) {
  const AsMesh *mesh = &pass->machine->mesh;
  MlirAttribute setting = as_op_get(pass->module, AS_SETTING_RANK);
  int64_t rank = mlirAttributeIsNull(setting) ? 0 : as_attribute_integer(setting, -1);
  int ranks = as_mesh_group_size(mesh, as_mesh_all_axes(mesh));
  if (rank < 0 || rank >= ranks) {
    as_diag_error(pass->diag, "--rank", "the mesh has ranks 0 to %d", ranks - 1);
    pass->diag->status = AS_BAD_USAGE;
    return false;
  }
  int *coordinates = AS_NEW(&pass->arena, int, AS_MAX_AXES);
  as_mesh_coordinates(mesh, (int)rank, coordinates);
  program->coordinates = mlirAttributeIsNull(setting) ? NULL : coordinates;
  return true;
}

bool as_function_partition(AsPass *pass, const AsPlacedFunction *placed) {
  Partition p = {pass, &pass->arena, placed->function, .program = {.machine = pass->machine}};
  if (!read_rank(pass, &p.program))
    return false;

  const AsGraph *graph = &p.function.graph;
  MlirType *types = AS_NEW(p.arena, MlirType, graph->argument_count);
  for (int i = 0; i < graph->argument_count; i++)
    types[i] = local_type(&p, i, graph->values[i].pin);
  p.program.builder = as_function_begin_body(&p.function, pass, types);
  p.values = AS_NEW(p.arena, MlirValue, graph->value_count);
  p.layouts = AS_NEW(p.arena, int, graph->value_count);
  for (int i = 0; i < graph->argument_count; i++)
    p.values[i] = mlirBlockGetArgument(p.program.builder.block, i);

  for (int i = 0; i < graph->op_count; i++) {
    const AsOp *op = &graph->ops[i];
    const AsValue *result = &graph->values[op->first_result];
    if (!as_loop_same(op->loop, p.loop))
      change_loop(&p, op->loop, op->first_result);
    p.program.builder.location = mlirOperationGetLocation(p.function.ops[i].op);
    if (p.function.ops[i].is_reshard) {
      p.values[op->first_result] =
          as_program_builder_reshard(&p.program, p.values[op->operands[0]], result->layouts,
                                     graph->values[op->operands[0]].pin, result->pin);
    } else if (op->border) {
      partition_border(&p, i, *placed->strategies[i]->layouts);
    } else {
      partition_op(&p, op, &p.function.ops[i], find_strategy(&p, placed, i));
    }
  }
  change_loop(&p, (AsLoop){0}, graph->value_count);
  MlirValue *results = AS_NEW(p.arena, MlirValue, graph->output_count);
  for (int i = 0; i < graph->output_count; i++)
    results[i] = value_in(&p, graph->outputs[i].value, graph->outputs[i].pin,
                          graph->outputs[i].role == AS_GRADIENT);

  as_function_note_unknowns(&p.function, p.arena);
  note_whole_types(&p, AS_ARGUMENT);
  note_whole_types(&p, AS_RESULT);
  as_function_end_body(&p.function, &p.program.builder, results);
  as_op_set(p.function.op, AS_ATTR_PER_RANK, mlirUnitAttrGet(pass->context));
  return true;
}
