// Spreads the owners of pinned tensors to the values around them. Costs add up over ops, so they
// cannot show that owners work side by side, and the search never picks an owner of its own accord.

#include "lib/search/graph.h"

static int owned_or_none(const AsValue *value, int layout) {
  return layout != AS_NONE &&
                 as_placement_owned_axes(&as_layouts_get(value->layouts, layout)->placement)
             ? layout
             : 0;
}

// Passes an owner from one tensor of an op to another that stands for the same weights.
static void pass_on(const AsGraph *graph, const AsOp *op, int from, int to, int *owned) {
  int source = as_op_value(op, from), target = as_op_value(op, to);
  if (!owned[source] || owned[target])
    return;
  const AsValue *given = &graph->values[source], *value = &graph->values[target];
  AsPlacement placement = as_layouts_get(given->layouts, owned[source])->placement;
  if (op->rule->effect == AS_REARRANGES)
    placement = as_rule_carry(op->rule, &placement, from);
  else if (!as_shape_same_sizes(&given->layouts->shape, &value->layouts->shape))
    return;
  owned[target] = owned_or_none(value, as_layouts_number(value->layouts, &placement));
}

const int *as_graph_spread_owners(const AsGraph *graph, AsArena *arena) {
  int *owned = AS_NEW(arena, int, graph->value_count);
  for (int value = 0; value < graph->value_count; value++)
    owned[value] = owned_or_none(&graph->values[value], graph->values[value].pin);
  for (const AsOp *op = graph->ops; op < graph->ops + graph->op_count; op++)
    if (op->rule->effect == AS_REARRANGES || as_rule_is_cast(op->rule))
      pass_on(graph, op, 0, 1, owned);

  for (int i = 0; i < graph->output_count; i++) {
    const AsOutput *output = &graph->outputs[i];
    bool follows = output->pin == AS_NONE && output->argument != AS_NONE;
    if (!owned[output->value])
      owned[output->value] = follows ? owned[output->argument]
                                     : owned_or_none(&graph->values[output->value], output->pin);
  }
  for (int i = graph->op_count - 1; i >= 0; i--) {
    const AsOp *op = &graph->ops[i];
    const AsRule *rule = op->rule;
    bool keeps = rule->effect == AS_REARRANGES || as_rule_is_cast(rule) || rule->additive;
    for (int operand = 0;
         op->backward && keeps && rule->result_count == 1 && operand < rule->operand_count;
         operand++)
      pass_on(graph, op, rule->operand_count, operand, owned);
  }
  return owned;
}
