// Ops are marked with their stages while the two passes are still plain to see. The batch is cut
// next, which keeps those marks, and only then are the stages connected.

#include "passes/stage/stage.h"

#include "passes/analysis/loops.h"
#include "passes/microbatch/microbatch.h"

static const char *find_obstacle(const AsFunction *function) {
  for (int i = 0; i < function->graph.op_count; i++)
    if (function->graph.ops[i].loop.number)
      return as_loop_is_region(function->graph.ops[i].loop) ? "it has a loop or a branch"
                                                            : "its batch has been cut already";
  return as_op_has(function->op, AS_ATTR_COST) ? "it has been planned already" : NULL;
}

bool as_function_find_chain(AsChain *chain, AsPass *pass, const AsFunction *function) {
  const char *obstacle = find_obstacle(function);
  if (obstacle)
    return as_diag_error(pass->diag, as_op_place(function->op, &pass->arena),
                         "cannot cut this function into stages: %s", obstacle);
  bool *fixed = AS_NEW(&pass->arena, bool, function->graph.value_count);
  for (int value = 0; value < function->graph.value_count; value++)
    fixed[value] = function->opaque[value] || function->graph.values[value].tally;
  *chain = as_chain_create(&function->graph, fixed, &pass->arena);
  return true;
}

// A parameter is kept where it is first used, and its gradient and its new value go there too.
static void mark_slots(AsPass *pass, const AsFunction *function, const AsChain *chain,
                       const AsCuts *cuts, const AsPipeline *pipeline) {
  const AsSignature *signature = &function->signature;
  MlirAttribute *marks[2];
  for (AsSide side = AS_ARGUMENT; side <= AS_RESULT; side++) {
    marks[side] = AS_NEW(&pass->arena, MlirAttribute, signature->counts[side]);
    for (int i = 0; i < signature->counts[side]; i++) {
      const AsSlot *slot = &signature->slots[side][i];
      int rank = slot->stage - 1;
      if (side == AS_ARGUMENT && !slot->has_stage && slot->role == AS_PARAMETER)
        rank = as_stage_rank(pipeline, as_cuts_stage(cuts, chain->first_uses[i]));
      marks[side][i] = side == AS_RESULT && !slot->has_stage && slot->of != AS_NONE
                           ? marks[AS_ARGUMENT][slot->of]
                           : as_integer_attribute(pass->context, rank);
    }
    as_function_set(function->op, side, AS_ATTR_STAGE, marks[side]);
  }
}

static void mark_function(AsPass *pass, MlirOperation function, const AsStageCut *cut) {
  int64_t *positions = AS_NEW(&pass->arena, int64_t, cut->cuts.count);
  for (int i = 0; i < cut->cuts.count; i++)
    positions[i] = cut->cuts.items[i];
  as_op_set(function, AS_ATTR_CUTS,
            mlirDenseI64ArrayGet(pass->context, cut->cuts.count, positions));
  as_op_set(function, AS_ATTR_STAGES, as_integer_attribute(pass->context, cut->cuts.count + 1));
  as_op_set(function, AS_ATTR_SCHEDULE,
            as_string_attribute(pass->context, as_schedule_names[cut->schedule]));
}

bool as_function_cut_stages(AsPass *pass, AsFunction *function, const AsChain *chain,
                            const AsStageCut *cut) {
  const AsMesh *mesh = &pass->machine->mesh;
  AsPipeline pipeline = {as_mesh_group_size(mesh, mesh->pipeline), cut->cuts.count + 1,
                         cut->schedule};
  if ((int64_t)pipeline.stage_count * cut->microbatches > AS_MAX_STAGE_TRIPS)
    return as_diag_error(pass->diag, as_op_place(function->op, &pass->arena),
                         "the stages times the microbatches come to at most %d",
                         AS_MAX_STAGE_TRIPS);
  mark_slots(pass, function, chain, &cut->cuts, &pipeline);
  for (int i = 0; i < function->graph.op_count; i++) {
    AsLoop *loop = &function->graph.ops[i].loop;
    loop->stage = as_cuts_stage(&cut->cuts, chain->positions[i]);
    loop->action = i < chain->length ? AS_DO_FORWARD : AS_DO_BACKWARD;
    as_op_set_loop(function->ops[i].op, *loop);
  }
  if (!as_function_cut(pass, function, cut->microbatches) ||
      !as_function_read(function, pass, function->op) ||
      !as_function_connect_stages(pass, function, &pipeline))
    return false;
  mark_function(pass, function->op, cut);
  return as_function_read(function, pass, function->op);
}
