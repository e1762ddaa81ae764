// Writes out the plan that a choice of strategies stands for. A shared copy is made just before its
// first use, and the views between a root and a use are repeated for that use.
//
// Recomputation is the same laziness: the backward pass does not see the results of a recomputed
// op, nor any forward copy, so it makes them again when it first needs them.

#include "lib/search/space.h"

#include <assert.h>

typedef struct {
  const AsSpace *space;
  const AsGraph *graph;
  const int32_t *choice;
  const bool *recomputed; // by op, or NULL
  AsArena *arena;
  AsPlan plan;
  // For each pass, by shared copy: 1 + its number among the plan's copies, or 0 until it is made.
  int *held[2];
  int *op_uses; // by op: its first use
  int time;
  bool backward, recomputing;
  AsLoop loop;
  AS_LIST(int) views, operands;
  AsMap resharded; // while recomputing: the result, by operand and layout
} Writer;

static int chosen(const Writer *w, AsPort port) {
  return port.layouts[w->choice[port.node]];
}

static int add_copy(Writer *w, int value, int layout) {
  *AS_PUSH(w->arena, &w->plan.copies) = (AsCopy){value, layout};
  return w->plan.copies.count - 1;
}

// Outside a loop, a view or a reshard runs in the stage of its root.
static AsLoop find_loop(const Writer *w, int op, const int *operands) {
  if (!w->graph->pipeline || w->loop.number)
    return w->loop;
  if (op != AS_NONE && w->space->strategies[op])
    return w->graph->ops[op].loop;
  assert(operands);
  int root = w->space->roots[w->plan.copies.items[*operands].value];
  int stage = as_graph_stage(w->graph, root);
  return (AsLoop){.stage = as_stage_first_of_rank(w->graph->pipeline, stage)};
}

static AsInstruction *add_instruction(Writer *w, int op, const int *operands, int count) {
  AsPlan *plan = &w->plan;
  AsInstruction *instruction = AS_PUSH(w->arena, &plan->instructions);
  *instruction = (AsInstruction){op,      plan->operands.count,       plan->copies.count,
                                 w->time, find_loop(w, op, operands), w->recomputing};
  for (int i = 0; i < count; i++)
    *AS_PUSH(w->arena, &plan->operands) = operands[i];
  return instruction;
}

// The backward pass shares what recomputation has resharded, such as a gathered weight.
static int reshard(Writer *w, int copy, int layout) {
  assert(copy < w->plan.copies.count && w->plan.copies.items);
  AsCopy source = w->plan.copies.items[copy];
  if (source.layout == layout)
    return copy;
  int key[] = {copy, layout, w->loop.number, w->loop.number ? w->loop.stage : 0};
  const AsMapEntry *known =
      w->backward && w->resharded.count ? as_map_find(&w->resharded, key, sizeof key) : NULL;
  if (known)
    return (int)known->integer;
  add_instruction(w, AS_NONE, &copy, 1);
  if (w->recomputing)
    as_map_insert(&w->resharded, w->arena, key, sizeof key, NULL)->integer = w->plan.copies.count;
  return add_copy(w, source.value, layout);
}

static int *find_held(const Writer *w, int index) {
  if (!w->backward)
    return &w->held[0][index];
  int root = w->space->shared_copies.items[index].root, op = w->graph->values[root].op;
  bool lasts = index == w->space->made[root] || index == w->space->kept[root];
  bool dropped = w->recomputed && op != AS_NONE && w->recomputed[op];
  return &w->held[dropped || !lasts][index];
}

static void make_op(Writer *w, int index);

static int make_shared_copy(Writer *w, int index) {
  const AsSharedCopy *shared_copy = &w->space->shared_copies.items[index];
  int *held = find_held(w, index);
  if (!*held && shared_copy->source == AS_NONE) {
    bool was_recomputing = w->recomputing;
    w->recomputing = true;
    make_op(w, w->graph->values[shared_copy->root].op);
    w->recomputing = was_recomputing;
  } else if (!*held) {
    *held = 1 + reshard(w, make_shared_copy(w, shared_copy->source), chosen(w, shared_copy->port));
  }
  return *held - 1;
}

static int make_use(Writer *w, const AsUse *use) {
  const AsGraph *graph = w->graph;
  int copy = reshard(w, make_shared_copy(w, use->shared_copy), chosen(w, use->rooted));
  w->views.count = 0;
  for (int value = use->value; value != use->root;) {
    *AS_PUSH(w->arena, &w->views) = graph->values[value].op;
    value = graph->ops[graph->values[value].op].operands[0];
  }
  for (int i = w->views.count - 1; i >= 0; i--) {
    const AsOp *view = &graph->ops[w->views.items[i]];
    const AsLayout *from =
        as_layouts_get(graph->values[view->operands[0]].layouts, w->plan.copies.items[copy].layout);
    AsPlacement placement = as_rule_carry(view->rule, &from->placement, 0);
    add_instruction(w, w->views.items[i], &copy, 1);
    copy = add_copy(w, view->first_result,
                    as_layouts_number(graph->values[view->first_result].layouts, &placement));
  }
  return reshard(w, copy, chosen(w, use->wanted));
}

