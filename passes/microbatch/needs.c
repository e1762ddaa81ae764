// Works back from the results to where each op must run: outside the loop, in it, both or nowhere.

#include "passes/microbatch/batch.h"

// Whether running the op again gives the same results, and has no other effect.
static bool can_repeat(const AsBatch *batch, int index) {
  return batch->function->ops[index].vocabulary && !batch->graph->ops[index].rule->random;
}

// What depends on parameters alone is made on each trip, where it stood, and so lives no longer
// than it did. But a parameter is cast once, so that the cast may stay gathered.
static bool is_copied(const AsBatch *batch, int value) {
  const AsBatchValue *v = &batch->values[value];
  int index = batch->graph->values[value].op;
  if (index == AS_NONE || v->when != AS_BEFORE || v->of_input || !batch->ops[index].vocabulary ||
      !can_repeat(batch, index) || as_batch_is_parameter_cast(batch, index))
    return false;
  return v->weighted || batch->graph->ops[index].backward;
}

bool as_batch_is_parameter_cast(const AsBatch *batch, int index) {
  const AsOp *op = &batch->graph->ops[index];
  return as_rule_is_cast(op->rule) && !batch->ops[index].reads_only_types &&
         batch->graph->values[op->first_result].pin == AS_NONE &&
         op->operands[0] < batch->graph->argument_count &&
         batch->graph->arguments[op->operands[0]].role == AS_PARAMETER &&
         as_shape_same_sizes(as_rule_shape(op->rule, 0), as_rule_shape(op->rule, 1)) &&
         as_shape_bytes(as_rule_shape(op->rule, 1)) < as_shape_bytes(as_rule_shape(op->rule, 0));
}

// The second sweep makes again what it can, so that the first saves little for it.
static void need_outside(AsBatch *batch, int sweep, int value) {
  AsBatchValue *v = &batch->values[value];
  int index = batch->graph->values[value].op;
  bool again = v->when == AS_BEFORE && index != AS_NONE && can_repeat(batch, index);
  v->needs[v->late || again ? sweep : 0] |= AS_NEED_OUTSIDE;
}

static void need_in_loop(AsBatch *batch, int sweep, int value, AsMicroForm form) {
  AsBatchValue *v = &batch->values[value];
  if (form.kind == AS_MICRO_UNREAD)
    return;
  bool is_own =
      v->when == AS_WITHIN && (v->form.kind == AS_MICRO_PRIVATE ||
                               (v->form.kind == AS_MICRO_TERM && form.kind == AS_MICRO_TERM));
  if (is_own || (as_same_rows(v->form, form) && value >= batch->graph->argument_count))
    v->needs[sweep] |= AS_NEED_FORM;
  else if (form.kind != AS_MICRO_ROWS && is_copied(batch, value))
    v->needs[sweep] |= AS_NEED_COPY;
  else
    need_outside(batch, sweep, value);
}

// A random op that is needed whole draws once, and the loops take their rows from that.
static void draw_once(AsBatch *batch, const AsOp *op) {
  AsBatchValue *results = &batch->values[op->first_result];
  bool whole = false;
  for (int i = 0; i < op->rule->result_count; i++)
    whole |= results[i].when == AS_BEFORE &&
             ((results[i].needs[0] | results[i].needs[1]) & AS_NEED_OUTSIDE);
  for (int i = 0; whole && i < op->rule->result_count; i++) {
    results[i].needs[0] = results[i].needs[1] = 0;
    results[i].needs[results[i].late] = AS_NEED_OUTSIDE;
  }
}

static void place_op(AsBatch *batch, int sweep, int index) {
  const AsOp *op = &batch->graph->ops[index];
  AsBatchOp *known = &batch->ops[index];
  if (!batch->function->ops[index].vocabulary && sweep == known->late)
    known->needs[sweep] = AS_NEED_OUTSIDE; // it may have side effects
  for (int i = 0; i < op->rule->result_count; i++) {
    const AsBatchValue *result = &batch->values[op->first_result + i];
    if (result->form.kind == AS_MICRO_COUNT)
      known->counts[sweep] |= result->needs[sweep] != 0;
    else if (result->needs[sweep])
      known->needs[sweep] |= result->when == AS_WITHIN ? AS_NEED_FORM : result->needs[sweep];
  }
  bool in_form = known->needs[sweep] & AS_NEED_FORM;
  known->counts[sweep] |= in_form && known->micro->counted;

  for (int i = 0; i < op->rule->operand_count && !known->reads_only_types; i++) {
    if ((known->needs[sweep] & AS_NEED_OUTSIDE) ||
        (known->counts[sweep] && i < 32 && (known->micro->counted >> i & 1)))
      need_outside(batch, sweep, op->operands[i]);
    if (known->needs[sweep] & AS_NEED_COPY)
      need_in_loop(batch, sweep, op->operands[i], (AsMicroForm){AS_MICRO_WHOLE});
    if (in_form)
      need_in_loop(batch, sweep, op->operands[i], known->micro->forms[i]);
  }
}

bool as_batch_find_needs(AsBatch *batch) {
  const AsGraph *graph = batch->graph;
  for (const AsOutput *out = graph->outputs; out < graph->outputs + graph->output_count; out++)
    need_outside(batch, batch->values[out->value].late, out->value);
  bool loops = false;
  for (int index = graph->op_count - 1; index >= 0; index--) {
    if (graph->ops[index].rule->random)
      draw_once(batch, &graph->ops[index]);
    for (int sweep = 0; sweep < batch->sweep_count; sweep++) {
      place_op(batch, sweep, index);
      loops |= batch->ops[index].needs[sweep] & AS_NEED_FORM;
    }
  }
  return loops;
}
