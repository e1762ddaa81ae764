// Says what memory each node holds, and when. Whether a reshard makes a second copy depends on two
// nodes at once, which the solver's format cannot say. So at any time only one copy of a root
// counts: the one that the running op wants, or else the newest. The sum is a floor on the real
// use, which keeps the solver's bound valid; the simulator gives each candidate's real use.
//
// A pipeline's stages are pooled: each value counts with the share of it that a rank would hold if
// all stages were alike. That is an estimate, and no floor.

#include "lib/search/space.h"

#include "lib/sharding/owners.h"

typedef struct {
  AsSpace *space;
  const AsGraph *graph;
  int end_time;
  bool *owns;             // by root: it is not a window on memory that another root may count
  const bool *recomputed; // by op, or NULL
  int *second_times;      // by op: when it runs again, or 0
  bool *has_gradient;     // by parameter
  AsMap cache;
  AS_LIST(AsProblemUsage) usages;
} Usages;

typedef struct {
  int node;
  const int64_t *bytes;
} NodeBytes;

static void hold(Usages *l, NodeBytes held, int start, int end) {
  if (start < end)
    *AS_PUSH(l->space->arena, &l->usages) = (AsProblemUsage){held.node, start, end, held.bytes};
}

// A tensor with owners may not be on the fullest rank at all. `hold_owned` counts those that are.
static int64_t floor_bytes(const AsLayouts *layouts, int layout) {
  return as_layouts_owners(layouts, layout) ? 0 : as_layouts_get(layouts, layout)->bytes;
}

// The bytes of `port`, and of `beside` too where that is another layout of the same node.
static NodeBytes bytes_in(Usages *l, int root, AsPort port, const int32_t *beside) {
  const AsLayouts *layouts = l->graph->values[root].layouts;
  const void *key[] = {layouts, port.layouts, beside};
  AsMapEntry *entry = as_map_insert(&l->cache, l->space->arena, key, sizeof key, NULL);
  if (!entry->pointer) {
    int count = as_space_strategy_count(l->space, port);
    int64_t *bytes = AS_NEW(l->space->arena, int64_t, count);
    for (int s = 0; s < count; s++) {
      bytes[s] = floor_bytes(layouts, port.layouts[s]);
      if (beside && beside[s] != port.layouts[s])
        bytes[s] += floor_bytes(layouts, beside[s]);
    }
    entry->pointer = (void *)as_space_share(l->space, bytes, count, sizeof *bytes);
  }
  return (NodeBytes){port.node, entry->pointer};
}

static NodeBytes held_by(Usages *l, int shared_copy) {
  const AsSharedCopy *copies = l->space->shared_copies.items, *h = &copies[shared_copy];
  bool with_source = h->source != AS_NONE && copies[h->source].port.node == h->port.node;
  return bytes_in(l, h->root, h->port, with_source ? copies[h->source].port.layouts : NULL);
}

// An op that aliases takes over its operand's memory if nothing else uses it. Its results are
// then disjoint parts of that memory, provided that together they are no larger.
static bool owns_memory(Usages *l, int root) {
  const AsGraph *graph = l->graph;
  if (root < graph->argument_count ||
      graph->ops[graph->values[root].op].rule->effect == AS_COMPUTES)
    return true;
  const AsOp *op = &graph->ops[graph->values[root].op];
  int base = l->space->roots[op->operands[0]];
  int64_t bytes = 0;
  for (int i = 0; i < op->rule->result_count; i++)
    bytes += as_shape_bytes(&graph->values[op->first_result + i].layouts->example);
  return base >= graph->argument_count && l->owns[base] &&
         (!as_loop_is_region(op->loop) ||
          as_space_home(l->space, base).number == op->loop.number) &&
         l->space->uses.items[l->space->first_uses[base]].next == AS_NONE &&
         bytes <= as_shape_bytes(&graph->values[base].layouts->example);
}

// An op runs again when the backward pass first needs a result of it, or of an op that does too.
static void find_second_times(Usages *l) {
  const AsSpace *space = l->space;
  for (int index = l->graph->op_count - 1; l->recomputed && index >= 0; index--) {
    const AsOp *op = &l->graph->ops[index];
    int *first = &l->second_times[index];
    for (int i = 0; l->recomputed[index] && i < op->rule->result_count; i++)
      for (const AsUse *use = as_space_first_use(space, op->first_result + i); use;
           use = as_space_next_use(space, use)) {
        int time = use->backward ? use->time : l->second_times[use->time - 1];
        *first = time && (!*first || time < *first) ? time : *first;
      }
  }
}

