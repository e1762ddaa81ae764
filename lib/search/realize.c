// Writes out the plan that a choice of strategies stands for. A shared copy is made just before its
// first use, and the views between a root and a use are repeated for that use.

#include "lib/search/space.h"

#include "lib/cost/reshard.h"

#include <assert.h>
#include <string.h>

typedef struct {
  const AsSpace *space;
  const AsGraph *graph;
  const int32_t *choice;
  AsArena *arena;
  AsPlan plan;
  int *held; // by shared copy: 1 + its number among the plan's copies, or 0 until it is made
  int time;
  AS_LIST(int) views;
} Writer;

static int chosen(const Writer *w, AsPort port) {
  return port.layouts[w->choice[port.node]];
}

static int add_copy(Writer *w, int value, int layout) {
  *AS_PUSH(w->arena, &w->plan.copies) = (AsCopy){value, layout};
  return w->plan.copies.count - 1;
}

static AsInstruction *add_instruction(Writer *w, int op, const int *operands, int count) {
  AsPlan *plan = &w->plan;
  AsInstruction *instruction = AS_PUSH(w->arena, &plan->instructions);
  *instruction = (AsInstruction){op, plan->operands.count, plan->copies.count, w->time};
  for (int i = 0; i < count; i++)
    *AS_PUSH(w->arena, &plan->operands) = operands[i];
  return instruction;
}

static int reshard(Writer *w, int copy, int layout) {
  assert(copy < w->plan.copies.count && w->plan.copies.items);
  AsCopy source = w->plan.copies.items[copy];
  if (source.layout == layout)
    return copy;
  add_instruction(w, AS_NONE, &copy, 1);
  return add_copy(w, source.value, layout);
}

