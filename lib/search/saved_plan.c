// Between choices of strategies and saved plans. Writing and reading go by one rule,
// `find_strategy`, which looks at no cost, so that a saved plan means the same under another cost
// model.

#include "lib/search/space.h"

#include <string.h>

static int *new_silence(AsArena *arena, int count) {
  return memset(AS_NEW(arena, int, count), AS_NONE, count * sizeof(int));
}

AsSavedPlan as_saved_plan_create(const AsGraph *graph, AsArena *arena) {
  AsSavedPlan saved = {.made = new_silence(arena, graph->value_count),
                       .operands = AS_NEW(arena, int *, graph->op_count),
                       .outputs = new_silence(arena, graph->output_count),
                       .recomputed = AS_NEW(arena, bool, graph->op_count)};
  for (int kind = 0; kind < AS_COPY_KIND_COUNT; kind++)
    saved.copies[kind] = new_silence(arena, graph->value_count);
  return saved;
}

uint64_t as_digest_bytes(uint64_t digest, const char *data, size_t length) {
  for (size_t i = 0; i < length; i++)
    digest = (digest ^ (unsigned char)data[i]) * UINT64_C(0x100000001b3);
  return digest;
}

uint64_t as_digest_text(uint64_t digest, const char *text) {
  return as_digest_bytes(digest, text, strlen(text) + 1);
}

uint64_t as_digest_number(uint64_t digest, uint64_t number) {
  char bytes[8];
  for (int i = 0; i < 8; i++)
    bytes[i] = (char)(number >> 8 * i);
  return as_digest_bytes(digest, bytes, sizeof bytes);
}

// Finds a root's shared copy of each kind. Where it has none, that copy's source stands in.
static void find_copies(const AsSpace *space, int root, int copies[AS_COPY_KIND_COUNT]) {
  copies[AS_KEPT] = copies[AS_FORWARD] = copies[AS_BACKWARD] = space->kept[root];
  for (int u = space->first_uses[root]; u != AS_NONE; u = space->uses.items[u].next)
    if (space->uses.items[u].shared_copy != space->kept[root])
      copies[space->uses.items[u].backward ? AS_BACKWARD : AS_FORWARD] =
          space->uses.items[u].shared_copy;
}

static int held(const AsSpace *space, int shared_copy, const int32_t *choice) {
  return as_port_layout(space->shared_copies.items[shared_copy].port, choice);
}

// Whether the use is an output that is not placed like an argument.
static bool has_own_node(const AsSpace *space, const AsUse *use) {
  return use->output != AS_NONE && use->wanted.node >= space->graph->argument_count;
}

static bool agrees(int stated, int layout) {
  return stated == AS_NONE || stated == layout;
}

static bool op_agrees(const AsSpace *space, const AsSavedPlan *saved, int index, int strategy) {
  const AsOp *op = &space->graph->ops[index];
  int32_t *const *layouts = space->strategies[index]->layouts;
  int operand_count = op->rule->operand_count;
  for (int i = 0; i < op->rule->result_count; i++)
    if (!agrees(saved->made[op->first_result + i], layouts[operand_count + i][strategy]))
      return false;
  for (int i = 0; saved->operands[index] && i < operand_count; i++)
    if (!agrees(saved->operands[index][i], layouts[i][strategy]))
      return false;
  return true;
}

static bool is_slice(const AsLayouts *layouts, int from, int to) {
  const AsLayoutKey *a = &as_layouts_get(layouts, from)->key,
                    *b = &as_layouts_get(layouts, to)->key;
  for (int axis = 0; axis < layouts->machine->mesh.axis_count; axis++)
    if (a->entries[axis] && a->entries[axis] != b->entries[axis])
      return false;
  return true;
}

// How many entries the strategy does not replicate; -1 if an operand would have to travel.
static int count_splits(const AsSpace *space, const AsUse *uses, int index, int strategy,
                        const int32_t *choice) {
  const AsOp *op = &space->graph->ops[index];
  const AsValue *values = space->graph->values;
  for (const AsUse *use = uses; use < uses + op->rule->operand_count; use++)
    if (!is_slice(values[use->root].layouts, held(space, use->shared_copy, choice),
                  use->rooted.layouts[strategy]))
      return -1;
  int splits = 0;
  for (int tensor = 0; tensor < as_rule_tensor_count(op->rule); tensor++) {
    const AsLayout *layout = as_layouts_get(values[as_op_value(op, tensor)].layouts,
                                            space->strategies[index]->layouts[tensor][strategy]);
    splits += __builtin_popcount(layout->sharded | layout->partial);
  }
  return splits;
}

