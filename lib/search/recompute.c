// Within a stretch, the best choice at a price for each kept byte is a minimum cut. On the source's
// side are the values that the backward pass needs and the ops that run again. An op there pays its
// time, and a value whose op is not there pays for its bytes.

#include "lib/search/recompute.h"

#include "lib/support/random.h"

#include <math.h>

// This also bounds the depth of the recursion that writes the ops out.
enum { MOST_STRETCH_OPS = 512 };

// A random op would draw other numbers, so its results are kept.
static bool can_run_again(const AsSpace *space, int index) {
  const AsOp *op = &space->graph->ops[index];
  if (!space->strategies[index] || op->backward || op->no_rule || op->carried || op->rule->random ||
      op->rule->sends)
    return false;
  for (int i = 0; i < op->rule->result_count; i++)
    for (const AsUse *use = as_space_first_use(space, op->first_result + i); use;
         use = as_space_next_use(space, use))
      if (use->output != AS_NONE || use->loop.number != op->loop.number)
        return false;
  return true;
}

// The last op of the forward pass that makes or uses a root.
static int find_last_forward(const AsSpace *space, int root) {
  int last = space->graph->values[root].op;
  for (const AsUse *use = as_space_first_use(space, root); use; use = as_space_next_use(space, use))
    last = use->backward ? last : use->time - 1;
  return last;
}

static double made_bytes(const AsSpace *space, int index, int result) {
  const AsOp *op = &space->graph->ops[index];
  bool makes = space->strategies[index] && !op->backward && op->rule->effect == AS_COMPUTES;
  return makes ? (double)as_shape_bytes(
                     &space->graph->values[op->first_result + result].layouts->example)
               : 0;
}

// Short stretches keep much between them, and long ones recompute much at once. This ends one where
// the two would sum to the least if all were like it, which is where few bytes are live.
static int find_end(const AsSpace *space, int start, double total_bytes) {
  const AsGraph *graph = space->graph;
  double freed[MOST_STRETCH_OPS * 2] = {0}, made = 0, live = 0, least = INFINITY;
  int end = start + 1, last = AS_MIN(start + AS_COUNT(freed), graph->op_count);
  for (int index = start, count = 0; index < last && made / total_bytes < least; index++) {
    const AsOp *op = &graph->ops[index];
    count += space->strategies[index] != NULL;
    if (op->backward || !as_loop_same(op->loop, graph->ops[start].loop))
      return isinf(least) ? AS_MAX(index, start + 1) : end;
    if (count > MOST_STRETCH_OPS)
      break;
    for (int i = 0; space->strategies[index] && i < op->rule->result_count; i++) {
      double bytes = made_bytes(space, index, i);
      int death = find_last_forward(space, op->first_result + i);
      made += bytes;
      live += bytes;
      if (death < last)
        freed[death - start] += bytes;
    }
    live -= freed[index - start];
    if (made > 0 && op->rule->effect == AS_COMPUTES && live / made + made / total_bytes < least) {
      least = live / made + made / total_bytes;
      end = index + 1;
    }
  }
  return end;
}

const AsStretches *as_space_find_stretches(const AsSpace *space, AsArena *arena) {
  const AsGraph *graph = space->graph;
  double total_bytes = 1;
  bool has_backward = false, any = false;
  for (int index = 0; index < graph->op_count; index++) {
    has_backward |= graph->ops[index].backward;
    for (int i = 0; i < graph->ops[index].rule->result_count; i++)
      total_bytes += made_bytes(space, index, i);
  }
  AS_LIST(int) starts = {0}, ends = {0};
  bool *allowed = AS_NEW(arena, bool, graph->op_count);
  for (int start = 0, end; has_backward && start < graph->op_count; start = end) {
    end = find_end(space, start, total_bytes);
    if (graph->ops[start].backward)
      continue;
    *AS_PUSH(arena, &starts) = start;
    *AS_PUSH(arena, &ends) = end;
    for (int index = start; index < end; index++) {
      const AsOp *op = &graph->ops[index];
      allowed[index] = can_run_again(space, index);
      for (int i = 0;
           allowed[index] && op->rule->effect == AS_COMPUTES && i < op->rule->result_count; i++)
        allowed[index] = find_last_forward(space, op->first_result + i) < end;
      any |= allowed[index];
    }
  }
  AsStretches found = {space, starts.count, starts.items, ends.items, allowed};
  return any ? as_arena_copy(arena, &found, 1, sizeof found) : NULL;
}

typedef struct {
  int to, next; // arcs 2k and 2k + 1 are each other's reverse
  double room;
} Arc;

enum { SOURCE, SINK, FIRST_OP };

