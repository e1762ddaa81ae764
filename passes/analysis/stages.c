#include "passes/analysis/stages.h"

bool as_function_read_pipeline(AsPipeline **pipeline, AsPass *pass, MlirOperation function) {
  *pipeline = NULL;
  if (!as_op_has(function, AS_ATTR_STAGES))
    return true;
  const AsMesh *mesh = &pass->machine->mesh;
  int ranks = as_mesh_group_size(mesh, mesh->pipeline);
  int64_t count = as_attribute_integer(as_op_get(function, AS_ATTR_STAGES), 0);
  int schedule =
      as_schedule_find(as_attribute_string(as_op_get(function, AS_ATTR_SCHEDULE), &pass->arena));
  const char *place = as_op_place(function, &pass->arena);
  if (!mesh->pipeline)
    return as_diag_error(pass->diag, place,
                         "a function with stages needs their axis in " AS_SETTING_PIPELINE);
  if (count < 1 || count > AS_MAX_STAGES || count % ranks != 0 || schedule == AS_NONE)
    return as_diag_error(pass->diag, place,
                         "expected a multiple of %d up to %d in " AS_ATTR_STAGES
                         ", and a schedule's name in " AS_ATTR_SCHEDULE,
                         ranks, AS_MAX_STAGES);
  *pipeline = AS_NEW(&pass->arena, AsPipeline, 1);
  **pipeline = (AsPipeline){
      ranks,       (int)count, schedule, pass->machine->send_rate, pass->machine->send_loss,
      &pass->arena};
  return true;
}

static bool refuse(const AsStageChecker *c, const char *place, const char *fault) {
  as_diag_error(c->pass->diag, place, "%s", fault);
  as_diag_hint(c->pass->diag, "to change a pipeline, edit its plan file, or plan it again");
  return false;
}

static const char *find_fault(const AsStageChecker *c, AsLoop loop, int to_stage) {
  const AsPipeline *pipeline = c->pipeline;
  if (!pipeline)
    return to_stage == AS_NONE ? NULL : "a send belongs in a function with " AS_ATTR_STAGES;
  if (as_loop_is_region(loop))
    return "a loop or a branch cannot be in a pipeline";
  if (AS_MAX(loop.stage, to_stage) > (loop.number ? pipeline->stage_count : pipeline->rank_count))
    return "there is no such stage";
  if (loop.action > (!loop.number                           ? AS_DO_FORWARD
                     : pipeline->schedule == AS_ZERO_BUBBLE ? AS_DO_WEIGHTS
                                                            : AS_DO_BACKWARD))
    return "there is no such action";
  if (!loop.number)
    return to_stage != AS_NONE && loop.stage ? "all ranks take part in a send outside a loop"
                                             : NULL;
  if (!loop.stage || !to_stage)
    return "within a pipeline's loop, each op and each send's end is in one stage";
  if ((int64_t)loop.trips * pipeline->stage_count > AS_MAX_STAGE_TRIPS)
    return "this pipeline has too many stages and microbatches";
  return loop.number == c->last.number &&
                 as_action_number(pipeline, loop.stage, loop.action) <
                     as_action_number(pipeline, c->last.stage, c->last.action)
             ? "the actions of a loop must stand in the order in which a microbatch meets them"
             : NULL;
}

bool as_stages_check_op(AsStageChecker *c, MlirOperation op, AsLoop loop, int to_stage) {
  const char *fault = find_fault(c, loop, to_stage);
  c->last = loop;
  return !fault || refuse(c, as_op_place(op, &c->pass->arena), fault);
}

bool as_stages_check_use(const AsStageChecker *c, MlirOperation op, AsLoop loop, bool sends,
                         int stage, bool looped) {
  if (!c->pipeline)
    return true;
  bool has =
      looped ? stage == loop.stage
      : sends && !loop.number
          ? stage > 0
          : !stage || (loop.stage &&
                       as_rank_has(c->pipeline, as_stage_rank(c->pipeline, stage), loop.stage));
  return has || refuse(c, as_op_place(op, &c->pass->arena),
                       "this op takes a value that has not been sent to its stage");
}

bool as_stages_check_result(const AsStageChecker *c, const AsSlot *slot, int stage) {
  return !c->pipeline || as_stage_first_of_rank(c->pipeline, stage) == slot->stage ||
         refuse(c, as_location_text(slot->location, &c->pass->arena),
                as_arena_format(&c->pass->arena, "'%s' has not been sent to its stage",
                                slot->names.items[0]));
}
