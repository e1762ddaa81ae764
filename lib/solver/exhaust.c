// Branch and bound over a small region. Nodes are fixed in order, cheapest strategy first. Fixing
// one adds its edges' costs to its later neighbours, so the cost so far plus each later node's
// cheapest strategy bounds the branch. An edge between later nodes lends the least of each row to
// its earlier end, and later nodes count their least memory.

#include "lib/solver/search.h"

#include <math.h>
#include <string.h>

enum { MAX_NODES = 48, MAX_STRATEGIES = 2048, PROOF_WORK = 20000000, REGION_WORK = 200000 };

typedef struct {
  AsArena arena;
  AsSearch *search;
  const AsNetwork *net;
  const AsRegion *region;
  int32_t *choice;
  int *depths;          // by node of the region
  int *offsets;         // by depth: where its strategies start in a row of `costs`
  int64_t *least_bytes; // by usage
  double *costs;        // a row for each depth
  double **residues;    // by port to a later node: the edge's costs, less what it lent
  int64_t last_work;
} Tree;

// Moves the usages of `node` from their least to those of its strategy, or back if `sign` is -1.
static void book(Tree *tree, int node, int sign) {
  for (int u = tree->net->first_usage[node]; u < tree->net->first_usage[node + 1]; u++) {
    const AsProblemUsage *usage = &tree->net->usages[u];
    as_peak_tree_add(&tree->search->peaks, usage->start, usage->end,
                     sign * (usage->bytes[tree->choice[node]] - tree->least_bytes[u]));
  }
}

static int cheapest(const double *costs, int count) {
  int best = 0;
  for (int s = 1; s < count; s++)
    if (costs[s] < costs[best])
      best = s;
  return best;
}

static bool may_win(const AsSearch *search, double cost, int64_t peak_bytes) {
  AsCandidate hope = {NULL, cost, peak_bytes};
  return !as_cost_is_barred(cost) && as_candidate_beats(&hope, &search->best, search->limit_bytes);
}

static void pass_on_edges(const Tree *tree, int node, double *costs) {
  const AsNetwork *net = tree->net;
  for (int p = net->first_port[node]; p < net->first_port[node + 1]; p++) {
    int other = net->ports[p].other, count = as_network_strategies(net, other);
    for (int s = 0; tree->residues[p] && s < count; s++)
      costs[tree->offsets[tree->depths[other]] + s] +=
          tree->residues[p][tree->choice[node] * count + s];
  }
}

// Returns false if it ran out of work.
static bool branch(Tree *tree, int depth, double cost) {
  AsSearch *search = tree->search;
  const int *offsets = tree->offsets;
  int last_depth = tree->region->count, width = offsets[last_depth];
  if (depth == last_depth) {
    as_search_offer(search, tree->choice);
    return true;
  }
  double *costs = tree->costs + depth * width, *next = costs + width, rest = 0;
  for (int i = depth + 1; i < last_depth; i++)
    rest += costs[offsets[i] + cheapest(costs + offsets[i], offsets[i + 1] - offsets[i])];

  int node = tree->region->nodes[depth], later = offsets[depth + 1], count = later - offsets[depth];
  double *own = costs + offsets[depth];
  bool finished = true;
  for (int tried = 0; tried < count && finished; tried++) {
    int strategy = tree->choice[node] = cheapest(own, count);
    double with_node = cost + own[strategy];
    own[strategy] = INFINITY;
    if (!may_win(search, with_node + rest, 0))
      break;
    book(tree, node, 1);
    search->work += 50 + count;
    if (may_win(search, with_node + rest, as_peak_tree_peak(&search->peaks))) {
      memcpy(next + later, costs + later, (width - later) * sizeof *next);
      pass_on_edges(tree, node, next);
      search->work += width - later;
      finished = search->work < tree->last_work && !as_search_is_late(search) &&
                 branch(tree, depth + 1, with_node);
    }
    book(tree, node, -1);
  }
  return finished;
}

