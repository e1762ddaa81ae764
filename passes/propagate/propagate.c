// Chooses a placement for every value, by the search in lib/search. Placements already in the IR
// are pins. Afterwards each op gets its operands in the placements that it computes with: reshards
// are ops of their own, and views are repeated where they are used.

#include "passes/propagate/propagate.h"

#include "passes/analysis/loops.h"
#include "passes/analysis/no_fit.h"
#include "passes/analysis/regions.h"
#include "passes/propagate/pins.h"

static bool asks_for_a_new_plan(MlirOperation module) {
  return as_op_has(module, AS_SETTING_PINS) || as_op_has(module, AS_SETTING_OPTIMIZERS) ||
         as_op_has(module, AS_SETTING_RANDOM_PLAN);
}

bool as_function_needs_plan(const AsPass *pass, const AsFunction *function) {
  const AsGraph *graph = &function->graph;
  bool planned = as_op_has(function->op, AS_ATTR_COST);
  for (int value = 0; value < graph->value_count; value++)
    planned &= graph->values[value].pin != AS_NONE;
  for (int i = 0; i < graph->output_count; i++)
    planned &= graph->outputs[i].pin != AS_NONE;
  return !planned || asks_for_a_new_plan(pass->module);
}

void as_function_warn_of_missing_rules(AsPass *pass, const AsFunction *function, AsMap *warned) {
  for (const AsSourceOp *op = function->ops; op < function->ops + function->graph.op_count; op++) {
    if (op->vocabulary || op->is_reshard)
      continue;
    MlirStringRef name = as_op_name(op->op);
    bool added;
    as_map_insert(warned, &pass->arena, name.data, name.length, &added);
    if (added)
      as_diag_warning(pass->diag, as_op_place(op->op, &pass->arena),
                      "no sharding rule covers '%.*s', so it runs whole on every rank",
                      (int)name.length, name.data);
  }
}

AsPlanOptions as_propagate_options(AsPass *pass) {
  const char *recompute =
      as_attribute_string(as_op_get(pass->module, AS_SETTING_RECOMPUTE), &pass->arena);
  return (AsPlanOptions){
      .overlap = as_pass_overlap_options(pass),
      .time_limit_seconds = as_attribute_real(as_op_get(pass->module, AS_SETTING_TIME_LIMIT), 0),
      .reserve_bytes = as_op_has(pass->module, AS_SETTING_KEEP_RESERVE)
                           ? as_memory_reserve(pass->limit_bytes)
                           : 0,
      .random = as_op_has(pass->module, AS_SETTING_RANDOM_PLAN),
      .seed = (uint64_t)as_attribute_integer(as_op_get(pass->module, AS_SETTING_RANDOM_PLAN), 0),
      .may_recompute = !recompute || strcmp(recompute, "never") != 0,
      .wants_baselines = true,
      .wants_bound = true,
      .wants_saved = as_op_has(pass->module, AS_SETTING_SAVE_PLAN),
      .progress = pass->host->progress,
      .progress_context = pass->host->progress_context,
  };
}

typedef struct {
  const AsFunction *function;
  const AsPlan *plan;
  AsBuilder builder;
  MlirValue *values; // by copy
  AsRegionWriter regions;
  AS_LIST(MlirAttribute) received; // the placements of the results of a loop or a branch
} Writer;

static MlirAttribute placement_in_stage(const Writer *w, int index, int stage) {
  AsCopy copy = w->plan->copies.items[index];
  return as_string_attribute(
      w->builder.context,
      as_layouts_text_in_stage(w->function->graph.values[copy.value].layouts, copy.layout, stage));
}

static MlirAttribute placement_of(const Writer *w, int index) {
  return placement_in_stage(w, index, 0);
}

