#include "lib/cost/schedule.h"

#include "lib/cost/detached.h"

void as_schedule_join(AsSchedule *schedule, const int *members, int count, AsArena *arena) {
  AsLaunch **launch = &schedule->launches[members[0]];
  if (!*launch)
    *launch = AS_NEW(arena, AsLaunch, 1);
  **launch = as_launch_describe(schedule->program, members, count);
  (*launch)->host = as_schedule_join_hosts(schedule, members, count);
  for (int i = 0; i < count; i++)
    schedule->leaders[members[i]] = members[0];
}

static void add_launch(AsSchedule *schedule, int first, AsArena *arena) {
  const AsProgramOp *op = &schedule->program->ops[first];
  int count = AS_MAX(op->bucket_size, 1);
  int *members = AS_NEW(arena, int, count);
  for (int i = 0; i < count; i++)
    members[i] = first + i;
  as_schedule_join(schedule, members, count, arena);
  schedule->points[as_wait_task(schedule, first)] =
      schedule->points[op->bucket_size ? op->first_wait : first];
}

static AsNest *find_nest(AsMap *nests, const AsLoop *loop, int section, AsArena *arena) {
  if (!loop || !loop->number)
    return NULL;
  const AsNest *outer = find_nest(nests, loop->outer, section, arena);
  const int *key = as_loop_is_region(*loop) ? &loop->first : &loop->number;
  AsMapEntry *entry = as_map_insert(nests, arena, key, sizeof *key, NULL);
  if (!entry->pointer)
    entry->pointer = as_arena_copy(
        arena, &(AsNest){section, .repeats = !loop->is_branch, .outer = outer}, 1, sizeof(AsNest));
  return entry->pointer;
}

static void place_ops(AsSchedule *schedule, AsArena *arena) {
  const AsProgram *program = schedule->program;
  AS_LIST(AsSection) sections = {0};
  AsMap nests = {0};
  bool is_cut = as_program_is_cut(program);
  const AsProgramOp *last = NULL;
  int point = 0;
  for (int backward = 0; backward < 2; backward++)
    for (int index = 0; index < program->op_count; index++) {
      const AsProgramOp *op = &program->ops[index];
      if (op->backward != backward)
        continue;
      if (!last || !as_loop_same(last->loop, op->loop) || (is_cut && last->backward != backward)) {
        AsNest *nest = find_nest(&nests, &op->loop, sections.count, arena);
        *AS_PUSH(arena, &sections) = (AsSection){point + 1, .nest = nest, op->loop};
      }
      schedule->points[index] = point += 2;
      schedule->op_sections[index] = sections.count - 1;
      sections.items[sections.count - 1].last_gap = point + 1;
      last = op;
    }
  for (int i = 0; i < sections.count; i++)
    if (sections.items[i].nest)
      sections.items[i].nest->last_gap = sections.items[i].last_gap;
  schedule->sections = sections.items;
  schedule->section_count = sections.count;
  schedule->end_gap = point + 1;
}

static void list_sends(AsSchedule *schedule, AsArena *arena) {
  const AsProgram *program = schedule->program;
  int *first_users = AS_NEW(arena, int, program->value_count); // their sections, from 1
  for (int index = program->op_count - 1; index >= 0; index--) {
    const AsProgramOp *op = &program->ops[index];
    for (int i = 0; i < op->operand_count; i++)
      first_users[op->operands[i]] = 1 + schedule->op_sections[index];
  }
  for (int index = 0; index < program->op_count; index++) {
    const AsProgramOp *op = &program->ops[index];
    if (op->sends)
      *AS_PUSH(arena, &schedule->sections[schedule->op_sections[index]].sends) =
          (AsSend){as_program_stage(program, op->operands[0]), op->to_stage,
                   op->loop.number ? first_users[op->first_result] - 1 : AS_NONE,
                   program->values[op->first_result].bytes};
  }
}

const int *as_schedule_find_actions(const AsSchedule *schedule, int first, int *end,
                                    AsArena *arena) {
  const AsPipeline *pipeline = schedule->program->pipeline;
  const AsSection *sections = schedule->sections;
  int count = as_action_count(pipeline);
  int *actions = memset(AS_NEW(arena, int, count), AS_NONE, count * sizeof(int));
  for (*end = first;
       *end < schedule->section_count && sections[*end].loop.number == sections[first].loop.number;
       ++*end)
    actions[as_action_number(pipeline, sections[*end].loop.stage, sections[*end].loop.action)] =
        *end;
  return actions;
}

AsSchedule as_schedule_create(const AsProgram *program, AsArena *arena) {
  int count = program->op_count;
  AsSchedule schedule = {
      program, .op_sections = AS_NEW(arena, int, count), .points = AS_NEW(arena, int, 2 * count),
      .leaders = AS_NEW(arena, int, count), .launches = AS_NEW(arena, AsLaunch *, count)};
  place_ops(&schedule, arena);
  if (program->pipeline)
    list_sends(&schedule, arena);
  if (program->pipeline && program->pipeline->stage_count > program->pipeline->rank_count)
    schedule.hosts = as_schedule_find_hosts(&schedule, arena);
  for (int index = 0; index < count; index++) {
    const AsProgramOp *op = &program->ops[index];
    if (as_is_collective(op) && (!op->bucket_size || op->first_member == index))
      add_launch(&schedule, index, arena);
  }
  return schedule;
}

double *as_schedule_sum_work(const AsSchedule *schedule, AsArena *arena) {
  double *seconds = AS_NEW(arena, double, schedule->end_gap + 1);
  for (int op = 0; op < schedule->program->op_count; op++)
    seconds[schedule->points[op] + 1] = schedule->program->ops[op].seconds;
  for (int point = 1; point <= schedule->end_gap; point++)
    seconds[point] += seconds[point - 1];
  return seconds;
}
