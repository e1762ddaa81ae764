// The forward pass lasts at least as long as each of three things is busy: the compute stream, the
// links within nodes, and the network. So it lasts at least any weighted mean of the three, and so
// does the backward pass, with weights of its own. Together those means are a sum which the solver
// can bound. The stream runs the kernels, stands still for tight collectives, and loses a share of
// all other traffic. Activations share no launch, so their latency keeps a lane busy too.
//
// Only what is held when the step ends, and the arguments and their kept copies when the forward
// pass ends, count toward the limit, since recomputation and microbatches can shrink the rest.
// Neither makes any of the three less busy.

#include "lib/search/bound.h"

#include "lib/search/edges.h"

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

static AsShares weigh_pass(const AsMachine *machine, int lane, float lane_weight) {
  float stream = 1 - lane_weight;
  AsShares shares = {.kernels = stream};
  for (AsEdgeKind kind = 0; kind < AS_EDGE_KIND_COUNT; kind++) {
    AsRouteTime *edge = &shares.edges[kind];
    edge->copies = stream;
    bool tight = kind == AS_EDGE_TIGHT;
    for (int far = 0; far < 2; far++) {
      edge->traffic[far] = stream * (tight ? 1 : (float)machine->hidden_share[far]);
      edge->latency[far] = tight ? stream : 0;
    }
    edge->traffic[lane] += lane_weight;
    edge->latency[lane] += kind < AS_EDGE_PARAMETER ? lane_weight : 0;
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
    }
  }
  return least;
}

static double bound_mean(AsSpace *space, int64_t limit_bytes, int lane, const float weights[2]) {
  AsShares shares[AS_PASS_COUNT] = {weigh_pass(space->graph->machine, lane, weights[0]),
                                    weigh_pass(space->graph->machine, lane, weights[1])};
  shares[AS_IN_EITHER] = find_least(&shares[0], &shares[1]);
  AsProblem problem = as_space_price_passes(space, shares);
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
  AsSolution solution =
      as_solve(&problem, &(AsSolveOptions){AS_ROUGH_WITH_BOUND, .gap = 0.002}, space->arena);
  return solution.bound * AS_SECONDS_PER_COST * (1 - ROUNDING);
}

double as_space_bound(AsSpace *space, int64_t limit_bytes, const AsVerdict *best) {
  double bound = as_graph_ideal_seconds(space->graph);
  // With ties, the space leaves plans out. With a branch, its sum counts regions that do not run.
  // With stages, it holds for one cut alone.
  if (as_graph_tie_axes(space->graph) || has_branch(space->graph) || space->graph->pipeline)
    return bound;
  int lane = best->lane_seconds[true] > best->lane_seconds[false];
  double last = bound_mean(space, limit_bytes, lane, (float[]){0, 0});
  // The forward pass has less compute to hide its traffic behind, so its weight rises first.
  static const float weights[][2] = {{0.35F, 0}, {0.7F, 0.3F}, {1, 0.7F}, {1, 1}};
  for (int i = 0; i < AS_COUNT(weights) && best->lane_seconds[lane] > last * 0.7; i++) {
    double next = bound_mean(space, limit_bytes, lane, weights[i]);
    if (next <= last && (i > 0 || best->lane_seconds[lane] < last))
      break;
    last = fmax(last, next);
  }
  return fmax(bound, last);
}
