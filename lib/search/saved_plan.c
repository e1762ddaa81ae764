// Between choices of strategies and outlines. Writing and reading go by one rule, `find_strategy`,
// which looks at no cost, so that an outline means the same under another cost model.

#include "lib/search/space.h"

#include <string.h>

static int *new_silence(AsArena *arena, int count) {
  return memset(AS_NEW(arena, int, count), AS_NONE, count * sizeof(int));
}

AsOutline as_outline_create(const AsGraph *graph, AsArena *arena) {
  AsOutline outline = {.made = new_silence(arena, graph->value_count),
                       .operands = AS_NEW(arena, int *, graph->op_count),
                       .outputs = new_silence(arena, graph->output_count)};
  for (int kind = 0; kind < AS_COPY_KIND_COUNT; kind++)
    outline.copies[kind] = new_silence(arena, graph->value_count);
  return outline;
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

// The holder of each kind of copy. Where a root has no such copy, that is the copy's source.
static void find_copies(const AsModel *model, int root, int holders[AS_COPY_KIND_COUNT]) {
  holders[AS_KEPT] = holders[AS_FORWARD] = holders[AS_BACKWARD] = model->kept[root];
  for (int u = model->first_uses[root]; u != AS_NONE; u = model->uses.items[u].next)
    holders[model->uses.items[u].backward ? AS_BACKWARD : AS_FORWARD] = model->uses.items[u].holder;
}

static int held(const AsModel *model, int holder, const int32_t *choice) {
  return as_port_layout(model->holders.items[holder].port, choice);
}

// Whether the use is an output that is not placed like an argument.
static bool has_own_node(const AsModel *model, const AsUse *use) {
  return use->output != AS_NONE && use->wanted.node >= model->graph->argument_count;
}

static bool agrees(int stated, int layout) {
  return stated == AS_NONE || stated == layout;
}

static bool op_agrees(const AsModel *model, const AsOutline *outline, int index, int strategy) {
  const AsOp *op = &model->graph->ops[index];
  int32_t *const *layouts = model->strategies[index]->layouts;
  int operand_count = op->rule->operand_count;
  for (int i = 0; i < op->rule->result_count; i++)
    if (!agrees(outline->made[op->first_result + i], layouts[operand_count + i][strategy]))
      return false;
  for (int i = 0; outline->operands[index] && i < operand_count; i++)
    if (!agrees(outline->operands[index][i], layouts[i][strategy]))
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
static int count_splits(const AsModel *model, const AsUse *uses, int index, int strategy,
                        const int32_t *choice) {
  const AsOp *op = &model->graph->ops[index];
  const AsValue *values = model->graph->values;
  for (const AsUse *use = uses; use < uses + op->rule->operand_count; use++)
    if (!is_slice(values[use->root].layouts, held(model, use->holder, choice),
                  use->rooted.layouts[strategy]))
      return -1;
  int splits = 0;
  for (int tensor = 0; tensor < as_rule_tensor_count(op->rule); tensor++) {
    const AsLayout *layout = as_layouts_get(values[as_op_value(op, tensor)].layouts,
                                            model->strategies[index]->layouts[tensor][strategy]);
    splits += __builtin_popcount(layout->sharded | layout->partial);
  }
  return splits;
}

// The one strategy that agrees with the outline, or else the one of those that moves no operand
// and splits least. AS_NONE if that does not single one out.
static int find_strategy(const AsModel *model, const AsOutline *outline, const AsUse *uses,
                         int index, const int32_t *choice) {
  int agreeing = 0, last = AS_NONE, best = AS_NONE, fewest = INT32_MAX;
  for (int s = 0; s < model->strategies[index]->count; s++) {
    if (!op_agrees(model, outline, index, s))
      continue;
    agreeing++;
    last = s;
    int splits = count_splits(model, uses, index, s, choice);
    if (splits >= 0 && splits <= fewest) {
      best = splits < fewest ? s : AS_NONE;
      fewest = splits;
    }
  }
  return agreeing == 1 ? last : best;
}

// By op, the first of its uses, which are consecutive.
static const AsUse **find_op_uses(const AsModel *model, AsArena *arena) {
  const AsUse **uses = AS_NEW(arena, const AsUse *, model->graph->op_count);
  for (int u = model->uses.count - 1; u >= 0; u--)
    if (model->uses.items[u].output == AS_NONE)
      uses[model->uses.items[u].time - 1] = &model->uses.items[u];
  return uses;
}

static uint64_t digest_layout(uint64_t digest, const AsModel *model, int value, int layout) {
  return as_digest_text(digest, as_layouts_text(model->graph->values[value].layouts, layout));
}

static uint64_t digest_choice(const AsModel *model, const int32_t *choice) {
  uint64_t digest = AS_DIGEST_SEED;
  for (int value = 0; value < model->graph->value_count; value++) {
    if (model->roots[value] != value)
      continue;
    int holders[AS_COPY_KIND_COUNT];
    find_copies(model, value, holders);
    digest = digest_layout(digest, model, value, held(model, model->made[value], choice));
    for (int kind = 0; kind < AS_COPY_KIND_COUNT; kind++)
      digest = digest_layout(digest, model, value, held(model, holders[kind], choice));
  }
  for (const AsUse *use = model->uses.items; use < model->uses.items + model->uses.count; use++)
    digest = digest_layout(digest, model, use->value, as_port_layout(use->wanted, choice));
  return digest;
}

static void outline_copies(AsOutline *outline, const AsModel *model, int root,
                           const int32_t *choice) {
  int holders[AS_COPY_KIND_COUNT];
  find_copies(model, root, holders);
  for (int kind = 0; kind < AS_COPY_KIND_COUNT; kind++) {
    int layout = held(model, holders[kind], choice);
    if (layout != held(model, kind == AS_KEPT ? model->made[root] : holders[AS_KEPT], choice))
      outline->copies[kind][root] = layout;
  }
}

// Says nothing if that is enough, then the results, and then the operands too.
static void outline_op(AsOutline *outline, const AsModel *model, const AsUse *uses, int index,
                       const int32_t *choice, AsArena *arena) {
  const AsOp *op = &model->graph->ops[index];
  int strategy = choice[model->op_nodes[index]];
  if (find_strategy(model, outline, uses, index, choice) == strategy)
    return;
  for (int value = op->first_result; value < op->first_result + op->rule->result_count; value++)
    outline->made[value] = held(model, model->made[value], choice);
  if (find_strategy(model, outline, uses, index, choice) == strategy)
    return;
  outline->operands[index] = AS_NEW(arena, int, op->rule->operand_count);
  for (int i = 0; i < op->rule->operand_count; i++)
    outline->operands[index][i] = as_port_layout(uses[i].wanted, choice);
}

AsOutline as_model_outline(const AsModel *model, const int32_t *choice, AsArena *arena) {
  const AsGraph *graph = model->graph;
  AsOutline outline = as_outline_create(graph, arena);
  for (int i = 0; i < graph->argument_count; i++)
    outline.made[i] = held(model, model->made[i], choice);
  for (int value = 0; value < graph->value_count; value++)
    if (model->roots[value] == value)
      outline_copies(&outline, model, value, choice);
  const AsUse **uses = find_op_uses(model, arena);
  for (int i = 0; i < graph->op_count; i++)
    if (model->strategies[i])
      outline_op(&outline, model, uses[i], i, choice, arena);
  for (const AsUse *use = model->uses.items; use < model->uses.items + model->uses.count; use++)
    if (has_own_node(model, use))
      outline.outputs[use->output] = as_port_layout(use->wanted, choice);
  outline.digest = digest_choice(model, choice);
  return outline;
}

// Takes the strategy under which two ports of one node have these layouts.
static bool pick(const AsModel *model, int32_t *choice, AsPort first, int first_layout,
                 AsPort second, int second_layout) {
  for (int s = 0; s < as_model_strategy_count(model, first); s++)
    if (first.layouts[s] == first_layout && second.layouts[s] == second_layout) {
      choice[first.node] = s;
      return true;
    }
  return false;
}

static int stated_or(int stated, int fallback) {
  return stated == AS_NONE ? fallback : stated;
}

static bool derive_copies(const AsModel *model, const AsOutline *outline, int root,
                          int32_t *choice) {
  int holders[AS_COPY_KIND_COUNT];
  find_copies(model, root, holders);
  for (int kind = 0; kind < AS_COPY_KIND_COUNT; kind++) {
    int source = kind == AS_KEPT ? model->made[root] : holders[AS_KEPT];
    int layout = stated_or(outline->copies[kind][root], held(model, source, choice));
    AsPort port = model->holders.items[holders[kind]].port;
    bool has_node = port.node != model->holders.items[source].port.node;
    if (has_node ? !pick(model, choice, port, layout, port, layout)
                 : as_port_layout(port, choice) != layout)
      return false;
  }
  return true;
}

static bool derive_argument(const AsModel *model, const AsOutline *outline, int argument,
                            int32_t *choice) {
  AsPort made = as_model_made(model, argument);
  AsPort kept = model->holders.items[model->kept[argument]].port;
  int layout = outline->made[argument];
  return kept.node == made.node ? pick(model, choice, made, layout, kept,
                                       stated_or(outline->copies[AS_KEPT][argument], layout))
                                : pick(model, choice, made, layout, made, layout);
}

// Whether the outline speaks of a value that has no layout of its own.
static bool speaks_of_view(const AsModel *model, const AsOutline *outline, int value) {
  if (model->roots[value] == value)
    return false;
  bool speaks =
      outline->made[value] != AS_NONE || outline->operands[model->graph->values[value].op];
  for (int kind = 0; kind < AS_COPY_KIND_COUNT; kind++)
    speaks |= outline->copies[kind][value] != AS_NONE;
  return speaks;
}

const int32_t *as_model_derive(const AsModel *model, const AsOutline *outline, AsArena *arena) {
  const AsGraph *graph = model->graph;
  int32_t *choice = AS_NEW(arena, int32_t, model->nodes.count);
  const AsUse **uses = find_op_uses(model, arena);
  bool ok = true;
  for (int i = 0; ok && i < graph->argument_count; i++)
    ok = derive_argument(model, outline, i, choice) && derive_copies(model, outline, i, choice);
  for (int i = 0; ok && i < graph->op_count; i++) {
    const AsOp *op = &graph->ops[i];
    if (!model->strategies[i]) {
      ok = !speaks_of_view(model, outline, op->first_result);
      continue;
    }
    choice[model->op_nodes[i]] = find_strategy(model, outline, uses[i], i, choice);
    ok = choice[model->op_nodes[i]] != AS_NONE;
    for (int r = 0; ok && r < op->rule->result_count; r++)
      ok = derive_copies(model, outline, op->first_result + r, choice);
  }
  for (int u = 0; ok && u < model->uses.count; u++) {
    const AsUse *use = &model->uses.items[u];
    if (!has_own_node(model, use))
      continue;
    int layout = outline->outputs[use->output];
    ok = pick(model, choice, use->wanted, layout, use->wanted, layout);
  }
  return ok && digest_choice(model, choice) == outline->digest ? choice : NULL;
}

// Takes `costs` for the node's, unless they forbid every strategy.
static bool narrow(AsModel *model, int index, const int64_t *costs) {
  AsProblemNode *node = &model->nodes.items[index];
  for (int s = 0; s < node->strategy_count; s++)
    if (costs[s] < AS_FORBIDDEN) {
      node->costs = as_model_share(model, costs, node->strategy_count, sizeof *costs);
      return true;
    }
  return false;
}

static bool restrict_port(AsModel *model, AsPort port, int layout, int64_t *costs) {
  if (layout == AS_NONE)
    return true;
  const AsProblemNode *node = &model->nodes.items[port.node];
  for (int s = 0; s < node->strategy_count; s++)
    costs[s] = port.layouts[s] == layout ? node->costs[s] : AS_FORBIDDEN;
  return narrow(model, port.node, costs);
}

static bool restrict_copies(AsModel *model, const AsOutline *outline, int root, int64_t *costs) {
  int holders[AS_COPY_KIND_COUNT];
  find_copies(model, root, holders);
  bool met = true;
  for (int kind = 0; kind < AS_COPY_KIND_COUNT; kind++)
    met &= restrict_port(model, model->holders.items[holders[kind]].port,
                         outline->copies[kind][root], costs);
  return met;
}

static bool restrict_op(AsModel *model, const AsOutline *outline, int index, int64_t *costs) {
  const AsProblemNode *node = &model->nodes.items[model->op_nodes[index]];
  bool changed = false;
  for (int s = 0; s < node->strategy_count; s++) {
    costs[s] = op_agrees(model, outline, index, s) ? node->costs[s] : AS_FORBIDDEN;
    changed |= costs[s] != node->costs[s];
  }
  return !changed || narrow(model, model->op_nodes[index], costs);
}

const bool *as_model_restrict(AsModel *model, const AsOutline *outline, AsArena *arena) {
  const AsGraph *graph = model->graph;
  int most = 0;
  for (int n = 0; n < model->nodes.count; n++)
    most = AS_MAX(most, model->nodes.items[n].strategy_count);
  int64_t *costs = AS_NEW(arena, int64_t, most);
  bool *dropped = AS_NEW(arena, bool, graph->value_count);
  for (int i = 0; i < graph->argument_count; i++)
    restrict_port(model, as_model_made(model, i), outline->made[i], costs);
  for (const AsUse *use = model->uses.items; use < model->uses.items + model->uses.count; use++)
    if (has_own_node(model, use))
      restrict_port(model, use->wanted, outline->outputs[use->output], costs);
  for (int i = 0; i < graph->op_count; i++)
    if (model->strategies[i] && !restrict_op(model, outline, i, costs) &&
        graph->ops[i].rule->result_count > 0)
      dropped[graph->ops[i].first_result] = true;
  for (int value = 0; value < graph->value_count; value++)
    dropped[value] |= model->roots[value] == value ? !restrict_copies(model, outline, value, costs)
                                                   : speaks_of_view(model, outline, value);
  return dropped;
}

static bool is_listed(const AsModel *model, AsPort port, int layout) {
  bool listed = layout == AS_NONE;
  for (int s = 0; s < as_model_strategy_count(model, port); s++)
    listed |= port.layouts[s] == layout && model->nodes.items[port.node].costs[s] < AS_FORBIDDEN;
  return listed;
}

const bool *as_outline_find_unlisted(const AsOutline *outline, const AsGraph *graph,
                                     AsArena *arena) {
  AsArena scratch = {0};
  const AsModel *model = as_model_create(graph, &scratch);
  bool *unlisted = AS_NEW(arena, bool, graph->argument_count + graph->output_count);
  for (int i = 0; i < graph->argument_count; i++)
    unlisted[i] = !is_listed(model, as_model_made(model, i), outline->made[i]);
  for (const AsUse *use = model->uses.items; use < model->uses.items + model->uses.count; use++)
    if (use->output != AS_NONE && outline->outputs[use->output] != AS_NONE)
      unlisted[graph->argument_count + use->output] =
          !has_own_node(model, use) ||
          !is_listed(model, use->wanted, outline->outputs[use->output]);
  as_arena_release(&scratch);
  return unlisted;
}