static int make_shared_copy(Writer *w, int index) {
  const AsSharedCopy *shared_copy = &w->space->shared_copies.items[index];
  if (!w->held[index])
    w->held[index] =
        1 + reshard(w, make_shared_copy(w, shared_copy->source), chosen(w, shared_copy->port));
  return w->held[index] - 1;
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

static void make_root(Writer *w, int root) {
  int shared_copy = w->space->made[root];
  w->held[shared_copy] =
      1 + add_copy(w, root, chosen(w, w->space->shared_copies.items[shared_copy].port));
}

AsPlan as_space_realize(const AsSpace *space, const int32_t *choice, AsArena *arena) {
  const AsGraph *graph = space->graph;
  Writer w = {space, graph, choice, arena, .held = AS_NEW(arena, int, space->shared_copies.count)};
  w.plan.outputs = AS_NEW(arena, int, graph->output_count);
  for (int i = 0; i < graph->argument_count; i++)
    make_root(&w, i);

  AS_LIST(int) operands = {0};
  int next_use = 0;
  const AsUse *uses = space->uses.items;
  for (; w.time <= graph->op_count; w.time++) {
    int index = w.time - 1;
    if (index >= 0 && space->strategies[index]) {
      const AsOp *op = &graph->ops[index];
      operands.count = 0;
      for (int i = 0; i < op->rule->operand_count; i++) {
        int copy = make_use(&w, &uses[next_use++]);
        *AS_PUSH(arena, &operands) = copy;
      }
      add_instruction(&w, index, operands.items, operands.count)->scratch_bytes =
          space->strategies[index]->scratch_bytes[choice[space->op_nodes[index]]];
      for (int i = 0; i < op->rule->result_count; i++)
        make_root(&w, op->first_result + i);
    }
    for (; next_use < space->uses.count && uses[next_use].time == w.time; next_use++)
      w.plan.outputs[uses[next_use].output] = make_use(&w, &uses[next_use]);
  }
  return w.plan;
}

typedef struct {
  const AsPlan *plan;
  const AsGraph *graph;
  AsTrace trace;
  int *buffers;       // by copy
  AS_LIST(int) times; // by step
} Replay;

static void next_step(Replay *r, int time) {
  r->trace.step = r->times.count;
  *AS_PUSH(r->trace.arena, &r->times) = time;
}

static const AsLayout *copy_layout(const Replay *r, int index) {
  AsCopy copy = r->plan->copies.items[index];
  return as_layouts_get(r->graph->values[copy.value].layouts, copy.layout);
}

static void replay_reshard(Replay *r, const AsInstruction *instruction) {
  int source = r->plan->operands.items[instruction->first_operand];
  AsCopy from = r->plan->copies.items[source],
         to = r->plan->copies.items[instruction->first_result];
  AsLayouts *layouts = r->graph->values[from.value].layouts;
  const AsRoute *route = as_reshard_route(layouts, from.layout, to.layout);
  int buffer = r->buffers[source];
  for (const AsHop *hop = route->hops; hop < route->hops + route->hop_count; hop++) {
    next_step(r, instruction->time);
    as_trace_use(&r->trace, buffer);
    as_trace_allocate(&r->trace, hop->scratch_bytes, AS_MEMORY_BUFFERS);
    buffer =
        as_trace_allocate_resharded(&r->trace, as_layouts_get(layouts, hop->to)->bytes, buffer);
  }
  r->buffers[instruction->first_result] = buffer;
}

static void replay_op(Replay *r, const AsInstruction *instruction) {
  const AsRule *rule = r->graph->ops[instruction->op].rule;
  int first = instruction->first_operand;
  next_step(r, instruction->time);
  for (int i = 0; i < rule->operand_count; i++)
    as_trace_use(&r->trace, r->buffers[r->plan->operands.items[first + i]]);
  if (instruction->scratch_bytes)
    as_trace_allocate(&r->trace, instruction->scratch_bytes, AS_MEMORY_ACTIVATIONS);
  for (int i = 0; i < rule->result_count; i++) {
    int copy = instruction->first_result + i;
    r->buffers[copy] =
        rule->effect == AS_COMPUTES
            ? as_trace_allocate(&r->trace, copy_layout(r, copy)->bytes, AS_MEMORY_ACTIVATIONS)
            : r->buffers[r->plan->operands.items[first]];
  }
}

AsMemoryUse as_plan_measure(const AsPlan *plan, const AsGraph *graph, int64_t *bytes_by_time,
                            AsArena *arena) {
  Replay r = {plan, graph, {arena}, AS_NEW(arena, int, plan->copies.count)};
  next_step(&r, 0);
  for (int i = 0; i < graph->argument_count; i++)
    r.buffers[i] = as_trace_add_argument(
        &r.trace, copy_layout(&r, i)->bytes, as_role_is_state(graph->arguments[i].role),
        as_graph_optimizer_bytes(graph, i, plan->copies.items[i].layout));
  int time = 0;
  for (int i = 0; i < plan->instructions.count; i++) {
    const AsInstruction *instruction = &plan->instructions.items[i];
    while (++time < instruction->time)
      next_step(&r, time);
    time = instruction->time;
    if (instruction->op == AS_NONE)
      replay_reshard(&r, instruction);
    else
      replay_op(&r, instruction);
  }
  while (++time < graph->op_count + 2)
    next_step(&r, time);
  for (int i = 0; i < graph->output_count; i++)
    as_trace_add_output(&r.trace, r.buffers[plan->outputs[i]],
                        graph->outputs[i].role == AS_GRADIENT);
  for (int i = 0; i < graph->argument_count; i++)
    as_trace_own(&r.trace, r.buffers[i], &copy_layout(&r, i)->placement);
  for (int i = 0; i < graph->output_count; i++)
    as_trace_own(&r.trace, r.buffers[plan->outputs[i]],
                 &copy_layout(&r, plan->outputs[i])->placement);
  as_trace_settle_owners(&r.trace);

  if (bytes_by_time) {
    const int64_t *profile = as_trace_profile(&r.trace);
    memset(bytes_by_time, 0, (graph->op_count + 2) * sizeof *bytes_by_time);
    for (int step = 0; step < r.times.count; step++) {
      int64_t *bytes = &bytes_by_time[r.times.items[step]];
      *bytes = AS_MAX(*bytes, profile[step]);
    }
  }
  return as_trace_peak(&r.trace);
}
