// Data parallel is stated as demands on parameters alone: each is stored and used whole, each op
// that applies one to the data is split on every axis, and each gradient is made as a partial sum.
// The solver places the ops between, so it splits sequences where the batch is too small. FSDP is
// that same plan with the parameters stored in shards.

#include "lib/search/baselines.h"

// Baselines are shown to two or three digits.
#define GAP 0.01

typedef struct {
  AsSpace *space;
  AsProblemNode *nodes;
  AsArena arena;
  AsMap narrowed;
} Demands;

typedef enum { MOST_WHOLE, MOST_SHARDED, MOST_PARTIAL } Goal;

static int score(const AsLayout *layout, Goal goal) {
  return goal == MOST_WHOLE     ? -__builtin_popcount(layout->sharded | layout->partial)
         : goal == MOST_SHARDED ? __builtin_popcount(layout->sharded)
                                : __builtin_popcount(layout->partial);
}

// Of the strategies still allowed, keeps those that come nearest to the goal.
static void demand(Demands *d, AsPort port, int value, Goal goal) {
  const AsLayouts *layouts = d->space->graph->values[value].layouts;
  AsProblemNode *node = &d->nodes[port.node];
  intptr_t key[] = {(intptr_t)node->costs, (intptr_t)port.layouts, (intptr_t)layouts, goal};
  AsMapEntry *entry = as_map_insert(&d->narrowed, &d->arena, key, sizeof key, NULL);
  if (!entry->pointer) {
    int best = -AS_MAX_AXES;
    for (int s = 0; s < node->strategy_count; s++)
      if (node->costs[s] < AS_FORBIDDEN)
        best = AS_MAX(best, score(as_layouts_get(layouts, port.layouts[s]), goal));
    int64_t *costs = AS_NEW(&d->arena, int64_t, node->strategy_count);
    for (int s = 0; s < node->strategy_count; s++)
      costs[s] = score(as_layouts_get(layouts, port.layouts[s]), goal) == best ? node->costs[s]
                                                                               : AS_FORBIDDEN;
    entry->pointer = (void *)as_space_share(d->space, costs, node->strategy_count, sizeof *costs);
  }
  node->costs = entry->pointer;
}

// By value, whether it depends on an input.
static const bool *find_data(const AsGraph *graph, AsArena *arena) {
  bool *is_data = AS_NEW(arena, bool, graph->value_count);
  bool *has_data = AS_NEW(arena, bool, graph->op_count); // a channel's is with its first op
  for (int i = 0; i < graph->argument_count; i++)
    is_data[i] = !as_role_is_state(graph->arguments[i].role);
  for (int index = 0; index < graph->op_count; index++) {
    const AsOp *op = &graph->ops[index];
    bool *has = &has_data[as_op_follows(graph, index) ? op->partner : index];
    for (int i = 0; i < op->rule->operand_count; i++)
      *has |= is_data[op->operands[i]];
    for (int i = 0; i < op->rule->result_count; i++)
      is_data[op->first_result + i] = *has;
  }
  return is_data;
}

static void demand_data_parallel(Demands *d) {
  const AsSpace *space = d->space;
  const AsGraph *graph = space->graph;
  const bool *is_data = find_data(graph, &d->arena);
  bool *applies = AS_NEW(&d->arena, bool, graph->op_count + 1); // a parameter, by time
  for (int i = 0; i < space->shared_copies.count; i++) {
    const AsSharedCopy *shared_copy = &space->shared_copies.items[i];
    if (space->parameters[shared_copy->root] != AS_NONE)
      demand(d, shared_copy->port, shared_copy->root, MOST_WHOLE);
  }
  const AsUse *end = space->uses.items + space->uses.count;
  for (const AsUse *use = space->uses.items; use < end; use++)
    if (use->output == AS_NONE && space->parameters[use->root] != AS_NONE) {
      demand(d, use->wanted, use->value, MOST_WHOLE);
      applies[use->time] = true;
    }
  for (const AsUse *use = space->uses.items; use < end; use++) {
    if (!is_data[use->root])
      continue;
    if (use->output == AS_NONE && applies[use->time])
      demand(d, use->wanted, use->value, MOST_SHARDED);
    bool sums = use->output == AS_NONE && graph->ops[use->time - 1].carried;
    if (sums || (use->output != AS_NONE && graph->outputs[use->output].role == AS_GRADIENT)) {
      demand(d, as_space_made(space, use->root), use->root, MOST_PARTIAL);
      if (use->shared_copy != space->made[use->root])
        demand(d, space->shared_copies.items[use->shared_copy].port, use->root, MOST_PARTIAL);
    }
  }
}

static bool takes_layer(const AsSpace *space, const AsUse *use) {
  return use && use->output == AS_NONE && as_op_takes_layer(&space->graph->ops[use->time - 1]);
}

int as_space_full_shard(const AsSpace *space, int argument, bool keeps) {
  const AsLayouts *layouts = space->graph->values[argument].layouts;
  AsPort stored = as_space_made(space, argument);
  AsPort kept = space->shared_copies.items[space->kept[argument]].port;
  int best = 0, dim = takes_layer(space, as_space_first_use(space, argument));
  int64_t least = INT64_MAX;
  for (int s = 0; s < as_space_strategy_count(space, stored); s++) {
    const AsLayout *layout = as_layouts_get(layouts, stored.layouts[s]);
    int64_t rank = layout->bytes;
    if (layout->sharded == as_mesh_wide_axes(&layouts->machine->mesh) &&
        layout->sharded == as_placement_dim_axes(&layout->placement, dim))
      rank = 0;
    if (rank < least && (kept.node != stored.node || kept.layouts == stored.layouts ||
                         kept.layouts[s] == (keeps ? 0 : stored.layouts[s]))) {
      least = rank;
      best = s;
    }
  }
  return best;
}