// The one strategy that agrees with the saved plan, or else the one of those that moves no operand
// and splits least. AS_NONE if that does not single one out. A ring must be stated in full.
static int find_strategy(const AsSpace *space, const AsSavedPlan *saved, const AsUse *uses,
                         int index, const int32_t *choice) {
  int agreeing = 0, last = AS_NONE, best = AS_NONE, fewest = INT32_MAX;
  for (int s = 0; s < space->strategies[index]->count; s++) {
    if (!op_agrees(space, saved, index, s) ||
        (space->strategies[index]->is_ring[s] && !saved->operands[index]))
      continue;
    agreeing++;
    last = s;
    int splits = count_splits(space, uses, index, s, choice);
    if (splits >= 0 && splits <= fewest) {
      best = splits < fewest ? s : AS_NONE;
      fewest = splits;
    }
  }
  return agreeing == 1 ? last : best;
}

// By op, the first of its uses, which are consecutive.
static const AsUse **find_op_uses(const AsSpace *space, AsArena *arena) {
  const AsUse **uses = AS_NEW(arena, const AsUse *, space->graph->op_count);
  for (int u = space->uses.count - 1; u >= 0; u--)
    if (space->uses.items[u].output == AS_NONE)
      uses[space->uses.items[u].time - 1] = &space->uses.items[u];
  return uses;
}

static uint64_t digest_layout(uint64_t digest, const AsSpace *space, int value, int layout) {
  return as_digest_text(digest, as_layouts_text(space->graph->values[value].layouts, layout));
}

static uint64_t digest_choice(const AsSpace *space, const int32_t *choice) {
  uint64_t digest = AS_DIGEST_SEED;
  for (int value = 0; value < space->graph->value_count; value++) {
    if (space->roots[value] != value)
      continue;
    int copies[AS_COPY_KIND_COUNT];
    find_copies(space, value, copies);
    digest = digest_layout(digest, space, value, held(space, space->made[value], choice));
    for (int kind = 0; kind < AS_COPY_KIND_COUNT; kind++)
      digest = digest_layout(digest, space, value, held(space, copies[kind], choice));
  }
  for (const AsUse *use = space->uses.items; use < space->uses.items + space->uses.count; use++)
    digest = digest_layout(digest, space, use->value, as_port_layout(use->wanted, choice));
  return digest;
}

static void save_copies(AsSavedPlan *saved, const AsSpace *space, int root, const int32_t *choice) {
  int copies[AS_COPY_KIND_COUNT];
  find_copies(space, root, copies);
  for (int kind = 0; kind < AS_COPY_KIND_COUNT; kind++) {
    int layout = held(space, copies[kind], choice);
    if (layout != held(space, kind == AS_KEPT ? space->made[root] : copies[AS_KEPT], choice))
      saved->copies[kind][root] = layout;
  }
}

// Says nothing if that is enough, then the results, and then the operands too.
static void save_op(AsSavedPlan *saved, const AsSpace *space, const AsUse *uses, int index,
                    const int32_t *choice, AsArena *arena) {
  const AsOp *op = &space->graph->ops[index];
  int strategy = choice[space->op_nodes[index]];
  if (find_strategy(space, saved, uses, index, choice) == strategy)
    return;
  for (int value = op->first_result; value < as_op_end_of_results(op); value++)
    saved->made[value] = held(space, space->made[value], choice);
  if (find_strategy(space, saved, uses, index, choice) == strategy)
    return;
  saved->operands[index] = AS_NEW(arena, int, op->rule->operand_count);
  for (int i = 0; i < op->rule->operand_count; i++)
    saved->operands[index][i] = as_port_layout(uses[i].wanted, choice);
}

