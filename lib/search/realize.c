// Writes out the plan that a choice of strategies stands for. A shared copy is made just before its
// first use, and the views between a root and a use are repeated for that use.

#include "lib/search/space.h"

#include "lib/cost/simulate.h"

#include <assert.h>

typedef struct {
  const AsSpace *space;
  const AsGraph *graph;
  const int32_t *choice;
  AsArena *arena;
  AsPlan plan;
  int *held; // by shared copy: 1 + its number among the plan's copies, or 0 until it is made
  int time;
  AsLoop loop;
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
  *instruction = (AsInstruction){op, plan->operands.count, plan->copies.count, w->time, w->loop};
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

// Makes the copies that the loop which starts at `first` reads from outside.
static void enter_loop(Writer *w, AsLoop loop, const AsUse *first) {
  const AsSpace *space = w->space;
  const AsUse *end = space->uses.items + space->uses.count;
  w->loop = (AsLoop){0};
  for (const AsUse *use = first; use < end && use->loop.number == loop.number; use++)
    if (as_space_home(space, use->root).number == 0)
      make_shared_copy(w, space->kept[use->root]);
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
      if (op->loop.number != w.loop.number && op->loop.number)
        enter_loop(&w, op->loop, &uses[next_use]);
      w.loop = op->loop;
      operands.count = 0;
      for (int i = 0; i < op->rule->operand_count; i++) {
        int copy = make_use(&w, &uses[next_use++]);
        *AS_PUSH(arena, &operands) = copy;
      }
      AsInstruction *instruction = add_instruction(&w, index, operands.items, operands.count);
      int strategy = choice[space->op_nodes[index]];
      instruction->seconds = space->strategies[index]->seconds[strategy];
      instruction->scratch_bytes = space->strategies[index]->scratch_bytes[strategy];
      for (int i = 0; i < op->rule->result_count; i++)
        make_root(&w, op->first_result + i);
    }
    for (; next_use < space->uses.count && uses[next_use].time == w.time; next_use++) {
      w.loop = (AsLoop){0};
      w.plan.outputs[uses[next_use].output] = make_use(&w, &uses[next_use]);
    }
  }
  return w.plan;
}

static const AsRoute *route_of(const AsPlan *plan, const AsGraph *graph,
                               const AsInstruction *reshard) {
  AsCopy from = plan->copies.items[plan->operands.items[reshard->first_operand]];
  return as_reshard_route(graph->values[from.value].layouts, from.layout,
                          plan->copies.items[reshard->first_result].layout);
}

// The program that partition will make of the plan, but with each local form as one op. The source
// of each op is its instruction.
static AsProgram make_program(const AsPlan *plan, const AsGraph *graph, AsArena *arena) {
  const AsInstruction *end = plan->instructions.items + plan->instructions.count;
  int extra = 0; // hops after the first of each reshard
  for (const AsInstruction *each = plan->instructions.items; each < end; each++)
    extra += each->op == AS_NONE ? route_of(plan, graph, each)->hop_count - 1 : 0;
  AsProgram program = as_program_create(graph->argument_count, plan->instructions.count + extra,
                                        plan->copies.count + extra, graph->output_count, arena);
  int *values = AS_NEW(arena, int, plan->copies.count); // by copy
  int *operands = AS_NEW(arena, int, plan->operands.count + extra);
  for (int i = 0; i < graph->argument_count; i++) {
    const AsArgument *argument = &graph->arguments[i];
    as_program_add_argument(&program, argument->role, graph->values[i].layouts,
                            plan->copies.items[i].layout, &argument->optimizers,
                            argument->held_whole);
    values[i] = i;
  }
  for (const AsInstruction *each = plan->instructions.items; each < end; each++) {
    const int *copies = plan->operands.items + each->first_operand;
    const AsCopy *results = plan->copies.items + each->first_result;
    if (each->op == AS_NONE) {
      const AsRoute *route = route_of(plan, graph, each);
      int value = values[*copies];
      for (int i = 0; i < route->hop_count; i++) {
        *operands = value;
        value = as_program_add_hop(&program, &route->hops[i], graph->values[results->value].layouts,
                                   operands++);
        program.ops[program.op_count - 1].source = (void *)each;
        program.ops[program.op_count - 1].loop = each->loop;
      }
      values[each->first_result] = value;
      continue;
    }
    const AsRule *rule = graph->ops[each->op].rule;
    AsProgramOp *op = as_program_add_op(&program, operands, rule->operand_count);
    for (int i = 0; i < rule->operand_count; i++)
      *operands++ = values[copies[i]];
    op->aliases = rule->effect != AS_COMPUTES;
    op->loop = each->loop;
    op->carried = graph->ops[each->op].carried;
    op->scratch_bytes = each->scratch_bytes;
    op->source = (void *)each;
    for (int i = 0; i < rule->result_count; i++)
      values[each->first_result + i] = as_program_add_value(
          &program,
          as_layouts_get(graph->values[results[i].value].layouts, results[i].layout)->bytes);
  }
  for (int i = 0; i < graph->output_count; i++) {
    AsCopy copy = plan->copies.items[plan->outputs[i]];
    as_program_add_result(&program, values[plan->outputs[i]], graph->outputs[i].role,
                          graph->outputs[i].argument, graph->values[copy.value].layouts,
                          copy.layout);
  }
  return program;
}

AsMemoryUse as_plan_memory(const AsPlan *plan, const AsGraph *graph) {
  AsArena arena = {0};
  AsProgram program = make_program(plan, graph, &arena);
  AsMemoryUse use = as_simulate(&program, false, &arena).memory;
  as_arena_release(&arena);
  return use;
}

void as_plan_memory_by_time(const AsPlan *plan, const AsGraph *graph, int64_t *bytes_by_time) {
  AsArena arena = {0};
  AsProgram program = make_program(plan, graph, &arena);
  AsSchedule schedule = as_schedule_create(&program, &arena);
  AsMemory memory = as_memory_count(&schedule, &arena);
  const int64_t *profile = as_memory_profile(&memory, AS_NONE);
  // A time with no op of its own, as that of a view, has what is live between its neighbours.
  for (int time = 0, op = 0; time < graph->op_count + 2; time++) {
    bytes_by_time[time] =
        profile[op < program.op_count ? schedule.points[op] - 1 : schedule.end_gap];
    for (; op < program.op_count && ((const AsInstruction *)program.ops[op].source)->time == time;
         op++)
      bytes_by_time[time] = AS_MAX(bytes_by_time[time], profile[schedule.points[op]]);
  }
  as_arena_release(&arena);
}
