// The table of passes.

#include "lib/support/units.h"
#include "passes/analysis/loops.h"
#include "passes/emit/report/axis_stats.h"
#include "passes/lower/calls.h"
#include "passes/lower/lower.h"
#include "passes/partition/partition.h"
#include "passes/pipeline/planning.h"
#include "passes/pipeline/run_stage.h"
#include "passes/schedule/schedule.h"
#include "passes/tag/tag.h"

typedef struct {
  _Alignas(8) const char *name; // its address is also the pass's type id
  const char *description;
  bool (*run)(AsPass *pass);
} Stage;

static bool is_whole_function(MlirOperation op) {
  return as_op_is_function(op) && !as_op_has(op, AS_ATTR_PER_RANK);
}

static bool is_placed(MlirOperation op, void *context) {
  (void)context;
  return mlirOperationGetNumResults(op) == 0 || as_op_has(op, AS_ATTR_PLACEMENT) ||
         !mlirTypeIsARankedTensor(mlirValueGetType(mlirOperationGetResult(op, 0)));
}

// An upstream pass may have rewritten ops of a planned function, and dropped their placements.
static bool has_disturbed_plan(MlirOperation module) {
  AS_EACH_OP(function, as_op_body(module)) {
    if (is_whole_function(function) && as_op_has(function, AS_ATTR_COST) &&
        !as_block_visit(as_op_body(function), is_placed, NULL))
      return true;
  }
  return false;
}

// Planning a disturbed function again keeps the placements that it still has.
static bool complete_and_partition(AsPass *pass) {
  if (has_disturbed_plan(pass->module) && !as_pass_plan(pass))
    return false;
  AS_EACH_OP(op, as_op_body(pass->module)) {
    if (!is_whole_function(op))
      continue;
    AsPlacedFunction placed;
    if (!as_placed_function_read(&placed, pass, op) || !as_function_partition(pass, &placed))
      return false;
    as_axis_stats_write(&placed, &pass->arena);
  }
  return true;
}

// The margin lets "80GiB" pass for a device of 80 GB.
static bool check_limit_and_plan(AsPass *pass) {
  const AsCluster *cluster = &pass->machine->cluster;
  if ((double)pass->limit_bytes > 1.1 * (double)cluster->memory_bytes) {
    as_diag_warning(pass->diag, "--memory-limit", "%s is more than the %s that one %s has",
                    as_bytes_format(pass->limit_bytes, &pass->arena),
                    as_bytes_format(cluster->memory_bytes, &pass->arena), cluster->device);
    as_diag_hint(pass->diag, "the limit is for each rank; --cluster names another device");
  }
  return as_pass_plan(pass);
}

static const Stage stages[AS_STAGE_COUNT] = {
    [AS_STAGE_TAG] = {"autoshard-tag", "Tag the ops and parameters of modules", as_pass_tag},
    [AS_STAGE_PROPAGATE] = {"autoshard-propagate", "Choose a placement for every value",
                            check_limit_and_plan},
    [AS_STAGE_PARTITION] = {"autoshard-partition", "Make the per-rank program",
                            complete_and_partition},
    [AS_STAGE_SCHEDULE] = {"autoshard-schedule", "Bucket collectives and overlap them with compute",
                           as_pass_schedule},
    [AS_STAGE_TO_CALLS] = {"autoshard-to-calls",
                           "Turn collectives into calls to the runtime library", as_pass_to_calls},
    [AS_STAGE_LOWER] = {"autoshard-lower", "Turn collectives into launches on flat buffers",
                        as_pass_lower},
};

const char *as_pipeline_pass_name(int stage) {
  return stage < AS_STAGE_COUNT ? stages[stage].name : NULL;
}

const char *as_pipeline_pass_description(int stage) {
  return stages[stage].description;
}

const void *as_pipeline_pass_id(int stage) {
  return &stages[stage];
}

bool as_stage_run(AsStage stage, MlirOperation module, const AsHost *host) {
  AsPass pass;
  bool ok = as_pass_begin(&pass, module, host) && stages[stage].run(&pass);
  if (ok)
    as_op_set(module, AS_ATTR_VERSION,
              as_integer_attribute(pass.context, as_module_needs_version_2(module)
                                                     ? AS_IR_VERSION_OF_LOOPS
                                                     : AS_IR_VERSION));
  as_pass_end(&pass);
  return ok;
}
