// A forward op stands where it is in the graph, but one that no input reaches moves up to its first
// user. A backward op is anchored no later than the gradients that it takes, at the last position
// that has the forward values that it reads. Ops that are copied to each stage that needs them
// only pass these constraints on.

#include "lib/search/chain.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
  bool weighted, of_input;
  int root;      // the forward value that it is a view or a recomputed twin of; else AS_NONE
  int bound;     // the last position at which a backward op can have it
  int last_user; // the position of its last user in its own pass, or AS_NONE
  int target;    // the one argument whose gradient it goes into; else AS_NONE, or UNUSED
} Value;

enum { UNUSED = AS_NONE - 1 };

// A forward value can be had at a position.
typedef struct {
  int root, position;
} Place;

typedef struct {
  AsChain *chain;
  const AsGraph *graph;
  AsArena arena;
  Value *values;
  bool *copied, *anchored; // by op
  AsMap twins;
  AS_LIST(Place) places;
} Linker;

// The first forward op with the same rule on the same forward values, or AS_NONE.
static int find_twin(Linker *l, int index) {
  const AsOp *op = &l->graph->ops[index];
  int count = op->rule->operand_count;
  intptr_t *key = AS_NEW(&l->arena, intptr_t, count + 1);
  key[count] = (intptr_t)op->rule;
  for (int i = 0; i < count; i++)
    key[i] = l->values[op->operands[i]].weighted ? l->values[op->operands[i]].root : AS_NONE;
  AsMapEntry *entry = as_map_insert(&l->twins, &l->arena, key, (count + 1) * sizeof *key, NULL);
  if (!entry->integer && index < l->chain->length)
    entry->integer = 1 + index;
  return (int)entry->integer - 1;
}

static void follow_values(Linker *l) {
  const AsGraph *graph = l->graph;
  bool has_twins = false;
  for (int index = l->chain->length; index < graph->op_count; index++)
    has_twins |= graph->ops[index].recomputes;
  for (int i = 0; i < graph->argument_count; i++)
    l->values[i] = (Value){graph->arguments[i].role == AS_PARAMETER || graph->arguments[i].stage,
                           !as_role_is_state(graph->arguments[i].role), i};
  for (int index = 0; index < graph->op_count; index++) {
    const AsOp *op = &graph->ops[index];
    bool is_forward = index < l->chain->length, again = !is_forward && op->recomputes;
    Value all = {.root = AS_NONE};
    for (int i = 0; i < op->rule->operand_count; i++) {
      all.weighted |= l->values[op->operands[i]].weighted;
      all.of_input |= l->values[op->operands[i]].of_input;
    }
    l->copied[index] = as_op_is_copied(op, all.weighted && !again);
    all.weighted |= op->rule->random;
    int twin = has_twins && (is_forward || again) ? find_twin(l, index) : AS_NONE;
    twin = is_forward ? index : twin;
    for (int i = 0; i < op->rule->result_count; i++) {
      if (l->copied[index] && op->rule->effect == AS_REARRANGES)
        all.root = l->values[op->operands[0]].root;
      else if (twin != AS_NONE)
        all.root = graph->ops[twin].first_result + i;
      l->values[op->first_result + i] = all;
    }
  }
  for (int value = 0; value < graph->value_count; value++) {
    l->values[value].bound = l->chain->length - 1;
    l->values[value].last_user = AS_NONE;
    l->values[value].target = UNUSED;
  }
}

static int compare_places(const void *left, const void *right) {
  const Place *a = left, *b = right;
  return a->root != b->root ? a->root - b->root : a->position - b->position;
}

static void place_forward_ops(Linker *l) {
  const AsGraph *graph = l->graph;
  AsChain *chain = l->chain;
  int *first_users =
      memset(AS_NEW(&l->arena, int, graph->value_count), AS_NONE, graph->value_count * sizeof(int));
  for (int index = chain->length - 1; index >= 0; index--) {
    const AsOp *op = &graph->ops[index];
    int position = AS_NONE;
    for (int value = op->first_result; value < as_op_end_of_results(op); value++)
      if (!l->values[value].of_input && first_users[value] != AS_NONE)
        position = position == AS_NONE ? first_users[value] : AS_MIN(position, first_users[value]);
    chain->positions[index] = position = position == AS_NONE ? index : position;
    if (l->copied[index])
      continue;
    for (int tensor = 0; tensor < as_rule_tensor_count(op->rule); tensor++) {
      int root = l->values[as_op_value(op, tensor)].root;
      if (!l->values[root].weighted)
        continue;
      *AS_PUSH(&l->arena, &l->places) = (Place){root, position};
      first_users[root] =
          first_users[root] == AS_NONE ? position : AS_MIN(first_users[root], position);
      l->values[root].last_user = AS_MAX(l->values[root].last_user, position);
    }
  }
  if (l->places.count > 0)
    qsort(l->places.items, (size_t)l->places.count, sizeof(Place), compare_places);
  chain->first_uses =
      as_arena_copy(chain->arena, first_users, (size_t)graph->argument_count, sizeof(int));
}

// The last position up to `bound` that has a forward value, or AS_NONE.
static int find_latest(const Linker *l, int root, int bound) {
  int low = 0, high = l->places.count;
  while (low < high) {
    int middle = low + (high - low) / 2;
    if (compare_places(&l->places.items[middle], &(Place){root, bound}) <= 0)
      low = middle + 1;
    else
      high = middle;
  }
  return low && l->places.items[low - 1].root == root ? l->places.items[low - 1].position : AS_NONE;
}

static void add_target(int *target, int other) {
  bool agree = *target == UNUSED || other == UNUSED || *target == other;
  *target = agree ? AS_MAX(*target, other) : AS_NONE;
}

