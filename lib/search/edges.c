// Prices the reshards between shared copies and their users. There is one table for each shape,
// over the layouts that edges of that shape can meet, and an edge maps strategies into it.

#include "lib/search/space.h"

#include "lib/cost/reshard.h"

typedef struct {
  AsLayouts *layouts;
  double share;  // of the time that counts
  AsAxes manual; // on which collectives are forbidden
  AS_LIST(int) numbers;
  AsMap rows;  // by layout
  AsMap ports; // rows of each strategy, by array of layouts
  AsCostTable table;
} Table;

typedef struct {
  AsSpace *space;
  AsMap by_shape;
  AS_LIST(Table *) tables;
  AS_LIST(AsProblemEdge) edges;
} Pricing;

static Table *find_table(Pricing *p, AsLayouts *layouts, bool hidden, AsAxes manual, int trips) {
  AsArena *arena = p->space->arena;
  intptr_t key[] = {(intptr_t)layouts, hidden, manual, trips};
  AsMapEntry *entry = as_map_insert(&p->by_shape, arena, key, sizeof key, NULL);
  if (!entry->pointer) {
    Table *table = entry->pointer = AS_NEW(arena, Table, 1);
    *table = (Table){layouts, (hidden ? p->space->exposed_share : 1) * trips, manual};
    *AS_PUSH(arena, &p->tables) = table;
  }
  return entry->pointer;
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

// A reshard between two ports of one node is a cost of that node.
static void add_to_node(AsSpace *space, const Table *table, AsPort from, AsPort to) {
  AsProblemNode *node = &space->nodes.items[from.node];
  int64_t *costs = AS_NEW(space->arena, int64_t, node->strategy_count);
  for (int s = 0; s < node->strategy_count; s++) {
    const AsRoute *route = as_reshard_route(table->layouts, from.layouts[s], to.layouts[s]);
    costs[s] = node->costs[s] + as_space_cost(route->seconds * table->share);
  }
  node->costs = as_space_share(space, costs, node->strategy_count, sizeof *costs);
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

static void add_edge(Pricing *p, int shared_copy, AsPort to, bool is_gradient, AsAxes manual,
                     AsLoop loop) {
  AsSpace *space = p->space;
  const AsGraph *graph = space->graph;
  const AsSharedCopy *from = &space->shared_copies.items[shared_copy];
  bool hidden = is_gradient || space->parameters[from->root] != AS_NONE;
  Table *table = find_table(p, graph->values[from->root].layouts, hidden,
                            manual | ungathered_axes(space, from->root), as_loop_trips(loop));
  if (from->port.node == to.node) {
    add_to_node(space, table, from->port, to);
    return;
  }
  const int32_t *rows = map_port(space, table, from->port), *columns = map_port(space, table, to);
  *AS_PUSH(space->arena, &p->edges) =
      (AsProblemEdge){from->port.node, to.node, &table->table, rows, columns};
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
  size_t cells = (size_t)count * count;
  AsArena scratch = {0};
  double *seconds = AS_NEW(&scratch, double, cells);
  as_reshard_table(table->layouts, table->numbers.items, count, seconds);
  int64_t *costs = AS_NEW(arena, int64_t, cells);
  const int *numbers = table->numbers.items;
  for (size_t i = 0; i < cells; i++)
    costs[i] = table->manual && breaks_manual(table, numbers[i / count], numbers[i % count])
                   ? AS_FORBIDDEN
                   : as_space_cost(seconds[i] * table->share);
  table->table = (AsCostTable){count, count, costs};
  as_arena_release(&scratch);
}

// By use: it is a gradient on its way to an output, if only through the sum over microbatches.
static const bool *find_gradients(const AsSpace *space) {
  const AsGraph *graph = space->graph;
  bool *gradients = AS_NEW(space->arena, bool, space->uses.count);
  for (int i = 0; i < space->uses.count; i++) {
    const AsUse *use = &space->uses.items[i];
    gradients[i] = use->output != AS_NONE ? graph->outputs[use->output].role == AS_GRADIENT
                                          : graph->ops[use->time - 1].carried;
  }
  return gradients;
}

void as_space_price_edges(AsSpace *space) {
  AsProblem *problem = &space->problem;
  Pricing p = {space};
  const bool *gradients = find_gradients(space);
  for (int i = 0; i < space->shared_copies.count; i++) {
    const AsSharedCopy *shared_copy = &space->shared_copies.items[i];
    // A parameter's node has already paid for the copy that it keeps.
    if (shared_copy->source != AS_NONE &&
        space->shared_copies.items[shared_copy->source].port.node != shared_copy->port.node)
      add_edge(&p, shared_copy->source, shared_copy->port, false, 0, shared_copy->loop);
  }
  for (int i = 0; i < space->uses.count; i++) {
    const AsUse *use = &space->uses.items[i];
    add_edge(&p, use->shared_copy, use->rooted, gradients[i], use->manual, use->loop);
  }
  for (int i = 0; i < p.tables.count; i++)
    fill_table(p.tables.items[i], space->arena);
  problem->edges = p.edges.items;
  problem->edge_count = p.edges.count;
}
