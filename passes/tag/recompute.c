// A clone goes just before the first backward op that needs it. Random ops and ops with no rule
// are never cloned: their results are kept, so the backward pass sees the same masks. Nor is
// anything cloned that a loop or a branch makes or uses.

#include "passes/tag/recompute.h"

#include <stdlib.h>

typedef struct {
  AsPass *pass;
  const AsFunction *function;
  const AsGraph *graph;
  bool *dropped;         // by value: the backward pass must use a clone
  MlirOperation *clones; // by op
  bool *wanted;          // by op
  AS_LIST(int) pending;
} Recomputation;

static void find_dropped(Recomputation *r, const int *units) {
  const AsGraph *graph = r->graph;
  bool *of_parameter = AS_NEW(&r->pass->arena, bool, graph->value_count);
  bool *is_cast = AS_NEW(&r->pass->arena, bool, graph->value_count);
  for (int i = 0; i < graph->argument_count; i++)
    of_parameter[i] = graph->arguments[i].role == AS_PARAMETER;

  for (int i = 0; i < graph->op_count; i++) {
    const AsOp *op = &graph->ops[i];
    bool in_flow = op->border || as_loop_is_region(op->loop);
    for (int j = 0; in_flow && j < op->rule->operand_count; j++)
      r->dropped[op->operands[j]] = false;
    if (op->backward || in_flow)
      continue;
    for (int j = 0; j < op->rule->operand_count; j++) {
      int operand = op->operands[j], source = graph->values[operand].op;
      if (source != AS_NONE && units[source] != units[i] && !is_cast[operand])
        r->dropped[operand] = false;
    }
    if (!r->function->ops[i].vocabulary || op->rule->random)
      continue;
    bool casts = as_rule_is_cast(op->rule);
    if ((casts || op->rule->effect == AS_REARRANGES) && of_parameter[op->operands[0]]) {
      of_parameter[op->first_result] = true;
      is_cast[op->first_result] = casts || is_cast[op->operands[0]];
    }
    for (int value = op->first_result; value < as_op_end_of_results(op); value++)
      r->dropped[value] = units[i] != 0 || is_cast[value];
  }
  for (int i = 0; i < graph->output_count; i++)
    r->dropped[graph->outputs[i].value] = false;
}

static void want_operands(Recomputation *r, const AsOp *op) {
  for (int j = 0; j < op->rule->operand_count; j++) {
    int source = r->graph->values[op->operands[j]].op;
    if (r->dropped[op->operands[j]] && !r->wanted[source]) {
      r->wanted[source] = true;
      *AS_PUSH(&r->pass->arena, &r->pending) = source;
    }
  }
}

static void use_clones(Recomputation *r, const AsOp *op, MlirOperation user) {
  for (int j = 0; j < op->rule->operand_count; j++) {
    int value = op->operands[j], source = r->graph->values[value].op;
    if (r->dropped[value])
      as_op_set_input(
          user, j,
          mlirOperationGetResult(r->clones[source], value - r->graph->ops[source].first_result));
  }
}

static int compare_indices(const void *a, const void *b) {
  return *(const int *)a - *(const int *)b;
}

static void serve(Recomputation *r, int index) {
  const AsOp *ops = r->graph->ops;
  MlirOperation user = r->function->ops[index].op;
  r->pending.count = 0;
  want_operands(r, &ops[index]);
  for (int i = 0; i < r->pending.count; i++)
    want_operands(r, &ops[r->pending.items[i]]);
  if (r->pending.count > 0)
    qsort(r->pending.items, (size_t)r->pending.count, sizeof(int), compare_indices);
  for (int i = 0; i < r->pending.count; i++) {
    int source = r->pending.items[i];
    MlirOperation clone = r->clones[source] = mlirOperationClone(r->function->ops[source].op);
    as_op_set(clone, AS_ATTR_BACKWARD, mlirUnitAttrGet(r->pass->context));
    as_op_set(clone, AS_ATTR_RECOMPUTED, mlirUnitAttrGet(r->pass->context));
    use_clones(r, &ops[source], clone);
    mlirBlockInsertOwnedOperationBefore(mlirOperationGetBlock(user), user, clone);
  }
  use_clones(r, &ops[index], user);
}

void as_function_recompute(AsPass *pass, const AsFunction *function, const int *units) {
  const AsGraph *graph = &function->graph;
  Recomputation r = {pass,
                     function,
                     graph,
                     AS_NEW(&pass->arena, bool, graph->value_count),
                     AS_NEW(&pass->arena, MlirOperation, graph->op_count),
                     AS_NEW(&pass->arena, bool, graph->op_count)};
  find_dropped(&r, units);
  for (int i = 0; i < graph->op_count; i++)
    if (graph->ops[i].backward)
      serve(&r, i);
}
