#include "lib/search/judge.h"

static const AsRoute *route_of(const AsPlan *plan, const AsGraph *graph,
                               const AsInstruction *reshard) {
  AsCopy from = plan->copies.items[plan->operands.items[reshard->first_operand]];
  return as_reshard_route(graph->values[from.value].layouts, from.layout,
                          plan->copies.items[reshard->first_result].layout);
}

typedef struct {
  const AsPlan *plan;
  const AsGraph *graph;
  AsArena *arena;
  AsProgram program;
  int *values;       // by copy
  int *operands;     // the next free one
  bool *routes;      // by value of the graph: it counts tokens that travel to their experts
  AS_LIST(int) sent; // the values that wait for their entry or yield
  bool backward;     // from the first backward op on
} Maker;

static void describe_value(Maker *m, int value, int copy) {
  const AsShape *shape = &m->graph->values[m->plan->copies.items[copy].value].layouts->shape;
  AsProgramValue *described = &m->program.values[value];
  described->is_tensor = true;
  described->rank = (uint8_t)shape->rank;
  described->dtype = (uint8_t)shape->dtype;
  m->values[copy] = value;
}

static void describe_op(const Maker *m, const AsInstruction *instruction) {
  AsProgramOp *op = &m->program.ops[m->program.op_count - 1];
  op->source = (void *)instruction;
  op->loop = instruction->loop;
  op->backward = m->backward;
}

static void add_reshard(Maker *m, const AsInstruction *reshard) {
  const AsRoute *route = route_of(m->plan, m->graph, reshard);
  AsLayouts *layouts = m->graph->values[m->plan->copies.items[reshard->first_result].value].layouts;
  int value = m->values[m->plan->operands.items[reshard->first_operand]];
  for (int i = 0; i < route->hop_count; i++) {
    *m->operands = value;
    value = as_program_add_hop(&m->program, &route->hops[i], layouts, m->operands++);
    describe_op(m, reshard);
    describe_value(m, value, reshard->first_result);
  }
}

static int *list_operands(Maker *m, const AsInstruction *instruction) {
  int *operands = m->operands;
  for (int i = 0; i < m->graph->ops[instruction->op].rule->operand_count; i++)
    *m->operands++ = m->values[m->plan->operands.items[instruction->first_operand + i]];
  return operands;
}

// Packs an op's first operand and sends it to other ranks. Returns what arrives.
static int add_exchange(Maker *m, const AsInstruction *instruction) {
  AsCopy copy = m->plan->copies.items[m->plan->operands.items[instruction->first_operand]];
  const AsLayout *sent = as_layouts_get(m->graph->values[copy.value].layouts, copy.layout);
  as_program_add_op(&m->program, list_operands(m, instruction),
                    m->graph->ops[instruction->op].rule->operand_count)
      ->seconds = instruction->seconds;
  describe_op(m, instruction);
  *m->operands = as_program_add_value(&m->program, as_routed_share(sent->bytes));
  AsLayouts *layouts;
  AsHop *hop = AS_NEW(m->arena, AsHop, 1);
  *hop = as_exchange_hop(&layouts, m->graph->machine, sent->local.dtype, instruction->routed,
                         as_routed_share(as_shape_elements(&sent->local)));
  int arrived = as_program_add_hop(&m->program, hop, layouts, m->operands++);
  describe_op(m, instruction);
  return arrived;
}

// The sends of a list become the operands of one op, and its receives the results of one.
static AsProgramOp *begin_op(Maker *m, const AsInstruction *instruction) {
  const AsOp *source = &m->graph->ops[instruction->op];
  if (source->border == AS_RECEIVES && source[-1].border == AS_RECEIVES)
    return &m->program.ops[m->program.op_count - 1];
  int arrived = instruction->routed ? add_exchange(m, instruction) : AS_NONE;
  int *operands = list_operands(m, instruction);
  if (arrived != AS_NONE)
    *operands = arrived;
  for (int i = 0; source->border && i < m->sent.count; i++)
    *m->operands++ = m->sent.items[i];
  m->sent.count = source->border ? 0 : m->sent.count;
  AsProgramOp *op = as_program_add_op(&m->program, operands, (int)(m->operands - operands));
  describe_op(m, instruction);
  op->border = source->border;
  return op;
}

static void add_op(Maker *m, const AsInstruction *instruction) {
  const AsOp *source = &m->graph->ops[instruction->op];
  const AsRule *rule = source->rule;
  AsProgramOp *op = begin_op(m, instruction);
  op->overwritten = 1 + as_rule_overwritten(rule);
  op->aliases = rule->effect != AS_COMPUTES;
  op->no_rule = source->no_rule;
  op->carried = source->carried;
  op->recomputes = source->recomputes || instruction->recomputes;
  op->sends = rule->sends;
  op->to_stage = source->to_stage;
  op->seconds = rule->sends || instruction->routed ? 0 : instruction->seconds;
  op->scratch_bytes = instruction->scratch_bytes;
  op->reshapes = rule->reshapes;
  op->row_operand = rule->row_operand;
  if (op->row_operand) {
    AsCopy result = m->plan->copies.items[instruction->first_result];
    op->rows = as_shape_rows(
        &as_layouts_get(m->graph->values[result.value].layouts, result.layout)->local);
  }
  for (int copy = instruction->first_result; copy < instruction->first_result + rule->result_count;
       copy++) {
    AsCopy result = m->plan->copies.items[copy];
    int64_t bytes = as_layouts_get(m->graph->values[result.value].layouts, result.layout)->bytes;
    int tally = m->graph->values[result.value].tally - 1;
    if (tally == result.value)
      m->routes[tally] = as_layouts_get(m->graph->values[tally].layouts, result.layout)->sharded;
    else if (tally != AS_NONE && m->routes[tally])
      bytes = as_routed_share(bytes);
    describe_value(m, as_program_add_value(&m->program, bytes), copy);
  }
}

