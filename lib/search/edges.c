// There is one table of times for each shape, over the layouts that edges of that shape can meet,
// and an edge maps strategies into it. Costs are cached by what they derive from, so that alike
// blocks share them and a new set of shares costs little.

#include "lib/search/edges.h"

#include <math.h>

typedef struct {
  AsLayouts *layouts;
  AsAxes manual; // on which collectives are forbidden
  bool is_rigid; // every reshard is
  AS_LIST(int) numbers;
  AsMap rows;         // by layout
  AsMap ports;        // rows of each strategy, by array of layouts
  AsRouteTime *times; // a forbidden route has infinite copies
} Table;

// Edges that always cost alike.
typedef struct {
  Table *table;
  int trips;
  int16_t kind, pass;
} Sort;

typedef struct {
  AsPort from, to;
  int sort;
  const int32_t *rows, *columns; // NULL if both ports are of one node
} Edge;

typedef struct AsPricing {
  AsSpace *space;
  AsArena *arena;
  AsMap by_shape, sort_numbers;
  AS_LIST(Table *) tables;
  AS_LIST(Sort) sorts;
  AS_LIST(Edge) edges;
  AsSlack slack;
  AsMap priced_tables, priced_ops, priced_nodes;
} Pricing;

static Table *find_table(Pricing *p, const AsValue *root, bool of_state, AsAxes manual) {
  intptr_t key[] = {(intptr_t)root->layouts, of_state, manual, root->tally != 0};
  AsMapEntry *entry = as_map_insert(&p->by_shape, p->arena, key, sizeof key, NULL);
  if (!entry->pointer) {
    Table *table = entry->pointer = AS_NEW(p->arena, Table, 1);
    *table = (Table){root->layouts, manual, root->tally != 0};
    *AS_PUSH(p->arena, &p->tables) = table;
  }
  return entry->pointer;
}

static int number_sort(Pricing *p, Sort sort) {
  bool added;
  AsMapEntry *entry = as_map_insert(&p->sort_numbers, p->arena, &sort, sizeof sort, &added);
  if (added) {
    entry->integer = p->sorts.count;
    *AS_PUSH(p->arena, &p->sorts) = sort;
  }
  return (int)entry->integer;
}

static const int32_t *map_port(AsSpace *space, Table *table, AsPort port) {
  AsArena *arena = space->arena;
  AsMapEntry *entry =
      as_map_insert(&table->ports, arena, (void *)&port.layouts, sizeof port.layouts, NULL);
  if (entry->pointer)
    return entry->pointer;
  int count = as_space_strategy_count(space, port);
  int32_t *rows = entry->pointer = AS_NEW(arena, int32_t, count);
  for (int s = 0; s < count; s++) {
    bool added;
    AsMapEntry *row = as_map_insert(&table->rows, arena, &port.layouts[s], sizeof(int32_t), &added);
    if (added) {
      row->integer = table->numbers.count;
      *AS_PUSH(arena, &table->numbers) = port.layouts[s];
    }
    rows[s] = (int32_t)row->integer;
  }
  return rows;
}

// A fully sharded parameter is gathered on its tag's axes alone, so that its unit can be one
// launch. On the other axes it is stored as it is used, unless a pin says otherwise.
static AsAxes ungathered_axes(const AsSpace *space, int root) {
  int parameter = space->parameters[root];
  if (parameter == AS_NONE || space->graph->values[parameter].pin != AS_NONE)
    return 0;
  AsAxes sharded = space->graph->arguments[parameter].tag.fully_sharded;
  AsAxes wide = as_mesh_wide_axes(&space->graph->machine->mesh);
  return sharded & wide ? wide & ~sharded : 0;
}

// `is_needed` says that the forward pass waits for the edge.
static void add_edge(Pricing *p, int shared_copy, AsPort to, AsEdgeKind kind, AsAxes manual,
                     AsLoop loop, bool is_needed) {
  AsSpace *space = p->space;
  const AsSharedCopy *from = &space->shared_copies.items[shared_copy];
  Table *table = find_table(p, &space->graph->values[from->root], kind >= AS_EDGE_PARAMETER,
                            manual | ungathered_axes(space, from->root));
  bool is_late = as_slack_pass(&p->slack, space->graph->values[from->root].op) == AS_IN_BACKWARD;
  AsPassKind pass = is_late ? AS_IN_BACKWARD : is_needed ? AS_IN_FORWARD : AS_IN_EITHER;
  Edge edge = {from->port, to,
               number_sort(p, (Sort){table, as_loop_trips(loop), (int16_t)kind, (int16_t)pass})};
  if (from->port.node != to.node) {
    edge.rows = map_port(space, table, from->port);
    edge.columns = map_port(space, table, to);
  }
  *AS_PUSH(p->arena, &p->edges) = edge;
}

