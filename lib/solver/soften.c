// Makes forbidden choices merely dear. When every choice is forbidden, a search of the softened
// problem still finds one that fits and breaks few rules.

#include "lib/solver/presolve.h"

#include "lib/support/map.h"

static const int64_t *soften(AsMap *copies, AsArena *arena, const int64_t *costs, size_t count) {
  uintptr_t key[] = {(uintptr_t)costs, count};
  AsMapEntry *entry = as_map_insert(copies, arena, key, sizeof key, NULL);
  if (!entry->pointer) {
    int64_t *copy = entry->pointer = AS_NEW(arena, int64_t, count);
    for (size_t i = 0; i < count; i++)
      copy[i] = AS_MIN(costs[i], AS_FORBIDDEN - 1);
  }
  return entry->pointer;
}

AsProblem as_problem_soften(const AsProblem *source, AsArena *arena) {
  AsMap copies = {0}, tables = {0};
  AsProblemNode *nodes = as_arena_copy(arena, source->nodes, source->node_count, sizeof *nodes);
  for (int n = 0; n < source->node_count; n++)
    nodes[n].costs = soften(&copies, arena, nodes[n].costs, nodes[n].strategy_count);
  AsProblemEdge *edges = as_arena_copy(arena, source->edges, source->edge_count, sizeof *edges);
  for (int e = 0; e < source->edge_count; e++) {
    AsCostTable table = *edges[e].table;
    table.costs = soften(&copies, arena, table.costs, (size_t)table.row_count * table.column_count);
    edges[e].table = as_map_insert(&tables, arena, &table, sizeof table, NULL)->key;
  }
  AsProblem problem = *source;
  problem.nodes = nodes;
  problem.edges = edges;
  return problem;
}