// A program that runs as two calls is never cut within a loop.
static int count_forward_ops(const AsGraph *graph, const AsProgram *program) {
  int count = as_graph_turn(graph);
  if (!as_program_is_cut(program))
    return count;
  while (count > 0 && count < graph->op_count && graph->ops[count].loop.number &&
         graph->ops[count - 1].loop.number == graph->ops[count].loop.number)
    count++;
  return count;
}

// The program that partition will make of the plan, but with each local form as one op, apart from
// the exchange of tokens. The source of each op is its instruction.
static AsProgram make_program(const AsPlan *plan, const AsGraph *graph, AsArena *arena) {
  const AsInstruction *instructions = plan->instructions.items;
  int extra = 0; // for the hops after the first of each reshard, and for exchanges
  for (const AsInstruction *each = instructions; each < instructions + plan->instructions.count;
       each++)
    extra += each->op == AS_NONE ? route_of(plan, graph, each)->hop_count - 1
             : each->routed      ? graph->ops[each->op].rule->operand_count + 1
                                 : 0;
  Maker m = {plan,
             graph,
             arena,
             as_program_create(graph->argument_count, plan->instructions.count + extra,
                               plan->copies.count + extra, graph->output_count, arena),
             AS_NEW(arena, int, plan->copies.count),
             AS_NEW(arena, int, plan->operands.count + extra),
             AS_NEW(arena, bool, graph->value_count)};
  for (int i = 0; i < graph->argument_count; i++) {
    const AsArgument *argument = &graph->arguments[i];
    as_program_add_argument(&m.program, argument->role, graph->values[i].layouts,
                            plan->copies.items[i].layout, &argument->optimizers,
                            argument->held_whole);
    m.program.arguments[i].unit = argument->unit;
    m.program.arguments[i].stage = argument->stage;
    describe_value(&m, i, i);
  }
  int forward_count = count_forward_ops(graph, &m.program);
  for (int i = 0; i < plan->instructions.count; i++) {
    m.backward = instructions[i].time > forward_count;
    if (instructions[i].op == AS_NONE)
      add_reshard(&m, &instructions[i]);
    else if (graph->ops[instructions[i].op].border == AS_SENDS)
      *AS_PUSH(arena, &m.sent) = m.values[plan->operands.items[instructions[i].first_operand]];
    else
      add_op(&m, &instructions[i]);
  }
  for (int i = 0; i < graph->output_count; i++) {
    AsCopy copy = plan->copies.items[plan->outputs[i]];
    as_program_add_result(&m.program, m.values[plan->outputs[i]], graph->outputs[i].role,
                          graph->outputs[i].argument, graph->values[copy.value].layouts,
                          copy.layout);
  }
  m.program.accumulates = graph->accumulates;
  m.program.pipeline = graph->pipeline;
  return m.program;
}

AsMemoryUse as_space_memory(const AsSpace *space, const int32_t *choice, const bool *recomputed,
                            int64_t *work) {
  AsArena arena = {0};
  AsPlan plan = as_space_realize(space, choice, recomputed, &arena);
  AsProgram program = make_program(&plan, space->graph, &arena);
  *work += 300 * (int64_t)plan.instructions.count;
  AsSchedule schedule = as_schedule_create(&program, &arena);
  AsMemory memory = as_memory_count(&schedule, &arena);
  AsMemoryUse use = as_memory_use(&memory);
  as_arena_release(&arena);
  return use;
}

void as_space_memory_by_time(const AsSpace *space, const int32_t *choice, const bool *recomputed,
                             int64_t *bytes_by_time) {
  const AsGraph *graph = space->graph;
  AsArena arena = {0};
  AsPlan plan = as_space_realize(space, choice, recomputed, &arena);
  AsProgram program = make_program(&plan, graph, &arena);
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
  bytes_by_time[graph->op_count + 1] = profile[memory.point_count - 1];
  as_arena_release(&arena);
}

AsVerdict as_space_judge(const AsSpace *space, const int32_t *choice, const bool *recomputed,
                         const AsOverlapOptions *options) {
  AsArena arena = {0};
  AsPlan plan = as_space_realize(space, choice, recomputed, &arena);
  AsProgram program = make_program(&plan, space->graph, &arena);
  AsOverlap *overlap = as_overlap_arrange(&program, options, &arena);
  AsSimulation run = overlap->run;
  AsVerdict verdict = {run.step_seconds,
                       run.recomputed_seconds,
                       overlap->blocking,
                       overlap->peak_bytes,
                       {overlap->lane_seconds[0], overlap->lane_seconds[1]},
                       .work = (400 + 800 * overlap->attempts) * (int64_t)plan.instructions.count};
  as_arena_release(&arena);
  return verdict;
}