static void write_reshard(Writer *w, const AsInstruction *instruction, MlirValue operand) {
  const AsFunction *function = w->function;
  w->builder.location = instruction->time
                            ? mlirOperationGetLocation(function->ops[instruction->time - 1].op)
                            : mlirValueGetLocation(operand);
  MlirType type = mlirValueGetType(operand);
  MlirNamedAttribute placement =
      as_named(w->builder.context, AS_ATTR_PLACEMENT, placement_of(w, instruction->first_result));
  MlirOperation op =
      as_builder_add(&w->builder, AS_OP_RESHARD, 1, &operand, 1, &type, 1, &placement);
  as_op_set_loop(op, instruction->loop);
  w->values[instruction->first_result] = mlirOperationGetResult(op, 0);
}

static void set_placements(MlirOperation op, const MlirAttribute *placements, int count) {
  as_op_set(op, AS_ATTR_PLACEMENT,
            count == 1 ? placements[0]
                       : mlirArrayAttrGet(mlirOperationGetContext(op), count, placements));
}

// The trips are noted, since a vocabulary may not find them again behind reshards.
static void write_entry(Writer *w, MlirOperation source) {
  MlirOperation op = as_region_writer_enter(&w->regions, &w->builder, source);
  set_placements(op, NULL, 0);
  AsFlow flow;
  if (as_op_read_flow(source, &flow) && flow.kind != AS_FLOW_BRANCH &&
      !as_flow_is_uncounted(source, &flow))
    as_op_set(op, AS_ATTR_TRIPS,
              as_integer_attribute(w->builder.context, as_flow_trips(source, &flow)));
}

static void write_receive(Writer *w, const AsInstruction *instruction) {
  const AsSourceOp *source = &w->function->ops[instruction->op];
  MlirValue old = w->function->values[w->function->graph.ops[instruction->op].first_result];
  w->values[instruction->first_result] =
      as_region_writer_receive(&w->regions, &w->builder, old, mlirValueGetType(old));
  if (source->side != AS_FLOW_RESULTS)
    return;
  w->received.count = source->index;
  *AS_PUSH(w->builder.arena, &w->received) = placement_of(w, instruction->first_result);
  if (w->received.count == mlirOperationGetNumResults(source->op))
    set_placements(w->regions.ended, w->received.items, w->received.count);
}

static void write_border(Writer *w, const AsInstruction *instruction, AsBorder border) {
  MlirOperation source = w->function->ops[instruction->op].op;
  if (border == AS_SENDS)
    *AS_PUSH(w->builder.arena, &w->regions.sent) =
        w->values[w->plan->operands.items[instruction->first_operand]];
  else if (border == AS_ENTERS)
    write_entry(w, source);
  else if (border == AS_RECEIVES)
    write_receive(w, instruction);
  else
    as_region_writer_yield(&w->regions, &w->builder, source);
}

static void write_op(Writer *w, const AsInstruction *instruction) {
  const AsSourceOp *source = &w->function->ops[instruction->op];
  const AsRule *rule = w->function->graph.ops[instruction->op].rule;
  MlirValue *operands = AS_NEW(w->builder.arena, MlirValue, rule->operand_count);
  for (int i = 0; i < rule->operand_count; i++)
    operands[i] = w->values[w->plan->operands.items[instruction->first_operand + i]];
  if (source->is_reshard) { // the plan has its own
    w->values[instruction->first_result] = operands[0];
    return;
  }

  MlirOperation op = as_builder_clone(&w->builder, source->op, operands);
  MlirAttribute *placements = AS_NEW(w->builder.arena, MlirAttribute, rule->result_count);
  for (int i = 0; i < rule->result_count; i++) {
    placements[i] = placement_of(w, instruction->first_result + i);
    w->values[instruction->first_result + i] = mlirOperationGetResult(op, i);
  }
  set_placements(op, placements, rule->result_count);
  as_op_set_loop(op, instruction->loop);
  if (instruction->recomputes)
    as_op_set(op, AS_ATTR_RECOMPUTED, mlirUnitAttrGet(w->builder.context));
  if (w->function->graph.ops[instruction->time - 1].backward)
    as_op_set(op, AS_ATTR_BACKWARD, mlirUnitAttrGet(w->builder.context));
}

