// The forward pass lasts at least as long as each of three things is busy: the compute stream, the
// links within nodes, and the network. So it lasts at least any weighted mean of the three, and so
// does the backward pass, with weights of its own. Together those means are a sum which the solver
// can bound. The stream runs the kernels, stands still for tight collectives, and loses a share of
// all other traffic. Activations share no launch, so their latency keeps a lane busy too, and
// buckets save only a part of the rest.
//
// Only what is held when the step ends, and the arguments and their kept copies when the forward
// pass ends, count toward the limit, since recomputation and microbatches can shrink the rest.
// Neither makes any of the three less busy.

#include "lib/search/bound.h"

#include "lib/search/edges.h"
#include "lib/support/both.h"

#include <math.h>

// Times are summed in single precision.
#define ROUNDING 1e-5

static bool has_branch(const AsGraph *graph) {
  for (const AsOp *op = graph->ops; op < graph->ops + graph->op_count; op++)
    if (op->loop.is_branch)
      return true;
  return false;
}

// The work on one device of the ops from `*next` to the end of their region, or of the graph.
static double sum_work(const AsGraph *graph, int *next) {
  double seconds = 0;
  while (*next < graph->op_count) {
    const AsOp *op = &graph->ops[(*next)++];
    if (op->border == AS_YIELDS)
      break;
    double inner = 0;
    while (op->border == AS_ENTERS && *next <= op->partner)
      inner =
          op[1].loop.is_branch ? fmax(inner, sum_work(graph, next)) : inner + sum_work(graph, next);
    seconds += inner;
    if (op->rule->effect == AS_COMPUTES)
      seconds += as_strategy_work(&(AsStrategy){op->rule}, graph->machine).kernel_seconds *
                 as_loop_trips(op->loop);
  }
  return seconds;
}

double as_graph_ideal_seconds(const AsGraph *graph) {
  const AsMesh *mesh = &graph->machine->mesh;
  return sum_work(graph, &(int){0}) * (1 - ROUNDING) /
         as_mesh_group_size(mesh, as_mesh_all_axes(mesh));
}

// What a mean counts beside the kernels and the traffic.
typedef struct {
  int lane;
  bool has_default_buckets;
  // The first piece of a split stalls the stream. Copies, and ops that can move, might run then, so
  // a mean counts either that stall or those.
  bool counts_pieces;
} Terms;

static AsShares weigh_pass(const AsMachine *machine, Terms terms, float lane_weight,
                           bool may_stall) {
  float stream = 1 - lane_weight;
  AsShares shares = {.kernels = stream};
  for (AsEdgeKind kind = 0; kind < AS_EDGE_KIND_COUNT; kind++) {
    AsRouteTime *edge = &shares.edges[kind];
    bool tight = kind == AS_EDGE_TIGHT, stalls = may_stall && kind == AS_EDGE_SPLIT;
    edge->copies = may_stall && !tight ? 0 : stream;
    edge->exposed = stalls ? stream : 0;
    edge->crowding = terms.lane ? fminf(edge->exposed, lane_weight / (float)AS_CROWDING) : 0;
    for (int far = 0; far < 2 && !stalls; far++) {
      edge->traffic[far] = stream * (tight ? 1 : (float)machine->hidden_share[far]);
      edge->latency[far] = tight ? stream : 0;
    }
    edge->traffic[terms.lane] += lane_weight;
    if (kind < AS_EDGE_PARAMETER)
      edge->latency[terms.lane] += lane_weight;
    else if (terms.has_default_buckets)
      edge->unshared[terms.lane] = lane_weight;
  }
  return shares;
}

// For what may run in either pass.
static AsShares find_least(const AsShares *a, const AsShares *b) {
  AsShares least = {.kernels = fminf(a->kernels, b->kernels)};
  for (AsEdgeKind kind = 0; kind < AS_EDGE_KIND_COUNT; kind++) {
    const AsRouteTime *x = &a->edges[kind], *y = &b->edges[kind];
    least.edges[kind].copies = fminf(x->copies, y->copies);
    for (int far = 0; far < 2; far++) {
      least.edges[kind].traffic[far] = fminf(x->traffic[far], y->traffic[far]);
      least.edges[kind].latency[far] = fminf(x->latency[far], y->latency[far]);
      least.edges[kind].unshared[far] = fminf(x->unshared[far], y->unshared[far]);
    }
  }
  return least;
}