// Adds the edge at port `p` to the costs of `node`, if its other end is fixed or later. Returns
// what that part of the edge costs in the present choice.
static double plant_edge(Tree *tree, int node, int p, double *costs) {
  const AsNetwork *net = tree->net;
  const AsNetworkPort *port = &net->ports[p];
  int count = as_network_strategies(net, node), there = tree->choice[port->other];
  if (!tree->region->holds[port->other]) {
    for (int s = 0; s < count; s++)
      costs[s] += as_network_port_cost(net, port, s, there);
  } else if (tree->depths[port->other] > tree->depths[node]) {
    int width = as_network_strategies(net, port->other);
    double *row = tree->residues[p] = AS_NEW(&tree->arena, double, count *width);
    for (int s = 0; s < count; s++, row += width) {
      for (int t = 0; t < width; t++)
        row[t] = as_network_port_cost(net, port, s, t);
      double lent = row[cheapest(row, width)];
      for (int t = 0; t < width; t++)
        row[t] -= lent;
      costs[s] += lent;
    }
    tree->search->work += 4 * count * width;
  } else {
    return 0;
  }
  return as_network_port_cost(net, port, tree->choice[node], there);
}

// Frees the node at `depth`, and returns what it cost in the present choice.
static double plant_node(Tree *tree, int depth) {
  const AsNetwork *net = tree->net;
  int n = tree->region->nodes[depth];
  const AsProblemNode *node = &net->problem->nodes[n];
  double *costs = tree->costs + tree->offsets[depth];
  for (int s = 0; s < node->strategy_count; s++)
    costs[s] = as_cost_value(node->costs[s]);
  double cost = costs[tree->choice[n]];
  for (int p = net->first_port[n]; p < net->first_port[n + 1]; p++)
    cost += plant_edge(tree, n, p, costs);
  for (int u = net->first_usage[n]; u < net->first_usage[n + 1]; u++) {
    tree->least_bytes[u] = INT64_MAX;
    for (int s = 0; s < node->strategy_count; s++)
      tree->least_bytes[u] = AS_MIN(tree->least_bytes[u], net->usages[u].bytes[s]);
  }
  book(tree, n, -1);
  return cost;
}

// The peak tree must hold the bytes of the best choice.
static bool search_tree(AsSearch *search, const AsRegion *region, int64_t work) {
  const AsNetwork *net = search->net;
  int offsets[MAX_NODES + 1] = {0};
  for (int i = 0; i < region->count; i++) {
    if (i == MAX_NODES ||
        as_network_strategies(net, region->nodes[i]) > MAX_STRATEGIES - offsets[i])
      return false;
    offsets[i + 1] = offsets[i] + as_network_strategies(net, region->nodes[i]);
  }
  Tree tree = {.search = search, .net = net, .region = region, .offsets = offsets};
  tree.choice = as_arena_copy(&tree.arena, search->best.choice, net->node_count, sizeof(int32_t));
  tree.depths = AS_NEW(&tree.arena, int, net->node_count);
  tree.least_bytes = AS_NEW(&tree.arena, int64_t, net->first_usage[net->node_count]);
  tree.costs = AS_NEW(&tree.arena, double, (region->count + 1) * offsets[region->count]);
  tree.residues = AS_NEW(&tree.arena, double *, net->first_port[net->node_count]);
  for (int i = 0; i < region->count; i++)
    tree.depths[region->nodes[i]] = i;
  double outside = search->best.cost;
  for (int i = 0; i < region->count; i++)
    outside -= plant_node(&tree, i);
  search->work += 20 * (int64_t)net->node_count;
  tree.last_work = search->work + work;
  bool finished = branch(&tree, 0, region->count < net->node_count ? outside : 0);
  as_arena_release(&tree.arena);
  return finished;
}

// A proof may count on the usages alone, since measured bytes differ from choice to choice.
bool as_search_exhaust(AsSearch *search) {
  if (search->net->node_count > MAX_NODES || as_search_is_late(search))
    return false;
  AsArena scratch = {0};
  int64_t *bytes_by_time = AS_NEW(&scratch, int64_t, search->net->problem->time_count + 1);
  as_problem_profile(search->net->problem, search->best.choice, bytes_by_time);
  as_peak_tree_set(&search->peaks, bytes_by_time);
  as_arena_release(&scratch);
  // Against the clock, a proof may take about a fifth of the time.
  double work = fmax(PROOF_WORK, fmin(1e8 * search->context->options->time_limit_seconds, 1e12));
  bool finished = search_tree(search, &search->whole, (int64_t)work);
  if (finished && as_search_succeeded(search))
    search->bound = search->best.cost;
  return finished;
}

void as_search_branch(AsSearch *search, const AsRegion *region) {
  if (as_cost_is_barred(search->best.cost))
    return;
  const AsReading *reading = as_meter_read(&search->meter, search->best.choice, &search->work);
  as_peak_tree_set(&search->peaks, reading->bytes_by_time);
  search_tree(search, region, REGION_WORK);
}
