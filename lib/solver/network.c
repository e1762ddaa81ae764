// Lays a problem out for searching. Each edge gets a port at either end, with a float matrix of
// just the rows and columns that its maps use. Matrices and maps are cached by what they are made
// from, so repeated blocks go on sharing them.

#include "lib/solver/network.h"

#include "lib/support/map.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// A map of an edge's end, renumbered to skip unused rows.
typedef struct {
  int count;
  const int32_t *used; // the table's row for each of ours; equal lists are one pointer
  const int32_t *rows; // by strategy
} Side;

typedef struct {
  AsArena *arena, scratch;
  AsMap sides, row_lists, matrices;
} Builder;

static const Side *find_side(Builder *b, const int32_t *map, int strategy_count, int row_count) {
  uintptr_t key[] = {(uintptr_t)map, (uintptr_t)strategy_count, (uintptr_t)row_count};
  AsMapEntry *entry = as_map_insert(&b->sides, &b->scratch, key, sizeof key, NULL);
  if (entry->pointer)
    return entry->pointer;

  Side *side = entry->pointer = AS_NEW(&b->scratch, Side, 1);
  int32_t *number = AS_NEW(&b->scratch, int32_t, row_count);
  int32_t *used = AS_NEW(&b->scratch, int32_t, row_count);
  for (int s = 0; s < strategy_count; s++)
    number[as_index_map(map, s)] = 1;
  for (int row = 0; row < row_count; row++)
    if (number[row]) {
      number[row] = side->count;
      used[side->count++] = row;
    }
  int32_t *rows = AS_NEW(b->arena, int32_t, strategy_count);
  for (int s = 0; s < strategy_count; s++)
    rows[s] = number[as_index_map(map, s)];
  side->rows = rows;
  side->used =
      as_map_insert(&b->row_lists, &b->scratch, used, side->count * sizeof *used, NULL)->key;
  return side;
}

static float round_down(int64_t cost) {
  if (cost >= AS_FORBIDDEN)
    return (float)AS_BARRED;
  // A float holds 24 bits exactly.
  int excess = cost >> 24 ? 40 - __builtin_clzll((uint64_t)cost) : 0;
  return (float)(cost >> excess << excess);
}

static const AsMatrix *find_matrix(Builder *b, const AsCostTable *table, const Side *here,
                                   const Side *there, bool transposed) {
  uintptr_t key[] = {(uintptr_t)table, (uintptr_t)here->used, (uintptr_t)there->used, transposed};
  AsMapEntry *entry = as_map_insert(&b->matrices, &b->scratch, key, sizeof key, NULL);
  if (entry->pointer)
    return entry->pointer;

  enum { LINE_FLOATS = 16 }; // the matrix starts on a cache line
  int stride = (there->count + AS_LANES - 1) / AS_LANES * AS_LANES;
  float *costs = AS_NEW(b->arena, float, (size_t)here->count *stride + LINE_FLOATS);
  size_t padding = -((uintptr_t)costs / sizeof(float)) % LINE_FLOATS;
  costs += padding;
  float *row_max = AS_NEW(b->arena, float, here->count), allowed_max = 0;
  size_t row_step = transposed ? 1 : table->column_count;
  size_t column_step = transposed ? table->column_count : 1;
  for (int i = 0; i < here->count; i++)
    for (int j = 0; j < there->count; j++) {
      float cost =
          round_down(table->costs[here->used[i] * row_step + there->used[j] * column_step]);
      costs[(size_t)i * stride + j] = cost;
      row_max[i] = AS_MAX(row_max[i], cost);
      allowed_max = AS_MAX(allowed_max, cost < (float)AS_BARRED ? cost : 0);
    }
  AsMatrix *matrix = entry->pointer = AS_NEW(b->arena, AsMatrix, 1);
  *matrix = (AsMatrix){here->count, there->count, stride, costs, row_max, allowed_max};
  return matrix;
}