// A pin keeps its own words where an axis of one rank makes normal form lose them.
static void write_slots(const Writer *w, AsSide side, const int *copies) {
  const AsFunction *function = w->function;
  const AsMesh *mesh = &function->graph.machine->mesh;
  int count = function->signature.counts[side];
  MlirAttribute *placements = AS_NEW(w->builder.arena, MlirAttribute, count);
  for (int i = 0; i < count; i++) {
    const AsSlot *slot = &function->signature.slots[side][i];
    bool keep = slot->layout != AS_NONE && !mesh->pipeline &&
                as_mesh_wide_axes(mesh) != as_mesh_all_axes(mesh);
    placements[i] = keep ? as_function_get(function->op, side, i, AS_ATTR_PLACEMENT)
                         : placement_in_stage(w, copies ? copies[i] : i, slot->stage);
  }
  as_function_set(function->op, side, AS_ATTR_PLACEMENT, placements);
}

static void write_baseline(AsPass *pass, MlirOperation function, const char *name,
                           AsBaseline baseline) {
  MlirContext context = pass->context;
  MlirNamedAttribute fields[] = {
      as_named(context, "cost_seconds", as_real_attribute(context, baseline.step_seconds)),
      as_named(context, "peak_bytes", as_integer_attribute(context, baseline.peak_bytes)),
      as_named(context, "fits",
               mlirBoolAttrGet(context, baseline.peak_bytes <= pass->limit_bytes))};
  as_op_set(function, name,
            baseline.peak_bytes ? mlirDictionaryAttrGet(context, AS_COUNT(fields), fields)
                                : AS_NO_ATTRIBUTE);
}

void as_function_write_plan(AsPass *pass, const AsFunction *function, const AsPlan *plan) {
  const AsGraph *graph = &function->graph;
  Writer w = {function, plan, as_function_begin_body(function, pass, NULL),
              AS_NEW(&pass->arena, MlirValue, plan->copies.count)};
  for (int i = 0; i < graph->argument_count; i++)
    w.values[i] = mlirBlockGetArgument(w.builder.block, i);
  for (int i = 0; i < plan->instructions.count; i++) {
    const AsInstruction *instruction = &plan->instructions.items[i];
    if (instruction->op == AS_NONE)
      write_reshard(&w, instruction, w.values[plan->operands.items[instruction->first_operand]]);
    else if (graph->ops[instruction->op].border)
      write_border(&w, instruction, graph->ops[instruction->op].border);
    else
      write_op(&w, instruction);
  }
  MlirValue *results = AS_NEW(&pass->arena, MlirValue, graph->output_count);
  for (int i = 0; i < graph->output_count; i++)
    results[i] = w.values[plan->outputs[i]];
  as_function_end_body(function, &w.builder, results);

  write_slots(&w, AS_ARGUMENT, NULL);
  write_slots(&w, AS_RESULT, plan->outputs);
  as_op_set(function->op, AS_ATTR_COST, as_real_attribute(pass->context, plan->step_seconds));
  as_op_set(function->op, AS_ATTR_BOUND, as_real_attribute(pass->context, plan->bound_seconds));
  as_op_set(function->op, AS_ATTR_STEP_BOUND,
            plan->is_old ? AS_NO_ATTRIBUTE : as_real_attribute(pass->context, plan->bound_seconds));
  if (graph->pipeline) // its baselines have stages too, so they are not the plain ones
    return;
  write_baseline(pass, function->op, AS_ATTR_DATA_PARALLEL, plan->baselines[AS_DATA_PARALLEL]);
  write_baseline(pass, function->op, AS_ATTR_FSDP, plan->baselines[AS_FSDP]);
}

