// Where an op's placements are not those of one of its strategies, as after an edit by hand, it
// takes the strategy that is cheapest to reshard to and from. So any placements give the right
// numbers.

#include "passes/analysis/placed.h"

#include <assert.h>
#include <math.h>

typedef struct {
  AsPass *pass;
  AsArena *arena;
  const AsFunction *function;
  AsMap choices; // by rule and layouts
} Reader;

static bool check_placed(Reader *r) {
  const AsGraph *graph = &r->function->graph;
  MlirLocation location = {NULL};
  for (int i = graph->output_count - 1; i >= 0; i--)
    if (graph->outputs[i].pin == AS_NONE)
      location = r->function->signature.slots[AS_RESULT][i].location;
  for (int value = graph->value_count - 1; value >= 0; value--)
    if (graph->values[value].pin == AS_NONE)
      location = mlirValueGetLocation(r->function->values[value]);
  if (mlirLocationIsNull(location))
    return true;
  as_diag_error(r->pass->diag, as_location_text(location, r->arena), "this value has no placement");
  as_diag_hint(r->pass->diag, "run --autoshard-propagate first, or set " AS_ATTR_PLACEMENT);
  return false;
}

static bool find_strategy(Reader *r, const AsOp *op, AsOpStrategy *choice) {
  for (int tensor = 0; tensor < as_rule_tensor_count(op->rule); tensor++)
    choice->placements[tensor] =
        as_layouts_get(r->function->graph.values[as_op_value(op, tensor)].layouts,
                       choice->layouts[tensor])
            ->placement;
  return as_strategy_find(&choice->strategy, op->rule, &r->pass->machine->mesh, choice->placements);
}

static void take_nearest_strategy(Reader *r, const AsOp *op, AsOpStrategy *choice) {
  const AsStrategies *list = as_strategies_list(op->rule, NULL, NULL, 0, r->pass->machine);
  int best = 0;
  double least = INFINITY;
  for (int s = 0; s < list->count; s++) {
    double seconds = list->seconds[s];
    for (int tensor = 0; tensor < as_rule_tensor_count(op->rule); tensor++) {
      const AsValue *value = &r->function->graph.values[as_op_value(op, tensor)];
      int wanted = list->layouts[tensor][s];
      seconds += tensor < op->rule->operand_count
                     ? as_reshard_route(value->layouts, value->pin, wanted)->seconds
                     : as_reshard_route(value->layouts, wanted, value->pin)->seconds;
    }
    if (seconds < least) {
      least = seconds;
      best = s;
    }
  }
  for (int tensor = 0; tensor < as_rule_tensor_count(op->rule); tensor++)
    choice->layouts[tensor] = list->layouts[tensor][best];
}

static const AsOpStrategy *choose(Reader *r, const AsOp *op) {
  int count = as_rule_tensor_count(op->rule);
  intptr_t *key = AS_NEW(r->arena, intptr_t, count + 1);
  key[count] = (intptr_t)op->rule;
  for (int tensor = 0; tensor < count; tensor++)
    key[tensor] = r->function->graph.values[as_op_value(op, tensor)].pin;
  AsMapEntry *entry = as_map_insert(&r->choices, r->arena, key, (count + 1) * sizeof *key, NULL);
  if (entry->pointer)
    return entry->pointer;

  AsOpStrategy *choice = entry->pointer = AS_NEW(r->arena, AsOpStrategy, 1);
  choice->layouts = AS_NEW(r->arena, int, count);
  choice->placements = AS_NEW(r->arena, AsPlacement, count);
  for (int tensor = 0; tensor < count; tensor++)
    choice->layouts[tensor] = (int)key[tensor];
  if (!find_strategy(r, op, choice)) {
    take_nearest_strategy(r, op, choice);
    bool found = find_strategy(r, op, choice);
    assert(found);
  }
  choice->work = as_strategy_work(&choice->strategy, r->pass->machine);
  return choice;
}

// A send gives its value the layout that its channel is received in. A control is replicated.
static void choose_for_borders(Reader *r, const AsOpStrategy **strategies) {
  const AsGraph *graph = &r->function->graph;
  for (int i = graph->op_count - 1; i >= 0; i--) {
    const AsOp *op = &graph->ops[i];
    if (!op->border)
      continue;
    AsOpStrategy *choice = AS_NEW(r->arena, AsOpStrategy, 1);
    *choice =
        (AsOpStrategy){{op->rule}, AS_NEW(r->arena, int, 1), AS_NEW(r->arena, AsPlacement, 1)};
    if (op->border == AS_RECEIVES) {
      const AsValue *value = &graph->values[op->first_result];
      *choice->layouts = value->pin;
      *choice->placements = as_layouts_get(value->layouts, value->pin)->placement;
    }
    int owner = as_op_follows(graph, i) ? op->partner : i;
    if (!strategies[owner] || op->border == AS_RECEIVES)
      strategies[owner] = choice;
  }
  for (int i = 0; i < graph->op_count; i++)
    if (as_op_follows(graph, i))
      strategies[i] = strategies[graph->ops[i].partner];
}

static bool check_routed(const Reader *r, const AsOpStrategy **strategies) {
  const AsGraph *graph = &r->function->graph;
  for (int i = 0; i < graph->op_count; i++)
    for (int tensor = 0; tensor < as_rule_tensor_count(graph->ops[i].rule); tensor++) {
      const AsValue *value = &graph->values[as_op_value(&graph->ops[i], tensor)];
      if (value->tally && (!strategies[i] || strategies[i]->layouts[tensor] != value->pin))
        return as_diag_error(r->pass->diag, as_op_place(r->function->ops[i].op, r->arena),
                             "tokens that are sorted by expert cannot be resharded");
    }
  return true;
}

bool as_placed_function_read(AsPlacedFunction *placed, AsPass *pass, MlirOperation op) {
  Reader r = {pass, &pass->arena, &placed->function};
  if (!as_function_read(&placed->function, pass, op) || !check_placed(&r))
    return false;
  const AsGraph *graph = &placed->function.graph;
  placed->strategies = AS_NEW(r.arena, const AsOpStrategy *, graph->op_count);
  for (int i = 0; i < graph->op_count; i++)
    if (!placed->function.ops[i].is_reshard && !graph->ops[i].border)
      placed->strategies[i] = choose(&r, &graph->ops[i]);
  choose_for_borders(&r, placed->strategies);
  return check_routed(&r, placed->strategies);
}
