#include "passes/analysis/predict.h"

static void count_unsharded(AsPrediction *prediction, AsArena *arena) {
  const AsProgram *program = &prediction->rank.program;
  AsMap places = {0}; // in the list, by name
  for (const AsProgramOp *op = program->ops; op < program->ops + program->op_count; op++) {
    if (op->hop || !as_op_has(as_source_op(op), AS_ATTR_NO_RULE))
      continue;
    MlirStringRef name = as_op_name(as_source_op(op));
    bool added;
    AsMapEntry *entry = as_map_insert(&places, arena, name.data, name.length, &added);
    if (added) {
      entry->integer = prediction->unsharded_ops.count;
      AS_PUSH(arena, &prediction->unsharded_ops)->name = entry->key;
    }
    prediction->unsharded_ops.items[entry->integer].count++;
  }
}

bool as_predict(AsPrediction *prediction, AsPass *pass, MlirOperation function,
                bool with_timeline) {
  *prediction = (AsPrediction){0};
  if (!as_rank_program_read(&prediction->rank, pass, function))
    return false;
  prediction->simulation = as_simulate(&prediction->rank.program, with_timeline, &pass->arena);
  count_unsharded(prediction, &pass->arena);
  return true;
}
