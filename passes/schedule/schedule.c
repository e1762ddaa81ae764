// Puts collectives in buckets, starts them early and waits for them late, within
// the memory limit. A program that is scheduled already keeps its order and is only held to the
// limit, whether it came from this pass or from someone's editor.

#include "passes/schedule/schedule.h"

#include "dialect/autoshard/flow.h"
#include "lib/cost/simulate.h"
#include "lib/schedule/overlap.h"
#include "lib/support/units.h"
#include "passes/analysis/loops.h"
#include "passes/analysis/no_fit.h"
#include "passes/analysis/rank_program.h"
#include "passes/schedule/largest_sizes.h"
#include "passes/schedule/write_pieces.h"

typedef struct {
  const AsOrder *order;
  AsBuilder builder;
  AS_LIST(MlirOperation) terminators; // of the block being written, after those around it
  bool is_cut;
  int bucket_count;
} Writer;

// Where the function is cut, the marks are made exact, so that the cut is found again.
static void place(const Writer *w, MlirOperation op, bool backward) {
  mlirOperationMoveBefore(op, w->terminators.items[w->terminators.count - 1]);
  if (w->is_cut && backward == !as_op_has(op, AS_ATTR_BACKWARD))
    as_op_set(op, AS_ATTR_BACKWARD,
              backward ? mlirUnitAttrGet(w->builder.context) : AS_NO_ATTRIBUTE);
}

static void write_start(Writer *w, const AsLaunch *bucket) {
  MlirAttribute number = as_integer_attribute(w->builder.context, w->bucket_count++);
  for (int i = 0; i < bucket->member_count; i++) {
    const AsProgramOp *member = &w->order->program->ops[bucket->members[i]];
    as_op_set(as_source_op(member), AS_ATTR_BUCKET, number);
    place(w, as_source_op(member), member->backward);
  }
}

static void write_waits(Writer *w, const AsLaunch *bucket) {
  for (int i = 0; i < bucket->member_count; i++) {
    const AsProgramOp *member = &w->order->program->ops[bucket->members[i]];
    MlirValue pending = mlirOperationGetResult(as_source_op(member), 0);
    MlirType type = mlirValueGetType(pending);
    w->builder.location = mlirOperationGetLocation(as_source_op(member));
    MlirOperation wait = as_builder_add(&w->builder, AS_OP_WAIT, 1, &pending, 1, &type, 0, NULL);
    mlirValueReplaceAllUsesExcept(pending, mlirOperationGetResult(wait, 0), 1, &wait);
    as_op_set_loop(wait, member->loop);
    place(w, wait, member->backward);
  }
}

// Follows a task into a region, unless it is there already. The region's op takes its place only
// now, since tasks may have moved past its entry.
static void enter_region(Writer *w, const AsProgramOp *op) {
  MlirBlock block = mlirOperationGetBlock(as_source_op(op));
  if (op->border == AS_RECEIVES || !as_loop_is_region(op->loop) ||
      mlirBlockEqual(block, w->builder.block))
    return;
  place(w, mlirBlockGetParentOperation(block), op->backward);
  *AS_PUSH(w->builder.arena, &w->terminators) = as_flow_terminator(block);
  w->builder.block = block;
}

static void leave_region(Writer *w) {
  w->terminators.count--;
  w->builder.block = mlirOperationGetBlock(w->terminators.items[w->terminators.count - 1]);
}

// Rewrites the function in the given order.
static void write_order(const AsOverlap *overlap, MlirOperation function, AsPass *pass) {
  const AsOrder *order = &overlap->order;
  const AsProgram *program = order->program;
  MlirBlock body = as_op_body(function);
  Writer w = {
      order, {pass->context, body, .arena = &pass->arena}, .is_cut = as_program_is_cut(program)};
  *AS_PUSH(&pass->arena, &w.terminators) = mlirBlockGetTerminator(body);
  AsIndices tasks = overlap->tasks;
  for (int i = 0; i < tasks.count; i++) {
    int task = tasks.items[i], index = as_task_op(&order->schedule, task);
    const AsProgramOp *op = &program->ops[index];
    const AsLaunch *bucket = order->schedule.launches[index];
    enter_region(&w, op);
    if (op->border) {
      if (op->border == AS_YIELDS)
        leave_region(&w);
    } else if (!as_is_collective(op)) {
      place(&w, as_source_op(op), op->backward);
    } else if (task != index) {
      write_waits(&w, bucket);
    } else if (bucket->member_count > 1 ||
               tasks.items[i + 1] != as_wait_task(&order->schedule, index)) {
      write_start(&w, bucket);
    } else {
      place(&w, as_source_op(op), op->backward);
      i++;
    }
  }
  as_op_set(function, AS_ATTR_SCHEDULED, mlirUnitAttrGet(pass->context));
}

