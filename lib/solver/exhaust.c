// Branch and bound for small problems. Nodes are fixed in order, cheapest strategy first. Fixing
// one adds its edges' costs to its later neighbours, so the cost so far plus each later node's
// cheapest strategy bounds the branch. Later nodes count their least memory.

#include "lib/solver/search.h"

#include <math.h>
#include <string.h>

enum { MAX_NODES = 48, MAX_STRATEGIES = 2048, MAX_WORK = 20000000 };

typedef struct {
  AsSearch *search;
  const AsNetwork *net;
  int32_t *choice;
  bool *fixed;
  int64_t *least_bytes; // by usage
  double *costs;        // by depth, node and strategy
  size_t strategy_count;
  int64_t last_work;
} Tree;

// Moves the usages of `node` from their least to those of its strategy, or back if `sign` is -1.
static void book(Tree *tree, AsLedger *ledger, int node, int sign) {
  for (int u = tree->net->first_usage[node]; u < tree->net->first_usage[node + 1]; u++) {
    const AsProblemUsage *usage = &tree->net->usages[u];
    as_ledger_add(ledger, usage->start, usage->end,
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

// Returns false if it ran out of work.
static bool branch(Tree *tree, int depth, double cost) {
  const AsNetwork *net = tree->net;
  AsSearch *search = tree->search;
  if (depth == net->node_count) {
    as_search_offer(search, tree->choice);
    return true;
  }
  double *costs = tree->costs + depth * tree->strategy_count, *next = costs + tree->strategy_count;
  double rest = 0;
  for (int i = depth + 1; i < net->node_count; i++) {
    const double *later = costs + net->first_strategy[net->order[i]];
    rest += later[cheapest(later, as_network_strategies(net, net->order[i]))];
  }

  int node = net->order[depth], count = as_network_strategies(net, node);
  double *own = costs + net->first_strategy[node];
  bool finished = true;
  tree->fixed[node] = true;
  for (int tried = 0; tried < count && finished; tried++) {
    int strategy = tree->choice[node] = cheapest(own, count);
    double with_node = cost + own[strategy];
    own[strategy] = INFINITY;
    book(tree, &search->ledger, node, 1);
    if (may_win(search, with_node + rest, as_ledger_peak(&search->ledger))) {
      memcpy(next, costs, tree->strategy_count * sizeof *next);
      for (int p = net->first_port[node]; p < net->first_port[node + 1]; p++) {
        const AsNetworkPort *port = &net->ports[p];
        for (int s = 0; !tree->fixed[port->other] && s < as_network_strategies(net, port->other);
             s++)
          next[net->first_strategy[port->other] + s] +=
              as_network_port_cost(net, port, strategy, s);
      }
      search->work += 50 + (int64_t)tree->strategy_count;
      finished = search->work < tree->last_work && branch(tree, depth + 1, with_node);
    }
    book(tree, &search->ledger, node, -1);
  }
  tree->fixed[node] = false;
  return finished;
}

bool as_search_exhaust(AsSearch *search) {
  const AsNetwork *net = search->net;
  size_t strategy_count = net->first_strategy[net->node_count];
  if (net->node_count > MAX_NODES || strategy_count > MAX_STRATEGIES || as_search_is_late(search))
    return false;

  AsArena scratch = {0};
  Tree tree = {.search = search,
               .net = net,
               .choice = AS_NEW(&scratch, int32_t, net->node_count),
               .fixed = AS_NEW(&scratch, bool, net->node_count),
               .least_bytes = AS_NEW(&scratch, int64_t, net->first_usage[net->node_count]),
               .costs = AS_NEW(&scratch, double, (net->node_count + 1) * strategy_count),
               .strategy_count = strategy_count,
               .last_work = search->work + MAX_WORK};
  as_ledger_set(&search->ledger, AS_NEW(&scratch, int64_t, net->problem->time_count));
  for (int n = 0; n < net->node_count; n++) {
    const AsProblemNode *node = &net->problem->nodes[n];
    for (int s = 0; s < node->strategy_count; s++)
      tree.costs[net->first_strategy[n] + s] = as_cost_value(node->costs[s]);
    for (int u = net->first_usage[n]; u < net->first_usage[n + 1]; u++) {
      const AsProblemUsage *usage = &net->usages[u];
      tree.least_bytes[u] = INT64_MAX;
      for (int s = 0; s < node->strategy_count; s++)
        tree.least_bytes[u] = AS_MIN(tree.least_bytes[u], usage->bytes[s]);
      as_ledger_add(&search->ledger, usage->start, usage->end, tree.least_bytes[u]);
    }
  }
  bool finished = branch(&tree, 0, 0);
  if (finished && as_search_succeeded(search))
    search->bound = search->best.cost;
  as_arena_release(&scratch);
  return finished;
}