static void build_ports(Builder *b, AsNetwork *net, const int *weights) {
  const AsProblem *problem = net->problem;
  int *first = AS_NEW(b->arena, int, problem->node_count + 1);
  for (int e = 0; e < problem->edge_count; e++) {
    first[problem->edges[e].from + 1]++;
    first[problem->edges[e].to + 1]++;
  }
  for (int n = 0; n < problem->node_count; n++)
    first[n + 1] += first[n];

  int *next = as_arena_copy(&b->scratch, first, problem->node_count, sizeof *first);
  AsNetworkPort *ports = AS_NEW(b->arena, AsNetworkPort, 2 * (size_t)problem->edge_count);
  int *edge_ports = AS_NEW(b->arena, int, problem->edge_count);
  for (int e = 0; e < problem->edge_count; e++) {
    const AsProblemEdge *edge = &problem->edges[e];
    int from_count = as_network_strategies(net, edge->from);
    int to_count = as_network_strategies(net, edge->to);
    const Side *from = find_side(b, edge->rows, from_count, edge->table->row_count);
    const Side *to = find_side(b, edge->columns, to_count, edge->table->column_count);
    int p = edge_ports[e] = next[edge->from]++, q = next[edge->to]++;
    float weight = weights ? (float)weights[e] : 1;
    ports[p] = (AsNetworkPort){edge->to, q,          e,
                               weight,   from->rows, find_matrix(b, edge->table, from, to, false)};
    ports[q] = (AsNetworkPort){edge->from, p,        e,
                               weight,     to->rows, find_matrix(b, edge->table, to, from, true)};
    net->cost_ceiling += weight * (double)ports[p].matrix->allowed_max;
    net->sweep_work += 60 + 2 * (from_count + to_count) + (int64_t)from->count * to->count / 16;
  }
  for (int p = 0; p < 2 * problem->edge_count; p++) {
    ports[p].message = net->message_floats;
    net->message_floats += ports[p].matrix->row_count;
  }
  net->first_port = first;
  net->ports = ports;
  net->edge_ports = edge_ports;
}

// Orders by node, then by the first use of each `bytes` array, never by its address.
static void group_usages(Builder *b, AsNetwork *net) {
  const AsProblem *problem = net->problem;
  int *first = AS_NEW(b->arena, int, problem->node_count + 1);
  int *groups = AS_NEW(&b->scratch, int, problem->usage_count);
  int *sizes = AS_NEW(&b->scratch, int, problem->usage_count);
  AsMap leaders = {0};
  for (int u = 0; u < problem->usage_count; u++) {
    const AsProblemUsage *usage = &problem->usages[u];
    if (usage->start >= usage->end)
      continue;
    uintptr_t key[] = {(uintptr_t)usage->node, (uintptr_t)usage->bytes};
    bool added;
    AsMapEntry *entry = as_map_insert(&leaders, &b->scratch, key, sizeof key, &added);
    if (added)
      entry->integer = u;
    groups[u] = (int)entry->integer;
    sizes[groups[u]]++;
    first[usage->node + 1]++;
  }
  for (int n = 0; n < problem->node_count; n++)
    first[n + 1] += first[n];

  int *next_of_node = as_arena_copy(&b->scratch, first, problem->node_count, sizeof *first);
  int *next_of_group = AS_NEW(&b->scratch, int, problem->usage_count);
  AsProblemUsage *usages = AS_NEW(b->arena, AsProblemUsage, first[problem->node_count]);
  for (int u = 0; u < problem->usage_count; u++) {
    const AsProblemUsage *usage = &problem->usages[u];
    if (usage->start >= usage->end)
      continue;
    if (groups[u] == u) {
      next_of_group[u] = next_of_node[usage->node];
      next_of_node[usage->node] += sizes[u];
    }
    usages[next_of_group[groups[u]]++] = *usage;
  }
  net->first_usage = first;
  net->usages = usages;
}