static bool check_limit(AsPass *pass, const AsRankProgram *rank) {
  AsMemoryUse memory = as_simulate(&rank->program, false, &pass->arena).memory;
  bool is_old =
      as_op_has(rank->function, AS_ATTR_COST) && !as_op_has(rank->function, AS_ATTR_STEP_BOUND);
  if (!as_memory_fits(&memory, pass->limit_bytes) && is_old &&
      as_memory_fitted_before(&memory, pass->limit_bytes)) {
    as_diag_warning(pass->diag, as_op_place(rank->function, &pass->arena),
                    "with temporaries that an earlier release did not count, this plan needs %s, "
                    "which is over the limit",
                    as_bytes_format(memory.peak_bytes, &pass->arena));
    as_diag_hint(pass->diag, "plan the model again");
    return true;
  }
  if (!as_memory_fits(&memory, pass->limit_bytes)) {
    as_pass_report_no_fit(pass, rank->function, "the given plan", &memory);
    return false;
  }
  if (memory.peak_bytes <= pass->limit_bytes || rank->scheduled)
    return true;
  AsProgram single = rank->program;
  single.accumulates = false;
  if (as_simulate(&single, false, &pass->arena).memory.peak_bytes <= pass->limit_bytes) {
    as_diag_warning(pass->diag, as_op_place(rank->function, &pass->arena),
                    "the plan fits, but accumulating gradients over calls would take it to %s",
                    as_bytes_format(memory.peak_bytes, &pass->arena));
    as_diag_hint(pass->diag,
                 "pass the whole batch in one call, which is cut into microbatches as needed");
  } else {
    as_diag_warning(
        pass->diag, as_op_place(rank->function, &pass->arena),
        "the plan is over the memory limit once the whole batch on each rank is counted");
    as_diag_hint(pass->diag, "pass each rank its own part, as with batch_axis");
  }
  return true;
}

static void warn_of_split(const AsOverlap *overlap, AsPass *pass) {
  MlirAttribute unit = {overlap->split_unit};
  MlirOperation gather = as_source_op(&overlap->order.program->ops[overlap->split_gather]);
  as_diag_warning(pass->diag, as_op_place(gather, &pass->arena),
                  "the memory limit leaves no room to gather the unit '%s' in one collective",
                  mlirAttributeIsAString(unit) ? as_attribute_string(unit, &pass->arena) : "");
  as_diag_hint(pass->diag, "it is gathered in parts; tag smaller modules, or raise --memory-limit");
}

static bool schedule_function(AsPass *pass, MlirOperation function) {
  AsRankProgram rank;
  if (!as_rank_program_read(&rank, pass, function))
    return false;
  rank.program.accumulates = as_op_has(function, AS_ATTR_ACCUMULATES);
  if (!check_limit(pass, &rank))
    return false;
  if (rank.scheduled)
    return true;
  AsOverlapOptions options = as_pass_overlap_options(pass);
  options.is_final = true;
  as_rank_program_find_products(&rank);
  AsOverlap *overlap = as_overlap_arrange(&rank.program, &options, &pass->arena);
  if (overlap->dropped)
    as_rank_program_write_pieces(&rank, overlap, pass);
  if (overlap->split_unit)
    warn_of_split(overlap, pass);
  write_order(overlap, function, pass);
  return true;
}

bool as_pass_schedule(AsPass *pass) {
  MlirAttribute setting = as_op_get(pass->module, AS_SETTING_BUCKET_BYTES);
  int64_t bucket_bytes = as_attribute_integer(setting, AS_NONE);
  if (!mlirAttributeIsNull(setting) && bucket_bytes < 0)
    return as_diag_error(pass->diag, as_op_place(pass->module, &pass->arena),
                         AS_SETTING_BUCKET_BYTES " must be a count of bytes");
  AS_EACH_OP(op, as_op_body(pass->module)) {
    if (!as_op_is_function(op))
      continue;
    if (!schedule_function(pass, op))
      return false;
    as_function_note_largest_sizes(pass, op);
  }
  return true;
}
