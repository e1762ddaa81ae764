// Shrinks a problem without losing any allowed choice. Strategies with no allowed partner across
// some edge are dropped (arc consistency). A node whose strategy follows from a neighbour's joins
// that neighbour. Parallel edges become one, which tightens the relaxation. Every derived array is
// cached by its sources, so what was shared stays shared.

#include "lib/solver/presolve.h"

#include "lib/solver/network.h"
#include "lib/support/map.h"

#include <string.h>

enum { MAX_ROUNDS = 4, MAX_MERGED_ENTRIES = 1 << 15 };

typedef struct {
  const AsProblem *source;
  AsArena *arena, scratch;
  AsMap interned, derived, drop_sets, partners;
  AS_LIST(int) strict_edges; // those with a forbidden entry
  int *first_strict, *strict_by_node;
  bool **dropped; // by node and strategy; NULL if none is
  int *leaders, *counts;
  const int32_t **picks;
  bool changed;
} Presolver;

static const void *intern(Presolver *p, const void *data, size_t bytes) {
  return as_map_insert(&p->interned, p->arena, data, bytes, NULL)->key;
}

typedef enum { HAS_FORBIDDEN, PICKED_MAP, PICKED_VALUES, MERGED_TABLE } Derivation;

static AsMapEntry *find_derived(Presolver *p, Derivation kind, const void *array, const void *pick,
                                size_t count, bool *added) {
  uintptr_t key[] = {kind, (uintptr_t)array, (uintptr_t)pick, count};
  return as_map_insert(&p->derived, &p->scratch, key, sizeof key, added);
}

static bool has_forbidden(Presolver *p, const int64_t *costs, size_t count) {
  bool added;
  AsMapEntry *entry = find_derived(p, HAS_FORBIDDEN, costs, NULL, count, &added);
  for (size_t i = 0; added && i < count && !entry->integer; i++)
    entry->integer = costs[i] >= AS_FORBIDDEN;
  return entry->integer;
}

static const int32_t *pick_map(Presolver *p, const int32_t *map, const int32_t *pick, int count) {
  if (!map || !pick)
    return map ? map : pick;
  AsMapEntry *entry = find_derived(p, PICKED_MAP, map, pick, count, NULL);
  if (!entry->pointer) {
    int32_t *picked = AS_NEW(&p->scratch, int32_t, count);
    for (int s = 0; s < count; s++)
      picked[s] = map[pick[s]];
    entry->pointer = (void *)intern(p, picked, count * sizeof *picked);
  }
  return entry->pointer;
}

static const int64_t *pick_values(Presolver *p, const int64_t *values, const int32_t *pick,
                                  int count) {
  if (!pick)
    return values;
  AsMapEntry *entry = find_derived(p, PICKED_VALUES, values, pick, count, NULL);
  if (!entry->pointer) {
    int64_t *picked = AS_NEW(&p->scratch, int64_t, count);
    for (int s = 0; s < count; s++)
      picked[s] = values[pick[s]];
    entry->pointer = (void *)intern(p, picked, count * sizeof *picked);
  }
  return entry->pointer;
}

static void list_strict_edges(Presolver *p) {
  const AsProblem *source = p->source;
  p->first_strict = AS_NEW(&p->scratch, int, source->node_count + 2);
  for (int e = 0; e < source->edge_count; e++) {
    const AsProblemEdge *edge = &source->edges[e];
    const AsCostTable *table = edge->table;
    if (has_forbidden(p, table->costs, (size_t)table->row_count * table->column_count)) {
      *AS_PUSH(&p->scratch, &p->strict_edges) = e;
      p->first_strict[edge->from + 2]++;
      p->first_strict[edge->to + 2]++;
    }
  }
  for (int n = 0; n < source->node_count; n++)
    p->first_strict[n + 2] += p->first_strict[n + 1];
  p->strict_by_node = AS_NEW(&p->scratch, int, 2 * (size_t)p->strict_edges.count);
  for (int i = 0; i < p->strict_edges.count; i++) {
    int e = p->strict_edges.items[i];
    p->strict_by_node[p->first_strict[source->edges[e].from + 1]++] = e;
    p->strict_by_node[p->first_strict[source->edges[e].to + 1]++] = e;
  }
}