typedef struct {
  AsArena arena;
  AS_LIST(Arc) arcs;
  AS_LIST(int) priced;    // the arcs from values to their ops
  AS_LIST(int64_t) bytes; // of those values
  int node_count;
  int *firsts, *reached_by, *queue; // by node
} Flow;

static void add_arc(Flow *flow, int from, int to, double room) {
  *AS_PUSH(&flow->arena, &flow->arcs) = (Arc){to, flow->firsts[from], room};
  flow->firsts[from] = flow->arcs.count - 1;
  *AS_PUSH(&flow->arena, &flow->arcs) = (Arc){from, flow->firsts[to], 0};
  flow->firsts[to] = flow->arcs.count - 1;
}

// Sends what it can along a shortest path. If there is none, `reached_by` is the source's side.
static bool augment(Flow *flow) {
  Arc *arcs = flow->arcs.items;
  memset(flow->reached_by, AS_NONE, flow->node_count * sizeof(int));
  flow->reached_by[SOURCE] = 0;
  flow->queue[0] = SOURCE;
  for (int next = 0, count = 1; next < count && flow->reached_by[SINK] == AS_NONE; next++)
    for (int arc = flow->firsts[flow->queue[next]]; arc != AS_NONE; arc = arcs[arc].next)
      if (arcs[arc].room > 0 && flow->reached_by[arcs[arc].to] == AS_NONE) {
        flow->reached_by[arcs[arc].to] = arc;
        flow->queue[count++] = arcs[arc].to;
      }
  if (flow->reached_by[SINK] == AS_NONE)
    return false;
  double sent = INFINITY;
  for (int node = SINK; node != SOURCE; node = arcs[flow->reached_by[node] ^ 1].to)
    sent = fmin(sent, arcs[flow->reached_by[node]].room);
  for (int node = SINK; node != SOURCE; node = arcs[flow->reached_by[node] ^ 1].to) {
    arcs[flow->reached_by[node]].room -= sent;
    arcs[flow->reached_by[node] ^ 1].room += sent;
  }
  return true;
}

static int copy_layout(const AsSpace *space, int shared_copy, const int32_t *choice) {
  return as_port_layout(space->shared_copies.items[shared_copy].port, choice);
}

static double reshard_seconds(const AsSpace *space, int root, int from, int to) {
  return from == to ? 0 : as_reshard_route(space->graph->values[root].layouts, from, to)->seconds;
}

// An op that runs again also repeats the reshards of its results, and those of its operands if they
// are activations. A weight is gathered for the backward pass anyway.
static void add_value(Flow *flow, const AsSpace *space, const int32_t *choice, int root, int start,
                      int end, double *seconds) {
  int op = space->graph->values[root].op, node = flow->node_count++;
  int kept = copy_layout(space, space->kept[root], choice);
  seconds[op - start] +=
      reshard_seconds(space, root, copy_layout(space, space->made[root], choice), kept);
  bool needed = false;
  for (const AsUse *use = as_space_first_use(space, root); use;
       use = as_space_next_use(space, use)) {
    needed |= use->backward;
    if (use->backward || use->output != AS_NONE || use->time > end)
      continue;
    add_arc(flow, FIRST_OP + use->time - 1 - start, node, INFINITY);
    if (space->parameters[root] == AS_NONE)
      seconds[use->time - 1 - start] +=
          reshard_seconds(space, root, kept, as_port_layout(use->rooted, choice));
  }
  if (needed)
    add_arc(flow, SOURCE, node, INFINITY);
  bool aliases = space->graph->ops[op].rule->effect != AS_COMPUTES;
  *AS_PUSH(&flow->arena, &flow->priced) = flow->arcs.count;
  add_arc(flow, node, FIRST_OP + op - start, 0);
  // An alias holds all of its base, which may be larger.
  int held = aliases ? space->roots[space->graph->ops[op].operands[0]] : root;
  *AS_PUSH(&flow->arena, &flow->bytes) =
      as_layouts_get(space->graph->values[held].layouts,
                     copy_layout(space, space->kept[held], choice))
          ->bytes;
}

double as_ladder_seconds_per_byte(const AsMachine *machine, int level) {
  static const double copies[AS_LADDER_LEVELS] = {1, 2.5, 6, 12, 24, 64, 1e6};
  return level < 0 ? 0 : copies[level] * machine->copy_seconds_per_byte;
}