static int find_target(const Linker *l, const AsOp *op) {
  int target = UNUSED;
  for (int value = op->first_result; value < as_op_end_of_results(op); value++)
    add_target(&target, l->values[value].target);
  return target;
}

static void find_targets(Linker *l) {
  const AsGraph *graph = l->graph;
  for (const AsOutput *out = graph->outputs; out < graph->outputs + graph->output_count; out++)
    add_target(&l->values[out->value].target, out->role == AS_GRADIENT ? out->argument : AS_NONE);
  for (int index = graph->op_count - 1; index >= l->chain->length; index--) {
    const AsOp *op = &graph->ops[index];
    int target = find_target(l, op);
    for (int i = 0; i < op->rule->operand_count; i++)
      add_target(&l->values[op->operands[i]].target, target);
  }
}

static void anchor_op(Linker *l, int index) {
  const AsOp *op = &l->graph->ops[index];
  int bound = l->chain->length - 1, count = op->rule->operand_count;
  for (int i = 0; i < count; i++)
    bound = AS_MIN(bound, l->values[op->operands[i]].bound);
  int position = bound;
  for (int i = 0; i <= count; i++) {
    int root = i < count ? l->values[op->operands[i]].root : find_target(l, op);
    int latest = root >= 0 ? find_latest(l, root, bound) : AS_NONE;
    l->anchored[index] |= latest != AS_NONE;
    position = latest == AS_NONE ? position : AS_MIN(position, latest);
  }
  l->chain->positions[index] = position;
  for (int value = op->first_result; value < as_op_end_of_results(op); value++)
    l->values[value].bound = l->copied[index] ? bound : position;
}

static double sum_bytes(const Linker *l, const AsOp *op, int first, int end) {
  double bytes = 0;
  for (int tensor = first; tensor < end; tensor++)
    if (l->values[as_op_value(op, tensor)].weighted)
      bytes += (double)as_shape_bytes(&l->graph->values[as_op_value(op, tensor)].layouts->example);
  return bytes;
}

// An op that reads no forward value, and makes its gradient no smaller, goes with its users.
static void sink_op(Linker *l, int index) {
  const AsOp *op = &l->graph->ops[index];
  int count = op->rule->operand_count, last_user = AS_NONE, *position = &l->chain->positions[index];
  for (int value = op->first_result; value < as_op_end_of_results(op); value++)
    last_user = AS_MAX(last_user, l->values[value].last_user);
  if (last_user != AS_NONE && !l->anchored[index] &&
      sum_bytes(l, op, count, as_rule_tensor_count(op->rule)) >= sum_bytes(l, op, 0, count))
    *position = last_user;
  for (int i = 0; i < count; i++) {
    Value *operand = &l->values[op->operands[i]];
    if (l->graph->values[op->operands[i]].op >= l->chain->length)
      operand->last_user = AS_MAX(operand->last_user, l->copied[index] ? last_user : *position);
  }
}

// A parameter that two stages use is sent once a step, but its gradient is then summed twice.
static void measure(Linker *l, const bool *fixed) {
  const AsGraph *graph = l->graph;
  AsChain *chain = l->chain;
  int *blocked = AS_NEW(&l->arena, int, chain->length + 1);
  for (int index = 0; index < graph->op_count; index++) {
    const AsOp *op = &graph->ops[index];
    if (op->rule->result_count > 0 && l->values[op->first_result].weighted)
      chain->seconds_before[chain->positions[index] + 1] +=
          as_strategy_work(&(AsStrategy){op->rule}, graph->machine).kernel_seconds;
  }
  for (int value = 0; value < graph->value_count; value++) {
    int op = graph->values[value].op, last = l->values[value].last_user;
    if (op >= chain->length || last == AS_NONE)
      continue;
    int first = op == AS_NONE ? chain->first_uses[value] : chain->positions[op];
    double bytes = (double)as_shape_bytes(&graph->values[value].layouts->example);
    chain->crossing_bytes[first + 1] += bytes;
    chain->crossing_bytes[last + 1] -= bytes;
    blocked[first + 1] += fixed[value];
    blocked[last + 1] -= fixed[value];
  }
  for (int cut = 1; cut <= chain->length; cut++) {
    chain->seconds_before[cut] += chain->seconds_before[cut - 1];
    chain->crossing_bytes[cut] += chain->crossing_bytes[cut - 1];
    blocked[cut] += blocked[cut - 1];
  }
  for (int cut = 0; cut <= chain->length; cut++)
    chain->crossing_bytes[cut] = blocked[cut] ? INFINITY : chain->crossing_bytes[cut];
}

AsChain as_chain_create(const AsGraph *graph, const bool *fixed, AsArena *arena) {
  int length = as_graph_turn(graph);
  AsChain chain = {graph,
                   arena,
                   length,
                   AS_NEW(arena, int, graph->op_count),
                   .seconds_before = AS_NEW(arena, double, length + 1),
                   .crossing_bytes = AS_NEW(arena, double, length + 1)};
  Linker l = {&chain, graph};
  l.values = AS_NEW(&l.arena, Value, graph->value_count);
  l.copied = AS_NEW(&l.arena, bool, graph->op_count);
  l.anchored = AS_NEW(&l.arena, bool, graph->op_count);
  follow_values(&l);
  place_forward_ops(&l);
  find_targets(&l);
  for (int index = length; index < graph->op_count; index++)
    anchor_op(&l, index);
  for (int index = graph->op_count - 1; index >= length; index--)
    sink_op(&l, index);
  measure(&l, fixed);
  as_arena_release(&l.arena);
  return chain;
}