static bool is_kept(const Presolver *p, int node, int strategy) {
  return !p->dropped[node] || !p->dropped[node][strategy];
}

static void drop(Presolver *p, int node, int strategy) {
  if (!p->dropped[node])
    p->dropped[node] = AS_NEW(&p->scratch, bool, p->source->nodes[node].strategy_count);
  p->dropped[node][strategy] = p->changed = true;
  p->counts[node]--;
}

enum { NO_PARTNER = -1, MANY_PARTNERS = -2 };

// Returns, by strategy at `node`, the one that the edge's other end may take with it.
static const int32_t *find_partners(Presolver *p, const AsProblemEdge *edge, int node) {
  int other = edge->from + edge->to - node;
  int count = p->source->nodes[node].strategy_count;
  int other_count = p->source->nodes[other].strategy_count;
  const void *dropped = p->dropped[other]
                            ? as_map_insert(&p->drop_sets, &p->scratch, p->dropped[other],
                                            other_count * sizeof(bool), NULL)
                                  ->key
                            : NULL;
  uintptr_t key[] = {(uintptr_t)edge->table, (uintptr_t)edge->rows, (uintptr_t)edge->columns,
                     (uintptr_t)dropped,     node == edge->from,    (uintptr_t)count,
                     (uintptr_t)other_count};
  AsMapEntry *entry = as_map_insert(&p->partners, &p->scratch, key, sizeof key, NULL);
  if (entry->pointer)
    return entry->pointer;
  int32_t *partners = entry->pointer = AS_NEW(&p->scratch, int32_t, count);
  for (int s = 0; s < count; s++) {
    partners[s] = NO_PARTNER;
    for (int t = 0; t < other_count && partners[s] != MANY_PARTNERS; t++)
      if (is_kept(p, other, t) &&
          (node == edge->from ? as_edge_cost(edge, s, t) : as_edge_cost(edge, t, s)) < AS_FORBIDDEN)
        partners[s] = partners[s] == NO_PARTNER ? t : MANY_PARTNERS;
  }
  return partners;
}

// Returns false if a node loses every strategy.
static bool drop_unsupported(Presolver *p) {
  const AsProblem *source = p->source;
  int *stack = AS_NEW(&p->scratch, int, source->node_count), depth = 0;
  bool *stacked = AS_NEW(&p->scratch, bool, source->node_count);
  for (int n = source->node_count - 1; n >= 0; n--) {
    const AsProblemNode *node = &source->nodes[n];
    p->counts[n] = node->strategy_count;
    if (has_forbidden(p, node->costs, node->strategy_count))
      for (int s = 0; s < node->strategy_count; s++)
        if (node->costs[s] >= AS_FORBIDDEN)
          drop(p, n, s);
    stack[depth++] = n;
    stacked[n] = true;
  }
  while (depth) {
    int changed = stack[--depth];
    stacked[changed] = false;
    if (!p->counts[changed])
      return false;
    for (int i = p->first_strict[changed]; i < p->first_strict[changed + 1]; i++) {
      const AsProblemEdge *edge = &source->edges[p->strict_by_node[i]];
      int node = edge->from + edge->to - changed, before = p->counts[node];
      const int32_t *partners = find_partners(p, edge, node);
      for (int s = 0; s < source->nodes[node].strategy_count; s++)
        if (is_kept(p, node, s) && partners[s] == NO_PARTNER)
          drop(p, node, s);
      if (p->counts[node] < before && !stacked[node]) {
        stacked[node] = true;
        stack[depth++] = node;
      }
    }
  }
  return true;
}

// Makes the other end of `edge` follow `node`, if each strategy here allows just one there.
static bool try_to_lead(Presolver *p, const AsProblemEdge *edge, int node, int32_t *pick) {
  int other = edge->from + edge->to - node, count = p->counts[p->leaders[node]];
  if (p->leaders[other] >= 0)
    return false;
  const int32_t *partners = find_partners(p, edge, node);
  for (int s = 0; s < count; s++) {
    pick[s] = partners[as_index_map(p->picks[node], s)];
    if (pick[s] == MANY_PARTNERS)
      return false;
  }
  p->leaders[other] = p->leaders[node];
  p->picks[other] = intern(p, pick, count * sizeof *pick);
  return p->changed = true;
}