// A higher price only widens arcs, so each level goes on from the flow of the last.
static void cut_stretch(AsLadder *ladder, const int32_t *choice, int stretch) {
  int start = ladder->stretches->starts[stretch], end = ladder->stretches->ends[stretch];
  const AsSpace *space = ladder->stretches->space;
  const AsGraph *graph = space->graph;
  const AsOp *last = &graph->ops[end - 1];
  int most = FIRST_OP + end - start + as_op_end_of_results(last) - graph->ops[start].first_result;
  Flow flow = {.node_count = FIRST_OP + end - start};
  flow.firsts = memset(AS_NEW(&flow.arena, int, most), AS_NONE, most * sizeof(int));
  flow.reached_by = AS_NEW(&flow.arena, int, most);
  flow.queue = AS_NEW(&flow.arena, int, most);
  double *seconds = AS_NEW(&flow.arena, double, end - start);
  for (int index = start; index < end; index++)
    for (int i = 0; space->strategies[index] && i < graph->ops[index].rule->result_count; i++)
      add_value(&flow, space, choice, graph->ops[index].first_result + i, start, end, seconds);
  for (int index = start; index < end; index++) {
    seconds[index - start] +=
        ladder->stretches->allowed[index]
            ? space->strategies[index]->seconds[choice[space->op_nodes[index]]]
            : INFINITY;
    add_arc(&flow, FIRST_OP + index - start, SINK, seconds[index - start]);
  }

  for (int level = 0; level < AS_LADDER_LEVELS; level++) {
    double rise = as_ladder_seconds_per_byte(graph->machine, level) -
                  as_ladder_seconds_per_byte(graph->machine, level - 1);
    for (int i = 0; i < flow.priced.count; i++)
      flow.arcs.items[flow.priced.items[i]].room += rise * (double)flow.bytes.items[i];
    while (augment(&flow))
      continue;
    for (int index = start; index < end; index++) {
      ladder->levels[level][index] = flow.reached_by[FIRST_OP + index - start] != AS_NONE;
      if (ladder->levels[level][index] && !(level && ladder->levels[level - 1][index]))
        ladder->seconds[1 + level * ladder->stretches->count + stretch] +=
            seconds[index - start] * as_loop_trips(graph->ops[index].loop);
    }
  }
  as_arena_release(&flow.arena);
}

AsLadder as_ladder_create(const AsStretches *stretches, const int32_t *choice, AsArena *arena) {
  AsLadder ladder = {stretches, stretches->count * AS_LADDER_LEVELS};
  ladder.seconds = AS_NEW(arena, double, ladder.rung_count + 1);
  for (int level = 0; level < AS_LADDER_LEVELS; level++)
    ladder.levels[level] = AS_NEW(arena, bool, stretches->space->graph->op_count);
  for (int i = 0; i < stretches->count; i++)
    cut_stretch(&ladder, choice, i);
  return ladder;
}

// Early stretches go first: their memory is saved for longest.
const bool *as_ladder_rung(const AsLadder *ladder, int rung, AsArena *arena) {
  const AsStretches *stretches = ladder->stretches;
  if (rung == 0)
    return NULL;
  int op_count = stretches->space->graph->op_count;
  int level = (rung - 1) / stretches->count, end = stretches->ends[(rung - 1) % stretches->count];
  bool *recomputed = AS_NEW(arena, bool, op_count);
  for (int index = 0; index < op_count; index++)
    recomputed[index] =
        index < end ? ladder->levels[level][index] : level > 0 && ladder->levels[level - 1][index];
  return recomputed;
}

int as_ladder_reach(const AsLadder *ladder, double seconds) {
  int rung = 0;
  while (rung < ladder->rung_count && ladder->seconds[rung + 1] <= seconds)
    seconds -= ladder->seconds[++rung];
  return rung;
}

const bool *as_stretches_draw(const AsStretches *stretches, uint64_t seed, AsArena *arena) {
  bool *drawn = AS_NEW(arena, bool, stretches->space->graph->op_count);
  for (int i = 0; i < stretches->count; i++) {
    uint64_t thirds = as_random_next(&seed) % 4;
    for (int index = stretches->starts[i]; index < stretches->ends[i]; index++)
      drawn[index] = stretches->allowed[index] && as_random_next(&seed) % 3 < thirds;
  }
  return as_space_check_recomputed(stretches->space, drawn, arena);
}

bool *as_space_check_recomputed(const AsSpace *space, const bool *wanted, AsArena *arena) {
  const AsGraph *graph = space->graph;
  bool *recomputed = AS_NEW(arena, bool, graph->op_count);
  int *depths = AS_NEW(arena, int, graph->op_count);
  for (int index = graph->op_count - 1; wanted && index >= 0; index--) {
    const AsOp *op = &graph->ops[index];
    if (!wanted[index] || !can_run_again(space, index))
      continue;
    int depth = 0;
    for (int i = 0; i < op->rule->result_count; i++)
      for (const AsUse *use = as_space_first_use(space, op->first_result + i); use;
           use = as_space_next_use(space, use))
        if (use->backward || recomputed[use->time - 1])
          depth = AS_MAX(depth, depths[use->time - 1] + 1);
    recomputed[index] = depth > 0 && depth <= MOST_STRETCH_OPS;
    depths[index] = depth;
  }
  return recomputed;
}
