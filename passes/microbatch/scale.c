// If the only tangent is a scalar, the gradients are usually that scalar times those for a tangent
// of 1. They can then be taken in the forward pass's own loop, and scaled when the tangent comes.
//
// That is wrong if the backward pass is not linear, as when a hook clips a gradient, and if a type
// is so narrow that the tangent is there to keep gradients from underflowing.

#include "passes/microbatch/batch.h"

static bool is_wide_float(AsDtype dtype) {
  return as_dtypes[dtype].is_float && dtype != AS_F16 && as_dtypes[dtype].bytes > 1;
}

static int find_only_tangent(const AsBatch *batch) {
  int tangent = AS_NONE;
  for (int i = 0; i < batch->graph->argument_count; i++) {
    if (batch->graph->arguments[i].role != AS_TANGENT)
      continue;
    const AsShape *shape = &batch->graph->values[i].layouts->shape;
    if (tangent != AS_NONE || batch->function->opaque[i] || shape->rank > 0 ||
        (shape->dtype != AS_BF16 && shape->dtype != AS_F32 && shape->dtype != AS_F64))
      return AS_NONE;
    tangent = i;
  }
  return tangent;
}

// Marks the op's results as scaled, if any operand is. Fails unless they are so in proportion.
static bool follow_scale(const AsBatch *batch, int index, bool *scaled) {
  const AsOp *op = &batch->graph->ops[index];
  const AsBatchOp *known = &batch->ops[index];
  bool any = false;
  for (int i = 0; i < op->rule->operand_count && !known->reads_only_types; i++)
    any |= scaled[op->operands[i]];
  if (!any)
    return true;
  bool *operands = AS_NEW(batch->arena, bool, op->rule->operand_count);
  for (int i = 0; i < op->rule->operand_count; i++)
    operands[i] = scaled[op->operands[i]];
  for (int value = op->first_result; value < as_op_end_of_results(op); value++) {
    if (!is_wide_float(batch->graph->values[value].layouts->shape.dtype))
      return false;
    scaled[value] = true;
  }
  return known->vocabulary &&
         known->vocabulary->passes_scale(batch->function->ops[index].op, op->rule, operands);
}

void as_batch_find_scale(AsBatch *batch) {
  const AsGraph *graph = batch->graph;
  int tangent = find_only_tangent(batch);
  if (tangent == AS_NONE)
    return;
  bool *scaled = AS_NEW(batch->arena, bool, graph->value_count);
  scaled[tangent] = true;
  for (int index = 0; index < graph->op_count; index++)
    if (!follow_scale(batch, index, scaled))
      return;
  for (const AsOutput *out = graph->outputs; out < graph->outputs + graph->output_count; out++)
    if (scaled[out->value] && out->role != AS_GRADIENT)
      return;
  batch->scale = tangent;
  batch->scaled = scaled;
}