static void find_leaders(Presolver *p) {
  const AsProblem *source = p->source;
  int width = 0;
  for (int n = 0; n < source->node_count; n++) {
    p->leaders[n] = -1;
    width = AS_MAX(width, p->counts[n]);
  }
  int32_t *pick = AS_NEW(&p->scratch, int32_t, width);
  int *stack = AS_NEW(&p->scratch, int, source->node_count);
  for (int leader = 0; leader < source->node_count; leader++) {
    if (p->leaders[leader] >= 0)
      continue;
    p->leaders[leader] = leader;
    if (p->dropped[leader]) {
      for (int s = 0, count = 0; count < p->counts[leader]; s++)
        if (is_kept(p, leader, s))
          pick[count++] = s;
      p->picks[leader] = intern(p, pick, p->counts[leader] * sizeof *pick);
    }
    stack[0] = leader;
    for (int depth = p->counts[leader] > 1; depth;) {
      int node = stack[--depth];
      for (int i = p->first_strict[node]; i < p->first_strict[node + 1]; i++) {
        const AsProblemEdge *edge = &source->edges[p->strict_by_node[i]];
        if (try_to_lead(p, edge, node, pick))
          stack[depth++] = edge->from + edge->to - node;
      }
    }
  }
}

// Returns the costs of a node of the reduction, as a copy that may be added to.
static int64_t *own_costs(Presolver *p, AsProblemNode *nodes, int64_t **owned, int node) {
  if (!owned[node])
    owned[node] =
        as_arena_copy(&p->scratch, nodes[node].costs, nodes[node].strategy_count, sizeof(int64_t));
  return owned[node];
}

// Makes `edge` also carry the cost of `twin`, which joins the same nodes.
static void merge_edges(Presolver *p, AsProblemEdge *edge, const AsProblemEdge *twin, int rows,
                        int columns) {
  bool flipped = twin->from != edge->from;
  uintptr_t key[] = {MERGED_TABLE,
                     (uintptr_t)edge->table,
                     (uintptr_t)edge->rows,
                     (uintptr_t)edge->columns,
                     (uintptr_t)twin->table,
                     (uintptr_t)twin->rows,
                     (uintptr_t)twin->columns,
                     flipped,
                     (uintptr_t)rows,
                     (uintptr_t)columns};
  AsMapEntry *entry = as_map_insert(&p->derived, &p->scratch, key, sizeof key, NULL);
  if (!entry->pointer) {
    int64_t *costs = AS_NEW(p->arena, int64_t, rows *columns);
    for (int i = 0; i < rows; i++)
      for (int j = 0; j < columns; j++)
        costs[i * columns + j] =
            as_cost_add(as_edge_cost(edge, i, j),
                        flipped ? as_edge_cost(twin, j, i) : as_edge_cost(twin, i, j));
    entry->pointer =
        as_arena_copy(p->arena, &(AsCostTable){rows, columns, costs}, 1, sizeof(AsCostTable));
  }
  *edge = (AsProblemEdge){edge->from, edge->to, entry->pointer};
}

// Edges within one node, or to a node of one strategy, become costs of a node.
static void build_edges(Presolver *p, AsProblem *problem, AsProblemNode *nodes, int64_t **owned) {
  AsProblemEdge *edges = AS_NEW(p->arena, AsProblemEdge, p->source->edge_count);
  AsMap by_ends = {0};
  for (int e = 0; e < p->source->edge_count; e++) {
    const AsProblemEdge *old = &p->source->edges[e];
    int from = p->leaders[old->from], to = p->leaders[old->to];
    int rows = nodes[from].strategy_count, columns = nodes[to].strategy_count;
    AsProblemEdge edge = {from, to, old->table, pick_map(p, old->rows, p->picks[old->from], rows),
                          pick_map(p, old->columns, p->picks[old->to], columns)};
    if (from == to || rows == 1 || columns == 1) {
      int64_t *costs = own_costs(p, nodes, owned, rows == 1 ? to : from);
      for (int s = 0; s < AS_MAX(rows, columns); s++)
        costs[s] =
            as_cost_add(costs[s], as_edge_cost(&edge, rows > 1 ? s : 0, columns > 1 ? s : 0));
      continue;
    }
    int key[] = {AS_MIN(from, to), AS_MAX(from, to)};
    bool added;
    AsMapEntry *entry = as_map_insert(&by_ends, &p->scratch, key, sizeof key, &added);
    if (added || (int64_t)rows * columns > MAX_MERGED_ENTRIES) {
      entry->integer = problem->edge_count;
      edges[problem->edge_count++] = edge;
    } else {
      AsProblemEdge *first = &edges[entry->integer];
      merge_edges(p, first, &edge, nodes[first->from].strategy_count,
                  nodes[first->to].strategy_count);
    }
  }
  problem->edges = edges;
}