// A loop takes each layer from the rank's own part of a stack, and gathers only that.
static void take_layers_locally(const AsSpace *space, int argument, int32_t *choice) {
  int kept = as_port_layout(space->shared_copies.items[space->kept[argument]].port, choice);
  for (const AsUse *use = as_space_first_use(space, argument); use;
       use = as_space_next_use(space, use))
    for (int s = 0; takes_layer(space, use) && s < as_space_strategy_count(space, use->rooted); s++)
      if (use->rooted.layouts[s] == kept)
        choice[use->rooted.node] = s;
}

static int32_t *shard_fully(const AsSpace *space, const int32_t *data_parallel, bool keeps) {
  int32_t *choice =
      as_arena_copy(space->arena, data_parallel, (size_t)space->nodes.count, sizeof *choice);
  for (int i = 0; i < space->graph->argument_count; i++)
    if (space->graph->arguments[i].role == AS_PARAMETER) {
      choice[as_space_made(space, i).node] = as_space_full_shard(space, i, keeps);
      take_layers_locally(space, i, choice);
    }
  return choice;
}

// One that does not fit is scheduled as if it did.
static AsVerdict judge(const AsSpace *space, const int32_t *choice, AsOverlapOptions options) {
  int64_t work = 0;
  if (as_space_memory(space, choice, NULL, &work).peak_bytes > options.limit_bytes)
    options.limit_bytes = AS_NO_LIMIT;
  return as_space_judge(space, choice, NULL, &options);
}

// A copy of the graph with no pin and no tag, or NULL if it has none.
static const AsGraph *set_free(const AsGraph *graph, AsArena *arena) {
  AsGraph *copy = as_arena_copy(arena, graph, 1, sizeof *graph);
  copy->arguments =
      as_arena_copy(arena, graph->arguments, (size_t)graph->argument_count, sizeof(AsArgument));
  copy->values = as_arena_copy(arena, graph->values, (size_t)graph->value_count, sizeof(AsValue));
  copy->ops = as_arena_copy(arena, graph->ops, (size_t)graph->op_count, sizeof(AsOp));
  copy->outputs =
      as_arena_copy(arena, graph->outputs, (size_t)graph->output_count, sizeof(AsOutput));
  bool bound = false;
  for (int i = 0; i < graph->argument_count; i++) {
    bound |= as_tag_axes(&graph->arguments[i].tag) != 0;
    copy->arguments[i].tag = (AsTag){0};
  }
  for (int i = 0; i < graph->op_count; i++) {
    bound |= as_tag_axes(&graph->ops[i].tag) != 0;
    copy->ops[i].tag = (AsTag){0};
  }
  for (int i = 0; i < graph->value_count; i++) {
    bound |= graph->values[i].pin != AS_NONE;
    copy->values[i].pin = AS_NONE;
  }
  for (int i = 0; i < graph->output_count; i++) {
    bound |= graph->outputs[i].pin != AS_NONE;
    copy->outputs[i].pin = AS_NONE;
  }
  return bound ? copy : NULL;
}

void as_space_judge_baselines(AsSpace *space, const AsOverlapOptions *options,
                              AsBaseline baselines[AS_BASELINE_COUNT],
                              AsTuned usual[AS_USUAL_COUNT]) {
  const AsGraph *graph = space->graph;
  bool has_parameters = false;
  for (int i = 0; i < graph->argument_count; i++)
    has_parameters |= graph->arguments[i].role == AS_PARAMETER;
  if (!has_parameters || !as_mesh_wide_axes(&graph->machine->mesh))
    return;

  Demands d = {0};
  const AsGraph *freed = set_free(graph, &d.arena);
  AsSpace *open = freed ? as_space_create(freed, AS_NO_LIMIT, &d.arena) : space;
  AsProblem problem = open->problem;
  d.space = open;
  d.nodes = as_arena_copy(&d.arena, problem.nodes, (size_t)problem.node_count, sizeof *d.nodes);
  demand_data_parallel(&d);
  problem.nodes = d.nodes;
  problem.usage_count = 0;
  problem.limit_bytes = AS_NO_LIMIT;
  int32_t *whole = as_solve(&problem, &(AsSolveOptions){AS_ROUGH, .gap = GAP}, open->arena).choice;
  AsTuned plans[AS_USUAL_COUNT] = {[AS_DATA_PARALLEL] = {whole},
                                   [AS_FSDP] = {shard_fully(open, whole, false)},
                                   [AS_BASELINE_COUNT] = {shard_fully(open, whole, true)}};
  for (int i = 0; i < AS_BASELINE_COUNT; i++) {
    plans[i].verdict = judge(open, plans[i].choice, *options);
    baselines[i] =
        (AsBaseline){plans[i].verdict.step_seconds, plans[i].verdict.blocking.peak_bytes};
  }
  if (!freed)
    memcpy(usual, plans, sizeof plans);
  as_arena_release(&d.arena);
}