static bool breaks_manual(const Table *table, int from, int to) {
  const AsRoute *route = as_reshard_route(table->layouts, from, to);
  for (int i = 0; i < route->hop_count; i++)
    if (route->hops[i].kind < AS_COLLECTIVE_COUNT && (route->hops[i].axes & table->manual))
      return true;
  return false;
}

static void fill_table(Table *table, AsArena *arena) {
  int count = table->numbers.count;
  const int *numbers = table->numbers.items;
  size_t cells = (size_t)count * count;
  table->times = AS_NEW(arena, AsRouteTime, cells);
  for (size_t i = 0; table->is_rigid && i < cells; i++)
    table->times[i].copies = i / count == i % count ? 0 : INFINITY;
  if (table->is_rigid)
    return;
  as_reshard_table(table->layouts, numbers, count, table->times);
  for (size_t i = 0; table->manual && i < cells; i++)
    if (breaks_manual(table, numbers[i / count], numbers[i % count]))
      table->times[i].copies = INFINITY;
}

static bool forward_needs(const AsSlack *slack, const AsUse *use) {
  return use->output == AS_NONE && as_slack_pass(slack, use->time - 1) == AS_IN_FORWARD;
}

void as_space_list_edges(AsSpace *space) {
  const AsGraph *graph = space->graph;
  AsArena *arena = space->arena;
  Pricing *p = space->pricing = AS_NEW(arena, Pricing, 1);
  *p = (Pricing){space, arena, .slack = as_space_find_slack(space)};
  bool loops = as_graph_has_loop(graph);
  const AsUse **first_uses = AS_NEW(arena, const AsUse *, space->shared_copies.count);
  for (const AsUse *use = space->uses.items; use < space->uses.items + space->uses.count; use++)
    for (int copy = use->shared_copy; copy != AS_NONE && !first_uses[copy];
         copy = space->shared_copies.items[copy].source)
      first_uses[copy] = use;
  for (int i = 0; i < space->shared_copies.count; i++) {
    const AsSharedCopy *copy = &space->shared_copies.items[i];
    const AsUse *use = first_uses[i] ? first_uses[i] : &(AsUse){.root = copy->root};
    if (copy->source != AS_NONE)
      add_edge(
          p, copy->source, copy->port,
          as_slack_kind(&p->slack, use, p->slack.copy_kinds[i], false, loops && !copy->loop.number),
          0, copy->loop, forward_needs(&p->slack, use));
  }
  for (int i = 0; i < space->uses.count; i++) {
    const AsUse *use = &space->uses.items[i];
    bool of_gradient = use->output != AS_NONE && graph->outputs[use->output].role == AS_GRADIENT;
    add_edge(p, use->shared_copy, use->rooted,
             as_slack_kind(&p->slack, use, p->slack.use_kinds[i], of_gradient,
                           loops && !use->loop.number),
             use->manual, use->loop, forward_needs(&p->slack, use));
  }
  for (int i = 0; i < p->tables.count; i++)
    fill_table(p->tables.items[i], arena);
}

void as_shares_set(AsShares *shares, AsEdgeKind kind, double share) {
  AsRouteTime *edge = &shares->edges[kind];
  edge->traffic[0] = edge->traffic[1] = edge->latency[0] = edge->latency[1] = (float)share;
}