AsSavedPlan as_space_save(const AsSpace *space, const int32_t *choice, AsArena *arena) {
  const AsGraph *graph = space->graph;
  AsSavedPlan saved = as_saved_plan_create(graph, arena);
  for (int i = 0; i < graph->argument_count; i++)
    saved.made[i] = held(space, space->made[i], choice);
  for (int value = 0; value < graph->value_count; value++)
    if (space->roots[value] == value)
      save_copies(&saved, space, value, choice);
  const AsUse **uses = find_op_uses(space, arena);
  for (int i = 0; i < graph->op_count; i++)
    if (space->strategies[i] && !as_op_follows(graph, i))
      save_op(&saved, space, uses[i], i, choice, arena);
  for (const AsUse *use = space->uses.items; use < space->uses.items + space->uses.count; use++)
    if (has_own_node(space, use))
      saved.outputs[use->output] = as_port_layout(use->wanted, choice);
  saved.digest = digest_choice(space, choice);
  return saved;
}

// Takes the strategy under which two ports of one node have these layouts.
static bool pick(const AsSpace *space, int32_t *choice, AsPort first, int first_layout,
                 AsPort second, int second_layout) {
  for (int s = 0; s < as_space_strategy_count(space, first); s++)
    if (first.layouts[s] == first_layout && second.layouts[s] == second_layout) {
      choice[first.node] = s;
      return true;
    }
  return false;
}

static int stated_or(int stated, int fallback) {
  return stated == AS_NONE ? fallback : stated;
}

static bool derive_copies(const AsSpace *space, const AsSavedPlan *saved, int root,
                          int32_t *choice) {
  int copies[AS_COPY_KIND_COUNT];
  find_copies(space, root, copies);
  for (int kind = 0; kind < AS_COPY_KIND_COUNT; kind++) {
    int source = kind == AS_KEPT ? space->made[root] : copies[AS_KEPT];
    int layout = stated_or(saved->copies[kind][root], held(space, source, choice));
    AsPort port = space->shared_copies.items[copies[kind]].port;
    bool has_node = port.node != space->shared_copies.items[source].port.node;
    if (has_node ? !pick(space, choice, port, layout, port, layout)
                 : as_port_layout(port, choice) != layout)
      return false;
  }
  return true;
}

static bool derive_argument(const AsSpace *space, const AsSavedPlan *saved, int argument,
                            int32_t *choice) {
  AsPort made = as_space_made(space, argument);
  AsPort kept = space->shared_copies.items[space->kept[argument]].port;
  int layout = saved->made[argument];
  return kept.node == made.node ? pick(space, choice, made, layout, kept,
                                       stated_or(saved->copies[AS_KEPT][argument], layout))
                                : pick(space, choice, made, layout, made, layout);
}

// Whether the saved plan speaks of a value that has no layout of its own.
static bool speaks_of_view(const AsSpace *space, const AsSavedPlan *saved, int value) {
  if (space->roots[value] == value)
    return false;
  bool speaks = saved->made[value] != AS_NONE || saved->operands[space->graph->values[value].op];
  for (int kind = 0; kind < AS_COPY_KIND_COUNT; kind++)
    speaks |= saved->copies[kind][value] != AS_NONE;
  return speaks;
}

int32_t *as_space_derive(const AsSpace *space, const AsSavedPlan *saved, AsArena *arena) {
  const AsGraph *graph = space->graph;
  int32_t *choice = AS_NEW(arena, int32_t, space->nodes.count);
  const AsUse **uses = find_op_uses(space, arena);
  bool ok = true;
  for (int i = 0; ok && i < graph->argument_count; i++)
    ok = derive_argument(space, saved, i, choice) && derive_copies(space, saved, i, choice);
  for (int i = 0; ok && i < graph->op_count; i++) {
    const AsOp *op = &graph->ops[i];
    if (!space->strategies[i]) {
      ok = !speaks_of_view(space, saved, op->first_result);
      continue;
    }
    int *strategy = &choice[space->op_nodes[i]];
    if (!as_op_follows(graph, i))
      *strategy = find_strategy(space, saved, uses[i], i, choice);
    ok = *strategy != AS_NONE && op_agrees(space, saved, i, *strategy);
    for (int r = 0; ok && r < op->rule->result_count; r++)
      ok = derive_copies(space, saved, op->first_result + r, choice);
  }
  for (int u = 0; ok && u < space->uses.count; u++) {
    const AsUse *use = &space->uses.items[u];
    if (!has_own_node(space, use))
      continue;
    int layout = saved->outputs[use->output];
    ok = pick(space, choice, use->wanted, layout, use->wanted, layout);
  }
  return ok && digest_choice(space, choice) == saved->digest ? choice : NULL;
}