static void hold_root(Usages *l, int root) {
  const AsSpace *space = l->space;
  int op = l->graph->values[root].op;
  NodeBytes made = held_by(l, space->made[root]);
  int time = op + 2; // the first not yet covered
  if (op == AS_NONE || (l->graph->ops[op].rule->effect == AS_COMPUTES &&
                        as_rule_overwritten(l->graph->ops[op].rule) == AS_NONE))
    hold(l, made, op != AS_NONE && l->graph->ops[op].carried ? space->loop_starts[op + 1] : op + 1,
         time);

  const AsUse *previous = NULL, *output = NULL;
  int again = op == AS_NONE ? 0 : l->second_times[op], last_needed = 0;
  for (int u = space->first_uses[root]; u != AS_NONE; u = space->uses.items[u].next) {
    const AsUse *use = &space->uses.items[u];
    NodeBytes waiting = !previous                                   ? made
                        : previous->shared_copy == use->shared_copy ? held_by(l, use->shared_copy)
                                                                    : held_by(l, space->kept[root]);
    if (use->backward)
      time = AS_MAX(time, again);
    else if (use->output == AS_NONE)
      last_needed = AS_MAX(last_needed, l->second_times[use->time - 1]);
    if (use->loop.number != as_space_home(space, root).number && !use->loop.is_branch) {
      int start = AS_MAX(time, space->loop_starts[use->time]),
          end = space->loop_ends[use->time] + 1;
      hold(l, waiting, time, start);
      hold(l, held_by(l, space->kept[root]), start, end);
      time = AS_MAX(time, end);
    }
    hold(l, waiting, time, use->time);
    if (use->time >= time)
      hold(l, bytes_in(l, root, use->rooted, NULL), use->time, use->time + 1);
    time = AS_MAX(time, use->time + 1);
    previous = use;
    output = use->output != AS_NONE ? use : output;
  }
  if (op == AS_NONE)
    hold(l, made, time, l->end_time);
  else if (output)
    hold(l, bytes_in(l, root, output->rooted, NULL), time, l->end_time);
  else if (!again)
    hold(l, held_by(l, space->kept[root]), time, last_needed);
}

static void hold_if_any(Usages *l, int node, const int64_t *bytes, int start, int end) {
  int count = l->space->nodes.items[node].strategy_count;
  for (int s = 0; s < count; s++)
    if (bytes[s]) {
      hold(l, (NodeBytes){node, as_space_share(l->space, bytes, count, sizeof *bytes)}, start, end);
      return;
    }
}

static void hold_optimizer_state(Usages *l, int argument) {
  AsPort port = l->space->shared_copies.items[l->space->made[argument]].port;
  int count = as_space_strategy_count(l->space, port);
  AsArena scratch = {0};
  int64_t *bytes = AS_NEW(&scratch, int64_t, count);
  for (int s = 0; s < count; s++)
    if (!as_layouts_owners(l->graph->values[argument].layouts, port.layouts[s]))
      bytes[s] = as_layouts_optimizer_bytes(l->graph->values[argument].layouts, port.layouts[s],
                                            &l->graph->arguments[argument].optimizers);
  hold_if_any(l, port.node, bytes, 0, l->end_time);
  const AsLayouts *layouts = l->graph->values[argument].layouts;
  int64_t *earlier = AS_NEW(&scratch, int64_t, count);
  for (int s = 0; s < count; s++) {
    earlier[s] = l->graph->accumulates && l->has_gradient[argument]
                     ? floor_bytes(layouts, port.layouts[s])
                     : 0;
    bytes[s] = as_layouts_owners(layouts, port.layouts[s])
                   ? 0
                   : as_layouts_temporary_bytes(layouts, port.layouts[s],
                                                &l->graph->arguments[argument].optimizers);
    bytes[s] = AS_MAX(bytes[s], earlier[s]);
  }
  hold_if_any(l, port.node, earlier, 0, l->end_time - 1);
  hold_if_any(l, port.node, bytes, l->end_time - 1, l->end_time);
  as_arena_release(&scratch);
}