// Parameter gathers and gradient reductions hide behind compute as long as there is more compute.
AsShares as_space_usual_shares(const AsSpace *space) {
  const AsGraph *graph = space->graph;
  const AsMachine *machine = graph->machine;
  AsAxes wide = as_mesh_wide_axes(&machine->mesh);
  AsCollectiveRate rate = machine->rates[wide][AS_ALL_GATHER];
  double compute = 0, traffic = 0;
  int passes = 1;
  for (int i = 0; i < graph->op_count; i++) {
    // Each microbatch moves all the parameters, but each trip of a scan only a layer of them.
    int trips = as_loop_is_region(graph->ops[i].loop) ? graph->ops[i].loop.trips : 1;
    compute += space->strategies[i] ? space->strategies[i]->kernel_seconds[0] * trips : 0;
    passes = graph->ops[i].backward ? 3 : passes; // two gathers and a reduction
  }
  compute /= as_mesh_group_size(&machine->mesh, wide);
  for (int i = 0; i < graph->argument_count; i++)
    if (graph->arguments[i].role == AS_PARAMETER)
      traffic += passes * as_rate_seconds(rate, as_shape_bytes(&graph->values[i].layouts->example));
  double least = machine->hidden_share[machine->crosses_network[wide]];
  double hidden = traffic > 0 ? least + (1 - least) / (1 + pow(compute / traffic, 2)) : 1;

  AsShares shares = {.kernels = 1, .inner_collectives = 1};
  for (AsEdgeKind kind = 0; kind < AS_EDGE_KIND_COUNT; kind++) {
    shares.edges[kind] = (AsRouteTime){.copies = 1, .packing = 1};
    as_shares_set(&shares, kind,
                  kind == AS_EDGE_PARAMETER || kind == AS_EDGE_GRADIENT ? hidden : 1);
  }
  as_shares_set(&shares, AS_EDGE_COVERED, 0.6);
  // Only a rank's first stage has to wait for these: see lib/cost/detached.h.
  if (graph->pipeline)
    as_shares_set(&shares, AS_EDGE_HOISTED,
                  least + (1 - least) * graph->pipeline->rank_count / graph->pipeline->stage_count);
  // Dearer than the wide sum, whatever that one's share.
  as_shares_set(&shares, AS_EDGE_NARROW, 4);
  return shares;
}

static AsRouteTime find_weights(const Sort *sort, const AsShares *shares) {
  AsRouteTime w = shares->edges[sort->kind];
  bool shares_buckets = sort->kind == AS_EDGE_GRADIENT || sort->kind == AS_EDGE_HOISTED;
  for (int far = 0; far < 2 && shares_buckets; far++)
    w.latency[far] *=
        (float)fmin(1, (double)as_shape_bytes(&sort->table->layouts->example) / AS_BUCKET_BYTES);
  float trips = (float)sort->trips;
  return (AsRouteTime){{w.traffic[0] * trips, w.traffic[1] * trips},
                       {w.latency[0] * trips, w.latency[1] * trips},
                       w.copies * trips,
                       w.packing * trips,
                       {w.unshared[0] * trips, w.unshared[1] * trips},
                       w.exposed * trips,
                       w.crowding * trips};
}

static int64_t weigh(const AsRouteTime *time, const AsRouteTime *w) {
  return isinf(time->copies)
             ? AS_FORBIDDEN
             : as_space_cost(time->traffic[0] * w->traffic[0] + time->traffic[1] * w->traffic[1] +
                             time->latency[0] * w->latency[0] + time->latency[1] * w->latency[1] +
                             time->copies * w->copies + time->packing * w->packing +
                             time->unshared[0] * w->unshared[0] +
                             time->unshared[1] * w->unshared[1] + time->exposed * w->exposed +
                             time->crowding * w->crowding);
}

static const AsCostTable *price_table(Pricing *p, const Table *table, AsRouteTime weights) {
  struct {
    const Table *table;
    AsRouteTime weights;
  } key = {table, weights};
  AsMapEntry *entry = as_map_insert(&p->priced_tables, p->arena, &key, sizeof key, NULL);
  if (!entry->pointer) {
    int count = table->numbers.count;
    size_t cells = (size_t)count * count;
    int64_t *costs = AS_NEW(p->arena, int64_t, cells);
    for (size_t i = 0; i < cells; i++)
      costs[i] = weigh(&table->times[i], &weights);
    entry->pointer =
        as_arena_copy(p->arena, &(AsCostTable){count, count, costs}, 1, sizeof(AsCostTable));
  }
  return entry->pointer;
}

static int64_t add_costs(int64_t a, int64_t b) {
  return AS_MIN(a + b, AS_FORBIDDEN);
}

// A reshard between two ports of one node is a cost of that node.
static void add_to_node(Pricing *p, AsProblemNode *node, const Edge *edge,
                        const AsRouteTime *weights) {
  intptr_t key[] = {(intptr_t)node->costs, (intptr_t)edge->from.layouts, (intptr_t)edge->to.layouts,
                    edge->sort};
  AsMapEntry *entry = as_map_insert(&p->priced_nodes, p->arena, key, sizeof key, NULL);
  if (!entry->pointer) {
    AsLayouts *layouts = p->sorts.items[edge->sort].table->layouts;
    int64_t *costs = AS_NEW(p->arena, int64_t, node->strategy_count);
    for (int s = 0; s < node->strategy_count; s++) {
      AsRouteTime time = as_route_time(
          as_reshard_route(layouts, edge->from.layouts[s], edge->to.layouts[s]), layouts);
      costs[s] = add_costs(node->costs[s], weigh(&time, weights));
    }
    entry->pointer = (void *)as_space_share(p->space, costs, node->strategy_count, sizeof *costs);
  }
  node->costs = entry->pointer;
}