static AsProblem price_mean(AsSpace *space, Terms terms, const float weights[2]) {
  const AsMachine *machine = space->graph->machine;
  AsShares shares[AS_PASS_COUNT] = {weigh_pass(machine, terms, weights[0], terms.counts_pieces),
                                    weigh_pass(machine, terms, weights[1], false)};
  shares[AS_IN_EITHER] = find_least(&shares[0], &shares[1]);
  shares[AS_IN_EITHER].kernels *= !terms.counts_pieces;
  return as_space_price_passes(space, shares);
}

// The problem whose cost is one weighted mean, and its bound.
typedef struct {
  AsProblem problem;
  double seconds;
} Mean;

static Mean state_mean(AsSpace *space, int64_t limit_bytes, Terms terms, const float weights[2]) {
  AsProblem problem = price_mean(space, terms, weights);
  int turn = as_graph_turn(space->graph);
  AS_LIST(AsProblemUsage) lasting = {0};
  for (int i = 0; i < space->problem.usage_count; i++) {
    AsProblemUsage usage = space->problem.usages[i];
    bool at_turn =
        usage.node < space->graph->argument_count && usage.start <= turn && turn < usage.end;
    bool at_end = usage.end == space->problem.time_count;
    if (at_turn || at_end)
      *AS_PUSH(space->arena, &lasting) =
          (AsProblemUsage){usage.node, !at_turn, 1 + at_end, usage.bytes};
  }
  problem.usages = lasting.items;
  problem.usage_count = lasting.count;
  problem.time_count = 2;
  problem.limit_bytes = limit_bytes;
  return (Mean){problem};
}

static void *bound_mean(void *context) {
  Mean *mean = context;
  AsArena arena = {0};
  AsSolveOptions options = {AS_ROUGH_WITH_BOUND, .gap = 0.002};
  mean->seconds =
      as_solve(&mean->problem, &options, &arena).bound * AS_SECONDS_PER_COST * (1 - ROUNDING);
  as_arena_release(&arena);
  return NULL;
}

static Terms choose_terms(AsSpace *space, const AsOverlapOptions *options, const AsTuned *best) {
  Terms terms = {best->verdict.lane_seconds[true] > best->verdict.lane_seconds[false],
                 !options->fills_buckets};
  for (int i = 0; i < space->graph->argument_count; i++)
    terms.has_default_buckets &= !space->graph->arguments[i].unit;
  double costs[2];
  for (int i = 0; i < 2; i++) {
    terms.counts_pieces = i;
    AsProblem problem = price_mean(space, terms, (float[]){0, 0});
    costs[i] = as_problem_cost(&problem, best->choice);
  }
  terms.counts_pieces = costs[1] > costs[0];
  return terms;
}

double as_space_bound(AsSpace *space, const AsOverlapOptions *options, const AsTuned *best) {
  double bound = as_graph_ideal_seconds(space->graph);
  // With ties, the space leaves plans out. With a branch, its sum counts regions that do not run.
  // With stages, it holds for one cut alone.
  if (as_graph_tie_axes(space->graph) || has_branch(space->graph) || space->graph->pipeline)
    return bound;
  int64_t limit_bytes = options->limit_bytes + AS_MIN(best->verdict.blocking.caller_bytes,
                                                      AS_NO_LIMIT - options->limit_bytes);
  Terms terms = choose_terms(space, options, best);
  double lane_seconds = best->verdict.lane_seconds[terms.lane];
  if (lane_seconds < 0.6 * best->verdict.step_seconds) {
    Mean mean = state_mean(space, limit_bytes, terms, (float[]){0, 0});
    bound_mean(&mean);
    return fmax(bound, mean.seconds);
  }
  // The forward pass has less compute to hide its traffic behind, so its weight rises first.
  static const float weights[][2] = {{0, 0},         {0.35F, 0}, {0.55F, 0.15F},
                                     {0.75F, 0.35F}, {1, 0.7F},  {1, 1}};
  for (int i = 0; i < AS_COUNT(weights); i += 2) {
    Mean light = state_mean(space, limit_bytes, terms, weights[i]);
    Mean heavy = state_mean(space, limit_bytes, terms, weights[i + 1]);
    as_run_both(bound_mean, &light, &heavy);
    bound = fmax(bound, fmax(light.seconds, heavy.seconds));
    if (lane_seconds < 1.1 * bound || (i > 0 && heavy.seconds < bound))
      break;
  }
  return bound;
}