// Follows the order of the nodes, but holds back each one until a neighbour has gone. Rounding in
// this order breaks a tie once, where independent starts would each break it their own way.
static void order_nodes(Builder *b, AsNetwork *net) {
  int *order = AS_NEW(b->arena, int, net->node_count);
  bool *placed = AS_NEW(&b->scratch, bool, net->node_count);
  bool *reached = AS_NEW(&b->scratch, bool, net->node_count);
  int count = 0;
  for (int seed = 0; seed < net->node_count; seed++) {
    if (placed[seed])
      continue;
    reached[seed] = true;
    int waiting = 1;
    for (int cursor = seed; waiting; cursor++) {
      if (!reached[cursor] || placed[cursor])
        continue;
      int next = count;
      order[count++] = cursor;
      placed[cursor] = true;
      for (; next < count; next++, waiting--)
        for (int p = net->first_port[order[next]]; p < net->first_port[order[next] + 1]; p++) {
          int other = net->ports[p].other;
          if (reached[other])
            continue;
          reached[other] = true;
          waiting++;
          if (other < cursor) {
            placed[other] = true;
            order[count++] = other;
          }
        }
    }
  }
  net->order = order;
}

AsNetwork as_network_build(const AsProblem *problem, const int *weights, AsArena *arena) {
  Builder b = {.arena = arena};
  AsNetwork net = {.problem = problem, .node_count = problem->node_count, .width = AS_LANES};
  size_t *first_strategy = AS_NEW(arena, size_t, problem->node_count + 1);
  for (int n = 0; n < problem->node_count; n++) {
    int count = problem->nodes[n].strategy_count;
    first_strategy[n + 1] = first_strategy[n] + count;
    net.width = AS_MAX(net.width, count + AS_LANES);
    net.sweep_work += 20 + count;
    int64_t most = 0;
    for (const int64_t *cost = problem->nodes[n].costs; count--; cost++)
      most = AS_MAX(most, *cost < AS_FORBIDDEN ? *cost : 0);
    net.cost_ceiling += (double)most;
  }
  net.first_strategy = first_strategy;
  build_ports(&b, &net, weights);
  net.cost_ceiling *= 1.001; // the matrices were rounded down
  group_usages(&b, &net);
  order_nodes(&b, &net);
  as_arena_release(&b.scratch);
  return net;
}

void as_network_port_add_costs(const AsNetwork *net, const AsNetworkPort *port, int there,
                               int count, float *costs) {
  const AsNetworkPort *twin = &net->ports[port->twin];
  const float *row = twin->matrix->costs + (size_t)twin->rows[there] * twin->matrix->stride;
  float weight = port->weight;
  for (int s = 0; s < count; s++)
    costs[s] += weight * row[port->rows[s]];
}

double as_network_cost(const AsNetwork *net, const int32_t *choice) {
  const AsProblem *problem = net->problem;
  double cost = 0;
  for (int n = 0; n < problem->node_count; n++)
    cost += as_cost_value(problem->nodes[n].costs[choice[n]]);
  for (int e = 0; e < problem->edge_count; e++) {
    const AsProblemEdge *edge = &problem->edges[e];
    cost += net->ports[net->edge_ports[e]].weight *
            as_cost_value(as_edge_cost(edge, choice[edge->from], choice[edge->to]));
  }
  return cost;
}

int64_t as_problem_profile(const AsProblem *problem, const int32_t *choice,
                           int64_t *bytes_by_time) {
  memset(bytes_by_time, 0, ((size_t)problem->time_count + 1) * sizeof *bytes_by_time);
  for (int u = 0; u < problem->usage_count; u++) {
    const AsProblemUsage *usage = &problem->usages[u];
    if (usage->start < usage->end) {
      bytes_by_time[usage->start] += usage->bytes[choice[usage->node]];
      bytes_by_time[usage->end] -= usage->bytes[choice[usage->node]];
    }
  }
  int64_t live = 0, peak = 0;
  for (int t = 0; t <= problem->time_count; t++) {
    bytes_by_time[t] = live += bytes_by_time[t];
    peak = AS_MAX(peak, live);
  }
  return peak;
}