// Takes `costs` for the node's, unless they forbid every strategy.
static bool narrow(AsSpace *space, int index, const int64_t *costs) {
  AsProblemNode *node = &space->nodes.items[index];
  for (int s = 0; s < node->strategy_count; s++)
    if (costs[s] < AS_FORBIDDEN) {
      node->costs = as_space_share(space, costs, node->strategy_count, sizeof *costs);
      return true;
    }
  return false;
}

static bool restrict_port(AsSpace *space, AsPort port, int layout, int64_t *costs) {
  if (layout == AS_NONE)
    return true;
  const AsProblemNode *node = &space->nodes.items[port.node];
  for (int s = 0; s < node->strategy_count; s++)
    costs[s] = port.layouts[s] == layout ? node->costs[s] : AS_FORBIDDEN;
  return narrow(space, port.node, costs);
}

static bool restrict_copies(AsSpace *space, const AsSavedPlan *saved, int root, int64_t *costs) {
  int copies[AS_COPY_KIND_COUNT];
  find_copies(space, root, copies);
  bool met = true;
  for (int kind = 0; kind < AS_COPY_KIND_COUNT; kind++)
    met &= restrict_port(space, space->shared_copies.items[copies[kind]].port,
                         saved->copies[kind][root], costs);
  return met;
}

static bool restrict_op(AsSpace *space, const AsSavedPlan *saved, int index, int64_t *costs) {
  const AsProblemNode *node = &space->nodes.items[space->op_nodes[index]];
  bool changed = false;
  for (int s = 0; s < node->strategy_count; s++) {
    costs[s] = op_agrees(space, saved, index, s) ? node->costs[s] : AS_FORBIDDEN;
    changed |= costs[s] != node->costs[s];
  }
  return !changed || narrow(space, space->op_nodes[index], costs);
}

const bool *as_space_restrict(AsSpace *space, const AsSavedPlan *saved, AsArena *arena) {
  const AsGraph *graph = space->graph;
  int most = 0;
  for (int n = 0; n < space->nodes.count; n++)
    most = AS_MAX(most, space->nodes.items[n].strategy_count);
  int64_t *costs = AS_NEW(arena, int64_t, most);
  bool *dropped = AS_NEW(arena, bool, graph->value_count);
  for (int i = 0; i < graph->argument_count; i++)
    restrict_port(space, as_space_made(space, i), saved->made[i], costs);
  for (const AsUse *use = space->uses.items; use < space->uses.items + space->uses.count; use++)
    if (has_own_node(space, use))
      restrict_port(space, use->wanted, saved->outputs[use->output], costs);
  for (int i = 0; i < graph->op_count; i++)
    if (space->strategies[i] && !restrict_op(space, saved, i, costs) &&
        graph->ops[i].rule->result_count > 0)
      dropped[graph->ops[i].first_result] = true;
  for (int value = 0; value < graph->value_count; value++)
    dropped[value] |= space->roots[value] == value ? !restrict_copies(space, saved, value, costs)
                                                   : speaks_of_view(space, saved, value);
  return dropped;
}

static bool is_listed(const AsSpace *space, AsPort port, int layout) {
  bool listed = layout == AS_NONE;
  for (int s = 0; s < as_space_strategy_count(space, port); s++)
    listed |= port.layouts[s] == layout && space->nodes.items[port.node].costs[s] < AS_FORBIDDEN;
  return listed;
}

const bool *as_saved_plan_find_unlisted(const AsSavedPlan *saved, const AsGraph *graph,
                                        AsArena *arena) {
  AsArena scratch = {0};
  const AsSpace *space = as_space_create(graph, AS_NO_LIMIT, &scratch);
  bool *unlisted = AS_NEW(arena, bool, graph->argument_count + graph->output_count);
  for (int i = 0; i < graph->argument_count; i++)
    unlisted[i] = !is_listed(space, as_space_made(space, i), saved->made[i]);
  for (const AsUse *use = space->uses.items; use < space->uses.items + space->uses.count; use++)
    if (use->output != AS_NONE && saved->outputs[use->output] != AS_NONE)
      unlisted[graph->argument_count + use->output] =
          !has_own_node(space, use) || !is_listed(space, use->wanted, saved->outputs[use->output]);
  as_arena_release(&scratch);
  return unlisted;
}