// Owners come from pins, so what they hold is the same under every strategy.
static void hold_owned(Usages *l) {
  const AsGraph *graph = l->graph;
  AsArena scratch = {0};
  AS_LIST(AsHolding) holdings = {0};
  for (int i = 0; i < graph->argument_count; i++) {
    const AsValue *value = &graph->values[i];
    if (value->pin == AS_NONE || !as_layouts_owners(value->layouts, value->pin))
      continue;
    const AsLayout *layout = as_layouts_get(value->layouts, value->pin);
    *AS_PUSH(&scratch, &holdings) =
        (AsHolding){&layout->placement,
                    layout->bytes + as_layouts_optimizer_bytes(value->layouts, value->pin,
                                                               &graph->arguments[i].optimizers)};
  }
  if (holdings.count) {
    int count = l->space->nodes.items[0].strategy_count;
    int64_t *bytes = AS_NEW(&scratch, int64_t, count);
    bytes[0] = as_holdings_find_fullest(holdings.items, holdings.count);
    for (int s = 1; s < count; s++)
      bytes[s] = bytes[0];
    hold_if_any(l, 0, bytes, 0, l->end_time);
  }
  as_arena_release(&scratch);
}

// Scales the usages from `first` on, which are those of one root.
static void pool(Usages *l, int first, int root) {
  const AsGraph *graph = l->graph;
  if (!graph->pipeline || !as_graph_stage(graph, root))
    return;
  AsLoop home = as_space_home(l->space, root);
  const AsUse *last = NULL;
  for (const AsUse *use = as_space_first_use(l->space, root); use;
       use = as_space_next_use(l->space, use))
    last = use;
  bool is_saved = last && last->loop.action != AS_DO_FORWARD && home.action == AS_DO_FORWARD;
  double share = 1.0 / graph->pipeline->rank_count;
  if (home.number)
    share = is_saved ? (double)as_pipeline_in_flight(graph->pipeline, home.trips) /
                           graph->pipeline->stage_count
                     : 1;
  for (AsProblemUsage *usage = l->usages.items + first; usage < l->usages.items + l->usages.count;
       usage++) {
    struct {
      const int64_t *bytes;
      double share;
    } key = {usage->bytes, share};
    AsMapEntry *entry = as_map_insert(&l->cache, l->space->arena, &key, sizeof key, NULL);
    if (!entry->pointer) {
      int count = l->space->nodes.items[usage->node].strategy_count;
      int64_t *bytes = AS_NEW(l->space->arena, int64_t, count);
      for (int s = 0; s < count; s++)
        bytes[s] = (int64_t)((double)usage->bytes[s] * share);
      entry->pointer = (void *)as_space_share(l->space, bytes, count, sizeof *bytes);
    }
    usage->bytes = entry->pointer;
  }
}

void as_space_list_usages(AsSpace *space, const bool *recomputed, AsProblem *problem) {
  const AsGraph *graph = space->graph;
  Usages l = {space,
              graph,
              graph->op_count + 2,
              AS_NEW(space->arena, bool, graph->value_count),
              recomputed,
              AS_NEW(space->arena, int, graph->op_count)};
  l.has_gradient = AS_NEW(space->arena, bool, graph->argument_count);
  for (const AsOutput *output = graph->outputs; output < graph->outputs + graph->output_count;
       output++)
    if (output->role == AS_GRADIENT)
      l.has_gradient[output->argument] = graph->arguments[output->argument].role == AS_PARAMETER;
  find_second_times(&l);
  for (int value = 0; value < graph->value_count; value++) {
    l.owns[value] = space->roots[value] == value && owns_memory(&l, value);
    int first = l.usages.count;
    if (l.owns[value])
      hold_root(&l, value);
    pool(&l, first, value);
  }
  for (int i = 0; i < graph->argument_count; i++) {
    int first = l.usages.count;
    hold_optimizer_state(&l, i);
    pool(&l, first, i);
  }
  hold_owned(&l);
  for (int i = 0; i < graph->op_count; i++)
    if (space->strategies[i])
      hold_if_any(&l, space->op_nodes[i], space->strategies[i]->scratch_bytes, i + 1, i + 2);
  problem->usages = l.usages.items;
  problem->usage_count = l.usages.count;
  problem->time_count = l.end_time;
}