static bool report_conflict(AsPass *pass, const AsFunction *function, const AsPlan *plan) {
  AsArena *arena = &pass->arena;
  if (plan->blamed_argument != AS_NONE) {
    const AsSlot *slot = &function->signature.slots[AS_ARGUMENT][plan->blamed_argument];
    const AsArgument *argument = &function->graph.arguments[plan->blamed_argument];
    const char *place = as_location_text(slot->location, arena);
    if (slot->layout != AS_NONE &&
        as_optimizers_can_step(&argument->optimizers,
                               &as_layouts_get(slot->layouts, slot->layout)->placement,
                               &pass->machine->mesh, &slot->layouts->shape))
      return as_diag_error(pass->diag, place, "the pin on '%s' goes against its tag",
                           slot->names.items[0]);
    as_diag_error(pass->diag, place, "the optimizer of '%s' cannot step on it as its %s places it",
                  slot->names.items[0], slot->layout == AS_NONE ? "tag" : "pin");
    as_diag_hint(pass->diag, "let the search place it, or give it another optimizer");
    return false;
  }
  MlirOperation op = plan->blamed_op == AS_NONE ? function->op : function->ops[plan->blamed_op].op;
  const char *module = as_attribute_string(as_op_get(op, AS_ATTR_MODULE), arena);
  bool manual = plan->blamed_op != AS_NONE && function->graph.ops[plan->blamed_op].tag.manual;
  as_diag_error(pass->diag, as_op_place(op, arena), "'%s'%s %s", as_ref_copy(as_op_name(op), arena),
                module ? as_arena_format(arena, " in '%s'", module) : "",
                manual ? "needs a collective under these pins, but its module is tagged manual"
                       : "cannot meet both the pins and the tags");
  as_diag_hint(pass->diag, "change the pins, or tag a smaller module or fewer axes");
  return false;
}

bool as_function_check_plan(AsPass *pass, const AsFunction *function, const AsPlan *plan,
                            const char *whose) {
  if (!plan->legal)
    return report_conflict(pass, function, plan);
  if (!plan->fits)
    as_pass_report_no_fit(pass, function->op, whose, &plan->memory);
  return plan->fits;
}

bool as_propagate_begin(AsPass *pass) {
  if (as_op_has(pass->module, AS_SETTING_TAGS))
    return as_diag_error(pass->diag, "--tag", "tags need --autoshard-tag to run first");
  if (!as_pass_apply_pins(pass))
    return false;
  AS_EACH_OP(op, as_op_body(pass->module)) {
    if (as_op_is_function(op) && as_op_has(pass->module, AS_SETTING_KEEP_RESERVE))
      as_op_set(op, AS_ATTR_ACCUMULATES, mlirUnitAttrGet(pass->context));
  }
  // Layouts are numbered as they are met, and the numbers break ties in the search. Starting anew
  // makes a plan depend on the pins alone, and not on how they were given.
  AsSizes sizes = pass->machine->sizes;
  pass->machine = as_machine_create(&pass->machine->mesh, &pass->machine->cluster, &pass->arena);
  pass->machine->sizes = sizes;
  return true;
}

void as_propagate_end(AsPass *pass) {
  const char *used_up[] = {AS_SETTING_PINS,       AS_SETTING_OPTIMIZERS,   AS_SETTING_RANDOM_PLAN,
                           AS_SETTING_TIME_LIMIT, AS_SETTING_KEEP_RESERVE, AS_SETTING_WHOLE_INPUTS,
                           AS_SETTING_RECOMPUTE,  AS_SETTING_MICROBATCHES, AS_SETTING_LOCAL_AXES,
                           AS_SETTING_STAGES,     AS_SETTING_SCHEDULE,     AS_SETTING_EVERY_STAGE};
  for (int i = 0; i < AS_COUNT(used_up); i++)
    as_op_set(pass->module, used_up[i], AS_NO_ATTRIBUTE);
}