static void price_op(Pricing *p, AsProblemNode *node, int op, const AsShares *shares) {
  const AsStrategies *list = p->space->strategies[op];
  int trips = as_loop_trips(p->space->graph->ops[op].loop);
  intptr_t key[] = {(intptr_t)node->costs, (intptr_t)list, trips, (intptr_t)shares};
  AsMapEntry *entry = as_map_insert(&p->priced_ops, p->arena, key, sizeof key, NULL);
  if (!entry->pointer) {
    int64_t *costs = AS_NEW(p->arena, int64_t, list->count);
    for (int s = 0; s < list->count; s++) {
      double kernel = list->kernel_seconds[s], inner = list->seconds[s] - kernel;
      costs[s] = add_costs(
          node->costs[s],
          as_space_cost(trips * (kernel * shares->kernels + inner * shares->inner_collectives)));
    }
    entry->pointer = (void *)as_space_share(p->space, costs, list->count, sizeof *costs);
  }
  node->costs = entry->pointer;
}

AsProblem as_space_price_passes(AsSpace *space, const AsShares shares[AS_PASS_COUNT]) {
  Pricing *p = space->pricing;
  AsProblemNode *nodes =
      as_arena_copy(p->arena, space->nodes.items, (size_t)space->nodes.count, sizeof *nodes);
  p->priced_ops = p->priced_nodes = (AsMap){0};
  for (int op = 0; op < space->graph->op_count; op++)
    if (space->strategies[op])
      price_op(p, &nodes[space->op_nodes[op]], op, &shares[as_slack_pass(&p->slack, op)]);

  AsRouteTime *weights = AS_NEW(p->arena, AsRouteTime, p->sorts.count);
  const AsCostTable **tables = AS_NEW(p->arena, const AsCostTable *, p->sorts.count);
  for (int i = 0; i < p->sorts.count; i++) {
    weights[i] = find_weights(&p->sorts.items[i], &shares[p->sorts.items[i].pass]);
    tables[i] = price_table(p, p->sorts.items[i].table, weights[i]);
  }
  AsProblemEdge *edges = AS_NEW(p->arena, AsProblemEdge, p->edges.count);
  int count = 0;
  for (int i = 0; i < p->edges.count; i++) {
    const Edge *edge = &p->edges.items[i];
    if (edge->rows)
      edges[count++] = (AsProblemEdge){edge->from.node, edge->to.node, tables[edge->sort],
                                       edge->rows, edge->columns};
    else
      add_to_node(p, &nodes[edge->from.node], edge, &weights[edge->sort]);
  }
  return (AsProblem){space->nodes.count, count, .nodes = nodes, .edges = edges,
                     .limit_bytes = AS_NO_LIMIT};
}

AsProblem as_space_price(AsSpace *space, const AsShares *shares) {
  return as_space_price_passes(space, (AsShares[]){*shares, *shares, *shares});
}

void as_space_charge_memory(AsSpace *space, AsProblem *problem, int time, double seconds_per_byte) {
  AsArena *arena = space->arena;
  AsProblemNode *nodes =
      as_arena_copy(arena, problem->nodes, (size_t)problem->node_count, sizeof *nodes);
  AsMap charged = {0};
  for (int i = 0; i < problem->usage_count; i++) {
    const AsProblemUsage *usage = &problem->usages[i];
    if (time < usage->start || time >= usage->end)
      continue;
    AsProblemNode *node = &nodes[usage->node];
    const void *key[] = {node->costs, usage->bytes};
    AsMapEntry *entry = as_map_insert(&charged, arena, (const void *)key, sizeof key, NULL);
    if (!entry->pointer) {
      int64_t *costs = AS_NEW(arena, int64_t, node->strategy_count);
      for (int s = 0; s < node->strategy_count; s++)
        costs[s] =
            add_costs(node->costs[s], as_space_cost((double)usage->bytes[s] * seconds_per_byte));
      entry->pointer = (void *)as_space_share(space, costs, node->strategy_count, sizeof *costs);
    }
    node->costs = entry->pointer;
  }
  problem->nodes = nodes;
}