// Makes the copies that a loop, whose last op runs at `end_time`, reads from the one around it.
static void enter_loop(Writer *w, AsLoop outer, int first_use, int end_time) {
  const AsSpace *space = w->space;
  const AsUse *uses = space->uses.items;
  w->loop = outer;
  for (int u = first_use; u < space->uses.count && uses[u].time <= end_time; u++)
    if (uses[u].loop.number != outer.number &&
        as_space_home(space, uses[u].root).number == outer.number)
      make_shared_copy(w, space->kept[uses[u].root]);
}

static void make_root(Writer *w, int root) {
  int shared_copy = w->space->made[root];
  *find_held(w, shared_copy) =
      1 + add_copy(w, root, chosen(w, w->space->shared_copies.items[shared_copy].port));
}

static void make_op(Writer *w, int index) {
  const AsSpace *space = w->space;
  const AsOp *op = &w->graph->ops[index];
  int count = op->rule->operand_count, bottom = w->operands.count;
  // Whatever must be recomputed comes first, so that no resharded operand waits for it.
  for (int i = 0; w->backward && w->recomputed && i < count; i++)
    make_shared_copy(w, space->made[space->uses.items[w->op_uses[index] + i].root]);
  for (int i = 0; i < count; i++) {
    int copy = make_use(w, &space->uses.items[w->op_uses[index] + i]);
    *AS_PUSH(w->arena, &w->operands) = copy;
  }
  AsInstruction *instruction =
      add_instruction(w, index, count ? w->operands.items + bottom : NULL, count);
  w->operands.count = bottom;
  int strategy = w->choice[space->op_nodes[index]];
  const AsStrategies *list = space->strategies[index];
  instruction->routed = op->rule->exchanges ? list->routed[strategy] : 0;
  instruction->seconds = (instruction->routed ? list->kernel_seconds : list->seconds)[strategy];
  instruction->scratch_bytes = instruction->routed ? 0 : list->scratch_bytes[strategy];
  for (int i = 0; i < op->rule->result_count; i++)
    make_root(w, op->first_result + i);
}

AsPlan as_space_realize(const AsSpace *space, const int32_t *choice, const bool *recomputed,
                        AsArena *arena) {
  const AsGraph *graph = space->graph;
  Writer w = {space,
              graph,
              choice,
              recomputed,
              arena,
              .held = {AS_NEW(arena, int, space->shared_copies.count),
                       AS_NEW(arena, int, space->shared_copies.count)},
              .op_uses = AS_NEW(arena, int, graph->op_count)};
  // The tuner writes out hundreds of plans, and growing these lists would be much of its time.
  int room = graph->op_count + graph->op_count / (recomputed ? 2 : 4);
  w.plan.instructions.items = AS_NEW(arena, AsInstruction, room);
  w.plan.instructions.capacity = room;
  w.plan.copies.capacity = graph->value_count + room - graph->op_count;
  w.plan.copies.items = AS_NEW(arena, AsCopy, w.plan.copies.capacity);
  w.plan.outputs = AS_NEW(arena, int, graph->output_count);
  for (int i = 0; i < graph->argument_count; i++)
    make_root(&w, i);

  int next_use = 0;
  const AsUse *uses = space->uses.items;
  for (; w.time <= graph->op_count; w.time++) {
    int index = w.time - 1;
    if (index >= 0 && space->strategies[index]) {
      const AsOp *op = &graph->ops[index];
      w.backward = op->backward;
      if (op->border == AS_ENTERS)
        enter_loop(&w, op->loop, next_use, op->partner + 1);
      else if (op->loop.number != w.loop.number && op->loop.number > 0)
        enter_loop(&w, (AsLoop){0}, next_use, space->loop_ends[w.time]);
      w.loop = op->loop;
      w.op_uses[index] = next_use;
      next_use += op->rule->operand_count;
      make_op(&w, index);
    }
    for (; next_use < space->uses.count && uses[next_use].time == w.time; next_use++) {
      w.loop = (AsLoop){0};
      w.backward = uses[next_use].backward;
      w.plan.outputs[uses[next_use].output] = make_use(&w, &uses[next_use]);
    }
  }
  return w.plan;
}
