// Forbids the strategies that tags, local axes and optimizers rule out.
// What `manual` asks of edges is in edges.c.

#include "lib/search/space.h"

typedef enum { WHOLE, SHARDED, AS_STORED, NO_COLLECTIVE, STEPPABLE } Demand;

typedef struct {
  AsSpace *space;
  const AsGraph *graph;
  AsMap cache;
} Tagging;

// What a node's strategies must do with one tensor.
typedef struct {
  const int64_t *costs;
  const AsLayouts *layouts;
  const int32_t *numbers, *stored;
  const AsOp *op; // for NO_COLLECTIVE
  const AsStrategies *strategies;
  AsAxes axes;
  Demand demand;
  const AsOptimizers *optimizers; // for STEPPABLE
} Filter;

static bool runs_collective(const Tagging *t, const Filter *filter, int s) {
  const AsRule *rule = filter->op->rule;
  AsPlacement *placements = AS_NEW(t->space->arena, AsPlacement, as_rule_tensor_count(rule));
  for (int tensor = 0; tensor < as_rule_tensor_count(rule); tensor++)
    placements[tensor] = as_layouts_get(t->graph->values[as_op_value(filter->op, tensor)].layouts,
                                        filter->strategies->layouts[tensor][s])
                             ->placement;
  AsStrategy strategy;
  as_strategy_find(&strategy, rule, &t->graph->machine->mesh, placements);
  AsInnerCollective list[AS_MAX_INNER_COLLECTIVES];
  AsAxes axes = 0;
  for (int i = 0, count = as_strategy_collectives(&strategy, t->graph->machine, list); i < count;
       i++)
    axes |= list[i].axes;
  return axes & filter->axes;
}

static bool allows(const Tagging *t, const Filter *filter, int s) {
  if (filter->demand == NO_COLLECTIVE)
    return !runs_collective(t, filter, s);
  const AsLayout *layout = as_layouts_get(filter->layouts, filter->numbers[s]);
  if (filter->demand == STEPPABLE)
    return as_optimizers_can_step(filter->optimizers, &layout->placement, &t->graph->machine->mesh,
                                  &filter->layouts->shape);
  if (filter->demand == WHOLE)
    return !((layout->sharded | layout->partial) & filter->axes);
  if (filter->demand == SHARDED)
    return !(filter->axes & ~layout->sharded);
  return !((layout->sharded ^ as_layouts_get(filter->layouts, filter->stored[s])->sharded) &
           filter->axes);
}

static void apply(Tagging *t, int index, Filter filter) {
  filter.axes &= as_mesh_wide_axes(&t->graph->machine->mesh);
  if (!filter.axes)
    return;
  AsProblemNode *node = &t->space->nodes.items[index];
  filter.costs = node->costs;
  AsMapEntry *entry = as_map_insert(&t->cache, t->space->arena, &filter, sizeof filter, NULL);
  if (!entry->pointer) {
    int64_t *costs = AS_NEW(t->space->arena, int64_t, node->strategy_count);
    for (int s = 0; s < node->strategy_count; s++)
      costs[s] = allows(t, &filter, s) ? node->costs[s] : AS_FORBIDDEN;
    entry->pointer = (void *)as_space_share(t->space, costs, node->strategy_count, sizeof *costs);
  }
  node->costs = entry->pointer;
}

static void demand(Tagging *t, AsPort port, int value, AsAxes axes, Demand kind) {
  apply(t, port.node,
        (Filter){.layouts = t->graph->values[value].layouts, port.layouts, .axes = axes, kind});
}

static void tag_argument(Tagging *t, int argument) {
  const AsTag *tag = &t->graph->arguments[argument].tag;
  const AsLayouts *layouts = t->graph->values[argument].layouts;
  AsPort stored = t->space->shared_copies.items[t->space->made[argument]].port;
  AsPort kept = t->space->shared_copies.items[t->space->kept[argument]].port;
  demand(t, stored, argument, tag->replicated, WHOLE);
  const AsOptimizers *optimizers =
      as_space_share(t->space, &t->graph->arguments[argument].optimizers, 1, sizeof *optimizers);
  apply(t, stored.node,
        (Filter){.layouts = layouts,
                 stored.layouts,
                 .axes = as_mesh_all_axes(&layouts->machine->mesh),
                 STEPPABLE,
                 optimizers});
  int ranks = as_mesh_group_size(&layouts->machine->mesh, tag->fully_sharded);
  bool divides = false;
  for (int dim = 0; dim < layouts->shape.rank; dim++)
    divides |= !t->graph->even_ends || layouts->shape.sizes[dim] % ranks == 0;
  if (divides && as_shape_elements(&layouts->shape) > 0)
    demand(t, stored, argument, tag->fully_sharded, SHARDED);
  if (kept.node == stored.node)
    apply(t, kept.node,
          (Filter){.layouts = layouts,
                   kept.layouts,
                   stored.layouts,
                   .axes =
                       tag->fully_sharded ? as_mesh_all_axes(&layouts->machine->mesh) : tag->manual,
                   AS_STORED});
}

// A fully sharded parameter is used whole, but may be cast, or a layer taken from it, while it is
// still in shards.
static void tag_use(Tagging *t, const AsUse *use) {
  const AsOp *op = &t->graph->ops[use->time - 1];
  demand(t, use->wanted, use->value, op->tag.replicated | t->graph->local_axes, WHOLE);
  int parameter = t->space->parameters[use->root];
  if (parameter == AS_NONE || as_rule_is_cast(op->rule) || as_op_takes_layer(op))
    return;
  AsAxes axes = t->graph->arguments[parameter].tag.fully_sharded;
  demand(t, use->rooted, use->root, axes, WHOLE);
  // Uses in one pass share one gather.
  const AsSharedCopy *shared_copy = &t->space->shared_copies.items[use->shared_copy];
  if (shared_copy->source != AS_NONE && use->shared_copy != t->space->kept[use->root])
    demand(t, shared_copy->port, use->root, axes, WHOLE);
}

static void tag_op(Tagging *t, int index) {
  const AsOp *op = &t->graph->ops[index];
  for (int value = op->first_result; value < as_op_end_of_results(op); value++)
    demand(t, t->space->shared_copies.items[t->space->made[value]].port, value,
           op->tag.replicated | t->graph->local_axes, WHOLE);
  if (as_rule_may_communicate(op->rule))
    apply(t, t->space->op_nodes[index],
          (Filter){.op = op, t->space->strategies[index], op->tag.manual, NO_COLLECTIVE});
}

void as_space_apply_tags(AsSpace *space) {
  Tagging t = {space, space->graph};
  for (int i = 0; i < t.graph->argument_count; i++)
    tag_argument(&t, i);
  for (int i = 0; i < space->uses.count; i++)
    if (space->uses.items[i].output == AS_NONE)
      tag_use(&t, &space->uses.items[i]);
  for (int i = 0; i < t.graph->op_count; i++)
    if (space->strategies[i])
      tag_op(&t, i);
}