// Also renumbers `leaders` as nodes of the result.
static AsProblem build_problem(Presolver *p) {
  const AsProblem *source = p->source;
  AsProblem problem = {.usage_count = source->usage_count,
                       .time_count = source->time_count,
                       .limit_bytes = source->limit_bytes};
  AsProblemNode *nodes = AS_NEW(p->arena, AsProblemNode, source->node_count);
  int64_t **owned = AS_NEW(&p->scratch, int64_t *, source->node_count);
  for (int n = 0; n < source->node_count; n++) {
    bool leads = p->leaders[n] == n;
    int count = p->counts[p->leaders[n]];
    const int64_t *costs = pick_values(p, source->nodes[n].costs, p->picks[n], count);
    p->leaders[n] = leads ? problem.node_count++ : p->leaders[p->leaders[n]];
    if (leads) {
      nodes[p->leaders[n]] = (AsProblemNode){count, costs};
      continue;
    }
    int64_t *sums = own_costs(p, nodes, owned, p->leaders[n]);
    for (int s = 0; s < count; s++)
      sums[s] = as_cost_add(sums[s], costs[s]);
  }
  build_edges(p, &problem, nodes, owned);
  for (int n = 0; n < problem.node_count; n++)
    if (owned[n])
      nodes[n].costs = intern(p, owned[n], nodes[n].strategy_count * sizeof(int64_t));
  problem.nodes = nodes;

  AsProblemUsage *usages = AS_NEW(p->arena, AsProblemUsage, source->usage_count);
  for (int u = 0; u < source->usage_count; u++) {
    const AsProblemUsage *old = &source->usages[u];
    int node = p->leaders[old->node];
    usages[u] = (AsProblemUsage){
        node, old->start, old->end,
        pick_values(p, old->bytes, p->picks[old->node], nodes[node].strategy_count)};
  }
  problem.usages = usages;
  return problem;
}

bool as_presolve(AsPresolved *presolved, const AsProblem *source, AsArena *arena) {
  int *leaders = AS_NEW(arena, int, source->node_count);
  const int32_t **picks = AS_NEW(arena, const int32_t *, source->node_count);
  for (int n = 0; n < source->node_count; n++)
    leaders[n] = n;
  *presolved = (AsPresolved){*source, source->node_count, leaders, picks};

  bool allowed = true, changed = true;
  for (int round = 0; round < MAX_ROUNDS && allowed && changed; round++) {
    Presolver p = {.source = &presolved->problem, .arena = arena};
    int count = p.source->node_count;
    p.dropped = AS_NEW(&p.scratch, bool *, count);
    p.leaders = AS_NEW(&p.scratch, int, count);
    p.counts = AS_NEW(&p.scratch, int, count);
    p.picks = AS_NEW(&p.scratch, const int32_t *, count);
    list_strict_edges(&p);
    allowed = drop_unsupported(&p);
    if (allowed) {
      find_leaders(&p);
      presolved->problem = build_problem(&p);
      for (int n = 0; n < source->node_count; n++) {
        int middle = leaders[n];
        leaders[n] = p.leaders[middle];
        picks[n] = pick_map(&p, picks[n], p.picks[middle],
                            presolved->problem.nodes[leaders[n]].strategy_count);
      }
    }
    changed = p.changed;
    as_arena_release(&p.scratch);
  }
  return allowed;
}

void as_presolved_expand(const AsPresolved *presolved, const int32_t *choice, int32_t *expanded) {
  for (int n = 0; n < presolved->source_count; n++)
    expanded[n] = as_index_map(presolved->picks[n], choice[presolved->leaders[n]]);
}
